"""The memory of certwheel's processes over time."""

import threading
import time
from collections import defaultdict
from dataclasses import astuple

from . import processes
from .processes import Process, Usage

COLUMNS: int = 5
# From the second fifth of a stretch to its last. The first is left to warm up.
FLAT_MIB: float = 0.5
FLAT_FILES: int = 10


class Memory:
    def __init__(self) -> None:
        self.samples: list[tuple[float, Process, Usage]] = []

    def sample(self, over: threading.Event) -> None:
        while not over.wait(2):
            now = time.monotonic()
            self.samples += [(now, one, used) for one in processes.running() if (used := processes.usage(one.pid))]

    def peaks(self, began: float, ended: float) -> dict[str, list[Usage]]:
        """For each role, the most that any of its processes used in each fifth of the time."""
        cells: dict[str, list[list[Usage]]] = defaultdict(lambda: [[Usage(0, 0, 0)] for _ in range(COLUMNS)])
        for moment, process, used in self.samples:
            if began <= moment < ended:
                role = process.name if process.mode == "host" else process.mode
                cells[role][int(COLUMNS * (moment - began) / (ended - began))].append(used)
        return {
            role: [Usage(*map(max, zip(*map(astuple, cell)))) for cell in row]
            for role, row in sorted(cells.items())
        }

    def show(self, began: float, ended: float) -> None:
        print("  peak MiB resident / MiB anonymous / open files, in each fifth:")
        for role, row in self.peaks(began, ended).items():
            cells = [f"{one.resident:.1f} / {one.anonymous:.2f} / {one.files}" for one in row]
            print(f"  {role:<14}" + "".join(f"{cell:>20}" for cell in cells))

    def growing(self, began: float, ended: float) -> list[str]:
        return [
            role
            for role, row in self.peaks(began, ended).items()
            if row[-1].anonymous - row[1].anonymous > FLAT_MIB or row[-1].files - row[1].files > FLAT_FILES
        ]
