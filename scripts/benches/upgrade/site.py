"""What a host and a cluster have in common: the steps that a round asks of them, and how to ask certwheel."""

import json
import os
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from soak.world import Subject

OLD: str = os.environ["BASELINE"]
OLD_TREE: Path = Path(os.environ["BASELINE_TREE"])
SETTLE: int = 5


@dataclass(frozen=True)
class Round:
    # The stage in which the old release stops.
    stage: str
    # How `helm upgrade` gets the old values.
    values: str
    bridge: bool

    @property
    def ca(self) -> dict[str, object]:
        return {"settle": f"{SETTLE}s", "bridge": self.bridge}


def run(line: str) -> str:
    """Unlike `shell`, it keeps a command's chatter for the report of its failure."""
    result = subprocess.run(line, shell=True, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert result.returncode == 0, f"`{line}` exited {result.returncode}:\n{result.stdout}"
    return result.stdout


class Site(ABC):
    name: str
    # The flags by which certwheel's commands address the CA that is caught in mid-rotation, and its certificates.
    scope: str
    # The same for CAs that are at rest.
    other_scopes: tuple[str, ...] = ()
    # The consumer that holds the rotation while its server is frozen, as `ca status` names it.
    laggard: str
    # The clients that call certwheel's own pods, which the takeover replaces.
    calling_certwheel: tuple[str, ...] = ()

    def __init__(self, round_: Round) -> None:
        self.round: Round = round_
        # The command line is upgraded with the rest.
        self.binary: str = OLD
        self.clients: list[Subject] = []

    def add_client(self, name: str, call: Callable[[], str | None], spoil: Callable[[], object],
                   look: Callable[[], str] | None = None) -> None:
        # A renewal could hide a takeover that is stuck, so the round asks for them and the traffic does not.
        self.clients.append(Subject(name, self.scope, [call], lambda _: None, spoil, look))

    def certwheel(self, arguments: str) -> str:
        return run(f"{self.binary} {arguments}")

    def ask(self, arguments: str) -> Any:
        """The JSON of a command that exits 1 while a rotation is held."""
        result = subprocess.run(f"{self.binary} {arguments} --json", shell=True, text=True, capture_output=True)
        assert result.stdout, f"`{arguments}` exited {result.returncode}: {result.stderr}"
        return json.loads(result.stdout)

    @abstractmethod
    def install(self) -> None:
        """Starts the old release and the servers, and adds the clients."""

    @abstractmethod
    def signal_laggard(self, signal: str) -> None:
        """Signals the master of one nginx. While that is stopped, its workers serve the files that they have."""

    @abstractmethod
    def trusted(self) -> str:
        """The roots that a client really uses, as PEM."""

    @abstractmethod
    def take_over(self) -> None:
        """Returns when no process of the old release is left but the sidecars, and the new one is in charge."""

    @abstractmethod
    def check_processes(self) -> None:
        """Fails if a process has ended that the round did not end."""

    def replacements(self) -> list[Callable[[], None]]:
        """One step for each part of the old release that outlives the takeover."""
        return []
