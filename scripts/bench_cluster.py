"""The measurements of scripts/bench-cluster, each beside its baseline. It runs on the lab's network."""

import base64
import http.client
import json
import os
import random
import socket
import ssl
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

CERTWHEEL: str = sys.argv[1]
LAB: Path = Path(os.environ["LAB_HOME"])
EXAMPLE: Path = Path(__file__).resolve().parent.parent / "examples/kubernetes"
WEBHOOKS: str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
REPAIRS: int = 20
REST: int = 150
CHANCE: random.Random = random.Random(1)


class Api:
    """One connection to the API server, as its administrator."""

    def __init__(self) -> None:
        context = ssl.create_default_context(cafile=LAB / "pki/ca.crt")
        context.load_cert_chain(LAB / "pki/admin.pem")
        self.connection = http.client.HTTPSConnection("10.244.0.1", 6443, context=context)

    def call(self, method: str, path: str, body: Any = None) -> Any:
        patch = "application/json-patch+json" if isinstance(body, list) else "application/merge-patch+json"
        headers = {"Content-Type": patch if method == "PATCH" else "application/json"}
        self.connection.request(method, path, body and json.dumps(body).encode(), headers)
        response = self.connection.getresponse()
        answer = json.load(response)
        assert response.status < 300, answer
        return answer

    def bundle(self, name: str) -> str:
        return self.call("GET", f"{WEBHOOKS}/{name}")["webhooks"][0]["clientConfig"].get("caBundle", "")

    def set_bundle(self, name: str, value: str) -> None:
        self.call("PATCH", f"{WEBHOOKS}/{name}", [{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": value}])


def shell(line: str, given: str = "") -> str:
    return subprocess.run(line, shell=True, input=given, text=True, check=True, stdout=subprocess.PIPE).stdout


def wait_for(condition: Callable[[], bool], pause: float = 0.005) -> None:
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)


def report(what: str, seconds: list[float]) -> None:
    print(f"{what}: median {statistics.median(seconds):.3f} s, worst {max(seconds):.3f} s, of {len(seconds)}", flush=True)


@contextmanager
def keeper(namespace: str, config: str) -> Iterator[int]:
    """Runs certwheel with the rights that it prints for `config`, and gives its process id."""
    path, account = Path(f"{namespace}.yaml"), f"kubectl --kubeconfig {namespace}.kubeconfig config"
    path.write_text(config)
    shell(f"{CERTWHEEL} manifests --config {path} -n {namespace} --image none --replicas 0 | kubectl apply -f -")
    shell(f"cp $KUBECONFIG {namespace}.kubeconfig && {account} set-context --current --user own")
    shell(f"{account} set-credentials own --token $(kubectl -n {namespace} create token certwheel)")
    process = subprocess.Popen([CERTWHEEL, "run", "--config", path, "--kubeconfig", f"{namespace}.kubeconfig"], stderr=subprocess.DEVNULL)
    try:
        wait_for(lambda: subprocess.run([CERTWHEEL, "status", "--config", path], capture_output=True).returncode == 0, 0.3)
        yield process.pid
    finally:
        process.terminate()
        process.wait()


def served(address: str) -> bytes:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with context.wrap_socket(socket.create_connection((address, 8443))) as connection:
        return connection.getpeercert(binary_form=True) or b""


def renewals(namespace: str, touch_pods: bool, rounds: int) -> None:
    shell("kubectl apply -f -", (EXAMPLE / "webhook.yaml").read_text().replace("demo", namespace))
    config = (EXAMPLE / "certwheel.yaml").read_text().replace("demo", namespace)
    seconds: list[float] = []
    with keeper(namespace, config.replace("hook-tls}", f"hook-tls, touchPods: {touch_pods}}}")):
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
    with keeper("repair", json.dumps({"version": 1, "certificates": entries})):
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
    def requests() -> list[Any]:
        lines = (LAB / "log/audit.log").read_text().splitlines()
        return [json.loads(line) for line in lines if f":{namespace}:certwheel" in line and '"ResponseComplete"' in line]

    with keeper(namespace, (EXAMPLE / "certwheel.yaml").read_text().replace("demo", namespace)) as pid:
        time.sleep(5)
        before = len(requests())
        time.sleep(REST)
        verbs = [request["verb"] for request in requests()[before:]]
        memory = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines() if "kB" in line)
    writes = sum(verb not in ("get", "list", "watch") for verb in verbs)
    resident, anonymous = (int(memory[key].split()[0]) / 1024 for key in ("VmRSS", "RssAnon"))
    print(f"{REST} s at rest, {company}: {writes} writes, {len(verbs) - writes} reads, {resident:.1f} MiB resident, {anonymous:.1f} MiB anonymous", flush=True)


def add_secrets(namespace: str, numbers: range) -> None:
    api, data = Api(), {"value": base64.b64encode(bytes(1000)).decode()}
    for number in numbers:
        api.call("POST", f"/api/v1/namespaces/{namespace}/secrets", {"metadata": {"name": f"other-{number}"}, "data": data})


def main() -> None:
    renewals("touched", True, 20)
    repairs()
    with ThreadPoolExecutor(4) as pool:
        # Both mostly wait.
        for job in [pool.submit(renewals, "alone", False, 3), pool.submit(rest, "touched", "no other Secrets")]:
            job.result()
        list(pool.map(lambda first: add_secrets("touched", range(first, 20_000, 4)), range(4)))
    rest("touched", "20,000 other Secrets")


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    main()
