"""Each server: its files under examples/, how it starts, and its own client."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass

from .site import IS_ROOT, Site, is_installed

# A client runs in the folder of one set of files. Port 8443 stands for the case's own.
CURL: str = "curl -sSf -m 10 -o /dev/null --cacert ca.crt --cert tls.crt --key tls.key https://127.0.0.1:8443/"
# etcdctl tries again by itself. With --debug, it tells of a server's chain that it refused on the way.
ETCDCTL: str = "etcdctl --debug --endpoints 127.0.0.1:8443 --cacert ca.crt --cert tls.crt --key tls.key put matrix hello"


@dataclass(frozen=True)
class Server:
    name: str
    # Each program, and the Debian package that has it.
    needs: dict[str, str]
    example: str
    files: tuple[str, ...]
    command: str
    client: str
    # Its name in the config.
    certificate: str
    # The file that names its roots, if its reload loads them. If not, its recipe restarts it.
    roots_named_in: str | None = None
    reloads_leaf: bool = True
    is_child: bool = False
    config: str = "certwheel.yaml"
    store: str = "tls"
    user: str | None = None
    starttls: str | None = None
    # What it logs as it refuses a client. Needed only if the client hides that by trying again.
    logs_refusal_as: str | None = None
    prepare: Callable[[Site], None] = lambda site: None

    @property
    def reloads_roots(self) -> bool:
        return self.roots_named_in is not None


def prepare_postgres(site: Site) -> None:
    data = site.folder / "data"
    data.mkdir()
    if IS_ROOT:
        shutil.chown(data, "postgres")
    else:
        site.replace("certwheel.yaml", 'owner: "postgres:postgres", ', "")
    site.must("initdb", "--no-sync", "--username", "client", "data", user="postgres")
    settings = [site.read(name) for name in ("data/postgresql.conf", "tls.conf", "mutual-tls.conf")]
    site.write("data/postgresql.conf", "".join(settings))
    site.write("data/pg_hba.conf", site.read("pg_hba.conf"))


def prepare_haproxy(site: Site) -> None:
    site.replace("certwheel.yaml", "haproxy.cfg", "mutual-tls.cfg")


def prepare_mosquitto(site: Site) -> None:
    if IS_ROOT:
        site.replace("certwheel.yaml", "{dir: tls}", "{dir: tls, owner: mosquitto}")


def prepare_java(site: Site) -> None:
    site.must("javac", "Server.java")


SERVERS: tuple[Server, ...] = (
    Server(
        name="nginx",
        needs={"nginx": "nginx-light", "curl": "curl"},
        example="mutual-tls",
        files=("nginx.conf",),
        command="nginx -p . -c nginx.conf -e stderr",
        client=CURL,
        certificate="server",
        roots_named_in="nginx.conf",
        config="server.yaml",
        store="server-tls",
    ),
    Server(
        name="haproxy",
        needs={"haproxy": "haproxy", "curl": "curl"},
        example="haproxy",
        files=("mutual-tls.cfg",),
        command="haproxy -W -f mutual-tls.cfg -p haproxy.pid",
        client=CURL,
        certificate="proxy",
        roots_named_in="mutual-tls.cfg",
        prepare=prepare_haproxy,
    ),
    Server(
        name="postgres",
        needs={"postgres": "postgresql", "initdb": "postgresql", "psql": "postgresql"},
        example="postgresql",
        files=("tls.conf", "mutual-tls.conf", "pg_hba.conf"),
        command="postgres -D data -k '' -h 127.0.0.1 -p 8443",
        client="psql -Xc 'select 1' 'host=127.0.0.1 port=8443 user=client dbname=postgres connect_timeout=10"
        " sslmode=verify-full sslrootcert=ca.crt sslcert=tls.crt sslkey=tls.key'",
        certificate="database",
        roots_named_in="data/postgresql.conf",
        user="postgres",
        starttls="postgres",
        prepare=prepare_postgres,
    ),
    Server(
        name="redis",
        needs={"redis-server": "redis-server", "redis-cli": "redis-tools"},
        example="redis",
        files=("redis.conf",),
        command="redis-server redis.conf",
        client="timeout 10 redis-cli -e -h 127.0.0.1 -p 8443 --tls --cacert ca.crt --cert tls.crt --key tls.key ping",
        certificate="cache",
        roots_named_in="redis.conf",
    ),
    Server(
        name="etcd",
        needs={"etcd": "etcd-server", "curl": "curl"},
        example="etcd-server",
        files=("etcd.yaml", "serve"),
        command="./serve",
        client=ETCDCTL if is_installed("etcdctl") else CURL + "health",
        certificate="etcd",
        logs_refusal_as="certificate signed by unknown authority",
    ),
    Server(
        name="mosquitto",
        needs={"mosquitto": "mosquitto", "mosquitto_pub": "mosquitto-clients"},
        example="mosquitto",
        files=("mosquitto.conf", "serve"),
        command="./serve",
        client="timeout 10 mosquitto_pub -h 127.0.0.1 -p 8443 --cafile ca.crt --cert tls.crt --key tls.key -q 1 -t matrix -m hello",
        certificate="broker",
        prepare=prepare_mosquitto,
    ),
    Server(
        name="java",
        needs={"java": "default-jdk-headless", "javac": "default-jdk-headless", "curl": "curl"},
        example="java-mutual",
        files=("Server.java", "stores.args"),
        command="java @stores.args Server 8443",
        client=CURL,
        certificate="app",
        reloads_leaf=False,
        is_child=True,
        prepare=prepare_java,
    ),
)
