"""Three webhooks, kept by the controller, by `run` and by `webhook-cert-manager`."""

import json
from functools import partial
from pathlib import Path

from common import PROJECT, Api, log_in, shell, wait_for

from ..clients import call_webhook, shake_hands
from ..evidence import API, LEADER, down, unwatched
from ..processes import Supervised
from ..world import Route, Subject, World, attempt
from .cluster import add_record_in_secret, add_server, annotate, delivery, keep, secret_path, stored_chain


def webhook(title: str, scope: str, namespace: str, address: str, renewed: str, needs: tuple[str, ...]) -> Subject:
    def spoil() -> None:
        other = Api().call("GET", secret_path("certwheel", "certwheel-serving"))["data"]["ca.crt"]
        path = f"/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/{namespace}"
        Api().call("PATCH", path, {"metadata": {"annotations": None}})
        Api().call("PATCH", path, [{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": other}])

    return Subject(
        title,
        scope,
        [partial(call_webhook, namespace)],
        partial(annotate, renewed),
        spoil,
        look=partial(shake_hands, address, "hook", None),
        stored=partial(stored_chain, namespace),
        route=Route((API, *needs), delivery(namespace)),
    )


def add_managed(world: World) -> None:
    address = add_server("managed")
    certificate = (PROJECT / "examples/controller/certificate.yaml").read_text().replace("demo", "managed")
    shell("kubectl apply -f -", certificate)
    shell("kubectl annotate validatingwebhookconfiguration managed certwheel.dev/inject-ca-from=managed/hook")
    path = "/apis/certwheel.dev/v1alpha1/namespaces/managed/rotatingcertificates/hook"
    needs = (LEADER, unwatched("the controller", "rotatingcertificates"))
    world.subjects.append(webhook("webhook, by the controller", "-n managed", "managed", address, path, needs))

    def wipe_status() -> bool:
        patch = json.dumps([{"op": "remove", "path": "/status"}])
        return bool(attempt(f"kubectl -n managed patch rcert/hook --subresource status --type json -p '{patch}'"))

    def make_anew() -> bool:
        is_deleted = bool(attempt("kubectl -n managed delete rcert/hook --timeout 1m"))
        # Even a request that failed may have deleted it.
        wait_for(lambda: bool(attempt("kubectl apply -f -", certificate)), 1)
        return is_deleted

    world.cluster_records["the status of managed/hook"] = wipe_status
    world.cluster_records["the object managed/hook, which is made anew"] = make_anew


def add_run(world: World) -> None:
    address = add_server("webhook")
    entry: dict[str, object] = {
        "names": ["hook.webhook.svc"],
        "source": {"ca": {"secret": {"name": "hook-ca"}, **world.staging}},
        "trust": [{"caBundle": {"kind": "ValidatingWebhookConfiguration", "name": "webhook"}}],
        "store": [{"secret": {"name": "hook-tls"}}],
        "verify": [{"service": {"name": "hook"}}],
    }
    scope = keep(world, "webhook", entry, {})
    world.add_ca("the CA of run", scope)
    needs = (down("webhook"), unwatched("run", "secrets", "webhook"))
    world.subjects.append(webhook("webhook, by run", scope, "webhook", address, secret_path("webhook"), needs))
    add_record_in_secret(world, "webhook", "hook-ca")


def add_consul(world: World) -> None:
    address = add_server("consul")
    rights = (PROJECT / "crates/certwheel/tests/e2e/fixtures/consul.yaml").read_text()
    shell("kubectl apply -f -", rights.replace("demo", "consul"))
    secret = {"secretName": "hook-tls", "secretNamespace": "consul"}
    Path("consul.json").write_text(json.dumps([{"name": "consul", "tlsAutoHosts": ["hook.consul.svc"], **secret}]))
    flags = ["-config-file=consul.json", "-deployment-name=manager", "-deployment-namespace=consul"]
    world.daemons.append(Supervised("consul", "webhook-cert-manager", *flags, f"-kubeconfig={log_in('consul')}"))
    scope = "--ca-secret hook-tls-ca -n consul"
    world.scopes.append(scope)
    needs = (down("consul"),)
    world.subjects.append(webhook("webhook, as Consul's", scope, "consul", address, secret_path("consul"), needs))
