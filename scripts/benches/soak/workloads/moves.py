"""nginx and its client in mutual TLS, each with a certwheel of its own, whose source changes again and again."""

import itertools
import signal
import time
from collections.abc import Callable

from common import shell, wait_for

from ..journal import note
from ..world import NEW_KEY, PATIENCE, World
from . import vault
from .site import Site


def add(world: World) -> None:
    site, in_vault = Site(world, "moves", 9050), vault.add_mount(world, "moves")

    def own_ca() -> dict[str, object]:
        """A new one each time, in new files, since the last must go on signing."""
        path = site.folder / f"own-{time.time_ns()}"
        shell(f"openssl req -x509 {NEW_KEY} -subj /CN={path.name} -keyout {path}.key -out {path}.crt 2>/dev/null")
        return {"ca": {"cert": f"{path}.crt", "key": f"{path}.key", **world.staging}}

    sources: dict[str, Callable[[], dict[str, object]]] = {
        "built-in": lambda: {"ca": world.staging},
        "Vault": lambda: in_vault,
        "own": own_ca,
    }
    # From each to each of the others.
    order = itertools.cycle(["Vault", "own", "built-in", "own", "Vault", "built-in"])

    def move() -> None:
        before, name = site.roots(), next(order)
        note(f"the source changes to {name}")
        source = sources[name]()
        site.configure("moves-server", {"server": site.nginx(source=source)})
        site.configure("moves-client", {"client": site.client(source=source)})
        for daemon in site.daemons:
            daemon.send(signal.SIGHUP)
        wait_for(lambda: site.roots().isdisjoint(before) and site.ca_status().get("stage") == "Steady", 1, PATIENCE)

    site.keep("moves-server", {"server": site.nginx(source=sources["built-in"]())})
    site.keep("moves-client", {"client": site.client(source=sources["built-in"]())})
    site.start_nginx()
    site.add_record("client-tls")
    site.add_subject("a changing source")
    world.cas["the changing source"] = move
