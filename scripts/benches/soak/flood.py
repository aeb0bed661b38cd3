"""Many certificates at once in a namespace of their own, under the Authority that the subjects use."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from common import Api, in_parallel, wait_for

from .clients import TIMEOUT
from .journal import note
from .world import PATIENCE, REFUSALS, attempt

COUNT: int = 500
REST: float = 180
OBJECTS: str = "/apis/certwheel.dev/v1alpha1/namespaces/flood/rotatingcertificates"
SECRETS: str = "/api/v1/namespaces/flood/secrets"


@dataclass(frozen=True)
class Flood:
    # By the wall clock: the first request, and when all were Ready.
    began: float
    ready: float


def insist(condition: Callable[[], bool]) -> None:
    """The kills go on during a flood, so each step is repeated until it holds."""

    def holds() -> bool:
        with suppress(*REFUSALS):
            return condition()
        return False

    wait_for(holds, 2, PATIENCE)


def items(path: str) -> list[Any]:
    return Api(timeout=TIMEOUT).call("GET", path)["items"]


def create_missing() -> bool:
    missing = sorted({f"c{number}" for number in range(COUNT)} - {one["metadata"]["name"] for one in items(OBJECTS)})

    def create(api: Api, number: int) -> None:
        name = missing[number]
        spec = {"secretName": name, "names": [f"{name}.flood.svc"], "minProof": "assumed"}
        kind = {"apiVersion": "certwheel.dev/v1alpha1", "kind": "RotatingCertificate"}
        api.call("POST", OBJECTS, {**kind, "metadata": {"name": name}, "spec": spec})

    in_parallel(len(missing), create, connections=8)
    return True


def are_ready() -> bool:
    conditions = [one for item in items(OBJECTS) for one in item.get("status", {}).get("conditions", [])]
    return sum(one["type"] == "Ready" and one["status"] == "True" for one in conditions) == COUNT


def drain() -> bool:
    """The Secrets go too, since one that is left would hold `Reissuing`."""
    for path in (OBJECTS, SECRETS):
        Api(timeout=PATIENCE).call("DELETE", path)
    # The controller may be about to write one again.
    time.sleep(5)
    return not items(OBJECTS) and not items(SECRETS)


def keep_flooding(floods: list[Flood], over: threading.Event) -> None:
    insist(lambda: bool(attempt("kubectl create namespace flood --dry-run=client -o json | kubectl apply -f -")))
    pause: float = 30
    while not over.wait(pause):
        note(f"flood: {COUNT} certificates")
        began, pause = time.time(), REST
        insist(create_missing)
        insist(are_ready)
        floods.append(Flood(began, time.time()))
        note("flood: all are Ready")
        insist(drain)
        note("flood: all are deleted")
