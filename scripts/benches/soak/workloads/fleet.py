"""A hub and two hosts that have joined it: one has nginx in mutual TLS, and the other its client."""

import json

from common import wait_for

from ..processes import Supervised
from ..world import World, attempt, certwheel
from .site import Site

HUB: str = "hub"
JOINED: tuple[str, str] = ("joined-web", "joined-app")
ADDRESS: str = "127.0.0.1:9031"


def add(world: World) -> None:
    site = Site(world, "fleet", 9030)
    config = site.folder / "hub.json"
    config.write_text(json.dumps({"version": 1, "source": {"ca": world.staging}}))
    site.supervise(Supervised(HUB, "serve", "--listen", ADDRESS, "--config", str(config), *site.scope.split()))
    wait_for(lambda: attempt(f"grep 'the hub is at' log/{HUB}.log") is not None, 0.1, 60)
    for host, name, entry in zip(JOINED, ("server", "client"), (site.nginx(), site.client())):
        invitation = certwheel(f"invite {host} --names localhost,client.example.test {site.scope}")
        certwheel(f"join {invitation} --state {site.folder}/{host}")
        site.keep(host, {name: entry}, state=host)
        site.add_record(f"{name}-tls", host)
    site.start_nginx()
    # The hub asks for the renewals, and its `status` answers to the oracle.
    site.add_subject("hosts of a hub")
    world.scopes.append(site.scope)
    world.add_ca("the hub's CA", site.scope)
