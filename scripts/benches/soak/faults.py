"""Kills at seeded moments."""

import random
import threading
import time
from collections import Counter
from collections.abc import Callable

from common import LAB

from . import processes
from .workloads import attempt

COMPONENTS: list[str] = ["kube-apiserver", "etcd"]
# Each round of faults is a shuffle of one of these, so that no kind is left out by chance.
EVERYTHING: list[str] = [*COMPONENTS, "leader", *["controller"] * 2, *["sidecar"] * 3, *["host"] * 4]


class Faults:
    def __init__(self, seed: int, note: Callable[[str], None]) -> None:
        self.chance: random.Random = random.Random(seed)
        self.note: Callable[[str], None] = note
        self.done: Counter[str] = Counter()

    def inflict(self, kinds: list[str], round_seconds: float, over: threading.Event) -> None:
        while True:
            for kind in self.chance.sample(kinds, len(kinds)):
                # Drawn up front, so that the schedule depends on the seed alone.
                pause, pick = self.chance.uniform(0, 2 * round_seconds / len(kinds)), self.chance.random()
                if over.wait(pause):
                    return
                if victim := self._strike(kind, pick):
                    self.done[kind] += 1
                    self.note(f"killed {victim}")

    def _strike(self, kind: str, pick: float) -> str | None:
        if kind in COMPONENTS:
            hold = LAB / f"run/{kind}.stopped"
            hold.touch()
            killed = processes.kill(int((LAB / f"run/{kind}.pid").read_text()))
            time.sleep(5 * pick)
            hold.unlink()
            return kind if killed else None
        if kind == "leader":
            holder = attempt("kubectl -n certwheel get lease certwheel -o jsonpath={.spec.holderIdentity}") or ""
            victims = [one for one in processes.running() if holder.startswith(one.name)]
        else:
            victims = [one for one in processes.running() if one.mode == kind]
        if not victims or not processes.kill((victim := victims[int(pick * len(victims))]).pid):
            return None
        if kind == "leader":
            # The pod goes too, or its restart would take the Lease back at once.
            attempt(f"kubectl -n certwheel delete pod {victim.name} --wait=false")
        return f"{kind} {victim.name}"
