"""A cluster: the controller keeps a fail-closed webhook's certificate, and those of injected pods."""

import base64
import json
from collections.abc import Callable
from contextlib import closing
from functools import partial

from common import CERTWHEEL, Api, shell
from soak.clients import TIMEOUT, call_webhook, causes, failure, shake_hands

from . import chart
from .peers import NAMES, PODS, Peers, template
from .site import OLD_TREE, Site, run

WEBHOOKS: str = "/apis/admissionregistration.k8s.io/v1"
HOOK: str = f"{WEBHOOKS}/validatingwebhookconfigurations/managed"
ADMISSION: str = "admission of a pod"


def admit(pod: str) -> None:
    """Has the API server call the controller, under the controller's own certificate."""
    with causes(), closing(Api(timeout=TIMEOUT).connection) as connection:
        connection.request("POST", f"{PODS}?dryRun=All", pod)
        answer = json.load(connection.getresponse())
    if answer["kind"] != "Pod":
        raise failure(answer["message"].replace("timeout=", ""))
    assert answer["spec"].get("initContainers"), "a pod was admitted with no sidecar"


def spoil_hook() -> None:
    other = Api().call("GET", "/api/v1/namespaces/certwheel/secrets/certwheel-serving")["data"]["ca.crt"]
    Api().call("PATCH", HOOK, {"metadata": {"annotations": None}})
    Api().call("PATCH", HOOK, [{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": other}])


def spoil_admission() -> None:
    # The controller would repair its caBundle, so the calls go to a server that the bundle does not cover.
    service = {"namespace": "managed", "name": "hook"}
    change = {"op": "add", "path": "/webhooks/0/clientConfig/service", "value": service}
    Api().call("PATCH", f"{WEBHOOKS}/mutatingwebhookconfigurations/certwheel", [change])


class Cluster(Site):
    name = "cluster"
    scope = "--authority default"
    other_scopes = ("--ca-secret certwheel-serving-ca -n certwheel",)
    laggard = f"peers/pod/{NAMES[-1]}"
    calling_certwheel = (ADMISSION,)

    def install(self) -> None:
        chart.install(self.round)
        for example in ("kubernetes/webhook.yaml", "controller/certificate.yaml"):
            text = (OLD_TREE / "examples" / example).read_text()
            shell("kubectl apply -f -", text.replace("demo", "managed").replace('"allowed":true', '"allowed":false'))
        run("kubectl annotate validatingwebhookconfiguration managed certwheel.dev/inject-ca-from=managed/hook")
        self.peers: Peers = Peers()
        run("kubectl -n managed rollout status deployment/hook --timeout 3m")

        address = Api().call("GET", "/api/v1/namespaces/managed/services/hook")["spec"]["clusterIP"]
        look = partial(shake_hands, address, "hook", None)
        self.add_client("fail-closed webhook", partial(call_webhook, "managed"), spoil_hook, look)
        for caller, peer in self.peers.links:
            self.add_client(f"{caller} to {peer}", partial(self.peers.call, caller, peer), self.peers.spoil)
        # It is spoilt last, since the control for the peers needs a pod admitted.
        self.add_client(ADMISSION, partial(admit, json.dumps(template("dry-run"))), spoil_admission)

    def signal_laggard(self, signal: str) -> None:
        run(f"kubectl -n peers exec {NAMES[-1]} -c app -- sh -c 'kill -{signal} $(cat /tmp/nginx.pid)'")

    def trusted(self) -> str:
        return base64.b64decode(Api().call("GET", HOOK)["webhooks"][0]["clientConfig"]["caBundle"]).decode()

    def take_over(self) -> None:
        chart.upgrade(self.round)
        self.binary = CERTWHEEL

    def check_processes(self) -> None:
        self.peers.check_unmoved()
        for pod in Api().call("GET", "/api/v1/pods")["items"]:
            for one in pod["status"].get("initContainerStatuses", []) + pod["status"].get("containerStatuses", []):
                assert not one["restartCount"], f"container {one['name']} of {pod['metadata']['name']} was restarted"

    def replacements(self) -> list[Callable[[], None]]:
        return [partial(self.peers.replace, name) for name in NAMES]
