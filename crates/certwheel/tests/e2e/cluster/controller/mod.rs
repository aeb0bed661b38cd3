//! The controller, installed once by the real `helm`. Each test has an Authority of its own.

mod any_ca;
pub mod authorities;
mod ca_commands;
mod certificates;
mod chart;
mod lost_records;
mod prometheus;
pub mod tenants;
mod warnings;

use std::sync::Once;

use serde_json::{Value, json};

use super::lab::{Lab, SCRIPTS};
use crate::support::{Ran, wait_for};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/certwheel");
pub const QUICK: &str = "source: {ca: {settle: 0s}}";

impl Lab {
    /// `authority` is the spec of the test's Authority, which has the namespace's name.
    pub fn with_controller(authority: &str) -> Self {
        let lab = Self::new();
        lab.install_once();
        lab.authority("demo", authority);
        lab
    }

    pub fn install_once(&self) {
        static ONCE: Once = Once::new();
        ONCE.call_once(|| {
            self.sh("kubectl create namespace certwheel");
            self.kubectl("label namespace certwheel pod-security.kubernetes.io/enforce=restricted");
            self.install("");
        });
    }

    pub fn install(&self, values: &str) {
        let image = "image.repository=lab.local/certwheel,image.tag=plain,leaseDuration=7s,pods.autocert=true,pods.servingSettle=3s,hosts.enabled=true";
        let front_ends = "certManager.mode=replace,certManager.settle=1s,ingress.controllers[0].class=traefik,ingress.controllers[0].service=traefik/traefik";
        self.helm(&format!(
            "upgrade --install certwheel {CHART} --reset-values --set '{image},{front_ends}' {values}"
        ))
        .ok();
        self.kubectl("-n certwheel rollout status deployment/certwheel --timeout 2m");
    }

    /// Leaves the controller as the next test expects it.
    pub fn restore_chart(&self) {
        self.install("");
        self.wait_for_old_replicas();
    }

    /// A rollout ends before its old pods do.
    pub fn wait_for_old_replicas(&self) {
        wait_for("the old replicas to go", || {
            let stopping =
                "-n certwheel get pods -o jsonpath={.items[*].metadata.deletionTimestamp}";
            self.kubectl(stopping).stdout.is_empty()
        });
    }

    pub fn helm(&self, arguments: &str) -> Ran {
        self.sh(&format!("HOME=$PWD helm -n certwheel {arguments}"))
    }

    pub fn authority(&self, name: &str, spec: &str) {
        self.apply(&object(
            "Authority",
            name,
            &format!("minLifetime: 5s, {spec}"),
        ));
        wait_for("the Authority's status", || {
            self.get(&format!("authority/{name}"))["status"]["observedGeneration"].is_number()
        });
    }

    /// In Secret `NAME-tls`, from the test's Authority unless the spec says otherwise.
    pub fn certificate(&self, name: &str, spec: &str) {
        self.apply(&certificate(name, spec));
    }

    /// Waits until a condition is about the present spec and has this status and message.
    #[track_caller]
    pub fn wait_for_condition(&self, object: &str, wanted: &str, message: &str) -> Value {
        let ((kind, status), mut found) = (
            wanted.split_once('=').unwrap_or((wanted, "True")),
            Value::Null,
        );
        wait_for(&format!("{object} to be {wanted}: {message}"), || {
            found = self.get(object);
            found["status"]["conditions"]
                .as_array()
                .into_iter()
                .flatten()
                .any(|condition| {
                    (&condition["type"], &condition["status"]) == (&json!(kind), &json!(status))
                        && condition["observedGeneration"] == found["metadata"]["generation"]
                        && condition["message"]
                            .as_str()
                            .unwrap()
                            .contains(&message.replace("demo", &self.name))
                })
        });
        found["status"].take()
    }

    #[track_caller]
    pub fn wait_for_stage(&self, stage: &str, step: u64) {
        wait_for(stage, || {
            let status = self.get("authority/demo")["status"].take();
            status["stage"] == stage && status["step"] == step
        });
    }

    /// Runs a certwheel command on the test's Authority.
    pub fn ask_authority(&self, command: &str) -> Ran {
        self.certwheel(&format!("{command} --authority {}", self.name))
    }

    /// An example under the test's Authority.
    pub fn apply_example(&self, path: &str) {
        let text = std::fs::read_to_string(format!("{SCRIPTS}/../examples/{path}")).unwrap();
        self.apply(&text.replace("{name: default}", "{name: demo}"));
    }

    /// The example's webhook with its certificate, once that is served.
    pub fn add_webhook(&self) {
        self.apply_example("kubernetes/webhook.yaml");
        self.kubectl(&format!(
            "annotate validatingwebhookconfiguration/{0} certwheel.dev/inject-ca-from={0}/hook",
            self.name
        ));
        self.apply_example("controller/certificate.yaml");
        self.wait_for_condition("rcert/hook", "Served", "");
    }

    /// The controller's requests about this namespace, as `VERB RESOURCE`.
    pub fn controller_requests(&self) -> Vec<String> {
        let requests = self.requests_from("certwheel");
        let own = requests
            .iter()
            .filter(|request| request["objectRef"]["namespace"] == self.name);
        own.map(|request| {
            format!(
                "{} {}",
                request["verb"].as_str().unwrap(),
                request["objectRef"]["resource"].as_str().unwrap()
            )
        })
        .collect()
    }
}

pub fn object(kind: &str, name: &str, spec: &str) -> String {
    format!(
        "---\napiVersion: certwheel.dev/v1alpha1\nkind: {kind}\nmetadata: {{name: {name}}}\nspec: {{{spec}}}\n"
    )
}

pub fn certificate(name: &str, spec: &str) -> String {
    let source = if spec.contains("source:") {
        ""
    } else {
        "source: {authority: {name: demo}}, "
    };
    let secret = if spec.contains("secretName:") {
        String::new()
    } else {
        format!("secretName: {name}-tls, ")
    };
    object(
        "RotatingCertificate",
        name,
        &format!("{secret}{source}{spec}"),
    )
}
