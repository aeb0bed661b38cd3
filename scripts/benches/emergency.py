"""emergency.py CERTWHEEL [COUNT]: how long `ca rotate --emergency` takes, beside `ca rotate --wait`.

One `run` keeps COUNT certificates, by default 100. One is that of a live nginx which demands a
client certificate, and the rest are its clients'. The two commands take turns on the same set-up.
"""

import os
import socket
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

EXAMPLE: Path = Path(__file__).resolve().parents[2] / "examples/mutual-tls"
CERTWHEEL: str = str(Path(sys.argv[1]).resolve())
COUNT: int = int(sys.argv[2]) if len(sys.argv) > 2 else 100
COMMANDS: tuple[str, ...] = ("ca rotate --wait", "ca rotate --emergency")
ROUNDS: int = 3


def wait_for(what: str, condition: Callable[[], bool]) -> None:
    deadline: float = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)


class Site:
    def __init__(self, folder: Path) -> None:
        self.folder: Path = folder
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port: int = listener.getsockname()[1]
        server, client, nginx = (
            (EXAMPLE / name).read_text().replace(":8443", f":{self.port}") for name in ("server.yaml", "client.yaml", "nginx.conf")
        )
        entry: str = client.partition("\ncertificates:\n")[2]
        clients: list[str] = [entry.replace("client:", f"c{n}:").replace("client-tls", f"clients/{n}") for n in range(COUNT - 1)]
        (folder / "certwheel.yaml").write_text(server + "".join(clients))
        (folder / "nginx.conf").write_text(nginx)
        self.stores: list[Path] = [folder / "server-tls", *(folder / f"clients/{n}" for n in range(COUNT - 1))]

    @contextmanager
    def running(self, *command: str) -> Iterator[None]:
        process = subprocess.Popen(command, cwd=self.folder, stderr=subprocess.DEVNULL)
        try:
            yield
        finally:
            process.terminate()
            process.wait()

    def certwheel(self, arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run([CERTWHEEL, *arguments.split(), "--state", "state"], cwd=self.folder, capture_output=True, text=True)

    def bundles(self) -> set[str]:
        return {(store / "ca.crt").read_text() for store in self.stores}

    def is_at_rest(self) -> bool:
        bundles: set[str] = self.bundles()
        return len(bundles) == 1 and bundles.pop().count("BEGIN") == 1 and self.certwheel("status").returncode == 0

    def takes(self, identity: Path) -> bool:
        """Whether nginx answers a client with this chain and key."""
        context: ssl.SSLContext = ssl.create_default_context(cafile=self.stores[1] / "ca.crt")
        context.load_cert_chain(identity)
        with context.wrap_socket(socket.create_connection(("127.0.0.1", self.port), 10), server_hostname="localhost") as tls:
            tls.sendall(b"GET / HTTP/1.0\r\n\r\n")
            return tls.recv(4096).startswith(b"HTTP/1.1 200")

    def rotate(self, command: str) -> float:
        wait_for("all to be well", self.is_at_rest)
        present, former = self.stores[1] / "tls-combined.pem", self.folder / "former.pem"
        former.write_bytes(present.read_bytes())
        assert self.takes(former)
        old_roots: set[str] = self.bundles()
        began: float = time.monotonic()
        ran: subprocess.CompletedProcess[str] = self.certwheel(command)
        seconds: float = time.monotonic() - began
        assert ran.returncode == 0, ran.stdout + ran.stderr
        # Only an emergency promises that the old root is out of use when it returns.
        if "--emergency" not in command:
            wait_for("the old root to go", lambda: self.is_at_rest() and not self.takes(former))
        assert self.takes(present) and not self.takes(former) and self.bundles().isdisjoint(old_roots)
        return seconds


def main() -> None:
    seconds: dict[str, list[float]] = {command: [] for command in COMMANDS}
    with tempfile.TemporaryDirectory() as folder:
        site: Site = Site(Path(folder))
        with site.running(CERTWHEEL, "run", "--config", "certwheel.yaml", "--state", "state"):
            wait_for("the first certificates", lambda: all((store / "ca.crt").exists() for store in site.stores))
            with site.running("nginx", "-p", ".", "-c", "nginx.conf", "-e", "stderr"):
                for _ in range(ROUNDS):
                    for command in COMMANDS:
                        seconds[command].append(site.rotate(command))
    for command, taken in seconds.items():
        print(f"`{command}` with {COUNT} certificates, nginx and a settle of 2 s:", end=" ")
        print(f"median {statistics.median(taken):.1f} s, worst {max(taken):.1f} s, of {ROUNDS}")


# Debian keeps nginx off an ordinary user's path, and the example's preflight calls it by name.
os.environ["PATH"] += ":/usr/sbin"
main()
