"""Constant calls and renewals for one certificate, and their tally."""

import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from .clients import CERTIFICATE, Failed
from .world import PATIENCE, REFUSALS, Subject

PAUSE: float = 0.1
# certwheel pauses a certificate that is issued 60 times in a minute.
BETWEEN_RENEWALS: float = 1.5
ASK_AGAIN: float = 90


class Stalled(Exception):
    pass


@dataclass(frozen=True)
class Renewal:
    """Three moments, by the wall clock. The store is read only once a second."""

    asked: float
    stored: float
    served: float

    @property
    def seconds(self) -> float:
        return self.served - self.asked


class Traffic:
    def __init__(self, subject: Subject, note: Callable[[str], None]) -> None:
        self.subject: Subject = subject
        self.note: Callable[[str], None] = note
        self.succeeded: int = 0
        self.failed: Counter[str] = Counter()
        self.leaves: set[str] = set()
        self.renewals: list[Renewal] = []
        self.changed: threading.Event = threading.Event()
        self._last_cause: str = ""
        # The oracle makes calls too.
        self._tally: threading.Lock = threading.Lock()

    @property
    def rotations(self) -> int:
        """Only a leaf that was seen in a handshake counts."""
        return max(len(self.leaves) - 1, 0)

    @property
    def longest_wait(self) -> float:
        return max((renewal.seconds for renewal in self.renewals), default=0)

    def call(self, over: threading.Event) -> None:
        for round_, call in enumerate(itertools.cycle(self.subject.calls)):
            if over.wait(PAUSE):
                return
            self.count(call)
            if self.subject.look and round_ % 3 == 0:
                with suppress(Failed):
                    self._saw(self.subject.look())

    def count(self, call: Callable[[], str | None]) -> Failed | None:
        try:
            self._saw(call())
        except Failed as failure:
            with self._tally:
                self.failed[failure.cause] += 1
                if failure.cause != self._last_cause or failure.cause == CERTIFICATE:
                    self.note(f"{self.subject.name}: failed by {failure.cause}: {str(failure).strip()[:300]}")
                self._last_cause = failure.cause
            return failure
        with self._tally:
            self.succeeded, self._last_cause = self.succeeded + 1, ""
        return None

    def _saw(self, leaf: str | None) -> None:
        if leaf and leaf not in self.leaves:
            self.leaves.add(leaf)
            self.changed.set()

    def renew(self, over: threading.Event) -> None:
        numbers = itertools.count(1)
        while not over.wait(BETWEEN_RENEWALS):
            self.changed.clear()
            try:
                before = self.subject.stored()
                self.subject.renew(next(numbers))
            except REFUSALS:
                continue
            asked = last_asked = time.time()
            stored: float | None = None
            while not self.changed.wait(1):
                with suppress(*REFUSALS):
                    if stored is None and self.subject.stored() != before:
                        stored = time.time()
                    if time.time() - last_asked > ASK_AGAIN:
                        self.subject.renew(next(numbers))
                        self.note(f"{self.subject.name}: no new leaf within {ASK_AGAIN:.0f} s, so it is asked again")
                        last_asked = time.time()
                if time.time() - asked > PATIENCE:
                    raise Stalled(f"{self.subject.name}: a renewal did not come within {PATIENCE} s")
            served = time.time()
            self.renewals.append(Renewal(asked, stored or served, served))
