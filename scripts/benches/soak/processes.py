"""certwheel's processes in the lab: keeping those on the host alive, finding all, and their memory."""

import os
import signal
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from common import CERTWHEEL, wait_for

ROLE: str = "SOAK_ROLE"
# glibc keeps freed memory for each thread, and that would look like a leak.
NO_CACHES: dict[str, str] = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.arena_max=1"}


@dataclass(frozen=True)
class Process:
    pid: int
    mode: str
    name: str


@dataclass(frozen=True)
class Usage:
    resident: float
    anonymous: float
    files: int


class Supervised:
    """Starts certwheel again whenever it ends, as a service manager would."""

    def __init__(self, name: str, *arguments: str, variables: dict[str, str] | None = None) -> None:
        self.name: str = name
        self.own_exits: list[int] = []
        # From each end to the next start.
        self.absences: list[tuple[float, float]] = []
        self._pid: int = 0
        environment = {**os.environ, **NO_CACHES, **(variables or {}), ROLE: name}
        threading.Thread(target=self._keep, args=([CERTWHEEL, *arguments], environment), daemon=True).start()

    def _keep(self, command: list[str], environment: dict[str, str]) -> None:
        with open(f"log/{self.name}.log", "a") as log:
            while True:
                process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
                self._pid = process.pid
                code, ended = process.wait(), time.time()
                self._end_orphans()
                if code != -signal.SIGKILL:
                    self.own_exits.append(code)
                time.sleep(1)
                self.absences.append((ended, time.time()))

    def _end_orphans(self) -> None:
        """As systemd would. They may have left its process group, but they have its variables."""
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if f"{ROLE}={self.name}".encode() in (folder / "environ").read_bytes().split(b"\0"):
                    kill(int(folder.name))

    def send(self, number: signal.Signals) -> None:
        """Waits for a process that handles HUP, since that signal would end one that is still starting."""

        def is_sent() -> bool:
            pid = self._pid
            try:
                handled = int(Path(f"/proc/{pid}/status").read_text().split("SigCgt:")[1].split()[0], 16)
            except OSError:
                return False
            return bool(handled >> (signal.SIGHUP - 1) & 1) and kill(pid, number)

        wait_for(is_sent, 0.1)


def start_server(name: str, line: str, folder: Path) -> None:
    """For what is not certwheel. It ends with the lab."""
    with open(f"log/{name}.log", "a") as log:
        subprocess.Popen(line, shell=True, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)


def running() -> list[Process]:
    found: list[Process] = []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            program, *arguments = (folder / "cmdline").read_text().split("\0")
            if program != CERTWHEEL and not program.endswith("/certwheel"):
                continue
            variables = dict(pair.partition("=")[::2] for pair in (folder / "environ").read_text().split("\0"))
        except OSError:
            continue
        if ROLE in variables:
            found.append(Process(int(folder.name), "host", variables[ROLE]))
        elif arguments[:1] == ["controller"]:
            found.append(Process(int(folder.name), "controller", variables["HOSTNAME"]))
        elif arguments[:2] == ["sidecar", "run"]:
            found.append(Process(int(folder.name), "sidecar", variables["HOSTNAME"]))
    return sorted(found, key=lambda process: process.name)


def usage(pid: int) -> Usage | None:
    try:
        status = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines() if "kB" in line)
        resident, anonymous = (int(status[key].split()[0]) / 1024 for key in ("VmRSS", "RssAnon"))
        return Usage(resident, anonymous, len(os.listdir(f"/proc/{pid}/fd")))
    except (OSError, KeyError):
        return None


def kill(pid: int, number: signal.Signals = signal.SIGKILL) -> bool:
    try:
        os.kill(pid, number)
    except ProcessLookupError:
        return False
    return True
