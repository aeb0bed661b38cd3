//! An Authority with source `acme`, against Pebble, BIND and Traefik. And step-ca as a second CA.

use std::sync::Once;

use certwheel_core::pki::{Cert, validate};
use certwheel_core::time::Timestamp;
use serde_json::{Value, json};

use crate::acme::World;
use crate::cluster::lab::{Lab, SCRIPTS};
use crate::cluster::pods::{IDLE, pod};
use crate::support::{Bind, Client, Pebble, Running, wait_for};

/// A CA and its DNS, at an address of the test's own that pods reach too.
pub struct Public<'a> {
    lab: &'a Lab,
    pub address: String,
    pub pebble: Pebble,
    bind: Bind,
}

impl<'a> Public<'a> {
    pub fn start(lab: &'a Lab) -> Self {
        let address = format!("10.245.{}.{}", lab.port / 250, lab.port % 250 + 1);
        lab.sh(&format!("ip address replace {address} dev lo")).ok();
        Self {
            bind: Bind::start(lab, &address, &address),
            pebble: Pebble::start(lab, &address, "", &json!({})),
            lab,
            address,
        }
    }

    /// The keys that lead to this CA.
    fn keys(&self) -> String {
        let ca = json!(self.lab.read("pebble-tls.crt"));
        format!(
            "directory: '{}', ca: {ca}, resolver: {}",
            self.pebble.directory(),
            self.address
        )
    }

    /// Puts the key for dynamic updates in the controller's namespace, and gives the solver for it.
    pub fn dns_solver(&self) -> String {
        let (name, address) = (&self.lab.name, &self.address);
        self.lab.kubectl(&format!(
            "-n certwheel create secret generic {name} --from-file key=tsig.key"
        ));
        format!("solver: {{dns: {{rfc2136: {{server: {address}, keySecret: {{name: demo}}}}}}}}")
    }

    pub fn authority(&self, more: &str) {
        let names = "allowedNamesByNamespace: {demo: ['**.example.test'], other: [example.test]}";
        let source = format!("acme: {{agreeToTerms: true, {}, {more}}}", self.keys());
        self.lab
            .authority("demo", &format!("{names}, source: {{{source}}}"));
    }

    fn traefik(&self, provider: &str) -> Running {
        let address = &self.address;
        let traefik = self.lab.start(&format!(
            "traefik --global.checknewversion=false --global.sendanonymoususage=false --log.level=INFO \
             --entrypoints.web.address={address}:80 --entrypoints.websecure.address={address}:443 \
             --providers.providersthrottleduration=100ms --providers.{provider}"
        ));
        wait_for("Traefik", || {
            std::net::TcpStream::connect((&**address, 80)).is_ok()
        });
        traefik
    }

    /// The challenges' routes that name this test.
    fn routes(&self, kind: &str) -> Vec<Value> {
        let mut routes = self.lab.list(&format!("-n certwheel {kind}"));
        routes.retain(|it| it["spec"].to_string().contains(&self.lab.name));
        routes
    }

    #[track_caller]
    fn wait_for_leaf(&self, name: &str) -> Cert {
        self.lab
            .wait_for_condition(&format!("rcert/{name}"), "Ready", "");
        let chain = self.lab.stored(&format!("{name}-tls"), "tls.crt");
        validate(
            &chain,
            &self.lab.certificates("pebble-0.pem"),
            Timestamp::now(),
        )
        .unwrap();
        chain[0].clone()
    }
}

#[test]
fn http_01_goes_through_traefik_which_serves_each_renewal_with_no_failed_handshake() {
    let lab = Lab::with_injection();
    let public = Public::start(&lab);
    lab.apply("{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: demo}, spec: {controller: traefik.io/ingress-controller}}");
    let _traefik = public.traefik(&format!("kubernetesingress.ingressclass={}", lab.name));
    // It only has Traefik load the Secret, so each call gets a 404.
    let backend = "{service: {name: none, port: {number: 80}}}";
    lab.apply(&format!(
        "{{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {{name: web}}, spec: {{ingressClassName: demo, \
         tls: [{{secretName: web-tls}}], defaultBackend: {backend}}}}}"
    ));
    let example =
        std::fs::read_to_string(format!("{SCRIPTS}/../examples/controller/acme.yaml")).unwrap();
    let keys = public.keys().replace(", ", "\n      ");
    lab.apply(
        &example
            .replace("directory: letsencrypt", &keys)
            .replace("traefik}", "demo}")
            .replace("public}", "demo}"),
    );
    public.wait_for_leaf("web");
    assert_eq!(lab.get("secret/web-tls")["data"].get("ca.crt"), None);
    // Pebble's root is not among the controller's, which is a warning and no fault.
    lab.wait_for_condition("rcert/web", "Healthy", "does not trust its chain");

    let client =
        Client::new(&lab, "pebble-0.pem").to(&format!("{}:443", public.address), "example.test");
    let client = client.expecting(b"HTTP/1.1 404");
    wait_for("Traefik to serve it", || client.call().is_ok());
    let traffic = client.keep_calling();
    for _ in 0..2 {
        lab.ask_namespace("renew --wait --timeout 2m").ok();
        traffic.wait_to_see(&public.wait_for_leaf("web"));
    }
    traffic.assert_none_failed(30);
    assert_eq!(traffic.tally().leaves.len(), 3);
    assert_eq!(public.routes("ingress"), [Value::Null; 0]);

    // Each replica answers, and a certificate that is deleted takes its route along.
    public.authority("solver: {http: {ingressClass: demo}}, wait: 1h");
    lab.certificate("slow", "names: [slow.example.test]");
    lab.wait_for_condition("rcert/slow", "Ready=False", "its challenges to spread");
    let route = public.routes("ingress").remove(0);
    let path = route["spec"]["rules"][0]["http"]["paths"][0]["path"]
        .as_str()
        .unwrap();
    let replicas = lab.kubectl("-n certwheel get endpointslices -l kubernetes.io/service-name=certwheel -o 'jsonpath={..addresses[0]}'").stdout;
    assert_eq!(replicas.split(' ').count(), 2);
    for replica in replicas.split(' ') {
        let token = path.rsplit('/').next().unwrap();
        lab.sh(&format!("curl -fsS {replica}:8089{path}"))
            .ok()
            .says(&format!("{token}."));
        lab.sh(&format!("curl -fsS {replica}:8089{path}x"))
            .exits(22);
    }
    lab.kubectl("delete rcert slow");
    wait_for("its route to go", || public.routes("ingress").is_empty());

    lab.write(
        "pod.json",
        pod("app", json!({}), IDLE)
            .to_string()
            .replace("demo", &lab.name),
    );
    lab.sh("kubectl apply -f pod.json")
        .exits(1)
        .says("serves only RotatingCertificates");

    lab.certificate("slow", "names: [slow.example.test]");
    wait_for("another route", || !public.routes("ingress").is_empty());
    lab.kubectl(&format!("delete authority {}", lab.name));
    wait_for("that to go", || public.routes("ingress").is_empty());
}

/// The Gateway API's own CRDs are in no package, so these have its names and no schema.
pub fn add_gateway_api(lab: &Lab) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| add_gateway_crds(lab));
}

fn add_gateway_crds(lab: &Lab) {
    for (kind, plural, scope, versions) in [
        ("GatewayClass", "gatewayclasses", "Cluster", &["v1"][..]),
        ("Gateway", "gateways", "Namespaced", &["v1"]),
        ("HTTPRoute", "httproutes", "Namespaced", &["v1"]),
        ("GRPCRoute", "grpcroutes", "Namespaced", &["v1"]),
        ("TLSRoute", "tlsroutes", "Namespaced", &["v1"]),
        (
            "BackendTLSPolicy",
            "backendtlspolicies",
            "Namespaced",
            &["v1"],
        ),
        (
            "ReferenceGrant",
            "referencegrants",
            "Namespaced",
            &["v1", "v1beta1"],
        ),
    ] {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let version = |name: &&str| json!({"name": name, "served": true, "storage": *name == "v1", "schema": schema, "subresources": {"status": {}}});
        let versions: Vec<Value> = versions.iter().map(version).collect();
        let name = format!("{plural}.gateway.networking.k8s.io");
        let crd = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": name, "annotations": {"api-approved.kubernetes.io": "unapproved, for a test"}},
            "spec": {"group": "gateway.networking.k8s.io", "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": versions},
        });
        lab.apply(&crd.to_string());
        wait_for(&name, || {
            lab.sh(&format!("kubectl get {name}")).code == Some(0)
        });
    }
}

#[test]
fn http_01_goes_through_a_gateway() {
    let lab = Lab::with_controller("");
    let public = Public::start(&lab);
    add_gateway_api(&lab);
    let head = "apiVersion: gateway.networking.k8s.io/v1, metadata: {name: demo}";
    lab.apply(&format!(
        "{{{head}, kind: GatewayClass, spec: {{controllerName: traefik.io/gateway-controller}}}}"
    ));
    let listener =
        "{name: web, protocol: HTTP, port: 80, allowedRoutes: {namespaces: {from: All}}}";
    lab.apply(&format!(
        "{{{head}, kind: Gateway, spec: {{gatewayClassName: demo, listeners: [{listener}]}}}}"
    ));
    let _traefik = public.traefik("kubernetesgateway.labelselector='!in-pods'");
    public.authority("solver: {http: {gateway: {name: demo, namespace: demo, sectionName: web}}}");
    lab.certificate("web", "names: [www.example.test]");
    public.wait_for_leaf("web");
    assert_eq!(public.routes("httproutes"), [Value::Null; 0]);
}

#[test]
fn dns_01_serves_only_the_names_of_each_namespace_and_revokes_once_pods_have_moved() {
    let lab = Lab::with_controller("");
    let public = Public::start(&lab);
    let solver = public.dns_solver();
    let source = format!(
        "acme: {{agreeToTerms: true, directory: '{}', {solver}}}",
        public.pebble.directory()
    );
    lab.authority("demo", &format!("source: {{{source}}}"));
    lab.wait_for_condition("authority/demo", "Refused", "cannot be reached");

    public.authority(&format!(
        "{solver}, roots: {}",
        json!(lab.read("pebble-0.pem"))
    ));
    lab.wait_for_condition("authority/demo", "Ready", "");
    for (spec, cause) in [
        ("names: [example.test]", "is not allowed"),
        ("names: [web.demo.svc]", "is not allowed"),
        (
            "names: [a.example.test], lifetime: 1h",
            "decides the lifetime itself",
        ),
    ] {
        lab.certificate("refused", spec);
        lab.wait_for_condition("rcert/refused", "Ready=False", cause);
    }
    lab.kubectl("delete rcert refused");

    lab.apply_example("kubernetes/webhook.yaml");
    lab.certificate(
        "hook",
        "names: [a.example.test, '*.a.example.test'], verify: [{service: {name: hook}}]",
    );
    let first = public.wait_for_leaf("hook");
    lab.wait_for_condition("rcert/hook", "Served", "");
    assert_eq!(
        lab.stored("hook-tls", "ca.crt"),
        lab.certificates("pebble-0.pem")
    );
    wait_for("its renewal information", || {
        lab.get("rcert/hook").to_string().contains("renewalInfo")
    });
    lab.ask_namespace("renew --revoke --wait --timeout 2m")
        .ok()
        .says("(verified)")
        .says("is revoked");
    assert!(public.pebble.has_revoked(&lab, &first));
    assert!(
        !public
            .pebble
            .has_revoked(&lab, &public.wait_for_leaf("hook"))
    );
    assert_eq!(public.bind.texts(&lab), [""; 0]);
}

#[test]
fn step_ca_issues_by_each_challenge_with_no_renewal_information() {
    let world = World::new();
    world.openssl_ca("root", None, 9);
    world.openssl_ca("issuer", Some("root"), 5);
    let config = json!({
        "root": "root.crt", "crt": "issuer.crt", "key": "issuer.key", "address": "127.0.0.1:9000", "dnsNames": ["127.0.0.1"],
        "db": {"type": "bbolt", "dataSource": "step.db"}, "authority": {"provisioners": [{"type": "ACME", "name": "acme"}]},
    });
    world.write("ca.json", config.to_string());
    let _ca = world.start("step-ca serve ca.json");
    wait_for("step-ca", || {
        std::net::TcpStream::connect("127.0.0.1:9000").is_ok()
    });
    let describe = |keys: &str, more: &[&str]| {
        world.describe(
            "example.test",
            &format!("ca: root.crt, roots: root.crt, {keys}"),
            more,
        );
        world.edit(
            "certwheel.yaml",
            "letsencrypt",
            "'https://127.0.0.1:9000/acme/acme/directory'",
        );
    };
    describe("solver: {http: {listen: ':81'}}, selfCheck: false", &[]);
    world
        .once()
        .exits(1)
        .says("could not validate example.test by http-01");
    for solver in [
        "{tlsAlpn: {listen: '127.0.0.1:443'}}",
        "{dns: {rfc2136: {server: ns.test, keyFile: tsig.key}}}",
    ] {
        describe(&format!("solver: {solver}"), &[]);
        world.certwheel("renew").ok();
        world.once().ok().says("is valid until");
    }
    let more = [
        "reload: [{signal: {pidFile: nginx.pid}}]",
        "verify: [{address: '127.0.0.1:443'}]",
    ];
    describe("solver: {http: {webroot: www}}", &more);
    let _running = (
        world.nginx(),
        world.start("certwheel run --config certwheel.yaml"),
    );
    world.wait_for_status("proof", "verified");
    let traffic = Client::new(&world, "tls/ca.crt")
        .by_name("127.0.0.1:443", "example.test")
        .keep_calling();
    world.rotate_under(&traffic, 3);
    traffic.assert_none_failed(30);
    assert_eq!(world.status()["warnings"], json!([]));
}
