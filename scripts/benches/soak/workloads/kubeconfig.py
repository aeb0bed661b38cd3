"""A kubeconfig that renews its own client certificate at the cluster's signer."""

from functools import partial
from pathlib import Path

from common import Api, shell

from ..clients import call_api_server
from ..evidence import API, down, unwatched
from ..world import NEW_KEY, Route, Subject, World, certwheel
from .cluster import keep

KUBECONFIG: Path = Path("robot.kubeconfig")
# The verbs for each resource of certificates.k8s.io.
RIGHTS: dict[str, list[str]] = {
    "certificatesigningrequests": ["create", "get", "delete"],
    "certificatesigningrequests/approval": ["update"],
    "signers": ["approve"],
}


def log_in_as_robot(signer: str) -> None:
    about = "-subj /CN=robot -addext basicConstraints=CA:FALSE"
    shell(f"openssl req -x509 {NEW_KEY} {about} {signer} -keyout robot.key -out robot.crt 2>/dev/null")
    pair = "--client-certificate robot.crt --client-key robot.key --embed-certs"
    shell(f"kubectl --kubeconfig {KUBECONFIG} config set-credentials admin {pair}")


def add(world: World) -> None:
    rules = [{"apiGroups": ["certificates.k8s.io"], "resources": [it], "verbs": verbs} for it, verbs in RIGHTS.items()]
    role = {"metadata": {"name": "robot"}, "rules": rules}
    Api().call("POST", "/apis/rbac.authorization.k8s.io/v1/clusterroles", role)
    shell(f"kubectl create clusterrolebinding robot --clusterrole robot --user robot && cp $KUBECONFIG {KUBECONFIG}")
    log_in_as_robot("-CA pki/ca.crt -CAkey pki/ca.key")
    store = [{"kubeconfig": {"path": str(KUBECONFIG)}}]
    scope = keep(world, "robot", {}, {"source": {"csr": {"approve": True}}, "store": store})
    signer = unwatched("kube-controller-manager", "certificatesigningrequests")
    world.subjects.append(
        Subject(
            "kubeconfig",
            scope,
            [partial(call_api_server, KUBECONFIG)],
            lambda _: certwheel(f"renew {scope}"),
            partial(log_in_as_robot, ""),
            stored=KUBECONFIG.read_text,
            route=Route((API, down("robot"), signer), (API,)),
        )
    )
