"""Rotates every kind of certificate under traffic and kills. Exits 1 if a target is missed."""

import argparse
import os
import shutil
import subprocess
import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from common import CERTWHEEL, LAB, PROJECT, wait_for

from . import processes, workloads
from .clients import CERTIFICATE, CONNECTION, Failed
from .faults import COMPONENTS, EVERYTHING, Faults
from .memory import Memory
from .oracle import Watch
from .traffic import Traffic
from .workloads import World, attempt

LOGS: Path = PROJECT / "target/soak"
# Each kind of kill comes about once in this many seconds. Kubernetes' own clients back off for
# up to a minute after an outage, so much less would mostly measure them.
ROUND: float = 90
STALLED: float = 600


def note(text: str) -> None:
    with open("log/soak.log", "a") as log:
        print(time.strftime("%H:%M:%S", time.gmtime()), text, file=log)


class Soak:
    def __init__(self, world: World, options: argparse.Namespace) -> None:
        self.world: World = world
        self.options: argparse.Namespace = options
        self.traffic: list[Traffic] = [Traffic(subject, note) for subject in world.subjects]
        self.ca_rotations: Counter[str] = Counter(dict.fromkeys(world.cas, 0))
        self.faults: Faults = Faults(options.seed, note)
        self.memory: Memory = Memory()
        self.missed: list[str] = []

    def start(self, job: Callable[..., None], *arguments: object) -> threading.Thread:
        def guarded() -> None:
            try:
                job(*arguments)
            except Exception:
                self.missed.append(f"the soak itself failed: {traceback.format_exc()}")

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def rotate(self, name: str, over: threading.Event) -> None:
        while not over.wait(1):
            result = subprocess.run(f"{CERTWHEEL} ca rotate --wait --timeout 10m {self.world.cas[name]}", shell=True, text=True, capture_output=True)
            self.ca_rotations[name] += result.returncode == 0
            note(f"{name}: rotated" if result.returncode == 0 else f"{name}: {result.stderr.strip()[-300:]}")

    def leaves(self) -> int:
        return sum(one.rotations for one in self.traffic)

    def stretch(self, title: str, kinds: list[str]) -> tuple[float, float]:
        """Inflicts these faults until enough has rotated. Gives its start and end."""
        began, over, leaves, cas, kills = time.monotonic(), threading.Event(), self.leaves(), self.ca_rotations.copy(), self.faults.done.copy()
        striker = self.start(self.faults.inflict, kinds, ROUND, over)
        progress, moved = 0, began
        while not self.missed:
            time.sleep(1)
            rotated = min(count - cas[name] for name, count in self.ca_rotations.items())
            if self.leaves() - leaves >= self.options.leaves and rotated >= self.options.cas:
                break
            if rotated > progress:
                progress, moved = rotated, time.monotonic()
                print(f"... {self.leaves() - leaves} leaves, {rotated} CAs", file=sys.stderr, flush=True)
            if time.monotonic() - moved > STALLED:
                self.missed.append(f"a CA did not rotate for {STALLED:.0f} s")
        over.set()
        striker.join()
        ended = time.monotonic()
        print(f"\n{title}: {ended - began:.0f} s, {self.leaves() - leaves} leaf rotations")
        print("  CA rotations:", ", ".join(f"{name} {count - cas[name]}" for name, count in self.ca_rotations.items()))
        print("  kills:", ", ".join(f"{kind} {count}" for kind, count in sorted((self.faults.done - kills).items())))
        self.memory.show(began, ended)
        return began, ended

    def run(self) -> None:
        calm, over = threading.Event(), threading.Event()
        watches: list[Watch] = [Watch(subject) for subject in self.world.subjects]
        watchers = [self.start(one.call, over) for one in self.traffic] + [self.start(self.memory.sample, over)]
        askers = [self.start(one.renew, calm) for one in self.traffic] + [self.start(self.rotate, name, calm) for name in self.world.cas]
        self.stretch("Killing everything", EVERYTHING)
        # A process that is killed every few minutes would hide a leak.
        spared = self.stretch("Killing only the API server and etcd", COMPONENTS)
        self.missed += [f"the memory or the open files of {role} grew" for role in self.memory.growing(*spared)]
        calm.set()
        if not self.missed:
            for thread in askers:
                thread.join()
            wait_until_well(self.world)
        over.set()
        for thread in watchers:
            thread.join()
        self.show_traffic()
        self.show_oracle(watches)
        self.missed += [f"{one.subject.name}: a certificate failed a handshake" for one in self.traffic if one.failed[CERTIFICATE]]
        self.missed += [f"{one.name} ended by itself, with {one.own_exits}" for one in self.world.daemons if one.own_exits]

    def show_traffic(self) -> None:
        rows = [(one.subject.name, one.rotations, one.succeeded + one.failed.total(), one.failed[CERTIFICATE], one.failed[CONNECTION]) for one in self.traffic]
        total = ("all", *map(sum, list(zip(*rows))[1:]))
        print(f"\n{'':<28}{'rotations':>10}{'handshakes':>12}{'failed: certificate':>21}{'connection':>12}{'slowest renewal':>17}")
        for row, wait in zip([*rows, total], [*(f"{one.longest_wait:.0f} s" for one in self.traffic), ""]):
            print("{:<28}{:>10}{:>12}{:>21}{:>12}{:>17}".format(*row, wait))

    def show_oracle(self, watches: list[Watch]) -> None:
        green: int = 0
        violations: int = 0
        for watch in watches:
            report = watch.finish()
            green += report["green"]
            violations += len(report["violations"])
            if report["violations"]:
                self.missed.append(f"{watch.subject.name}: a certificate failed a handshake while `status` exited 0")
            if not report["green"]:
                self.missed.append(f"{watch.subject.name}: `status` never exited 0, so the oracle judged nothing")
        print(f"\nOracle: {green} calls while `status` exited 0, of which {violations} failed by a certificate.")

    def control(self) -> None:
        """A check that cannot fail shows nothing, so each kind of call must notice broken trust."""
        for daemon in self.world.daemons:
            daemon.wanted = False
        for process in processes.running():
            if process.mode == "host":
                processes.kill(process.pid)
        for subject in self.world.subjects:
            subject.spoil()
            wait_for(lambda: all(cause(call) == CERTIFICATE for call in subject.calls), 0.2, 60)
        print(f"\nControl: with their trust broken, all {len(self.world.subjects)} failed by a certificate.")


def cause(call: Callable[[], object]) -> str | None:
    try:
        call()
    except Failed as failure:
        return failure.cause
    return None


def wait_until_well(world: World) -> None:
    for scope in world.scopes:
        wait_for(lambda: attempt(f"{CERTWHEEL} status {scope}") is not None, 1, 300)
    for namespace in ("managed", "webhook", "consul", "supplied"):
        wait_for(lambda: attempt(f"kubectl -n {namespace} rollout status deployment/hook") is not None, 1, 300)
    wait_for(lambda: not any(cause(call) for subject in world.subjects for call in subject.calls), 1, 300)


def main() -> int:
    parser = argparse.ArgumentParser("scripts/soak", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="of the kills' moments and victims (default: 1)")
    parser.add_argument("--leaves", type=int, default=1000, help="leaf rotations in each half (default: 1000)")
    parser.add_argument("--cas", type=int, default=10, help="rotations of each CA in each half (default: 10)")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    try:
        soak = Soak(workloads.build(), options)
        wait_until_well(soak.world)
        soak.run()
        if not soak.missed:
            soak.control()
    finally:
        shutil.rmtree(LOGS, ignore_errors=True)
        shutil.copytree(LAB / "log", LOGS, ignore=shutil.ignore_patterns("audit*"), ignore_dangling_symlinks=True)
        print(f"The logs are in {os.path.relpath(LOGS, PROJECT)}; soak.log has each kill and failure.")
    for miss in soak.missed:
        print("MISSED:", miss)
    return bool(soak.missed)


sys.exit(main())
