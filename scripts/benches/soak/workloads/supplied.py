"""A Secret whose pair something else writes to etcd, now and then under a new root."""

import time
from functools import partial
from pathlib import Path

from common import etcd_put, shell

from ..clients import shake_hands
from ..evidence import API, down
from ..world import NEW_KEY, Route, Subject, World
from .cluster import add_record_in_secret, add_server, delivery, keep, stored_chain

ETCD: str = "http://127.0.0.1:2379"
NAME: str = "hook.supplied.svc"
ROOTS: Path = Path("supplied-roots")
LEAVES_PER_ROOT: int = 20


def new_root() -> None:
    shell(f"openssl req -x509 {NEW_KEY} -subj /CN=root-{time.time_ns()} -keyout root.key -out root.crt 2>/dev/null")


def supply(number: int) -> None:
    if number % LEAVES_PER_ROOT == 0:
        new_root()
    extensions = f"-addext subjectAltName=DNS:{NAME} -addext basicConstraints=CA:FALSE"
    signer = "-CA root.crt -CAkey root.key"
    leaf = shell(f"openssl req -x509 {NEW_KEY} -subj /CN={NAME} {extensions} {signer} -keyout leaf.key 2>/dev/null")
    etcd_put(ETCD, "v3", "/soak/cert", leaf + Path("root.crt").read_text())
    etcd_put(ETCD, "v3", "/soak/key", Path("leaf.key").read_text())


def spoil() -> None:
    new_root()
    Path("root.crt").replace(ROOTS)


def add(world: World) -> None:
    call = partial(shake_hands, add_server("supplied"), NAME, ROOTS)
    supply(0)
    entry: dict[str, object] = {
        "source": {"etcd": {"endpoints": [ETCD], "cert": "/soak/cert", "key": "/soak/key"}},
        "store": [{"secret": {"name": "hook-tls"}}],
        "verify": [{"service": {"name": "hook"}}],
    }
    scope = keep(world, "supplied", entry, {"trust": [{"file": {"path": str(ROOTS)}}]})
    stored, route = partial(stored_chain, "supplied"), Route((API, down("supplied")), delivery("supplied"))
    world.subjects.append(Subject("Secret, from etcd", scope, [call], supply, spoil, None, stored, route))
    add_record_in_secret(world, "supplied", "hook-tls-certwheel")
