"""Injected pods: their start, their sidecar at rest, and signing, each beside its baseline.

With the argument `signing`, only that is measured.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from common import LAB, PROJECT, Api, in_parallel, install_chart, memory, shell, wait_for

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


def request(line: str, token: str, body: Any = None) -> str:
    text = "" if body is None else json.dumps(body)
    head = f"{line} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\nContent-Type: application/json"
    return f"{head}\r\nContent-Length: {len(text)}\r\n\r\n{text}"


def burst(what: str, **plan: Any) -> None:
    # The API server remembers a review for ten seconds.
    time.sleep(11)
    before = os.times()
    seconds = sorted(json.loads(shell("./burst", json.dumps(plan))))
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    print(f"{what}: {CALLS / seconds[-1]:.0f} a second, median {seconds[CALLS // 2]:.2f} s, last {seconds[-1]:.2f} s; the client took {cpu:.2f} s of CPU", flush=True)


def sign_at_once(tokens: list[str]) -> None:
    options = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -subj /CN=web.bench.svc"
    question = {"request": shell(f"openssl req -new {options} -addext subjectAltName=DNS:web.bench.svc 2>/dev/null")}
    burst(
        f"{CALLS} signings at once",
        address=Api().call("GET", "/api/v1/namespaces/certwheel/services/certwheel")["spec"]["clusterIP"] + ":443",
        serverName="certwheel.certwheel.svc",
        roots=Api().call("GET", "/api/v1/namespaces/bench/configmaps/certwheel-ca")["data"]["ca.crt"],
        connections=CALLS,
        jobs=[[request("POST /v1/sign", token, question)] for token in tokens],
    )


def look_up(tokens: list[str]) -> None:
    """With the controller's account, whose requests are authorized and logged as an administrator's are not."""
    own = shell("kubectl -n certwheel create token certwheel").strip()

    def job(number: int) -> list[str]:
        review = {"spec": {"token": tokens[number], "audiences": ["certwheel.dev"]}}
        return [request("POST /apis/authentication.k8s.io/v1/tokenreviews", own, review), request(f"GET {PODS}/s{number}", own)]

    burst(
        "a bare client's TokenReview and read of each pod",
        address="10.244.0.1:6443",
        roots=(LAB / "pki/ca.crt").read_text(),
        connections=24,
        jobs=[job(number) for number in range(CALLS)],
    )


def signing() -> None:
    shell(f"CGO_ENABLED=0 GOCACHE=$PWD/go-cache go build -o burst {PROJECT}/scripts/benches/burst.go")
    tokens: list[str] = [""] * CALLS

    def add(api: Api, number: int) -> None:
        waiting = pod(f"s{number}")
        waiting["spec"]["schedulerName"] = "none"
        api.call("POST", PODS, waiting)
        spec = {"audiences": ["certwheel.dev"], "boundObjectRef": {"kind": "Pod", "name": f"s{number}"}}
        tokens[number] = api.call("POST", "/api/v1/namespaces/bench/serviceaccounts/default/token", {"spec": spec})["status"]["token"]

    in_parallel(CALLS, add, connections=8)
    sign_at_once(tokens)
    look_up(tokens)


def main() -> None:
    install_chart("image.repository=lab.local/certwheel,image.tag=1,replicaCount=1")
    shell("kubectl create namespace bench && kubectl label namespace bench certwheel.dev/inject=enabled")
    shell("kubectl -n certwheel rollout status deployment/certwheel && kubectl wait authority/default --for condition=Ready")
    time.sleep(3)
    if sys.argv[1:] != ["signing"]:
        rest()
        starts("files only")
        starts("with a signal", reload_process="sleep")
    signing()


main()
