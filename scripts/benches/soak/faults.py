"""Kills and lost records, at seeded moments."""

import random
import threading
import time
from collections import Counter

from common import LAB

from . import processes
from .evidence import Evidence
from .journal import note
from .processes import Process
from .workloads.fleet import HUB, JOINED
from .world import World, attempt

COMPONENTS: list[str] = ["kube-apiserver", "etcd"]
# Each round of faults is a shuffle of one of these, so that no kind is left out by chance.
EVERYTHING: list[str] = [
    *COMPONENTS,
    "leader",
    *["controller"] * 2,
    *["sidecar"] * 3,
    *["host"] * 8,
    *["hub"] * 2,
    *["joined host"] * 2,
    *["record on a host"] * 3,
    "record in the cluster",
]


def kind_of(process: Process) -> str:
    return "hub" if process.name == HUB else "joined host" if process.name in JOINED else process.mode


class Faults:
    def __init__(self, world: World, evidence: Evidence, seed: int) -> None:
        self.world: World = world
        self.evidence: Evidence = evidence
        self.chance: random.Random = random.Random(seed)
        self.done: Counter[str] = Counter()

    def inflict(self, kinds: list[str], round_seconds: float, over: threading.Event) -> None:
        while True:
            for kind in self.chance.sample(kinds, len(kinds)):
                # Drawn up front, so that the schedule depends on the seed alone.
                pause, pick = self.chance.uniform(0, 2 * round_seconds / len(kinds)), self.chance.random()
                if over.wait(pause):
                    return
                self.done[kind] += self._strike(kind, pick)

    def _strike(self, kind: str, pick: float) -> bool:
        if kind in COMPONENTS:
            return self._kill_component(kind, 5 * pick)
        if kind.startswith("record"):
            records = self.world.host_records if kind == "record on a host" else self.world.cluster_records
            # In turn, since there are too few rounds for chance to reach them all.
            name = next(iter(records))
            records[name] = lose = records.pop(name)
            if is_lost := lose():
                note(f"lost {name}")
                self.evidence.losses[name].append(time.time())
            return is_lost
        if kind == "leader":
            holder = attempt("kubectl -n certwheel get lease certwheel -o jsonpath={.spec.holderIdentity}") or ""
            victims = [one for one in processes.running() if holder.startswith(one.name)]
        else:
            victims = [one for one in processes.running() if kind_of(one) == kind]
        if not victims or not processes.kill((victim := victims[int(pick * len(victims))]).pid):
            return False
        note(f"killed {kind} {victim.name}")
        if kind == "leader":
            # The pod goes too, or its restart would take the Lease back at once.
            attempt(f"kubectl -n certwheel delete pod {victim.name} --wait=false")
        return True

    def _kill_component(self, name: str, seconds: float) -> bool:
        hold = LAB / f"run/{name}.stopped"
        hold.touch()
        if is_killed := processes.kill(int((LAB / f"run/{name}.pid").read_text())):
            note(f"killed {name}, for {seconds:.1f} s")
            if name == "kube-apiserver":
                self.evidence.kills_of_api_server.append(time.time())
        time.sleep(seconds)
        hold.unlink()
        return is_killed
