"""Constant calls and renewals for one certificate, and their tally."""

import http.client
import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable

from .clients import CERTIFICATE, Failed
from .workloads import Subject

PAUSE: float = 0.1
# certwheel pauses a certificate that is issued 60 times in a minute.
BETWEEN_RENEWALS: float = 1.5
ASK_AGAIN: float = 90


class Traffic:
    def __init__(self, subject: Subject, note: Callable[[str], None]) -> None:
        self.subject: Subject = subject
        self.note: Callable[[str], None] = note
        self.succeeded: int = 0
        self.failed: Counter[str] = Counter()
        self.leaves: set[str] = set()
        self.longest_wait: float = 0
        self.changed: threading.Event = threading.Event()

    @property
    def rotations(self) -> int:
        """Only a leaf that was seen in a handshake counts."""
        return max(len(self.leaves) - 1, 0)

    def call(self, over: threading.Event) -> None:
        last = ""
        for round_, call in enumerate(itertools.cycle(self.subject.calls)):
            if over.wait(PAUSE):
                return
            try:
                self._saw(call())
                self.succeeded, last = self.succeeded + 1, ""
            except Failed as failure:
                self.failed[failure.cause] += 1
                if failure.cause != last or failure.cause == CERTIFICATE:
                    self.note(f"{self.subject.name}: failed by {failure.cause}: {str(failure).strip()[:300]}")
                last = failure.cause
            if self.subject.look and round_ % 3 == 0:
                try:
                    self._saw(self.subject.look())
                except Failed:
                    continue

    def _saw(self, leaf: str | None) -> None:
        if leaf and leaf not in self.leaves:
            self.leaves.add(leaf)
            self.changed.set()

    def renew(self, over: threading.Event) -> None:
        for number in itertools.count(1):
            if over.wait(BETWEEN_RENEWALS):
                return
            self.changed.clear()
            began = time.monotonic()
            try:
                self.subject.renew(number)
            except (OSError, http.client.HTTPException, AssertionError):
                continue
            if not self.changed.wait(ASK_AGAIN):
                self.note(f"{self.subject.name}: no new leaf within {ASK_AGAIN:.0f} s")
            self.longest_wait = max(self.longest_wait, time.monotonic() - began)
