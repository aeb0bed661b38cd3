"""The mode `follow`: its cost with COUNT Certificates, or with `pods` how soon a renewal arrives and is judged."""

import base64
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from common import CERTWHEEL, PROJECT, Api, in_parallel, install_chart, log_in, memory, report, requests, served, shell, wait_for, writes

NAMESPACES: int = 100
REST: int = 70
VERIFY_TIMEOUT: int = 5
RECORDS: str = "/apis/certwheel.dev/v1alpha1"


@contextmanager
def controller(*flags: str) -> Iterator[int]:
    """Runs with the chart's rights, and gives its process id."""
    process = subprocess.Popen([CERTWHEEL, "controller", "--kubeconfig", log_in("certwheel"), *flags], stderr=subprocess.DEVNULL)
    try:
        yield process.pid
    finally:
        process.terminate()
        process.wait()


def issue(name: str) -> dict[str, str]:
    """The data of a Secret, as cert-manager's `ca` issuer fills it."""
    extensions = f"-addext subjectAltName=DNS:{name} -addext basicConstraints=CA:FALSE"
    shell(f"openssl req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key -days 90 -subj /CN=a {extensions} 2>/dev/null")
    return {key: base64.b64encode(Path(key).read_bytes()).decode() for key in ("tls.crt", "tls.key", "ca.crt")}


def declare(api: Api, namespace: str, name: str, data: dict[str, str]) -> None:
    api.call("POST", f"/api/v1/namespaces/{namespace}/secrets", {"metadata": {"name": f"{name}-tls"}, "type": "kubernetes.io/tls", "data": data})
    spec = {"secretName": f"{name}-tls", "dnsNames": [f"{name}.{namespace}.svc"], "issuerRef": {"name": "ca"}}
    metadata = {"name": name, "annotations": {"certwheel.dev/verify-timeout": f"{VERIFY_TIMEOUT}s"}}
    certificate = {"apiVersion": "cert-manager.io/v1", "kind": "Certificate", "metadata": metadata, "spec": spec}
    api.call("POST", f"/apis/cert-manager.io/v1/namespaces/{namespace}/certificates", certificate)


def add_pod(api: Api, namespace: str, name: str) -> None:
    """It is only an object, since this lab has no node. It has no port to probe."""
    pods = f"/api/v1/namespaces/{namespace}/pods"
    spec = {"containers": [{"name": "app", "image": "none"}], "volumes": [{"name": "tls", "secret": {"secretName": f"{name}-tls"}}]}
    api.call("POST", pods, {"metadata": {"name": name}, "spec": spec})
    api.call("PATCH", f"{pods}/{name}/status", {"status": {"phase": "Running"}})


def own_requests(since: int = 0) -> list[tuple[str, str]]:
    return [request for request in requests("certwheel") if request[1] != "leases"][since:]


def wait_until_quiet() -> None:
    counts = [-1, len(own_requests())]
    while counts[-1] - counts[-2] > 1000 or len(counts) == 2:
        time.sleep(10)
        counts.append(len(own_requests()))


def many(count: int) -> None:
    shell(" && ".join(f"kubectl create namespace n{number}" for number in range(NAMESPACES)))
    data = issue("web.test")
    in_parallel(count, lambda api, number: declare(api, f"n{number % NAMESPACES}", f"c{number}", data))
    in_parallel(count // 10, lambda api, number: add_pod(api, f"n{number % NAMESPACES}", f"c{number}"))
    with controller() as pid:
        shell("kubectl wait authority/default --for condition=Ready")
        print(f"with both modes off: {memory(pid)}", flush=True)
    for start in ("at first", "after a restart"):
        before = len(own_requests())
        with controller("--cert-manager=follow") as pid:
            wait_until_quiet()
            assert int(shell("kubectl get rcert -A --no-headers | awk '$3 == \"True\"' | wc -l")) == count
            made = own_requests(before)
            print(f"{count} followed {start}: {len(made) / count:.1f} requests and {writes(made) / count:.1f} writes each")
            time.sleep(REST)
            at_rest = own_requests(before + len(made))
            print(f"  {memory(pid)}")
            print(f"  {REST} s at rest: {writes(at_rest)} writes but the Lease, of {dict(Counter(' '.join(it) for it in at_rest))}", flush=True)


def condition(api: Api, kind: str) -> Any:
    status = api.call("GET", f"{RECORDS}/namespaces/demo/rotatingcertificates/hook.certificate").get("status", {})
    return next((it for it in status.get("conditions", []) if it["type"] == kind), {})


def pods() -> None:
    api = Api()
    shell("kubectl create namespace demo")
    declare(api, "demo", "hook", issue("hook.demo.svc"))
    webhook = (PROJECT / "examples/kubernetes/webhook.yaml").read_text()
    shell("kubectl apply -f - && kubectl -n demo rollout status deployment/hook", webhook)
    addresses = shell("kubectl -n demo get pods -o 'jsonpath={..status.podIP}'").split()

    def renew() -> float:
        data = issue("hook.demo.svc")
        # The API server closes a connection that was idle while the kubelet took its time.
        api.connection.close()
        began = time.monotonic()
        api.call("PATCH", "/api/v1/namespaces/demo/secrets/hook-tls", {"data": data})
        return began

    def arrival() -> float:
        before = [served(address) for address in addresses]
        began = renew()
        wait_for(lambda: all(served(address) not in before for address in addresses), 0.02)
        return time.monotonic() - began

    def naming() -> float:
        wait_for(lambda: condition(api, "Served").get("status") == "True", 0.1)
        began = renew()
        wait_for(lambda: "pod demo/" in condition(api, "Healthy").get("message", ""), 0.02)
        seconds = time.monotonic() - began - VERIFY_TIMEOUT
        shell("for pod in $(kubectl -n demo get pods -o name); do kubectl -n demo exec $pod -- sh -c 'kill -HUP $(cat /tmp/nginx.pid)'; done")
        return seconds

    def rounds(measure: Any, count: int) -> list[float]:
        return [time.sleep(2) or measure() for _ in range(count)]

    report("with no certwheel, both pods serve a renewal", rounds(arrival, 1))
    with controller("--cert-manager=follow"):
        wait_for(lambda: "hook" in shell("kubectl -n demo get rcert -o name"), 0.2)
        report("followed, both pods serve a renewal", rounds(arrival, 10))
        shell("kubectl apply -f - && kubectl -n demo delete pods --all && kubectl -n demo rollout status deployment/hook", webhook.replace("kill -HUP", ":"))
        report("pods that do not reload are named after verifyTimeout and", rounds(naming, 5))


def main() -> None:
    crds = f"HOME=$PWD helm template {PROJECT}/charts/certwheel --kube-version 1.34.0 --set certManager.mode=replace -s templates/cert-manager-crds.yaml"
    shell(f"{crds} | kubectl apply -f - && kubectl wait crd --all --for condition=Established")
    install_chart("replicaCount=0,pods.enabled=false,certManager.mode=follow")
    shell("openssl req -x509 -newkey rsa:2048 -nodes -keyout ca.key -out ca.crt -days 900 -subj /CN=CA 2>/dev/null")
    if sys.argv[1] == "pods":
        pods()
    else:
        many(int(sys.argv[1]))


main()
