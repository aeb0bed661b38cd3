"""The soak's course: two halves of faults under traffic and rotations, and then the verdict."""

import argparse
import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable
from functools import partial

from common import CERTWHEEL, wait_for

from . import control, delays, report
from .clients import CERTIFICATE, failure_of
from .evidence import LEADER, Evidence
from .faults import COMPONENTS, EVERYTHING, Faults
from .flood import Flood, keep_flooding
from .journal import note
from .memory import Memory
from .oracle import Verdict, Watch
from .traffic import Stalled, Traffic
from .world import PATIENCE, REFUSALS, Subject, World, attempt

# Each kind of fault comes about once in this many seconds. Kubernetes' own clients back off for
# up to a minute after an outage, so much less would mostly measure them.
ROUND: float = 90


class Soak:
    def __init__(self, world: World, options: argparse.Namespace) -> None:
        self.world: World = world
        self.options: argparse.Namespace = options
        self.traffic: list[Traffic] = [Traffic(subject, note) for subject in world.subjects]
        self.ca_rotations: Counter[str] = Counter(dict.fromkeys(world.cas, 0))
        self.evidence: Evidence = Evidence()
        self.faults: Faults = Faults(world, self.evidence, options.seed)
        self.floods: list[Flood] = []
        self.memory: Memory = Memory()
        self.missed: list[str] = []

    def start(self, job: Callable[..., None], *arguments: object) -> threading.Thread:
        def guarded() -> None:
            try:
                job(*arguments)
            except Stalled as stall:
                self.missed.append(str(stall))
            except Exception:
                self.missed.append(f"the soak itself failed: {traceback.format_exc()}")

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def rotate(self, name: str, over: threading.Event) -> None:
        while not over.wait(1):
            try:
                self.world.cas[name]()
            except REFUSALS as refusal:
                note(f"{name}: {refusal}")
                continue
            self.ca_rotations[name] += 1
            note(f"{name}: rotated")

    def leaves(self) -> int:
        return sum(one.rotations for one in self.traffic)

    def half(self, title: str, kinds: list[str], has_floods: bool) -> tuple[float, float]:
        """Inflicts these faults until enough has rotated, and each has struck. Gives its start and end."""
        note(title)
        began, over = time.monotonic(), threading.Event()
        leaves, cas, faults = self.leaves(), self.ca_rotations.copy(), self.faults.done.copy()
        strikers = [self.start(self.faults.inflict, kinds, ROUND, over)]
        if has_floods:
            strikers.append(self.start(keep_flooding, self.floods, over))
        progress, moved = 0, began
        while not self.missed:
            time.sleep(1)
            rotated = min(count - cas[name] for name, count in self.ca_rotations.items())
            has_struck = all(self.faults.done[kind] > faults[kind] for kind in kinds) and bool(self.floods)
            if has_struck and self.leaves() - leaves >= self.options.leaves and rotated >= self.options.cas:
                break
            if rotated > progress:
                progress, moved = rotated, time.monotonic()
                print(f"... {self.leaves() - leaves} leaves, {rotated} of each CA", file=sys.stderr, flush=True)
            if time.monotonic() - moved > PATIENCE:
                slowest = min(self.ca_rotations, key=lambda name: self.ca_rotations[name] - cas[name])
                self.missed.append(f"{slowest} did not rotate for {PATIENCE} s")
        over.set()
        for striker in strikers:
            striker.join()
        ended = time.monotonic()
        print(f"\n{title}: {ended - began:.0f} s, {self.leaves() - leaves} leaf rotations")
        print("  CA rotations:", ", ".join(f"{name} {count - cas[name]}" for name, count in self.ca_rotations.items()))
        print("  faults:", ", ".join(f"{kind} {count}" for kind, count in sorted((self.faults.done - faults).items())))
        self.memory.show(began, ended)
        return began, ended

    def run(self) -> None:
        self.wait_until_well()
        if self.missed:
            return
        calm, over = threading.Event(), threading.Event()
        watches: list[Watch] = [Watch(one) for one in self.traffic]
        watchers = [self.start(one.call, over) for one in self.traffic]
        for job in (self.memory.sample, self.evidence.probe, self.evidence.read_sidecars):
            watchers.append(self.start(job, over))
        askers = [self.start(one.renew, calm) for one in self.traffic]
        askers += [self.start(self.rotate, name, calm) for name in self.world.cas]
        self.half("Every fault", EVERYTHING, has_floods=True)
        # A process that is killed every few minutes would hide a leak, and a flood would feign one.
        spared = self.half("Kills of only the API server and etcd", COMPONENTS, has_floods=False)
        calm.set()
        if not self.missed:
            for thread in askers:
                thread.join()
            self.wait_until_well()
        is_well: bool = not self.missed
        over.set()
        for thread in watchers:
            thread.join()
        verdicts: list[Verdict] = [watch.finish() for watch in watches]

        report.show_traffic(self.traffic, verdicts)
        print()
        report.show_floods(self.floods, [one for one in self.traffic if LEADER in one.subject.route.to_store])
        delays.show(self.traffic, self.evidence.gaps(self.world.daemons))
        self.judge(verdicts, spared)
        if is_well:
            unnoticed, count = control.unnoticed(self.world), len(self.traffic)
            self.missed += [f"{name}: its calls did not notice the control's broken trust" for name in unnoticed]
            print(f"\nControl: with their trust broken, {count - len(unnoticed)} of {count} failed by a certificate.")

    def judge(self, verdicts: list[Verdict], spared: tuple[float, float]) -> None:
        for one, verdict in zip(self.traffic, verdicts):
            rules = {
                "a certificate failed a handshake": one.failed[CERTIFICATE] > 0,
                "a certificate failed a handshake while `status` exited 0": verdict.violations > 0,
                "`status` never exited 0, so the oracle judged nothing": verdict.green == 0,
                "no new leaf was ever seen": one.rotations == 0,
            }
            self.missed += [f"{one.subject.name}: {rule}" for rule, is_broken in rules.items() if is_broken]
        ended = [daemon for daemon in self.world.daemons if daemon.own_exits]
        self.missed += [f"{daemon.name} ended by itself, with {set(daemon.own_exits)}" for daemon in ended]
        self.missed += [f"the memory or the open files of {role} grew" for role in self.memory.growing(*spared)]

    def wait_until_well(self) -> None:
        lines = [f"{CERTWHEEL} status {scope}" for scope in self.world.scopes]
        lines.append("kubectl wait deployment -A --all --for condition=Available")
        checks = [(f"`{line}`", partial(succeeds, line)) for line in lines]
        checks += [(subject.name, partial(connects, subject)) for subject in self.world.subjects]
        for name, check in checks:
            try:
                wait_for(check, 1, 300)
            except AssertionError:
                self.missed.append(f"{name} did not become well")
                return


def succeeds(line: str) -> bool:
    return attempt(line) is not None


def connects(subject: Subject) -> bool:
    return not any(map(failure_of, subject.calls))
