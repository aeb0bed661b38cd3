"""The two witnesses of a case: steady calls of the server's own client, and the oracle."""

import json
import re
import shlex
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path

from .site import CERTWHEEL, ORACLE, PATIENCE, Failed, Site, comes_true, wait_for

PAUSE: float = 0.05
REFUSED: re.Pattern[str] = re.compile(r"x509|alert|remote error: tls|certificate (problem|verify)|returned error: 400")
# A server that stops may cut a connection this long before it closes its port.
CLOSING: float = 0.5


def listener(port: int) -> str | None:
    """The inode of the socket that listens on the port. A restart changes it, and a reload does not."""
    for table in Path("/proc/net").glob("tcp*"):
        with table.open() as rows:
            next(rows)
            for fields in map(str.split, rows):
                # The kernel lists the listening sockets first.
                if fields[3] != "0A":
                    break
                if fields[1].endswith(f":{port:04X}"):
                    return fields[9]
    return None


class Traffic:
    def __init__(self, site: Site, client: str) -> None:
        self.calls: int = 0
        self.successes: int = 0
        self.lost_in_restarts: int = 0
        self.failures: list[str] = []
        self._site: Site = site
        self._client: str = client
        self._listeners: set[str | None] = {listener(site.port)}
        self._over: threading.Event = threading.Event()
        self._thread: threading.Thread = threading.Thread(target=self._keep_calling)
        self._thread.start()
        site.cleanup.callback(self.stop)

    @property
    def restarts(self) -> int:
        return len(self._listeners - {None}) - 1

    def note_listener(self) -> str | None:
        present = listener(self._site.port)
        self._listeners.add(present)
        return present

    def _keep_calling(self) -> None:
        while not self._over.wait(PAUSE):
            try:
                self._call()
            except Failed as error:
                self.failures.append(str(error))
            self.calls += 1

    def _call(self) -> None:
        called = self.note_listener()
        result = self._site.run("sh", "-c", self._client)
        said = " ".join(result.stderr.split())
        if REFUSED.search(said):
            self.failures.append(said)
        elif result.returncode == 0:
            self.successes += 1
        # In TLS 1.3 a refusal can reach the client as a bare reset, so its words alone excuse nothing.
        elif called is None or comes_true(lambda: listener(self._site.port) != called, CLOSING):
            self.lost_in_restarts += 1
        else:
            self.failures.append(f"exit code {result.returncode}: {said}")

    def wait_for_more(self, count: int) -> None:
        calls = self.calls + count
        wait_for(f"{count} more calls", lambda: self.calls >= calls)

    def stop(self) -> None:
        self._over.set()
        self._thread.join()


@dataclass(frozen=True)
class Verdict:
    calls: int
    failures: int
    green: int
    violations: list[str]


class Oracle:
    def __init__(self, site: Site, client: str) -> None:
        status = shlex.join([str(CERTWHEEL), "status"])
        self._process: subprocess.Popen[str] = site.start("oracle", ORACLE, status, client, piped=True)

    def stop(self) -> Verdict:
        try:
            report = json.loads(self._process.communicate(timeout=PATIENCE)[0])
        except (subprocess.TimeoutExpired, ValueError) as error:
            raise Failed(f"the oracle gave no verdict: {error}") from error
        return Verdict(report["calls"], report["failures"], report["green"], report["violations"])
