"""When each thing that a renewal depends on was missing, mostly by the API server's audit log."""

import json
import math
import re
import threading
import time
from collections import defaultdict
from contextlib import suppress
from datetime import datetime
from typing import Any

from common import LAB, Api

from .processes import Supervised
from .traffic import ASK_AGAIN
from .world import REFUSALS

Span = tuple[float, float]

API: str = "the API server was away, or took over a second to answer"
LEADER: str = "no controller led"
# A leader writes its Lease more often than this.
LEADS_FOR: float = 6
SIDECAR_EVENT: re.Pattern[str] = re.compile(r"(\S+Z) INFO +(\S+): (stored|reloaded|verified)")


def unwatched(client: str, resource: str, namespace: str = "") -> str:
    return f"{client} had no watch on {resource}" + (f" in {namespace}" if namespace else "")


def untouched(namespace: str) -> str:
    return f"the kubelet waited for its timer, with no pod in {namespace} touched since its watch began"


def down(daemon: str) -> str:
    return f"{daemon} was being started again"


def turnless(pod: str) -> str:
    return f"{pod} waited for its turn to reload"


def lost(record: str) -> str:
    return f"{record} was lost, and any request with it"


def between(spans: list[Span]) -> list[Span]:
    """The time that none of them covers."""
    gaps: list[Span] = []
    covered: float = 0
    for start, end in sorted(spans):
        if start > covered:
            gaps.append((covered, start))
        covered = max(covered, end)
    return [*gaps, (covered, math.inf)]


def moment(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()


def client_of(entry: Any) -> str:
    """The lab's components share one login, and certwheel's processes one user agent."""
    user: str = entry["user"]["username"]
    if user.startswith("system:serviceaccount:") and user.endswith(":certwheel"):
        return "the controller" if ":certwheel:" in user else "run"
    return entry.get("userAgent", "").partition("/")[0]


def audited_gaps(kills_of_api_server: list[float]) -> dict[str, list[Span]]:
    with (LAB / "log/audit.log").open() as log:
        # A kill can cut a line short.
        entries = [json.loads(line) for line in log if line.endswith("}\n") and line.count('"auditID"') == 1]
    entries = [entry for entry in entries if entry.get("responseStatus", {}).get("code") == 200]
    ends = {it["auditID"]: moment(it["stageTimestamp"]) for it in entries if it["stage"] == "ResponseComplete"}
    present: dict[str, list[Span]] = defaultdict(list)
    touches: dict[str, list[float]] = defaultdict(list)
    for entry in entries:
        target, start = entry["objectRef"], moment(entry["stageTimestamp"])
        resource, namespace = target["resource"], target.get("namespace", "")
        if entry["stage"] == "ResponseStarted":
            kill = next((kill for kill in kills_of_api_server if kill > start), math.inf)
            end = ends.get(entry["auditID"], kill)
            # A watch that is too old to resume is answered with 200 too, and ends at once.
            if end - start > 1:
                present[unwatched(client_of(entry), resource, namespace)].append((start, end))
        elif resource == "leases" and target.get("name") == "certwheel":
            present[LEADER].append((start, start + LEADS_FOR))
        elif resource == "pods" and entry["verb"] == "patch" and "subresource" not in target:
            touches[namespace].append(start)
    gaps = {name: between(spans) for name, spans in present.items()}
    for namespace in {entry["objectRef"].get("namespace", "") for entry in entries}:
        returns = [end for _, end in gaps.get(unwatched("kubelet", "secrets", namespace), [])]
        gaps[untouched(namespace)] = [
            (back, next((touch for touch in touches[namespace] if touch > back), math.inf)) for back in returns
        ]
    return gaps


class Evidence:
    def __init__(self) -> None:
        self.outages: list[Span] = []
        self.sidecar_lines: set[str] = set()
        # They end its watches, and its audit log cannot say so.
        self.kills_of_api_server: list[float] = []
        # When each record was lost.
        self.losses: dict[str, list[float]] = defaultdict(list)

    def probe(self, over: threading.Event) -> None:
        """The API server logs nothing while it is away. This read needs etcd too."""
        last_good, is_away = time.time(), False
        while not over.wait(0.5):
            asked = time.time()
            try:
                Api(timeout=3).call("GET", "/api/v1/namespaces/default")
            except REFUSALS:
                is_away = True
                continue
            now = time.time()
            if is_away or now - asked > 1:
                self.outages.append((last_good, now))
            last_good, is_away = now, False

    def read_sidecars(self, over: threading.Event) -> None:
        """The kubelet deletes the logs of containers that were killed."""
        while not over.wait(5):
            for log in LAB.glob("log/pods/peers_*/certwheel/*"):
                with suppress(OSError):
                    self.sidecar_lines.update(log.read_text().splitlines())

    def _waits_for_turns(self) -> dict[str, list[Span]]:
        waits: dict[str, list[Span]] = defaultdict(list)
        since: dict[str, float] = {}
        events = [found.groups() for line in self.sidecar_lines if (found := SIDECAR_EVENT.search(line))]
        for stamp, pod, event in sorted(events):
            if event == "stored":
                since.setdefault(pod, moment(stamp))
            elif pod in since:
                waits[turnless(pod)].append((since.pop(pod), moment(stamp)))
        return waits

    def gaps(self, daemons: list[Supervised]) -> dict[str, list[Span]]:
        return {
            API: self.outages,
            **audited_gaps(self.kills_of_api_server),
            **self._waits_for_turns(),
            **{down(daemon.name): daemon.absences for daemon in daemons},
            **{lost(name): [(at - 1, at + ASK_AGAIN) for at in moments] for name, moments in self.losses.items()},
        }
