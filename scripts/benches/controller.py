"""The controller with COUNT certificates, beside a bare client that makes the same writes."""

import os
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path
from typing import Any

from common import CERTWHEEL, Api, add_other_secrets, in_parallel, install_chart, log_in, memory, requests, shell, wait_for, writes

COUNT: int = int(sys.argv[1])
GROUP: str = "/apis/certwheel.dev/v1alpha1"
REST: int = 20


def path(namespace: str) -> str:
    return f"{GROUP}/namespaces/{namespace}/rotatingcertificates"


def create(api: Api, namespace: str, number: int) -> Any:
    spec = {"secretName": f"c{number}", "names": [f"c{number}.{namespace}.svc"], "minProof": "assumed"}
    kind = {"apiVersion": "certwheel.dev/v1alpha1", "kind": "RotatingCertificate"}
    return api.call("POST", path(namespace), {**kind, "metadata": {"name": f"c{number}"}, "spec": spec})


class Controller:
    """Runs with the chart's rights, and counts what its log says was stored."""

    def __init__(self) -> None:
        self.process = subprocess.Popen([CERTWHEEL, "controller", "--kubeconfig", log_in("certwheel")], stderr=subprocess.PIPE, text=True)
        self.issued, self.stored = 0, 0
        threading.Thread(target=self.read_log, daemon=True).start()
        shell("kubectl wait authority/default --for condition=Ready")

    def read_log(self) -> None:
        for line in self.process.stderr or []:
            self.issued += "is valid until" in line
            self.stored += " in Secret " in line


def cpu(controller: Controller) -> float:
    fields = Path(f"/proc/{controller.process.pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def own_requests(since: int = 0) -> list[tuple[str, str]]:
    return [request for request in requests("certwheel") if request[1] != "leases"][since:]


def issue(controller: Controller, token: str) -> None:
    time.sleep(1)
    before, began = len(own_requests()), time.monotonic()
    in_parallel(COUNT, lambda api, number: create(api, "kept", number), token)
    wait_for(lambda: controller.issued >= COUNT, 0.02, 3600)
    seconds = time.monotonic() - began
    time.sleep(2)
    made = own_requests(before)
    ready = shell("kubectl -n kept get rcert --no-headers | awk '$2 == \"True\"' | wc -l")
    assert int(ready) == COUNT
    print(f"{COUNT} Ready in {seconds:.1f} s, {len(made) / COUNT:.2f} requests each, {memory(controller.process.pid)}")
    print(f"  {dict(Counter(' '.join(request) for request in made))}")
    time.sleep(REST)
    print(f"{REST} s at rest: {writes(own_requests(before + len(made)))} writes but the Lease", flush=True)


def rotate(controller: Controller) -> None:
    before, began, used = len(own_requests()), time.monotonic(), cpu(controller)
    shell("kubectl annotate authority default certwheel.dev/renew=1")
    # Each Secret is written three times more: with both roots, with a new leaf, and without the old root.
    wait_for(lambda: controller.stored >= 4 * COUNT, 0.1, 7200)
    seconds = time.monotonic() - began
    assert Api().call("GET", f"{GROUP}/authorities/default")["status"]["step"] == 3
    # The last status is written after the last Secret.
    time.sleep(1)
    made, milliseconds = own_requests(before), (cpu(controller) - used) * 1000
    print(f"CA rotation in {seconds:.1f} s, {len(made) / COUNT:.1f} requests and {milliseconds / COUNT:.1f} ms of CPU each, {memory(controller.process.pid)}")
    print(f"  {dict(Counter(' '.join(request) for request in made))}", flush=True)


def flood(token: str) -> None:
    """One new certificate in a namespace of its own, while the controller is behind with COUNT in another."""
    in_parallel(COUNT, lambda api, number: create(api, "kept", number), token)
    controller, api = Controller(), Api(token)

    def is_ready() -> bool:
        conditions = api.call("GET", f"{path('bare')}/c0").get("status", {}).get("conditions", [])
        return any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)

    try:
        wait_for(lambda: controller.issued >= 10)
        began, waiting = time.monotonic(), COUNT - controller.issued
        create(api, "bare", 0)
        wait_for(is_ready, 0.02, 3600)
        print(f"one new certificate Ready in {time.monotonic() - began:.2f} s, with {waiting} waiting in another namespace", flush=True)
    finally:
        controller.process.terminate()


def bare(token: str, status: Any, secret: Any) -> None:
    """The object, its status, its Secret and its status again, with the controller's own bytes."""

    def write(api: Api, number: int) -> None:
        own = f"{path('bare')}/c{number}/status"
        first = api.call("PUT", own, {**create(api, "bare", number), "status": {**status, "proof": None}})
        metadata = {key: secret["metadata"][key] for key in ("labels", "annotations")}
        api.call("POST", "/api/v1/namespaces/bare/secrets", {**secret, "metadata": {**metadata, "name": f"c{number}"}})
        api.call("PUT", own, {**first, "status": status})

    began = time.monotonic()
    in_parallel(COUNT, write, token)
    print(f"a bare client's writes for {COUNT} in {time.monotonic() - began:.1f} s", flush=True)


def main() -> None:
    install_chart("replicaCount=0,defaultAuthority.spec.source.ca.settle=0s")
    shell("kubectl create namespace kept && kubectl create namespace bare")
    shell("kubectl create clusterrolebinding bench --clusterrole cluster-admin --serviceaccount default:default")
    token = shell("kubectl create token default --duration 3h").strip()
    if "--flood" in sys.argv:
        return flood(token)
    controller = Controller()
    try:
        issue(controller, token)
        status = Api().call("GET", f"{path('kept')}/c0")["status"]
        secret = Api().call("GET", "/api/v1/namespaces/kept/secrets/c0")
        if "--other-secrets" in sys.argv:
            add_other_secrets("default")
            print(f"with 20,000 other Secrets: {memory(controller.process.pid)}", flush=True)
        rotate(controller)
    finally:
        controller.process.terminate()
    bare(token, status, secret)


main()
