"""The folder of one case: its copy of the examples, its ports and its processes."""

import os
import random
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

PROJECT: Path = Path(__file__).resolve().parents[2]
CERTWHEEL: Path = Path(os.environ.get("CERTWHEEL", PROJECT / "target/debug/certwheel")).absolute()
ORACLE: Path = Path(os.environ.get("CERTWHEEL_ORACLE", CERTWHEEL.with_name("certwheel-oracle"))).absolute()
PATH: str = os.pathsep.join(
    [
        # Ahead of Debian's psql in /usr/bin, a Perl wrapper that costs more than the call.
        *sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True),
        os.environ.get("PATH", os.defpath),
        "/usr/sbin",
        os.environ.get("LAB_TOOLS", "/opt/kube-lab") + "/bin",
    ]
)
IS_ROOT: bool = os.geteuid() == 0
# Long enough for a busy machine. A case that passes never waits this out.
PATIENCE: int = 60
# Below the ports that the kernel gives to clients, and below those of the Rust tests.
PORTS: range = range(10_000, 20_000)


class Failed(Exception):
    """The case cannot go on."""


def is_installed(program: str) -> bool:
    return shutil.which(program, path=PATH) is not None


def comes_true(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


def wait_for(what: str, condition: Callable[[], object]) -> None:
    if not comes_true(condition, PATIENCE):
        raise Failed(f"gave up waiting for {what}")


def end(process: subprocess.Popen[str]) -> None:
    if process.poll() is not None:
        return
    process.terminate()
    try:
        process.wait(15)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Site:
    def __init__(self) -> None:
        self.folder: Path = Path(tempfile.mkdtemp(prefix="certwheel-matrix-"))
        # Some servers run as a user of their own.
        self.folder.chmod(0o755)
        self.cleanup: ExitStack = ExitStack()
        self.port: int = self._reserve_port()
        self.address: str = f"127.0.0.1:{self.port}"
        self._ports: dict[str, int] = {"8443": self.port, "5432": self.port, "8444": self._reserve_port()}
        # Nothing else is inherited, so no proxy or PGHOST of the user's can send a client elsewhere.
        self._variables: dict[str, str] = {
            "PATH": PATH,
            "HOME": str(self.folder),
            "STATE_DIRECTORY": str(self.folder / "state"),
            "LC_ALL": "C",
            # The JVM starts up to ten times in a case, and these make that cheaper.
            "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        }

    def _reserve_port(self) -> int:
        for port in random.sample(PORTS, 100):
            # The abstract name keeps other runs off the port while a server restarts.
            claim = self.cleanup.enter_context(socket.socket(socket.AF_UNIX))
            with suppress(OSError), socket.socket() as trial:
                claim.bind(f"\0certwheel-matrix-{port}")
                trial.bind(("127.0.0.1", port))
                return port
        raise Failed("found no free port")

    def with_own_ports(self, text: str) -> str:
        return re.sub(rf"\b({'|'.join(self._ports)})\b", lambda found: str(self._ports[found[0]]), text)

    def copy(self, example: str, *names: str) -> None:
        for name in names:
            original = PROJECT / "examples" / example / name
            self.write(name, self.with_own_ports(original.read_text()))
            shutil.copymode(original, self.folder / name)

    def read(self, name: str) -> str:
        return (self.folder / name).read_text()

    def write(self, name: str, text: str) -> None:
        (self.folder / name).write_text(text)

    def has(self, name: str) -> bool:
        return (self.folder / name).exists()

    def replace(self, name: str, old: str, new: str) -> None:
        text = self.read(name)
        if old not in text:
            raise Failed(f"the example's {name} no longer has {old!r}")
        self.write(name, text.replace(old, new))

    def set_key(self, config: str, key: str, value: str | None) -> None:
        """Sets or removes a key of the config's one certificate."""
        lines = [line for line in self.read(config).splitlines() if not line.startswith(f"    {key}:")]
        if value is not None:
            lines.append(f"    {key}: {value}")
        self.write(config, "\n".join(lines) + "\n")

    def _options(self, user: str | None) -> dict[str, Any]:
        options: dict[str, Any] = {"cwd": self.folder, "env": self._variables, "text": True, "errors": "replace"}
        if user and IS_ROOT:
            options.update(user=user, group=user, extra_groups=[])
        return options

    def run(self, *command: str | Path, user: str | None = None) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False, timeout=2 * PATIENCE, **self._options(user))
        except subprocess.TimeoutExpired as error:
            raise Failed(str(error)) from error

    def must(self, *command: str | Path, user: str | None = None) -> None:
        result = self.run(*command, user=user)
        if result.returncode != 0:
            raise Failed(f"{command[0]} exited {result.returncode}: {result.stdout}{result.stderr}")

    def start(self, name: str, *command: str | Path, user: str | None = None, piped: bool = False) -> subprocess.Popen[str]:
        """Runs a command until the case ends, with its output in NAME.log."""
        with open(self.folder / f"{name}.log", "a") as log:
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
                stdout=subprocess.PIPE if piped else log,
                stderr=log,
                start_new_session=True,
                **self._options(user),
            )
        self.cleanup.callback(end, process)
        return process

    def log_tails(self) -> str:
        tails = {log.name: log.read_text(errors="replace").splitlines()[-10:] for log in sorted(self.folder.glob("*.log"))}
        return "\n".join(f"{name}: {line}" for name, lines in tails.items() for line in lines)
