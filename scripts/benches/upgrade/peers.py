"""The soak's injected pods in mutual TLS: each calls each other, while they are replaced one by one."""

import itertools
import socket
import threading
from contextlib import ExitStack
from typing import Any

from common import PROJECT, Api, wait_for
from soak.clients import call_peer

from .chart import NEW_IMAGE, OLD_IMAGE, SIDECAR_REQUESTS
from .site import run

PODS: str = "/api/v1/namespaces/peers/pods"
NAMES: tuple[str, ...] = ("peer-0", "peer-1", "peer-2")


def listens(pod: Any) -> bool:
    """The pods have no readiness probe. This makes no handshake, so the first one with a new pod counts too."""
    try:
        socket.create_connection((pod["status"]["podIP"], 8080), 1).close()
    except (KeyError, OSError):
        return False
    return True


def started(name: str, other_than: str = "") -> Any:
    def find() -> list[Any]:
        pods = Api().call("GET", f"{PODS}?fieldSelector=metadata.name={name}")["items"]
        return [pod for pod in pods if pod["metadata"]["uid"] != other_than and listens(pod)]

    wait_for(lambda: bool(find()), 0.2)
    return find()[0]


def template(name: str, **annotations: str) -> Any:
    pod = Api().call("GET", "/apis/apps/v1/namespaces/peers/statefulsets/peer")["spec"]["template"]
    added = {f"certwheel.dev/{key}": value for key, value in annotations.items()}
    return pod | {"metadata": {"name": name, "annotations": pod["metadata"]["annotations"] | added}}


def check_release(pod: Any, image: str) -> None:
    # The sidecar runs in nginx's image, to signal it. Its binary comes from the init container before it.
    images = [one["image"] for one in pod["spec"]["initContainers"]]
    assert image in images, f"{pod['metadata']['name']} was injected with {images}, not {image}"
    sidecar = next(one for one in pod["spec"]["initContainers"] if one["name"] == "certwheel")
    assert sidecar["resources"]["requests"] == SIDECAR_REQUESTS, f"a sidecar has {sidecar['resources']}"


class Peers:
    def __init__(self) -> None:
        run("kubectl create namespace peers && kubectl label namespace peers certwheel.dev/inject=enabled")
        run(f"kubectl apply -f {PROJECT}/scripts/benches/soak/peers.yaml")
        self.pods: dict[str, Any] = {name: started(name) for name in NAMES}
        for pod in self.pods.values():
            check_release(pod, OLD_IMAGE)
        self.links: dict[tuple[str, ...], threading.Lock] = {
            link: threading.Lock() for link in itertools.permutations(NAMES, 2)
        }
        self.stranger: Any = None

    def call(self, caller: str, peer: str) -> str:
        with self.links[caller, peer]:
            target = self.stranger or self.pods[peer]
            return call_peer(caller, self.pods[caller]["status"]["podIP"], target["status"]["podIP"])

    def replace(self, name: str) -> None:
        """Drains the pod first, as a load balancer would, so that no failure needs an excuse."""
        with ExitStack() as drained:
            for link, lock in self.links.items():
                if name in link:
                    drained.enter_context(lock)
            Api().call("DELETE", f"{PODS}/{name}")
            self.pods[name] = started(name, other_than=self.pods[name]["metadata"]["uid"])
        check_release(self.pods[name], NEW_IMAGE)

    def check_unmoved(self) -> None:
        for name, known in self.pods.items():
            uid = Api().call("GET", f"{PODS}/{name}")["metadata"]["uid"]
            assert uid == known["metadata"]["uid"], f"{name} was replaced, and not by the test"

    def spoil(self) -> None:
        """Aims every call at a pod under another Authority."""
        if self.stranger:
            return
        other = {"apiVersion": "certwheel.dev/v1alpha1", "kind": "Authority", "metadata": {"name": "other"}, "spec": {}}
        Api().call("POST", "/apis/certwheel.dev/v1alpha1/authorities", other)
        run("kubectl wait authority/other --for condition=Ready --timeout 3m")
        Api().call("POST", PODS, template("stranger", authority="other"))
        self.stranger = started("stranger")
