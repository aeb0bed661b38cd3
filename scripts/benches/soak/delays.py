"""Says where the time of each slow renewal went."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise

from .evidence import Span
from .journal import clock
from .traffic import ASK_AGAIN, Renewal, Traffic
from .world import Route

SLOW: float = 20
UNKNOWN: str = "nothing known was missing"


@dataclass(frozen=True)
class Piece:
    leg: str
    cause: str
    seconds: float


def pieces(renewal: Renewal, route: Route, gaps: dict[str, list[Span]]) -> Iterator[Piece]:
    for leg, start, end, needs in (
        ("not stored", renewal.asked, renewal.stored, route.to_store),
        ("not served", renewal.stored, renewal.served, route.to_server),
    ):
        missing = [(need, span) for need in needs for span in gaps.get(need, [])]
        edges = sorted({start, end, *(edge for _, span in missing for edge in span if start < edge < end)})
        blamed = [
            (next((need for need, (first, last) in missing if first <= left < last), UNKNOWN), right - left)
            for left, right in pairwise(edges)
        ]
        for cause, run in groupby(blamed, key=lambda pair: pair[0]):
            yield Piece(leg, cause, sum(seconds for _, seconds in run))


def show(traffic: list[Traffic], gaps: dict[str, list[Span]]) -> None:
    """Prints the sums, and writes each slow renewal's story to slow.log."""
    every = [renewal.seconds for one in traffic for renewal in one.renewals]
    slow, very_slow = (sum(seconds > limit for seconds in every) for limit in (SLOW, ASK_AGAIN))
    print(f"\nOf {len(every)} renewals, {slow} took over {SLOW:.0f} s, and {very_slow} over {ASK_AGAIN:.0f} s.")
    with open("log/slow.log", "w") as log:
        for one in traffic:
            sums: dict[str, float] = defaultdict(float)
            renewals = [renewal for renewal in one.renewals if renewal.seconds > SLOW]
            for renewal in renewals:
                print(f"{one.subject.name}: asked at {clock(renewal.asked)}, {renewal.seconds:.0f} s", file=log)
                for piece in pieces(renewal, one.subject.route, gaps):
                    sums[f"{piece.leg}: {piece.cause}"] += piece.seconds
                    print(f"{piece.seconds:8.1f} s {piece.leg}: {piece.cause}", file=log)
            if renewals:
                print(f"  {one.subject.name}: {len(renewals)}")
            for cause, seconds in sorted(sums.items(), key=lambda pair: -pair[1]):
                if seconds >= 1:
                    print(f"{seconds:10.0f} s {cause}")
