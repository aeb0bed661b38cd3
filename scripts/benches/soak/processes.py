"""certwheel's processes in the lab: keeping those on the host alive, finding all, and their memory."""

import os
import signal
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from common import CERTWHEEL

ROLE: str = "SOAK_ROLE"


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
    """Starts a command again whenever it ends, as a service manager would."""

    def __init__(self, name: str, *arguments: str) -> None:
        self.name: str = name
        self.wanted: bool = True
        self.own_exits: list[int] = []
        threading.Thread(target=self._keep, args=(arguments,), daemon=True).start()

    def _keep(self, arguments: tuple[str, ...]) -> None:
        with open(f"log/{self.name}.log", "a") as log:
            while self.wanted:
                code = subprocess.call([CERTWHEEL, *arguments], stdout=log, stderr=log, env={**os.environ, ROLE: self.name})
                if code != -signal.SIGKILL:
                    self.own_exits.append(code)
                time.sleep(1)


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


def kill(pid: int) -> bool:
    try:
        os.kill(pid, signal.SIGKILL)
    except ProcessLookupError:
        return False
    return True
