"""What the cluster benchmarks and the soak share. They run on the lab's network, in a folder of their own."""

import base64
import http.client
import json
import os
import socket
import ssl
import statistics
import subprocess
import time
import urllib.parse
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

CERTWHEEL: str = os.environ["CERTWHEEL"]
LAB: Path = Path(os.environ["LAB_HOME"])
PROJECT: Path = Path(__file__).resolve().parents[2]
os.chdir(LAB)


class Api:
    """One connection to the API server, with a token, or else with the key and certificate in `login`."""

    def __init__(self, token: str = "", login: Path = LAB / "pki/admin.pem", timeout: float | None = None) -> None:
        context = ssl.create_default_context(cafile=LAB / "pki/ca.crt")
        if not token:
            context.load_cert_chain(login)
        self.login = {"Authorization": f"Bearer {token}"} if token else {}
        self.connection = http.client.HTTPSConnection("10.244.0.1", 6443, context=context, timeout=timeout)

    def call(self, method: str, path: str, body: Any = None) -> Any:
        patch = "application/json-patch+json" if isinstance(body, list) else "application/merge-patch+json"
        headers = {"Content-Type": patch if method == "PATCH" else "application/json", **self.login}
        self.connection.request(method, path, body and json.dumps(body).encode(), headers)
        response = self.connection.getresponse()
        answer = json.load(response)
        assert response.status < 300, answer
        return answer


def shell(line: str, given: str = "") -> str:
    return subprocess.run(line, shell=True, input=given, text=True, check=True, stdout=subprocess.PIPE).stdout


def wait_for(condition: Callable[[], bool], pause: float = 0.005, seconds: float = 180) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)


def report(what: str, seconds: list[float]) -> None:
    print(f"{what}: median {statistics.median(seconds):.3f} s, worst {max(seconds):.3f} s, of {len(seconds)}", flush=True)


def in_parallel(count: int, job: Callable[[Api, int], Any], token: str = "", connections: int = 24) -> None:
    def share(first: int) -> None:
        api = Api(token)
        for number in range(first, count, connections):
            job(api, number)

    with ThreadPoolExecutor(connections) as pool:
        list(pool.map(share, range(connections)))


def add_other_secrets(namespace: str) -> None:
    path, data = f"/api/v1/namespaces/{namespace}/secrets", {"value": base64.b64encode(bytes(1000)).decode()}
    in_parallel(20_000, lambda api, number: api.call("POST", path, {"metadata": {"name": f"other-{number}"}, "data": data}))


def etcd_put(url: str, api: str, key: str, value: str) -> None:
    if api == "v2":
        call = urllib.request.Request(f"{url}/v2/keys{key}", urllib.parse.urlencode({"value": value}).encode(), method="PUT")
    else:
        fields = {"key": base64.b64encode(key.encode()).decode(), "value": base64.b64encode(value.encode()).decode()}
        call = urllib.request.Request(f"{url}/v3/kv/put", json.dumps(fields).encode())
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(call, timeout=15).close()


def served(address: str) -> bytes:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with context.wrap_socket(socket.create_connection((address, 8443))) as connection:
        return connection.getpeercert(binary_form=True) or b""


def log_in(namespace: str) -> str:
    """Writes a kubeconfig for the namespace's account `certwheel`, and gives its path."""
    path = f"{namespace}.kubeconfig"
    shell(f"cp $KUBECONFIG {path} && kubectl --kubeconfig {path} config set-context --current --user own --namespace {namespace}")
    shell(f"kubectl --kubeconfig {path} config set-credentials own --token $(kubectl -n {namespace} create token certwheel --duration 24h)")
    return path


def install_chart(values: str) -> None:
    shell(f"HOME=$PWD helm install certwheel {PROJECT}/charts/certwheel -n certwheel --create-namespace --set {values}")


def requests(namespace: str) -> list[tuple[str, str]]:
    """The verb and resource of each finished request of the namespace's account, from the audit log."""
    found: list[tuple[str, str]] = []
    for log in sorted(LAB.glob("log/audit*.log")):
        for line in log.open():
            if f":{namespace}:certwheel" in line and '"ResponseComplete"' in line and line.endswith("\n"):
                entry = json.loads(line)
                found.append((entry["verb"], entry.get("objectRef", {}).get("resource", "")))
    return found


def writes(made: list[tuple[str, str]]) -> int:
    return sum(verb not in ("get", "list", "watch") for verb, _ in made)


def memory(pid: int) -> str:
    status = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines() if "kB" in line)
    peak, resident, anonymous = (int(status[key].split()[0]) / 1024 for key in ("VmHWM", "VmRSS", "RssAnon"))
    return f"{resident:.1f} MiB resident, {anonymous:.1f} MiB anonymous, {peak:.1f} MiB at the peak"
