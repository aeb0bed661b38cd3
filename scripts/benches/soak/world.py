"""What the workloads give the soak: certificates in use, CAs to rotate, and records to lose."""

import http.client
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field

from common import CERTWHEEL

from .processes import Supervised

NEW_KEY: str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
# The longest that a renewal, a CA rotation or a step of a flood may take.
PATIENCE: int = 600


@dataclass(frozen=True)
class Route:
    """What a renewal depends on, by the names of `evidence.Evidence.gaps`. The first that is missing gets the blame."""

    to_store: tuple[str, ...] = ()
    to_server: tuple[str, ...] = ()


@dataclass
class Subject:
    """A certificate in use."""

    name: str
    # The flags by which `status` addresses it.
    scope: str
    # Verifying calls. One that sees the leaf gives it.
    calls: list[Callable[[], str | None]]
    renew: Callable[[int], object]
    # Takes away the trust between the two sides, for the control.
    spoil: Callable[[], object]
    # Where the calls do not see the leaf.
    look: Callable[[], str] | None = None
    # Gives what its store holds now, in any form that changes with the leaf.
    stored: Callable[[], str] = str
    route: Route = Route()


@dataclass
class World:
    # The keys that every source with stages gets.
    staging: dict[str, object]
    subjects: list[Subject] = field(default_factory=list)
    daemons: list[Supervised] = field(default_factory=list)
    # Each takes its CA through one whole rotation, or raises one of `REFUSALS`.
    cas: dict[str, Callable[[], object]] = field(default_factory=dict)
    # The flags by which `status` addresses each daemon's certificates.
    scopes: list[str] = field(default_factory=list)
    # Each deletes a record, and says whether there was one.
    host_records: dict[str, Callable[[], bool]] = field(default_factory=dict)
    cluster_records: dict[str, Callable[[], bool]] = field(default_factory=dict)

    def add_ca(self, name: str, scope: str) -> None:
        self.cas[name] = lambda: certwheel(f"ca rotate --wait --timeout {PATIENCE}s {scope}")


# How a request of the soak fails while its target is away.
REFUSALS: tuple[type[Exception], ...] = (OSError, http.client.HTTPException, AssertionError)


def certwheel(arguments: str) -> str:
    result = subprocess.run([CERTWHEEL, *arguments.split()], text=True, capture_output=True)
    assert result.returncode == 0, result.stderr.strip()[-300:]
    return result.stdout


def attempt(line: str, given: str = "") -> str | None:
    """The output of a command that may fail, since the API server may be away."""
    result = subprocess.run(line, shell=True, input=given, text=True, capture_output=True)
    return result.stdout if result.returncode == 0 else None
