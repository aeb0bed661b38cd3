"""What runs in the soak: for each certificate, who uses it and how to ask for the next one."""

from ..world import World
from . import acme, controller, fleet, kubeconfig, moves, restarted, supplied, vault, webhooks


def build(has_bridge: bool) -> World:
    world = World({"settle": "5s"} if has_bridge else {"settle": "5s", "bridge": False})
    controller.install(world)
    webhooks.add_managed(world)
    webhooks.add_run(world)
    webhooks.add_consul(world)
    supplied.add(world)
    kubeconfig.add(world)
    controller.add_peers(world)
    restarted.add_etcd(world)
    restarted.add_socat(world)
    fleet.add(world)
    acme.add(world)
    vault.start()
    vault.add(world)
    moves.add(world)
    return world
