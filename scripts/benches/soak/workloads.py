"""What runs on the cluster: for each certificate, who uses it and how to ask for the next one."""

import json
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from common import CERTWHEEL, PROJECT, Api, etcd_put, install_chart, log_in, shell

from .clients import call_api_server, call_peer, call_webhook, shake_hands
from .processes import Supervised

# Without the bridge, nothing hides a gate that opens too soon.
CA: dict[str, object] = {"settle": "5s", "bridge": False}
NEW_KEY: str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
ETCD: str = "http://127.0.0.1:2379"
LEAVES_PER_SUPPLIED_ROOT: int = 20


@dataclass
class Subject:
    """A certificate in use."""

    name: str
    # The flags by which `status` addresses it.
    scope: str
    # Verifying calls. One that sees the leaf gives it.
    calls: list[Callable[[], str | None]]
    renew: Callable[[int], object]
    # Takes away the trust between the two sides, for the control.
    spoil: Callable[[], object]
    # Where the calls do not see the leaf.
    look: Callable[[], str] | None = None


@dataclass
class World:
    subjects: list[Subject] = field(default_factory=list)
    daemons: list[Supervised] = field(default_factory=list)
    # The flags by which certwheel's commands address each CA, and each daemon's certificates.
    cas: dict[str, str] = field(default_factory=dict)
    scopes: list[str] = field(default_factory=list)

    def keep(self, name: str, entry: dict[str, object], on_host: dict[str, object]) -> str:
        """Starts `run` with the rights that `manifests` prints, and gives the flags that address it."""
        Path(f"{name}.json").write_text(json.dumps({"version": 1, "certificates": {name: entry | on_host}}))
        scope = f"--config {name}.json --state {name}-state"
        if entry:
            # `manifests` takes no config that names a file.
            Path("rights.json").write_text(json.dumps({"version": 1, "certificates": {name: entry}}))
            shell(f"{CERTWHEEL} manifests --config rights.json -n {name} --image none --replicas 0 | kubectl apply -f -")
            scope += f" --kubeconfig {log_in(name)}"
        self.daemons.append(Supervised(name, "run", *scope.split()))
        self.scopes.append(scope)
        return scope


def attempt(line: str) -> str | None:
    """The output of a command that may fail, since the API server may be away."""
    result = subprocess.run(line, shell=True, text=True, capture_output=True)
    return result.stdout if result.returncode == 0 else None


def annotate(path: str, number: int) -> None:
    Api(timeout=15).call("PATCH", path, {"metadata": {"annotations": {"certwheel.dev/renew": str(number)}}})


def add_server(namespace: str) -> str:
    """Two nginx pods that serve Secret hook-tls, as a webhook that denies everything. Gives their Service's address."""
    example = (PROJECT / "examples/kubernetes/webhook.yaml").read_text()
    shell("kubectl apply -f -", example.replace("demo", namespace).replace('"allowed":true', '"allowed":false'))
    return shell(f"kubectl -n {namespace} get service hook -o jsonpath={{.spec.clusterIP}}")


def webhook(title: str, scope: str, namespace: str, address: str, renewed: str) -> Subject:
    def spoil() -> None:
        other = Api().call("GET", "/api/v1/namespaces/certwheel/secrets/certwheel-serving")["data"]["ca.crt"]
        path = f"/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/{namespace}"
        Api().call("PATCH", path, {"metadata": {"annotations": None}})
        Api().call("PATCH", path, [{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": other}])

    return Subject(title, scope, [partial(call_webhook, namespace)], partial(annotate, renewed), spoil, partial(shake_hands, address, "hook", None))


def add_controller(world: World) -> None:
    settings = ",".join(f"defaultAuthority.spec.source.ca.{key}={str(value).lower()}" for key, value in CA.items())
    install_chart(f"image.repository=lab.local/certwheel,image.tag=1,{settings}")
    shell("kubectl create namespace peers && kubectl label namespace peers certwheel.dev/inject=enabled")
    shell("kubectl -n certwheel rollout status deployment/certwheel && kubectl wait authority/default --for condition=Ready")
    world.cas["the Authority"] = "--authority default"
    world.scopes += ["-A", "--ca-secret certwheel-serving-ca -n certwheel"]

    address = add_server("managed")
    shell("kubectl apply -f -", (PROJECT / "examples/controller/certificate.yaml").read_text().replace("demo", "managed"))
    shell("kubectl annotate validatingwebhookconfiguration managed certwheel.dev/inject-ca-from=managed/hook")
    path = "/apis/certwheel.dev/v1alpha1/namespaces/managed/rotatingcertificates/hook"
    world.subjects.append(webhook("webhook, by the controller", "-n managed", "managed", address, path))


def add_peers(world: World) -> None:
    shell("kubectl apply -f -", '{"apiVersion": "certwheel.dev/v1alpha1", "kind": "Authority", "metadata": {"name": "other"}, "spec": {}}')
    shell(f"kubectl apply -f {Path(__file__).with_name('peers.yaml')} && kubectl -n peers rollout status statefulset/peer")
    pods = Api().call("GET", "/api/v1/namespaces/peers/pods")["items"]
    addresses: dict[str, str] = {pod["metadata"]["name"]: pod["status"]["podIP"] for pod in pods}
    targets: dict[str, str] = dict(addresses)

    def spoil() -> None:
        template = Api().call("GET", "/apis/apps/v1/namespaces/peers/statefulsets/peer")["spec"]["template"]
        template["metadata"] = {"name": "stranger", "annotations": {**template["metadata"]["annotations"], "certwheel.dev/authority": "other"}}
        if targets == addresses:
            Api().call("POST", "/api/v1/namespaces/peers/pods", template)
            shell("kubectl -n peers wait pod/stranger --for condition=Ready --timeout 2m")
            targets.update(dict.fromkeys(targets, shell("kubectl -n peers get pod stranger -o jsonpath={.status.podIP}")))

    def call(name: str, peer: str) -> str:
        return call_peer(name, addresses[name], targets[peer])

    for name in addresses:
        calls: list[Callable[[], str | None]] = [partial(call, name, peer) for peer in addresses if peer != name]
        world.subjects.append(Subject(f"mutual TLS, from {name}", "-n peers", calls, partial(annotate, f"/api/v1/namespaces/peers/pods/{name}"), spoil))


def add_run(world: World) -> None:
    address = add_server("webhook")
    entry: dict[str, object] = {
        "names": ["hook.webhook.svc"],
        "source": {"ca": {"secret": {"name": "hook-ca"}, **CA}},
        "trust": [{"caBundle": {"kind": "ValidatingWebhookConfiguration", "name": "webhook"}}],
        "store": [{"secret": {"name": "hook-tls"}}],
        "verify": [{"service": {"name": "hook"}}],
    }
    world.cas["the CA of run"] = world.keep("webhook", entry, {})
    world.subjects.append(webhook("webhook, by run", world.cas["the CA of run"], "webhook", address, "/api/v1/namespaces/webhook/secrets/hook-tls"))


def add_consul(world: World) -> None:
    address = add_server("consul")
    shell("kubectl apply -f -", (PROJECT / "crates/certwheel/tests/e2e/fixtures/consul.yaml").read_text().replace("demo", "consul"))
    entry: dict[str, object] = {"name": "consul", "tlsAutoHosts": ["hook.consul.svc"], "secretName": "hook-tls", "secretNamespace": "consul"}
    Path("consul.json").write_text(json.dumps([entry]))
    flags = f"-config-file=consul.json -deployment-name=manager -deployment-namespace=consul -kubeconfig={log_in('consul')}"
    world.daemons.append(Supervised("consul", "webhook-cert-manager", *flags.split()))
    world.scopes.append("--ca-secret hook-tls-ca -n consul")
    world.subjects.append(webhook("webhook, as Consul's", world.scopes[-1], "consul", address, "/api/v1/namespaces/consul/secrets/hook-tls"))


def add_etcd(world: World) -> None:
    address, roots, name = add_server("supplied"), Path("supplied-roots"), "hook.supplied.svc"

    def new_root() -> None:
        shell(f"openssl req -x509 {NEW_KEY} -subj /CN=root-{time.time_ns()} -keyout root.key -out root.crt 2>/dev/null")

    def supply(number: int) -> None:
        if number % LEAVES_PER_SUPPLIED_ROOT == 0:
            new_root()
        extensions = f"-addext subjectAltName=DNS:{name} -addext basicConstraints=CA:FALSE"
        leaf = shell(f"openssl req -x509 {NEW_KEY} -subj /CN={name} {extensions} -CA root.crt -CAkey root.key -keyout leaf.key 2>/dev/null")
        etcd_put(ETCD, "v3", "/soak/cert", leaf + Path("root.crt").read_text())
        etcd_put(ETCD, "v3", "/soak/key", Path("leaf.key").read_text())

    def spoil() -> None:
        new_root()
        Path("root.crt").replace(roots)

    supply(0)
    entry: dict[str, object] = {
        "source": {"etcd": {"endpoints": [ETCD], "cert": "/soak/cert", "key": "/soak/key"}},
        "store": [{"secret": {"name": "hook-tls"}}],
        "verify": [{"service": {"name": "hook"}}],
    }
    scope = world.keep("supplied", entry, {"trust": [{"file": {"path": str(roots)}}]})
    world.subjects.append(Subject("Secret, from etcd", scope, [partial(shake_hands, address, name, roots)], supply, spoil))


def add_kubeconfig(world: World) -> None:
    kubeconfig = Path("robot.kubeconfig")

    def log_in_as_robot(signer: str) -> None:
        shell(f"openssl req -x509 {NEW_KEY} -subj /CN=robot -addext basicConstraints=CA:FALSE {signer} -keyout robot.key -out robot.crt 2>/dev/null")
        shell(f"kubectl --kubeconfig {kubeconfig} config set-credentials admin --client-certificate robot.crt --client-key robot.key --embed-certs")

    rules = [
        {"apiGroups": ["certificates.k8s.io"], "resources": ["certificatesigningrequests"], "verbs": ["create", "get", "delete"]},
        {"apiGroups": ["certificates.k8s.io"], "resources": ["certificatesigningrequests/approval", "signers"], "verbs": ["update", "approve"]},
    ]
    Api().call("POST", "/apis/rbac.authorization.k8s.io/v1/clusterroles", {"metadata": {"name": "robot"}, "rules": rules})
    shell(f"kubectl create clusterrolebinding robot --clusterrole robot --user robot && cp $KUBECONFIG {kubeconfig}")
    log_in_as_robot("-CA pki/ca.crt -CAkey pki/ca.key")
    scope = world.keep("robot", {}, {"source": {"csr": {"approve": True}}, "store": [{"kubeconfig": {"path": str(kubeconfig)}}]})
    calls: list[Callable[[], str | None]] = [partial(call_api_server, kubeconfig)]
    world.subjects.append(Subject("kubeconfig", scope, calls, lambda _: attempt(f"{CERTWHEEL} renew {scope}"), partial(log_in_as_robot, "")))


def build() -> World:
    world = World()
    for add in (add_controller, add_run, add_consul, add_etcd, add_kubeconfig, add_peers):
        add(world)
    return world
