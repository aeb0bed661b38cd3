"""The controller: the old chart with a user's values, and its upgrade by the manual's two commands."""

import json
from pathlib import Path
from typing import Any

from common import PROJECT, Api, wait_for

from .site import OLD_TREE, SETTLE, Round, run

OLD_IMAGE: str = "lab.local/certwheel:baseline"
NEW_IMAGE: str = "lab.local/certwheel:1"
REPLICAS: int = 3
SIDECAR_REQUESTS: dict[str, str] = {"cpu": "7m", "memory": "12Mi"}
FLAGS: dict[str, str] = {
    "reset-then-reuse-values": "--reset-then-reuse-values",
    # This one puts the old chart's defaults in place of the new chart's.
    "reuse-values": "--reuse-values",
    "values-file": "--values values.json",
}


def authority(round_: Round) -> dict[str, object]:
    return {"source": {"ca": round_.ca}, "maxLifetime": "60d"}


def install(round_: Round) -> None:
    repository, tag = OLD_IMAGE.split(":")
    values = {
        "image": {"repository": repository, "tag": tag},
        "replicaCount": REPLICAS,
        "leaseDuration": "20s",
        "logFormat": "json",
        "podLabels": {"team": "platform"},
        "defaultAuthority": {"spec": authority(round_)},
        "pods": {"servingSettle": f"{SETTLE}s", "sidecarResources": {"requests": SIDECAR_REQUESTS}},
    }
    Path("values.json").write_text(json.dumps(values))
    run(f"HOME=$PWD helm install certwheel {OLD_TREE}/charts/certwheel -n certwheel --create-namespace -f values.json")
    run("kubectl -n certwheel rollout status deployment/certwheel --timeout 3m")
    run("kubectl wait authority/default --for condition=Ready --timeout 3m")


def replicas() -> list[Any]:
    return Api().call("GET", "/api/v1/namespaces/certwheel/pods")["items"]


def new_replicas_lead() -> bool:
    images = {pod["metadata"]["name"]: pod["spec"]["containers"][0]["image"] for pod in replicas()}
    lease = Api().call("GET", "/apis/coordination.k8s.io/v1/namespaces/certwheel/leases/certwheel")
    holder: str = lease["spec"].get("holderIdentity") or ""
    return set(images.values()) == {NEW_IMAGE} and any(name in holder for name in images)


def upgrade(round_: Round) -> None:
    chart, tag = PROJECT / "charts/certwheel", NEW_IMAGE.split(":")[1]
    run(f"kubectl apply -f {chart}/crds")
    run(f"HOME=$PWD helm upgrade certwheel {chart} -n certwheel {FLAGS[round_.values]} --set image.tag={tag}")
    run("kubectl -n certwheel rollout status deployment/certwheel --timeout 3m")
    wait_for(new_replicas_lead, 0.2)
    check_values(round_)


def check_values(round_: Round) -> None:
    spec = Api().call("GET", "/apis/certwheel.dev/v1alpha1/authorities/default")["spec"]
    assert spec == authority(round_), f"the upgrade made the Authority {spec}"
    pods = replicas()
    assert len(pods) == REPLICAS, f"the upgrade left {len(pods)} replicas"
    for pod in pods:
        given = set(pod["spec"]["containers"][0]["args"])
        lost = {"--lease-duration=20s", "--log-format=json", f"--serving-settle={SETTLE}s"} - given
        assert not lost, f"the upgrade lost {lost}"
        assert pod["metadata"]["labels"].get("team") == "platform", "the upgrade lost podLabels"
