"""Injected pods: their start, their sidecar at rest, and signing, each beside its baseline."""

import asyncio
import json
import os
import random
import ssl
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

from common import Api, in_parallel, install_chart, memory, shell, wait_for

PODS: str = "/api/v1/namespaces/bench/pods"
STARTS: int = 10
CALLS: int = 1_000
REST: int = 60
CHANCE: random.Random = random.Random(1)


def pod(name: str, **annotations: str) -> Any:
    own = {f"certwheel.dev/{key.replace('_', '-')}": value for key, value in {"names": "web.bench.svc", **annotations}.items()}
    container = {"name": "app", "image": "lab.local/tools:1", "command": ["sleep", "100000"]}
    return {"metadata": {"name": name, "annotations": own}, "spec": {"terminationGracePeriodSeconds": 0, "containers": [container]}}


def doing_nothing(asking: Any) -> Any:
    """The same containers, volumes and probe, with commands that do nothing."""
    spec = Api().call("POST", f"{PODS}?dryRun=All", asking)["spec"]
    for container in spec["initContainers"]:
        container["image"] = "lab.local/tools:1"
        if container.get("securityContext", {}).get("runAsNonRoot"):
            container["securityContext"]["runAsUser"] = 65532
        container["command"] = ["sleep", "100000"] if "restartPolicy" in container else ["true"]
        if "startupProbe" in container:
            container["startupProbe"]["exec"]["command"] = ["true"]
    return {"metadata": {"name": asking["metadata"]["name"] + "-idle"}, "spec": spec}


def start(manifest: Any) -> float:
    time.sleep(CHANCE.random())
    api, path, began = Api(), f"{PODS}/{manifest['metadata']['name']}", time.monotonic()
    api.call("POST", PODS, manifest)
    wait_for(lambda: any(one["type"] == "Ready" and one["status"] == "True" for one in api.call("GET", path)["status"].get("conditions", [])), 0.03)
    return time.monotonic() - began


def starts(what: str, **annotations: str) -> None:
    seconds: dict[str, list[float]] = {"injected": [], "doing nothing": []}
    for number in range(STARTS):
        asking = pod(f"p{len(annotations)}-{number}", **annotations)
        for kind, manifest in (("doing nothing", doing_nothing(asking)), ("injected", asking)):
            seconds[kind].append(start(manifest))
            Api().call("DELETE", f"{PODS}/{manifest['metadata']['name']}")
    means = ", ".join(f"{kind} {statistics.mean(times):.2f} s" for kind, times in seconds.items())
    print(f"created to Ready, {what}, mean of {STARTS}: {means}", flush=True)


def rest() -> None:
    start(pod("resting"))
    time.sleep(5)
    pid = int(subprocess.check_output(["pgrep", "--newest", "-f", "^/usr/local/bin/certwheel sidecar run"]))

    def ticks() -> int:
        return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15]))

    before = ticks()
    time.sleep(REST)
    print(f"the sidecar after {REST} s at rest: {memory(pid)}, {(ticks() - before) / os.sysconf('SC_CLK_TCK'):.2f} s of CPU", flush=True)


async def exchange(connection: tuple[asyncio.StreamReader, asyncio.StreamWriter], line: str, token: str, body: str) -> None:
    reader, writer = connection
    head = f"{line} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\nContent-Type: application/json\r\nConnection: close"
    writer.write(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    answer = await reader.read()
    assert answer.startswith(b"HTTP/1.1 200"), answer
    writer.close()


async def sign_at_once(tokens: list[str]) -> list[float]:
    options = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -subj /CN=web.bench.svc"
    body = json.dumps({"request": shell(f"openssl req -new {options} -addext subjectAltName=DNS:web.bench.svc 2>/dev/null")})
    context = ssl.create_default_context(cadata=Api().call("GET", "/api/v1/namespaces/bench/configmaps/certwheel-ca")["data"]["ca.crt"])
    address, began = Api().call("GET", "/api/v1/namespaces/certwheel/services/certwheel")["spec"]["clusterIP"], time.monotonic()

    async def sign(token: str) -> float:
        await exchange(await asyncio.open_connection(address, 443, ssl=context, server_hostname="certwheel.certwheel.svc"), "POST /v1/sign", token, body)
        return time.monotonic() - began

    return sorted(await asyncio.gather(*map(sign, tokens)))


def signing() -> None:
    tokens: list[str] = []

    def add(api: Api, number: int) -> None:
        waiting = pod(f"s{number}")
        waiting["spec"]["schedulerName"] = "none"
        api.call("POST", PODS, waiting)
        spec = {"audiences": ["certwheel.dev"], "boundObjectRef": {"kind": "Pod", "name": f"s{number}"}}
        tokens.append(api.call("POST", "/api/v1/namespaces/bench/serviceaccounts/default/token", {"spec": spec})["status"]["token"])

    def look_up(api: Api, number: int) -> None:
        api.call("POST", "/apis/authentication.k8s.io/v1/tokenreviews", {"spec": {"token": tokens[number], "audiences": ["certwheel.dev"]}})
        api.call("GET", f"{PODS}/s{number}")

    in_parallel(CALLS, add, connections=8)
    seconds = asyncio.run(sign_at_once(tokens))
    print(f"{CALLS} signings at once: {CALLS / seconds[-1]:.0f} a second, median {seconds[CALLS // 2]:.2f} s, last {seconds[-1]:.2f} s")
    # The API server remembers a review for ten seconds.
    time.sleep(11)
    began = time.monotonic()
    in_parallel(CALLS, look_up)
    print(f"a bare client's TokenReview and read of each pod: {CALLS / (time.monotonic() - began):.0f} a second", flush=True)


def main() -> None:
    install_chart("image.repository=lab.local/certwheel,image.tag=1,replicaCount=1")
    shell("kubectl create namespace bench && kubectl label namespace bench certwheel.dev/inject=enabled")
    shell("kubectl -n certwheel rollout status deployment/certwheel && kubectl wait authority/default --for condition=Ready")
    time.sleep(3)
    rest()
    starts("files only")
    starts("with a signal", reload_process="sleep")
    signing()


main()
