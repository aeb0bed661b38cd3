"""First certificates from one Pebble: certwheel, certbot, lego and Caddy. Run by scripts/bench-acme.

Each client starts with no account, makes P-256 keys, and answers http-01 on port 80 itself.
"""

import itertools
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

CERTWHEEL: str = sys.argv[1]
DIRECTORY: str = "https://127.0.0.1:14000/dir"
DNS: str = "127.0.0.1:8053"
# How many certificates, and how many runs.
ROUNDS: list[tuple[int, int]] = [(1, 9), (100, 3)]
# A client that takes longer than this, in seconds, is not run again.
SLOW: float = 60
NUMBERS: Iterator[int] = itertools.count()

# It gets the names in a folder, and gives its peak memory in KiB and the certificates' files.
Client = Callable[[list[str], Path], tuple[int, list[Path]]]


def run(command: list[str], folder: Path) -> int:
    with (folder / "log").open("a") as log:
        timed = ["/usr/bin/time", "-f", "%M", "-o", "peak", *command]
        status = subprocess.run(timed, cwd=folder, stdout=log, stderr=log, check=False).returncode
    assert status == 0, (folder / "log").read_text()[-2000:]
    return int((folder / "peak").read_text())


def certwheel(names: list[str], folder: Path) -> tuple[int, list[Path]]:
    source = {"acme": {"directory": DIRECTORY, "agreeToTerms": True, "solver": {"http": {}}, "resolver": DNS}}
    entries = {name: {"names": [name], "source": source, "store": [{"files": {"dir": name}}]} for name in names}
    (folder / "config").write_text(json.dumps({"version": 1, "certificates": entries}))
    peak = run([CERTWHEEL, "run", "--config", "config", "--state", "state", "--once"], folder)
    return peak, list(folder.glob("*/tls.crt"))


def certbot(names: list[str], folder: Path) -> tuple[int, list[Path]]:
    command = ["certbot", "certonly", "-n", "--standalone", "--agree-tos", "--register-unsafely-without-email"]
    command += ["--server", DIRECTORY, "--config-dir", "etc", "--work-dir", "work", "--logs-dir", "logs"]
    peak = max(run([*command, "-d", name], folder) for name in names)
    return peak, list(folder.glob("etc/live/*/fullchain.pem"))


def lego(names: list[str], folder: Path) -> tuple[int, list[Path]]:
    command = ["lego", "--server", DIRECTORY, "--accept-tos", "--email", "ops@example.test", "--http", "--path", "."]
    peak = max(run([*command, "-d", name, "run"], folder) for name in names)
    return peak, list(folder.glob("certificates/*.test.crt"))


def caddy(names: list[str], folder: Path) -> tuple[int, list[Path]]:
    issuer = {"module": "acme", "ca": DIRECTORY, "challenges": {"tls-alpn": {"disabled": True}}}
    tls = {"certificates": {"automate": names}, "automation": {"policies": [{"issuers": [issuer]}]}}
    storage = {"module": "file_system", "root": str(folder)}
    config = {"admin": {"disabled": True, "config": {"persist": False}}, "storage": storage, "apps": {"tls": tls}}
    (folder / "config.json").write_text(json.dumps(config))
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(["caddy", "run", "--config", "config.json"], cwd=folder, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 900
        while len(files := list(folder.glob("certificates/*/*/*.crt"))) < len(names):
            assert time.monotonic() < deadline and process.poll() is None, (folder / "log").read_text()[-2000:]
            time.sleep(0.002 if len(names) == 1 else 0.1)
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]), files
    finally:
        process.kill()
        process.wait()


def measure(client: Client, count: int, runs: int) -> None:
    seconds: list[float] = []
    peaks: list[int] = []
    while len(seconds) < runs and max(seconds, default=0) < SLOW:
        names = [f"n{next(NUMBERS)}.example.test" for _ in range(count)]
        folder = Path(tempfile.mkdtemp(dir=".")).resolve()
        began = time.monotonic()
        peak, files = client(names, folder)
        seconds.append(time.monotonic() - began)
        peaks.append(peak)
        assert len(files) == count and all("BEGIN CERTIFICATE" in file.read_text() for file in files)
    median, peak_mib = statistics.median(seconds), max(peaks) / 1024
    spread = f"{min(seconds):.2f} to {max(seconds):.2f} in {len(seconds)} runs"
    print(f"{client.__name__}, {count}: {median:.2f} s ({spread}), {peak_mib:.1f} MiB at the peak", flush=True)


def start_ca() -> list[subprocess.Popen[bytes]]:
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    subprocess.run(
        f"ip link set lo up && {new} -subj /CN=root -keyout root.key -out root.crt && "
        f"{new} -subj /CN=pebble -keyout tls.key -out tls.crt -CA root.crt -CAkey root.key "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE && "
        "cat /etc/ssl/certs/ca-certificates.crt root.crt >roots.pem",
        shell=True, check=True, capture_output=True,
    )
    roots = str(Path("roots.pem").resolve())
    os.environ.update(SSL_CERT_FILE=roots, REQUESTS_CA_BUNDLE=roots, HOME=os.getcwd(), no_proxy="*")
    os.environ.update(PEBBLE_VA_NOSLEEP="1", PEBBLE_WFE_NONCEREJECT="0")
    config = {"listenAddress": "127.0.0.1:14000", "certificate": "tls.crt", "privateKey": "tls.key", "httpPort": 80}
    config |= {"tlsPort": 443, "profiles": {"default": {"validityPeriod": 7_776_000}}}
    Path("pebble.json").write_text(json.dumps({"pebble": config}))
    off = [word for flag in ("-http01", "-https01", "-tlsalpn01", "-doh", "-defaultIPv6") for word in (flag, "")]
    commands = [["pebble-challtestsrv", "-dnsserver", DNS, *off], ["pebble", "-config", "pebble.json", "-dnsserver", DNS]]
    return [subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for command in commands]


def wait_for_port(port: int) -> None:
    for _ in range(600):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise TimeoutError(f"nothing listens on port {port}")


def main() -> None:
    servers = start_ca()
    try:
        wait_for_port(14000)
        wait_for_port(8053)
        for command in (["certbot", "--version"], ["lego", "--version"], ["caddy", "version"]):
            subprocess.run(command, check=True)
        for count, runs in ROUNDS:
            for client in (certwheel, caddy, lego, certbot):
                measure(client, count, runs)
    finally:
        for server in servers:
            server.kill()


with tempfile.TemporaryDirectory() as work:
    os.chdir(work)
    main()
