"""When each thing that a renewal depends on was missing, mostly by the API server's audit log."""

import json
import math
import threading
import time
from collections import defaultdict
from datetime import datetime
from typing import Any

from common import LAB, Api

from .processes import Supervised
from .world import REFUSALS

Span = tuple[float, float]

API: str = "the API server or its etcd was away"
LEADER: str = "no controller led"
# A leader writes its Lease more often than this.
LEADS_FOR: float = 6


def unwatched(client: str, resource: str, namespace: str = "") -> str:
    return f"{client} had no watch on {resource}" + (f" in {namespace}" if namespace else "")


def untouched(namespace: str) -> str:
    return f"the kubelet could see the Secret, and no pod in {namespace} had been touched since"


def down(daemon: str) -> str:
    return f"{daemon} was being started again"


def between(spans: list[Span]) -> list[Span]:
    """The time that none of them covers."""
    gaps: list[Span] = []
    covered: float = 0
    for start, end in sorted(spans):
        if start > covered:
            gaps.append((covered, start))
        covered = max(covered, end)
    return [*gaps, (covered, math.inf)]


def moment(entry: Any) -> float:
    return datetime.fromisoformat(entry["stageTimestamp"]).timestamp()


def client_of(entry: Any) -> str:
    """The lab's components share one login, and certwheel's processes one user agent."""
    user: str = entry["user"]["username"]
    if user.startswith("system:serviceaccount:") and user.endswith(":certwheel"):
        return "the controller" if ":certwheel:" in user else "run"
    return entry.get("userAgent", "").partition("/")[0]


class Evidence:
    def __init__(self) -> None:
        self.outages: list[Span] = []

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
            if is_away or time.time() - asked > 1:
                self.outages.append((last_good, time.time()))
            last_good, is_away = time.time(), False

    def gaps(self, kills_of_api_server: list[float], daemons: list[Supervised]) -> dict[str, list[Span]]:
        with (LAB / "log/audit.log").open() as log:
            # A kill can cut a line short.
            entries = [json.loads(line) for line in log if line.endswith("}\n") and line.count('"auditID"') == 1]
        entries = [entry for entry in entries if entry.get("responseStatus", {}).get("code") == 200]
        ends = {entry["auditID"]: moment(entry) for entry in entries if entry["stage"] == "ResponseComplete"}
        present: dict[str, list[Span]] = defaultdict(list)
        touches: dict[str, list[float]] = defaultdict(list)
        for entry in entries:
            resource, namespace = entry["objectRef"]["resource"], entry["objectRef"].get("namespace", "")
            start = moment(entry)
            if entry["stage"] == "ResponseStarted":
                kill = next((kill for kill in kills_of_api_server if kill > start), math.inf)
                end = ends.get(entry["auditID"], kill)
                # A watch that is too old to resume is answered with 200 too, and ends at once.
                if end - start > 1:
                    present[unwatched(client_of(entry), resource, namespace)].append((start, end))
            elif resource == "leases" and entry["objectRef"].get("name") == "certwheel":
                present[LEADER].append((start, start + LEADS_FOR))
            elif resource == "pods" and entry["verb"] == "patch" and not entry["objectRef"].get("subresource"):
                touches[namespace].append(start)
        gaps = {name: between(spans) for name, spans in present.items()}
        for namespace, moments in touches.items():
            returns = [end for _, end in gaps.get(unwatched("kubelet", "secrets", namespace), [])]
            gaps[untouched(namespace)] = [(at, next((it for it in moments if it > at), math.inf)) for at in returns]
        return {**gaps, API: self.outages, **{down(daemon.name): daemon.absences for daemon in daemons}}
