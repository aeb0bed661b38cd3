//! Pods that get a certificate by annotation, from the controller that `helm` installed.

mod admission;
mod last_release;
mod lifecycle;
mod reloads;
mod replicas;
mod signing;
mod verify;

use certwheel_core::pki::{Cert, pem};
use serde_json::{Value, json};

use super::controller::QUICK;
use super::lab::{Lab, SCRIPTS};
use crate::support::{Client, Ran, wait_for};

impl Lab {
    pub fn with_injection() -> Self {
        Self::with_injection_from(QUICK)
    }

    /// The Authority's roots are in the file `roots`.
    pub fn with_injection_from(source: &str) -> Self {
        let own = "configMap: {name: roots, namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: demo}}}";
        let lab = Self::with_controller(&format!("{source}, {own}"));
        lab.kubectl(&format!(
            "label namespace {} certwheel.dev/inject=enabled",
            lab.name
        ));
        wait_for("the ConfigMaps", || {
            lab.sh("kubectl get configmap/roots configmap/certwheel-ca serviceaccount/default")
                .code
                == Some(0)
        });
        lab.write(
            "roots",
            lab.get("configmap/roots")["data"]["ca.crt"]
                .as_str()
                .unwrap(),
        );
        lab
    }

    /// The objects of an example, with its pod under the test's Authority and changed by `change`.
    pub fn apply_pod_example(&self, name: &str, change: impl Fn(&mut Value)) {
        let text =
            std::fs::read_to_string(format!("{SCRIPTS}/../examples/pods/{name}.yaml")).unwrap();
        let (config_map, pod) = text.split_once("\n---\n").unwrap();
        self.apply(config_map);
        self.write("example", pod);
        let mut pod = self
            .kubectl("create --dry-run=client --validate=false -o json -f example")
            .json();
        pod["metadata"]["annotations"]["certwheel.dev/authority"] = "demo".into();
        pod["spec"]["terminationGracePeriodSeconds"] = 2.into();
        change(&mut pod);
        self.apply(&pod.to_string());
    }

    pub fn dry_run(&self, pod: &Value) -> Ran {
        self.write("pod", pod.to_string().replace("demo", &self.name));
        self.sh("kubectl create --dry-run=server -o json -f pod")
    }

    /// After a rollout, the Service may still lead to a replica that is gone.
    #[track_caller]
    pub fn wait_for_admission(&self) {
        wait_for("admission through the Service", || {
            self.dry_run(&pod("new", json!({}), IDLE)).code == Some(0)
        });
    }

    #[track_caller]
    pub fn wait_for_pod(&self, name: &str) {
        self.kubectl(&format!(
            "wait pod/{name} --for condition=Ready --timeout 2m"
        ));
    }

    pub fn in_pod(&self, name: &str, line: &str) -> Ran {
        self.sh(&format!("kubectl exec {name} -c app -- sh -c '{line}'"))
    }

    /// Empty if it cannot be read.
    pub fn pod_file(&self, name: &str, file: &str) -> Vec<Cert> {
        pem::certificates(
            self.in_pod(
                name,
                &format!("cd /var/run/certwheel 2>/dev/null; cat {file}"),
            )
            .stdout
            .as_bytes(),
        )
        .unwrap_or_default()
    }

    pub fn sidecar_log(&self, name: &str) -> String {
        self.sh(&format!("kubectl logs {name} -c certwheel")).stdout
    }

    pub fn client_of(&self, pod: &str) -> Client {
        let address = format!(
            "{}:8443",
            self.get(&format!("pod/{pod}"))["status"]["podIP"]
                .as_str()
                .unwrap()
        );
        Client::new(self, "roots").to(&address, &format!("web.{}.svc", self.name))
    }

    pub fn ask_namespace(&self, command: &str) -> Ran {
        self.certwheel(&format!("{command} -n {}", self.name))
    }

    /// How many of the namespace's certificates have this value in `status --json`.
    pub fn count_entries(&self, key: &str, value: &str) -> usize {
        let status = self.ask_namespace("status --json").json();
        let entries = status["certificates"].as_array().into_iter().flatten();
        entries.filter(|entry| entry[key] == value).count()
    }

    #[track_caller]
    pub fn wait_for_verified(&self, count: usize) {
        wait_for(&format!("{count} to be verified"), || {
            self.count_entries("proof", "verified") == count
        });
    }

    /// A container as the kubelet reports it, by its id for `ctr`.
    pub fn signal_container(&self, status: &Value, signal: &str) {
        let id = status["containerID"]
            .as_str()
            .unwrap()
            .trim_start_matches("containerd://");
        self.sh(&format!(
            "{SCRIPTS}/lab run ctr -n k8s.io tasks kill -s {signal} {id}"
        ))
        .ok();
    }
}

/// Keys of `annotations` without a slash get certwheel's prefix.
pub fn pod(name: &str, annotations: Value, script: &str) -> Value {
    let mut all = json!({"certwheel.dev/authority": "demo", "certwheel.dev/names": "web.demo.svc"});
    for (key, value) in annotations.as_object().unwrap() {
        all[if key.contains('/') {
            key.clone()
        } else {
            format!("certwheel.dev/{key}")
        }] = value.clone();
    }
    all.as_object_mut()
        .unwrap()
        .retain(|_, value| !value.is_null());
    let container =
        json!({"name": "app", "image": "lab.local/tools:1", "command": ["sh", "-c", script]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "annotations": all}, "spec": {"terminationGracePeriodSeconds": 1, "containers": [container]}})
}

/// Where an injected pod has its files.
const FOLDER: &str = "/var/run/certwheel";
pub const IDLE: &str = "exec sleep 100000";

/// A user id that the image does not know, under Pod Security `restricted`.
pub fn restrict(pod: &mut Value) {
    pod["spec"]["securityContext"] = json!({"runAsNonRoot": true, "runAsUser": 1_000_123, "seccompProfile": {"type": "RuntimeDefault"}});
    pod["spec"]["containers"][0]["securityContext"] =
        json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
}
