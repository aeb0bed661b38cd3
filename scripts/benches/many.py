"""Many certificates on one host: at rest, through a CA rotation, and beside others that hang.

    many.py CERTWHEEL rest COUNT
    many.py CERTWHEEL hung verify|reload COUNT
"""

import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from datetime import datetime
from functools import cache
from pathlib import Path

CERTWHEEL: str = os.path.realpath(sys.argv[1])
MINUTE: int = 60
RENEWALS: int = 10
# A renewal that takes longer counts as never.
PATIENCE: int = 30


class Daemon:
    """Counts what its log says was issued."""

    def __init__(self, entries: list[str]) -> None:
        Path("certwheel.yaml").write_text("version: 1\ncertificates:\n" + "".join(f"  {entry}\n" for entry in entries))
        command = [CERTWHEEL, "run", "--config", "certwheel.yaml", "--state", "state"]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        self.issued: int = 0
        self.stored: int = 0
        threading.Thread(target=self.read_log, daemon=True).start()

    def read_log(self) -> None:
        for line in self.process.stderr or []:
            self.issued += "is valid until" in line
            self.stored += ": stored " in line

    def cpu(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    def memory(self, key: str) -> float:
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(key)) / 1024


def holds_within(seconds: float, condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True


def rest(count: int) -> None:
    settings = "source: {ca: {settle: 0s}}, minProof: assumed"
    daemon = Daemon([f"c{n}: {{names: [c{n}.test], {settings}, store: [{{files: {{dir: tls/{n}}}}}]}}" for n in range(count)])
    try:
        began = time.monotonic()
        assert holds_within(3600, lambda: daemon.issued >= count)
        print(f"{count} issued in {time.monotonic() - began:.1f} s, with {daemon.cpu():.1f} s of CPU", flush=True)
        # The poll that follows a change looks at each certificate once more.
        time.sleep(MINUTE + 20)
        before = daemon.cpu()
        time.sleep(2 * MINUTE)
        resident, anonymous = daemon.memory("VmRSS"), daemon.memory("RssAnon")
        print(f"  at rest: {(daemon.cpu() - before) / 2:.2f} s of CPU a minute, {resident:.1f} MiB resident, {anonymous:.1f} MiB anonymous", flush=True)
        began, before = time.monotonic(), daemon.cpu()
        subprocess.run([CERTWHEEL, "ca", "rotate", "--state", "state"], check=True, capture_output=True)
        # Each is stored three times more: with both roots, with a new leaf, and without the old root.
        assert holds_within(3600, lambda: daemon.stored >= 4 * count)
        seconds, cpu = time.monotonic() - began, daemon.cpu() - before
        print(f"  a CA rotation: {seconds:.1f} s, {cpu:.1f} s of CPU, {daemon.memory('VmHWM'):.1f} MiB at the peak", flush=True)
    finally:
        daemon.process.terminate()
        daemon.process.wait()


def renewal_time() -> float:
    """Of the healthy certificate, as its record has it."""
    stored = json.loads(record().read_text())["stored"]
    return datetime.fromisoformat(stored["renewAt"]).timestamp() if stored else 0


@cache
def record() -> Path:
    return next(Path("state").glob("cert.tls-*.json"))


def hung(stage: str, count: int) -> None:
    silent = socket.create_server(("127.0.0.1", 0), backlog=4096)
    stuck = {
        "verify": f"verify: [{{address: '127.0.0.1:{silent.getsockname()[1]}'}}]",
        # It ends when certwheel does, and with it the pipe.
        "reload": "reload: [{exec: {command: 'while echo; do sleep 20; done', timeout: 1h}}]",
    }[stage]
    entries = [f"h{n}: {{names: [localhost], store: [{{files: {{dir: hung/{n}}}}}], {stuck}}}" for n in range(count)]
    # Its renewal falls due 5 s after each issuance.
    daemon = Daemon([*entries, "web: {names: [localhost], lifetime: 10s, renewAt: 50%, store: [{files: {dir: tls}}]}"])
    leaf = Path("tls/tls.crt")
    try:
        began = time.monotonic()
        if not holds_within(PATIENCE, leaf.exists):
            return print(f"beside {count} hung by {stage}: no first certificate in {PATIENCE} s")
        first = time.monotonic() - began
        delays: list[float] = []
        due: float = 0
        for _ in range(RENEWALS):
            assert holds_within(PATIENCE, lambda: renewal_time() > due)
            due, before = renewal_time(), leaf.read_bytes()
            if not holds_within(PATIENCE, lambda: leaf.read_bytes() != before):
                return print(f"beside {count} hung by {stage}: no renewal in {PATIENCE} s")
            delays.append(time.time() - due)
        print(f"beside {count} hung by {stage}: first stored after {first:.1f} s; {RENEWALS} renewals stored after being due:", end=" ")
        print(f"median {statistics.median(delays):.2f} s, worst {max(delays):.2f} s; {daemon.memory('VmHWM'):.1f} MiB at the peak")
    finally:
        daemon.process.terminate()
        daemon.process.wait()


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    if sys.argv[2] == "rest":
        rest(int(sys.argv[3]))
    else:
        hung(sys.argv[3], int(sys.argv[4]))
