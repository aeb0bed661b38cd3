"""nginx_renewal.py BINARY...: how long a renewal of examples/nginx takes until it is verified.

The binaries take turns, each with an nginx of its own, so that a slow spell hits them alike.
"""

import json
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path

EXAMPLE: Path = Path(__file__).resolve().parents[2] / "examples/nginx"
RENEWALS: int = 30
# Longer than the pauses that certwheel keeps between two signals.
BETWEEN: float = 1


@contextmanager
def running(command: list[str], folder: Path) -> Iterator[subprocess.Popen[str]]:
    process = subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


class Site:
    def __init__(self, binary: str, stack: ExitStack) -> None:
        self.binary: str = str(Path(binary).resolve())
        self.folder: Path = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.seconds: list[float] = []
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port: int = listener.getsockname()[1]
        for name in ("certwheel.yaml", "nginx.conf"):
            lines: list[str] = (EXAMPLE / name).read_text().replace(":8443", f":{port}").splitlines(keepends=True)
            # The preflight's time is nginx's own, and the baseline has none.
            (self.folder / name).write_text("".join(line for line in lines if "preflight:" not in line))
        run: list[str] = [self.binary, "run", "--config", "certwheel.yaml", "--state", "state", "--log-format", "json"]
        self.daemon: subprocess.Popen[str] = stack.enter_context(running(run, self.folder))
        self.next_event("issued")
        nginx: str = shutil.which("nginx") or "/usr/sbin/nginx"
        stack.enter_context(running([nginx, "-p", ".", "-c", "nginx.conf", "-e", "stderr"], self.folder))
        self.next_event("reloaded")

    def next_event(self, event: str) -> float:
        """The time in the log's next line of this kind."""
        for line in self.daemon.stderr or []:
            entry: dict[str, str] = json.loads(line)
            if entry.get("event") == event:
                return datetime.fromisoformat(entry["timestamp"]).timestamp()
        raise EOFError(f"{self.binary} ended")

    def renew(self) -> None:
        time.sleep(BETWEEN)
        began: float = time.time()
        subprocess.run([self.binary, "renew", "--state", "state"], cwd=self.folder, check=True, capture_output=True)
        self.next_event("rotated")
        self.seconds.append(self.next_event("verified") - began)


def main() -> None:
    with ExitStack() as stack:
        sites: list[Site] = [Site(binary, stack) for binary in sys.argv[1:]]
        for _ in range(RENEWALS):
            for site in sites:
                site.renew()
    for site in sites:
        median: float = statistics.median(site.seconds) * 1000
        print(f"{site.binary}: renewal of nginx verified in a median of {median:.0f} ms, worst {max(site.seconds) * 1000:.0f} ms, of {RENEWALS}")


main()
