"""A site's constant traffic, counted and judged phase by phase."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from common import wait_for
from soak.clients import CERTIFICATE, CONNECTION
from soak.traffic import Traffic
from soak.world import Subject

GOOD: str = "good"
# Of each client in each phase. A client that stands still sees no failure.
LEAST_CALLS: int = 20
LEAST_RATE: float = 1


@dataclass(frozen=True)
class Phase:
    title: str
    seconds: float
    # For each client, its calls by their outcome.
    calls: dict[str, Counter[str]]
    # The clients whose servers the phase replaces with no drain. They may lose a connection.
    excused: tuple[str, ...]

    def misses(self) -> Iterator[str]:
        for name, calls in self.calls.items():
            if calls[CERTIFICATE]:
                yield f"{self.title}: {name}: {calls[CERTIFICATE]} failed by a certificate"
            if calls[CONNECTION] and name not in self.excused:
                yield f"{self.title}: {name}: {calls[CONNECTION]} failed by a connection"
            if calls[GOOD] < max(LEAST_CALLS, LEAST_RATE * self.seconds):
                yield f"{self.title}: {name}: only {calls[GOOD]} good calls in {self.seconds:.0f} s"


class Tally:
    def __init__(self, site: str, clients: list[Subject]) -> None:
        self.site: str = site
        self.traffic: list[Traffic] = [Traffic(client, self.note) for client in clients]
        self.phases: list[Phase] = []
        self.over: threading.Event = threading.Event()
        self.threads: list[threading.Thread] = [
            threading.Thread(target=one.call, args=(self.over,), daemon=True) for one in self.traffic
        ]
        # Each phase counts from where the last one ended, so no call falls between two.
        self.counted: dict[str, Counter[str]] = self.totals()
        for thread in self.threads:
            thread.start()

    def note(self, text: str) -> None:
        with open("log/upgrade.log", "a") as log:
            print(time.strftime("%H:%M:%S", time.gmtime()), f"{self.site}: {text}", file=log)

    def totals(self) -> dict[str, Counter[str]]:
        return {one.subject.name: Counter({GOOD: one.succeeded, **one.failed}) for one in self.traffic}

    def fresh(self) -> dict[str, Counter[str]]:
        return {name: calls - self.counted[name] for name, calls in self.totals().items()}

    def leaves(self) -> dict[str, int]:
        """How many each client has seen, of those that see any."""
        return {one.subject.name: len(one.leaves) for one in self.traffic if one.leaves}

    def wait_for_calls(self) -> None:
        """Until each client has made some more."""
        before = self.totals()

        def made() -> bool:
            assert all(thread.is_alive() for thread in self.threads), "a client has crashed"
            return all((calls - before[name]).total() >= LEAST_CALLS for name, calls in self.totals().items())

        wait_for(made, 0.1)

    @contextmanager
    def phase(self, title: str, excused: tuple[str, ...] = ()) -> Iterator[None]:
        self.note(title)
        began = time.monotonic()
        try:
            yield
            self.wait_for_calls()
        finally:
            calls = self.fresh()
            self.counted = {name: self.counted[name] + made for name, made in calls.items()}
            self.phases.append(Phase(title, time.monotonic() - began, calls, excused))

    def show(self) -> None:
        row = "{:<34}{:>8}{:>12}{:>21}{:>12}".format
        print("\n" + row(self.site, "seconds", "handshakes", "failed: certificate", "connection"))
        for phase in self.phases:
            calls: Counter[str] = sum(phase.calls.values(), Counter())
            print(row(f"  {phase.title}", round(phase.seconds), calls.total(), calls[CERTIFICATE], calls[CONNECTION]))
