//! One test's share of the cluster.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::{Once, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certwheel_core::authority::{Authority, Policy};
use certwheel_core::pki::{Cert, CertSet, Csr, KeyType, Pair, PrivateKey, Request, pem};
use certwheel_core::time::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::support::seats::without_seat;
use crate::support::{CERTWHEEL, Client, Ran, Running, Site, Traffic, wait_for};

pub const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts");
pub const API_SERVER: &str = "10.244.0.1:6443";

/// Written by the tests that stop the API server or the controller.
static CLUSTER: RwLock<()> = RwLock::new(());

pub struct Lab {
    site: Site,
    /// Stands for `demo` in the examples. It is also the name of the test's cluster-wide objects.
    pub name: String,
    pub turn: Option<RwLockReadGuard<'static, ()>>,
    /// Held through the clean-up, which the next test could otherwise cut short.
    sole_turn: Option<RwLockWriteGuard<'static, ()>>,
    /// The length of the API server's audit log when the test began.
    audit_start: u64,
}

pub fn home() -> PathBuf {
    std::env::var_os("LAB_HOME")
        .expect("these tests need the cluster that scripts/test starts")
        .into()
}

fn audit_log() -> File {
    File::open(home().join("log/audit.log")).unwrap()
}

/// Those of the account `certwheel` in `namespace`, from byte `start` of the audit log on.
pub fn requests_since(start: u64, namespace: &str) -> Vec<Value> {
    let mut file = audit_log();
    file.seek(SeekFrom::Start(start)).unwrap();
    let log = std::io::read_to_string(file).unwrap();
    let user = format!(":{namespace}:certwheel\"");
    log.lines()
        .filter(|line| line.contains(&user) && !line.contains("kubectl/"))
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect()
}

impl Lab {
    pub fn new() -> Self {
        let (turn, site) = (
            CLUSTER.read().unwrap_or_else(PoisonError::into_inner),
            Site::new(),
        );
        let lab = Self {
            name: format!("t{}-{}", std::process::id(), site.port),
            site,
            turn: Some(turn),
            sole_turn: None,
            audit_start: audit_log().metadata().unwrap().len(),
        };
        lab.write(
            "admin",
            std::fs::read(home().join("admin.kubeconfig")).unwrap(),
        );
        lab.sh(&format!(
            "kubectl create namespace {0} && kubectl config set-context --current --namespace {0}",
            lab.name
        ))
        .ok();
        lab.load_images();
        lab
    }

    /// No other test runs in the cluster until this is dropped.
    pub fn have_to_itself(&mut self) {
        self.turn = None;
        let turn = without_seat(|| CLUSTER.write().unwrap_or_else(PoisonError::into_inner));
        self.sole_turn = Some(turn);
    }

    /// With the example's webhook applied, and its config made quick and harsh.
    pub fn from_example(example: &str) -> Self {
        let lab = Self::new();
        lab.add_example(example);
        lab.write(
            "certwheel.yaml",
            lab.read("certwheel.yaml")
                .replace("demo", &lab.name)
                .replace("settle: 2m, bridge: true", "settle: 1s, bridge: false"),
        );
        lab.apply(&lab.read("webhook.yaml"));
        lab
    }

    fn load_images(&self) {
        static ONCE: Once = Once::new();
        let webhook = Path::new(CERTWHEEL).with_file_name("webhook");
        ONCE.call_once(|| {
            let version = env!("CARGO_PKG_VERSION");
            self.sh(&format!(
                "set -e
                 CERTWHEEL={CERTWHEEL} {SCRIPTS}/package -o images image
                 {SCRIPTS}/lab load lab.local/certwheel:plain images/certwheel-{version}-image.tar
                 {SCRIPTS}/lab load lab.local/certwheel:consul images/certwheel-{version}-consul-image.tar
                 {SCRIPTS}/lab pack lab.local/webhook:1 {}",
                webhook.display()
            ))
            .ok();
        });
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> Ran {
        self.sh(&format!("kubectl {arguments}")).ok()
    }

    #[track_caller]
    pub fn apply(&self, manifest: &str) {
        self.write("manifest", manifest.replace("demo", &self.name));
        self.kubectl("apply --validate=false -f manifest");
    }

    #[track_caller]
    pub fn list(&self, arguments: &str) -> Vec<Value> {
        let arguments = arguments.replace("demo", &self.name);
        let mut list = self.kubectl(&format!("get {arguments} -o json")).json();
        serde_json::from_value(list["items"].take()).unwrap()
    }

    #[track_caller]
    pub fn patch(&self, object: &str, patch: Value) {
        self.write("patch", patch.to_string());
        let format = if patch.is_array() { "json" } else { "merge" };
        self.kubectl(&format!(
            "patch {} --type {format} --patch-file patch",
            object.replace("demo", &self.name)
        ));
    }

    /// Writes `certwheel.yaml` for a certificate from a CA in Secret `ca`.
    pub fn describe(&self, lines: &[&str]) {
        self.config(
            &[
                &[
                    "names: [hook.demo.svc]",
                    "source: {ca: {secret: {name: ca}, settle: 0s}}",
                ],
                lines,
            ]
            .concat(),
        );
        self.write(
            "certwheel.yaml",
            self.read("certwheel.yaml").replace("demo", &self.name),
        );
    }

    /// Makes the account `certwheel` with the rights for the config, and `account`, its kubeconfig.
    pub fn grant(&self) {
        let manifests = self
            .certwheel("manifests --config certwheel.yaml --image none --replicas 0")
            .ok()
            .stdout;
        self.apply(&manifests);
        self.log_in(&manifests);
    }

    pub fn log_in(&self, manifests: &str) {
        let config = "kubectl --kubeconfig account config";
        self.sh(&format!("cp admin account && {config} set-credentials own --token $(kubectl create token certwheel) && {config} set-context --current --user own")).ok();
        wait_for("the rights to hold", || {
            let rights = self.kubectl("--kubeconfig account auth can-i --list");
            [
                "secrets",
                "webhookconfigurations",
                "certificatesigningrequests",
            ]
            .iter()
            .all(|resource| rights.has(resource) || !manifests.contains(resource))
        });
    }

    pub fn keep(&self) -> Running {
        self.start(
            "env -u STATE_DIRECTORY HOME=/nonexistent certwheel run --config certwheel.yaml --kubeconfig account",
        )
    }

    pub fn keep_once(&self) -> Ran {
        self.certwheel("run --config certwheel.yaml --kubeconfig account --once")
    }

    /// Runs a certwheel command on the config, as the cluster's administrator.
    pub fn ask(&self, command: &str) -> Ran {
        self.certwheel(&format!("{command} --config certwheel.yaml"))
    }

    #[track_caller]
    pub fn wait_until_well(&self) {
        wait_for("all to be well", || self.ask("status").code == Some(0));
    }

    #[track_caller]
    pub fn wait_for_fault(&self, cause: &str) {
        wait_for(cause, || self.ask("status").has(cause));
    }

    /// The certificates under a key of a Secret.
    pub fn stored(&self, secret: &str, key: &str) -> Vec<Cert> {
        decode(&self.get(&format!("secret/{secret}"))["data"][key])
    }

    /// Every caBundle in an object.
    pub fn bundles(&self, object: &str) -> Vec<Vec<Cert>> {
        let object = self.get(object);
        let single = [
            &object["spec"]["conversion"]["webhook"]["clientConfig"],
            &object["spec"],
        ]
        .into_iter()
        .find(|parent| parent.is_object());
        let entries = object["webhooks"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|entry| &entry["clientConfig"]);
        entries
            .chain(single)
            .map(|parent| decode(&parent["caBundle"]))
            .collect()
    }

    pub fn set_bundle(&self, object: &str, entries: usize, content: &str) {
        let add = |index| json!({"op": "add", "path": format!("/webhooks/{index}/clientConfig/caBundle"), "value": STANDARD.encode(content)});
        self.patch(object, (0..entries).map(add).collect());
    }

    /// A configuration with two webhooks that match nothing.
    pub fn add_webhooks(&self, kind: &str, name: &str) {
        let entry = |name| json!({"name": name, "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": {"service": {"name": "hook", "namespace": "demo"}}});
        let (kind, webhooks) = (
            format!("{kind}WebhookConfiguration"),
            ["a.example.test", "b.example.test"].map(entry),
        );
        self.apply(&json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "webhooks": webhooks}).to_string());
    }

    /// Gives their names for kubectl.
    pub fn add_every_kind_of_target(&self) -> [String; 4] {
        ["Mutating", "Validating"]
            .iter()
            .for_each(|kind| self.add_webhooks(kind, "demo"));
        let service = json!({"name": "hook", "namespace": "demo"});
        let crd = json!({
            "group": "demo.test", "scope": "Cluster", "names": {"kind": "Thing", "plural": "things"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}],
            "conversion": {"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": {"service": service}}},
        });
        self.apply(&json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "things.demo.test"}, "spec": crd}).to_string());
        let api = json!({"group": "api.demo.test", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "service": service});
        self.apply(&json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.api.demo.test"}, "spec": api}).to_string());
        [
            "mutatingwebhookconfiguration/demo",
            "validatingwebhookconfiguration/demo",
            "crd/things.demo.test",
            "apiservice/v1.api.demo.test",
        ]
        .map(|name| name.replace("demo", &self.name))
    }

    /// Writes `hook-tls` as Consul's tool does, under a new CA that is in no Secret.
    pub fn write_foreign_secret(&self, lifetime: SignedDuration) -> CertSet {
        let (new_key, now) = (
            || PrivateKey::generate(KeyType::default()).unwrap(),
            Timestamp::now(),
        );
        let (ca, key) = (
            Authority::found(new_key(), Policy::default(), now)
                .unwrap()
                .current,
            new_key(),
        );
        let names = vec![format!("hook.{}.svc", self.name).parse().unwrap()];
        let request = Request::new(names, lifetime);
        let leaf = ca
            .signer()
            .unwrap()
            .sign(&Csr::new(&request, &key).unwrap(), &request, now)
            .unwrap();
        self.write_secret(
            "hook-tls",
            &[("tls.crt", leaf.to_pem()), ("tls.key", key.to_pem())],
        );
        CertSet {
            pair: Pair::assemble(key, &[leaf]).unwrap(),
            bundle: vec![ca.certificate],
        }
    }

    pub fn write_secret(&self, name: &str, data: &[(&str, String)]) {
        let data: serde_json::Map<_, _> = data
            .iter()
            .map(|(key, text)| (key.to_string(), STANDARD.encode(text).into()))
            .collect();
        self.apply(&json!({"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls", "metadata": {"name": name}, "data": data}).to_string());
    }

    pub fn api_client(&self, path: &str, body: &str) -> Client {
        Client::for_api(API_SERVER, &home().join("pki"), path, body)
    }

    pub fn admission_traffic(&self) -> Traffic {
        self.admission_client().keep_calling()
    }

    /// One admission call for each call, once the example's webhook answers.
    pub fn admission_client(&self) -> Client {
        let path = format!(
            "/api/v1/namespaces/{}-guarded/configmaps?dryRun=All",
            self.name
        );
        let client = self.api_client(&path, r#"{"metadata": {"name": "a"}}"#);
        self.kubectl("rollout status deployment/hook --timeout 2m");
        wait_for("the webhook to answer", || {
            (0..10).all(|_| client.call().is_ok())
        });
        // A kept connection would hide a wrong certificate.
        self.sh("curl -ski -d '{}' https://$(kubectl get service hook -o jsonpath={.spec.clusterIP}) | grep -i 'connection: close'").ok();
        client
    }

    /// What the account `certwheel` has asked of the API server, from its audit log.
    pub fn requests(&self) -> Vec<Value> {
        self.requests_from(&self.name)
    }

    /// Since the test began.
    pub fn requests_from(&self, namespace: &str) -> Vec<Value> {
        requests_since(self.audit_start, namespace)
    }

    /// Apart from signs of life.
    pub fn writes(&self) -> usize {
        self.requests()
            .iter()
            .filter(|request| {
                !["get", "list", "watch"].contains(&request["verb"].as_str().unwrap())
                    && request["objectRef"]["resource"] != "leases"
            })
            .count()
    }
}

fn decode(value: &Value) -> Vec<Cert> {
    pem::certificates(&STANDARD.decode(value.as_str().unwrap_or_default()).unwrap())
        .unwrap_or_default()
}

impl Deref for Lab {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.sh("kubectl get pods,events; kubectl get rcert -o wide; kubectl get certificates,issuers -o wide; kubectl logs -l certwheel.dev/authority --all-containers --prefix; kubectl -n certwheel logs -l app.kubernetes.io/name --tail 30; kubectl logs -l 'app in (manager, hook)'; kubectl logs -l app.kubernetes.io/name").stdout);
        }
        self.delete_own_objects();
    }
}
