"""A public site: nginx with a certificate from a real Pebble, which checks http-01 through that nginx."""

import json
from pathlib import Path

from common import LAB, wait_for

from ..host_client import HostClient
from ..processes import start_server
from ..world import World, attempt
from .site import Site

DNS: str = "127.0.0.1:8053"
LISTEN: str = "127.0.0.1:14000"
MANAGEMENT: str = "127.0.0.1:15000"
# Pebble borrows the API server's certificate, which is good for 127.0.0.1.
PKI: Path = LAB / "pki"


def start_pebble(folder: Path, root: Path) -> None:
    config = {
        "listenAddress": LISTEN,
        "managementListenAddress": MANAGEMENT,
        "certificate": f"{PKI}/apiserver.crt",
        "privateKey": f"{PKI}/apiserver.key",
        "httpPort": 80,
        "tlsPort": 443,
        "profiles": {"default": {"validityPeriod": 90 * 86_400}},
    }
    (folder / "pebble.json").write_text(json.dumps({"pebble": config}))
    off = " ".join(f"-{flag} ''" for flag in ("http01", "https01", "tlsalpn01", "doh", "defaultIPv6"))
    start_server("pebble-dns", f"pebble-challtestsrv -dnsserver {DNS} {off}", folder)
    # Each order is validated anew.
    variables = "PEBBLE_VA_NOSLEEP=1 PEBBLE_AUTHZREUSE=0"
    start_server("pebble", f"{variables} pebble -config pebble.json -dnsserver {DNS} -strict", folder)
    fetch = f"curl -fsS --cacert {PKI}/ca.crt -o {root} https://{MANAGEMENT}/roots/0"
    wait_for(lambda: attempt(fetch) is not None, 0.2, 60)


def add(world: World) -> None:
    site = Site(world, "acme", 443)
    for folder in ("www", "browser"):
        (site.folder / folder).mkdir()
    root = site.folder / "browser/ca.crt"
    start_pebble(site.folder, root)
    source = {
        "directory": f"https://{LISTEN}/dir",
        "ca": f"{PKI}/ca.crt",
        "agreeToTerms": True,
        "solver": {"http": {"webroot": "www"}},
        "resolver": DNS,
    }
    entry = site.nginx(names=["example.test"], source={"acme": source}, store=[{"files": {"dir": "tls"}}])
    # As with a public CA, the root is the system's and is not stored.
    site.keep("acme", {"server": entry}, SSL_CERT_FILE=str(root))
    site.start_nginx("acme")
    site.add_record("tls")
    site.add_subject("ACME", HostClient(site.port, root.parent, "example.test", is_mutual=False), "tls")
