"""What the workloads in the cluster share."""

import json
from contextlib import suppress
from functools import partial
from pathlib import Path

from common import CERTWHEEL, PROJECT, Api, log_in, shell

from ..clients import TIMEOUT
from ..evidence import API, untouched, unwatched
from ..processes import Supervised
from ..world import REFUSALS, World


def keep(world: World, name: str, entry: dict[str, object], on_host: dict[str, object]) -> str:
    """Starts `run` with the rights that `manifests` prints, and gives the flags that address it."""
    Path(f"{name}.json").write_text(json.dumps({"version": 1, "certificates": {name: entry | on_host}}))
    scope = f"--config {name}.json --state {name}-state"
    if entry:
        # `manifests` takes no config that names a file.
        Path("rights.json").write_text(json.dumps({"version": 1, "certificates": {name: entry}}))
        shell(f"{CERTWHEEL} manifests --config rights.json -n {name} --image none --replicas 0 | kubectl apply -f -")
        scope += f" --kubeconfig {log_in(name)}"
    world.daemons.append(Supervised(name, "run", *scope.split()))
    world.scopes.append(scope)
    return scope


def annotate(path: str, number: int) -> None:
    Api(timeout=TIMEOUT).call("PATCH", path, {"metadata": {"annotations": {"certwheel.dev/renew": str(number)}}})


def add_server(namespace: str) -> str:
    """Two nginx pods that serve Secret hook-tls, as a webhook that denies everything. Gives their Service's address."""
    example = (PROJECT / "examples/kubernetes/webhook.yaml").read_text()
    shell("kubectl apply -f -", example.replace("demo", namespace).replace('"allowed":true', '"allowed":false'))
    return shell(f"kubectl -n {namespace} get service hook -o jsonpath={{.spec.clusterIP}}")


def secret_path(namespace: str, name: str = "hook-tls") -> str:
    return f"/api/v1/namespaces/{namespace}/secrets/{name}"


def stored_chain(namespace: str) -> str:
    return Api(timeout=TIMEOUT).call("GET", secret_path(namespace))["data"]["tls.crt"]


def delivery(namespace: str) -> tuple[str, ...]:
    """What it takes for the pods of `add_server` to get a changed Secret."""
    return (API, unwatched("kubelet", "secrets", namespace), unwatched("kubelet", "pods"), untouched(namespace))


def add_record_in_secret(world: World, namespace: str, name: str) -> None:
    lose = partial(drop_records, secret_path(namespace, name))
    world.cluster_records[f"the record in Secret {namespace}/{name}"] = lose


def drop_records(path: str) -> bool:
    api = Api(timeout=TIMEOUT)
    with suppress(*REFUSALS):
        records = [key for key in api.call("GET", path)["data"] if key.startswith("cert.")]
        api.call("PATCH", path, {"data": dict.fromkeys(records)})
        return bool(records)
    return False
