"""An audit of 10,000 TLS Secrets, beside merely listing them."""

import base64
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from common import CERTWHEEL, Api, in_parallel, shell

COUNT: int = 10_000
RUNS: int = 5
KEYS: dict[str, str] = {"ecdsa": "-newkey ec -pkeyopt ec_paramgen_curve:P-256", "rsa": "-newkey rsa:2048"}


def contents(kind: str) -> dict[str, str]:
    request = f"openssl req -x509 {KEYS[kind]} -nodes 2>/dev/null"
    shell(f"{request} -subj /CN=root -days 90 -keyout ca.key -out ca.crt")
    shell(f"{request} -subj /CN=a -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:a -keyout tls.key -out tls.crt")
    return {name: base64.b64encode(Path(name).read_bytes()).decode() for name in ("tls.crt", "tls.key", "ca.crt")}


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
    path, peaks = "/api/v1/namespaces/default/secrets", []
    in_parallel(COUNT, lambda api, number: api.call("POST", path, {"metadata": {"name": f"s{number}"}, "type": "kubernetes.io/tls", "data": halves[number % 2]}))

    def audit() -> None:
        process = subprocess.Popen([CERTWHEEL, "audit"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        assert process.stdout and f"Checked {COUNT} Secret(s)" in process.stdout.read()
        peaks.append(os.wait4(process.pid, 0)[2].ru_maxrss / 1024)

    print(f"audit of {COUNT} Secrets, half ECDSA and half RSA: {median_time(audit):.2f} s, at most {max(peaks):.1f} MiB at the peak")
    print(f"a bare client's list: {median_time(bare_list):.2f} s")
    print(f"kubectl get secrets -A -o name: {median_time(lambda: shell('kubectl get secrets -A -o name')):.2f} s")


main()
