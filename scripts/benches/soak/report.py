"""The soak's tables."""

import statistics

from .clients import CERTIFICATE, CONNECTION
from .flood import COUNT, Flood
from .oracle import Verdict
from .traffic import Traffic

COUNTS: tuple[str, ...] = ("rotations", "handshakes", "certificate", "connection", "green", "violations")


def show_traffic(traffic: list[Traffic], verdicts: list[Verdict]) -> None:
    def show(name: str, cells: list[object]) -> None:
        print(f"{name:<30}" + "".join(f"{cell:>12}" for cell in cells))

    print(f"\n{'failed by a':>74}{'oracle':>23}{'renewal':>24}")
    show("", [*COUNTS, "median", "slowest"])
    rows: list[list[int]] = []
    for one, verdict in zip(traffic, verdicts):
        calls = [one.succeeded + one.failed.total(), one.failed[CERTIFICATE], one.failed[CONNECTION]]
        rows.append([one.rotations, *calls, verdict.green, verdict.violations])
        median = statistics.median([renewal.seconds for renewal in one.renewals] or [0])
        show(one.subject.name, [*rows[-1], f"{median:.1f} s", f"{one.longest_wait:.0f} s"])
    show("all", [sum(column) for column in zip(*rows)])


def show_floods(floods: list[Flood], traffic: list[Traffic]) -> None:
    """`traffic` is that of the subjects which share the controller with the flood."""
    renewals = [renewal for one in traffic for renewal in one.renewals]
    for flood in floods:
        during = [it.seconds for it in renewals if flood.began < it.served and it.asked < flood.ready]
        print(
            f"Flood: {COUNT} certificates were Ready after {flood.ready - flood.began:.0f} s. The controller's "
            f"subjects had {len(during)} renewals under way, the slowest of {max(during, default=0):.0f} s."
        )
