"""A check that cannot fail shows nothing, so each kind of call must notice broken trust."""

import signal
from collections.abc import Callable

from common import wait_for

from .clients import CERTIFICATE, failure_of
from .journal import note
from .world import World


def unnoticed(world: World) -> list[str]:
    """Breaks the trust of every subject, and names those whose calls do not then fail by a certificate."""
    # They would repair it. A kill would also end the server that one of them runs.
    for daemon in world.daemons:
        daemon.send(signal.SIGSTOP)
    names: list[str] = []
    for subject in world.subjects:

        def is_refused(call: Callable[[], object]) -> bool:
            if failure := failure_of(call):
                note(f"control, {subject.name}: failed by {failure.cause}: {str(failure).strip()[:300]}")
            return failure is not None and failure.cause == CERTIFICATE

        subject.spoil()
        try:
            wait_for(lambda: all(map(is_refused, subject.calls)), 0.2, 60)
        except AssertionError:
            names.append(subject.name)
    return names
