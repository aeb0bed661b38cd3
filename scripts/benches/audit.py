"""An audit of 10,000 TLS Secrets, or of the count given, beside merely listing them. One key is damaged."""

import base64
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from common import CERTWHEEL, Api, in_parallel, shell

COUNT: int = int(sys.argv[1]) if sys.argv[1:] else 10_000
RUNS: int = 5
KEYS: dict[str, str] = {"ecdsa": "-newkey ec -pkeyopt ec_paramgen_curve:P-256", "rsa": "-newkey rsa:2048"}


def contents(kind: str) -> dict[str, str]:
    request = f"openssl req -x509 {KEYS[kind]} -nodes 2>/dev/null"
    shell(f"{request} -subj /CN=root -days 90 -keyout ca.key -out ca.crt")
    shell(f"{request} -subj /CN=a -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:a -keyout tls.key -out tls.crt")
    return {name: base64.b64encode(Path(name).read_bytes()).decode() for name in ("tls.crt", "tls.key", "ca.crt")}


def damaged(data: dict[str, str]) -> dict[str, str]:
    """With one bit of the key's last component changed. It still parses, and still has the certificate's public key."""
    begin, *lines, end = base64.b64decode(data["tls.key"]).splitlines(keepends=True)
    der = bytearray(base64.b64decode(b"".join(lines)))
    der[-1] ^= 1
    return {**data, "tls.key": base64.b64encode(begin + base64.encodebytes(der) + end).decode()}


def bare_list() -> None:
    api, following = Api(), ""
    while following := api.call("GET", f"/api/v1/secrets?limit=200&continue={following}")["metadata"].get("continue", ""):
        pass


def median_time(job: Callable[[], object]) -> float:
    seconds: list[float] = []
    for _ in range(RUNS):
        began = time.monotonic()
        job()
        seconds.append(time.monotonic() - began)
    return statistics.median(seconds)


def main() -> None:
    halves = [contents(kind) for kind in KEYS]
    path = "/api/v1/namespaces/default/secrets"
    peaks: list[float] = []
    cpu: list[float] = []

    def create(api: Api, number: int) -> None:
        data = damaged(halves[1]) if number == 1 else halves[number % 2]
        api.call("POST", path, {"metadata": {"name": f"s{number}"}, "type": "kubernetes.io/tls", "data": data})

    def audit() -> None:
        process = subprocess.Popen([CERTWHEEL, "audit"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        assert process.stdout
        output = process.stdout.read()
        assert f"Checked {COUNT} Secret(s)" in output and "default/s1: tls.key: the private key is damaged" in output, output
        usage = os.wait4(process.pid, 0)[2]
        peaks.append(usage.ru_maxrss / 1024)
        cpu.append(usage.ru_utime + usage.ru_stime)

    in_parallel(COUNT, create)
    seconds = median_time(audit)
    print(f"audit of {COUNT} Secrets, half ECDSA and half RSA: {seconds:.2f} s, {statistics.median(cpu):.2f} s of CPU, at most {max(peaks):.1f} MiB at the peak")
    print(f"a bare client's list: {median_time(bare_list):.2f} s")
    print(f"kubectl get secrets -A -o name: {median_time(lambda: shell('kubectl get secrets -A -o name')):.2f} s")


main()
