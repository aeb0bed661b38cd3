"""From a write in etcd to the Secret written, beside a bare client's read and write of a Secret."""

import json
import subprocess
import time
from pathlib import Path

from common import CERTWHEEL, Api, etcd_put, report, shell, wait_for

ETCD: str = "http://127.0.0.1:12379"
SECRETS: str = "/api/v1/namespaces/default/secrets"
ROUNDS: int = 30


def write_pair(api: str) -> float:
    """Gives the time at which the pair's last write began."""
    chain = shell("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=a -keyout key 2>/dev/null")
    etcd_put(ETCD, api, "/cert", chain)
    began = time.monotonic()
    etcd_put(ETCD, api, "/key", Path("key").read_text())
    return began


def measure(api: str) -> None:
    source = {"etcd": {"endpoints": [ETCD], "api": api, "cert": "/cert", "key": "/key"}}
    entry = {"source": source, "store": [{"secret": {"name": api, "touchPods": False}}], "minProof": "assumed"}
    Path("config").write_text(json.dumps({"version": 1, "certificates": {api: entry}}))
    write_pair(api)
    daemon, cluster = subprocess.Popen([CERTWHEEL, "run", "--config", "config"], stderr=subprocess.DEVNULL), Api()
    seconds: list[float] = []
    bare: list[float] = []
    try:
        for _ in range(ROUNDS):
            time.sleep(1)
            old, began = cluster.call("GET", f"{SECRETS}/{api}")["data"]["tls.key"], write_pair(api)
            wait_for(lambda: cluster.call("GET", f"{SECRETS}/{api}")["data"]["tls.key"] != old)
            seconds.append(time.monotonic() - began)
    finally:
        daemon.terminate()
        daemon.wait()
    for number in range(ROUNDS):
        began, secret = time.monotonic(), cluster.call("GET", f"{SECRETS}/{api}")
        secret["metadata"]["labels"] = {"round": str(number)}
        cluster.call("PUT", f"{SECRETS}/{api}", secret)
        bare.append(time.monotonic() - began)
    report(f"etcd {api} write to Secret written", seconds)
    report("a bare client's read and write of that Secret", bare)


def main() -> None:
    flags = f"--enable-v2 --data-dir bench-etcd --listen-client-urls {ETCD} --advertise-client-urls {ETCD} --listen-peer-urls http://127.0.0.1:12380"
    etcd = subprocess.Popen(["etcd", *flags.split()], stderr=subprocess.DEVNULL)
    try:
        wait_for(lambda: subprocess.run(["etcdctl", "--endpoints", ETCD, "get", "a"], capture_output=True).returncode == 0)
        measure("v2")
        measure("v3")
    finally:
        etcd.terminate()


main()
