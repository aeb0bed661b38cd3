"""`certwheel run` for a webhook: renewals, repairs and rest, each beside its baseline."""

import json
import random
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import common
from common import CERTWHEEL, PROJECT, add_other_secrets, log_in, memory, report, requests, served, shell, wait_for, writes

EXAMPLE: Path = PROJECT / "examples/kubernetes"
WEBHOOKS: str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
REPAIRS: int = 20
REST: int = 70
CHANCE: random.Random = random.Random(1)


class Api(common.Api):
    def bundle(self, name: str) -> str:
        return self.call("GET", f"{WEBHOOKS}/{name}")["webhooks"][0]["clientConfig"].get("caBundle", "")

    def set_bundle(self, name: str, value: str) -> None:
        self.call("PATCH", f"{WEBHOOKS}/{name}", [{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": value}])


@contextmanager
def daemon(namespace: str, config: str) -> Iterator[int]:
    """Runs certwheel with the rights that it prints for `config`, and gives its process id."""
    path = Path(f"{namespace}.yaml")
    path.write_text(config)
    shell(f"{CERTWHEEL} manifests --config {path} -n {namespace} --image none --replicas 0 | kubectl apply -f -")
    process = subprocess.Popen([CERTWHEEL, "run", "--config", path, "--kubeconfig", log_in(namespace)], stderr=subprocess.DEVNULL)
    try:
        wait_for(lambda: subprocess.run([CERTWHEEL, "status", "--config", path], capture_output=True).returncode == 0, 0.3)
        yield process.pid
    finally:
        process.terminate()
        process.wait()


def renewals(namespace: str, touch_pods: bool, rounds: int) -> None:
    shell("kubectl apply -f -", (EXAMPLE / "webhook.yaml").read_text().replace("demo", namespace))
    config = (EXAMPLE / "certwheel.yaml").read_text().replace("demo", namespace)
    seconds: list[float] = []
    with daemon(namespace, config.replace("hook-tls}", f"hook-tls, touchPods: {touch_pods}}}")):
        shell(f"kubectl -n {namespace} rollout status deployment/hook")
        pods = shell(f"kubectl -n {namespace} get pods -o jsonpath={{..podIP}}").split()
        for number in range(rounds):
            time.sleep(2 + CHANCE.random())
            api, old, began = Api(), served(pods[0]), time.monotonic()
            api.call("PATCH", f"/api/v1/namespaces/{namespace}/secrets/hook-tls", {"metadata": {"annotations": {"certwheel.dev/renew": str(number)}}})
            wait_for(lambda: all(served(pod) != old for pod in pods), 0.02)
            seconds.append(time.monotonic() - began)
    report(f"renewal asked to both pods serving it, {'pods touched' if touch_pods else 'kubelet left alone'}", seconds)


def time_repairs(what: str, names: list[str]) -> None:
    api = Api()
    seconds: list[float] = []
    for name in names:
        time.sleep(0.3 + CHANCE.random())
        api.set_bundle(name, "")
        began = time.monotonic()
        wait_for(lambda: api.bundle(name) != "")
        seconds.append(time.monotonic() - began)
    report(f"caBundle repair, {what}", seconds)


def repairs() -> None:
    """One configuration for each few repairs, since a fight over one is slowed on purpose."""
    names = [f"repair-{number}" for number in range(REPAIRS // 4)]
    webhook = {"name": "a.example.test", "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": {"url": "https://a.test"}}
    shell("kubectl create namespace repair")
    entries: dict[str, Any] = {}
    for name in names:
        Api().call("POST", WEBHOOKS, {"metadata": {"name": name}, "webhooks": [webhook]})
        entries[name] = {
            "names": ["a.test"],
            "source": {"ca": {"secret": {"namespace": "repair", "name": f"{name}-ca"}}},
            "trust": [{"caBundle": {"kind": "ValidatingWebhookConfiguration", "name": name}}],
            "store": [{"secret": {"namespace": "repair", "name": name}}],
        }
    with daemon("repair", json.dumps({"version": 1, "certificates": entries})):
        time_repairs("certwheel", names * 4)

    done, bundle = threading.Event(), Api().bundle(names[0])

    def poll() -> None:
        api = Api()
        while not done.wait(1):
            if api.bundle(names[0]) != bundle:
                api.set_bundle(names[0], bundle)

    threading.Thread(target=poll, daemon=True).start()
    time_repairs("a poll each second", names[:1] * REPAIRS)
    done.set()


def rest(namespace: str, company: str) -> None:
    with daemon(namespace, (EXAMPLE / "certwheel.yaml").read_text().replace("demo", namespace)) as pid:
        time.sleep(5)
        before = len(requests(namespace))
        time.sleep(REST)
        made, used = requests(namespace)[before:], memory(pid)
    pulses = writes([request for request in made if request[1] == "leases"])
    counts = f"{pulses} writes of its Lease, {writes(made) - pulses} others, {len(made) - writes(made)} reads"
    print(f"{REST} s at rest, {company}: {counts}, {used}", flush=True)


def main() -> None:
    renewals("touched", True, 20)
    repairs()
    with ThreadPoolExecutor(4) as pool:
        # Both mostly wait.
        for job in [pool.submit(renewals, "alone", False, 2), pool.submit(rest, "touched", "no other Secrets")]:
            job.result()
    add_other_secrets("touched")
    rest("touched", "20,000 other Secrets")


main()
