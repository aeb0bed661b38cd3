"""The chart, and three injected pods in mutual TLS under its Authority."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

from common import LAB, Api, install_chart, shell

from ..clients import call_peer
from ..evidence import API, LEADER, turnless, unwatched
from ..world import Route, Subject, World
from .cluster import annotate

PODS: str = "/api/v1/namespaces/peers/pods"
# A sidecar reaches the controller through a Service, which has only the replicas that are known to be Ready.
SERVICE: tuple[str, ...] = (
    unwatched("kubelet", "pods"),
    unwatched("kube-controller-manager", "pods"),
    unwatched("kube-proxy", "endpointslices"),
)
NEEDS: tuple[str, ...] = (API, LEADER, unwatched("the controller", "pods"), *SERVICE)


def install(world: World) -> None:
    settings = [f"defaultAuthority.spec.source.ca.{key}={str(value).lower()}" for key, value in world.staging.items()]
    install_chart(",".join(["image.repository=lab.local/certwheel", "image.tag=1", *settings]))
    shell("kubectl create namespace peers && kubectl label namespace peers certwheel.dev/inject=enabled")
    shell("kubectl -n certwheel rollout status deployment/certwheel")
    shell("kubectl wait authority/default --for condition=Ready --timeout 2m")
    world.add_ca("the Authority", "--authority default")
    world.scopes += ["-A", "--ca-secret certwheel-serving-ca -n certwheel"]


def stored_chain(uid: str) -> str:
    return "".join(path.read_text() for path in LAB.glob(f"kubelet/pods/{uid}/volumes/*empty-dir/*/tls.crt"))


def add_peers(world: World) -> None:
    other = {"apiVersion": "certwheel.dev/v1alpha1", "kind": "Authority", "metadata": {"name": "other"}, "spec": {}}
    shell("kubectl apply -f -", json.dumps(other))
    shell(f"kubectl apply -f {Path(__file__).parents[1]}/peers.yaml")
    shell("kubectl -n peers rollout status statefulset/peer")
    pods = {pod["metadata"]["name"]: pod for pod in Api().call("GET", PODS)["items"]}
    addresses: dict[str, str] = {name: pod["status"]["podIP"] for name, pod in pods.items()}
    targets: dict[str, str] = dict(addresses)

    def spoil() -> None:
        if targets != addresses:
            return
        template = Api().call("GET", "/apis/apps/v1/namespaces/peers/statefulsets/peer")["spec"]["template"]
        annotations = {**template["metadata"]["annotations"], "certwheel.dev/authority": "other"}
        Api().call("POST", PODS, {**template, "metadata": {"name": "stranger", "annotations": annotations}})
        shell("kubectl -n peers wait pod/stranger --for condition=Ready --timeout 2m")
        targets.update(dict.fromkeys(targets, Api().call("GET", f"{PODS}/stranger")["status"]["podIP"]))

    def call(name: str, peer: str) -> str:
        return call_peer(name, addresses[name], targets[peer])

    for name, pod in pods.items():
        calls: list[Callable[[], str | None]] = [partial(call, name, peer) for peer in pods if peer != name]
        renew, stored = partial(annotate, f"{PODS}/{name}"), partial(stored_chain, pod["metadata"]["uid"])
        route = Route(NEEDS, (*NEEDS, turnless(name)))
        world.subjects.append(Subject(f"mutual TLS, from {name}", "-n peers", calls, renew, spoil, None, stored, route))
