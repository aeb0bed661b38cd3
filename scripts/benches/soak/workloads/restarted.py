"""Two servers in mutual TLS that certwheel must restart: etcd for each root, and socat for each leaf too."""

from ..host_client import HostClient
from ..processes import start_server
from ..world import World
from .site import Site


class PacedSite(Site):
    def renew(self, number: int) -> None:
        """Only once the last leaf is proven. Probes of the roots can outlast the pause, and no gate would then open."""
        entries = self.ask("status").get("certificates", [])
        assert any(entry["proof"] == "verified" for entry in entries)
        super().renew(number)


def add_etcd(world: World) -> None:
    """As in examples/etcd-server."""
    site, source = Site(world, "etcd-server", 9010), {"ca": world.staging}
    restart = [{"signal": {"pidFile": "etcd.pid", "signal": "TERM"}}]
    server = site.server(source=source, store=[{"files": {"dir": "tls"}}], verifyTimeout="5s", escalate=restart)
    # It opens its leaf and then its key for each handshake, and a swap may fall between the two.
    server |= {"names": ["localhost", "127.0.0.1"], "reuseKey": True}
    site.keep("etcd-server", {"server": server, "client": site.client(source=source)})
    for file in ("etcd.yaml", "serve"):
        site.add_example(f"etcd-server/{file}")
    start_server("etcd-server-etcd", "sh serve", site.folder)
    request = b"GET /version HTTP/1.0\r\n\r\n"
    client = HostClient(site.port, site.folder / "client-tls", request=request, answer=b"HTTP/1.0 200 ")
    site.add_record("tls")
    site.add_subject("etcd, restarted for roots", client, "tls")
    world.add_ca("the CA of etcd", site.scope)


def add_socat(world: World) -> None:
    """An echo server that reads its files once, as the command of `run`."""
    site, source = PacedSite(world, "socat", 9020), {"ca": world.staging}
    files = site.folder / "server-tls"
    tls = f"cert={files}/tls.crt,key={files}/tls.key,cafile={files}/ca.crt,verify=1"
    command = ["socat", f"OPENSSL-LISTEN:{site.port},bind=127.0.0.1,reuseaddr,fork,backlog=64,{tls}", "PIPE"]
    site.keep("socat", {"server": site.server(source=source)}, "--", *command)
    site.keep("socat-client", {"client": site.client(source=source)})
    client = HostClient(site.port, site.folder / "client-tls", request=b"hello\n", answer=b"hello\n")
    site.add_record("server-tls")
    site.add_subject("socat, restarted for all", client)
    world.add_ca("the CA of socat", site.scope)
