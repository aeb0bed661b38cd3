//! Servers to put in the cluster, and a watch on their pods.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::lab::Lab;
use crate::support::{Running, wait_for};

/// A shell line that becomes nginx, with the pair in `folder`. The shell expands `server`.
pub fn nginx(name: &str, folder: &str, server: &str) -> String {
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path /tmp;"))
        .concat();
    let pair = format!("ssl_certificate {folder}/tls.crt; ssl_certificate_key {folder}/tls.key;");
    let http = format!("access_log off; {temporary} server {{ {pair} {server} return 200; }}");
    let config = format!("daemon off; pid /tmp/{name}.pid; events {{}} http {{ {http} }}");
    format!("echo \"{config}\" >/tmp/{name}.conf && exec nginx -e stderr -c /tmp/{name}.conf")
}

/// Runs a server, and sends it `HUP` whenever the kubelet changes /tls.
pub fn reloading(server: &str) -> String {
    format!(
        "seen=$(readlink /tls/..data)
        ({server}) &
        while sleep 0.2; do
          now=$(readlink /tls/..data)
          [ $now = $seen ] || {{ seen=$now; kill -HUP $!; }}
        done"
    )
}

/// A pod with a Secret at /tls.
pub fn mounting(secret: &str, script: &str) -> Value {
    let container = json!({
        "name": "app",
        "image": "lab.local/tools:1",
        "command": ["sh", "-c", script],
        "volumeMounts": [{"name": "tls", "mountPath": "/tls"}],
    });
    json!({"spec": {
        "terminationGracePeriodSeconds": 1,
        "containers": [container],
        "volumes": [{"name": "tls", "secret": {"secretName": secret}}],
    }})
}

/// Declares the port, and has the pod Ready only while it is open.
pub fn listening(port: u16, mut pod: Value) -> Value {
    let container = &mut pod["spec"]["containers"][0];
    container["ports"] = json!([{"containerPort": port}]);
    container["readinessProbe"] = json!({"tcpSocket": {"port": port}, "periodSeconds": 1});
    pod
}

impl Lab {
    /// Its pods have the label `app=NAME`.
    pub fn add_workload(&self, kind: &str, name: &str, replicas: usize, pod: &Value) {
        let labels = json!({"app": name});
        let metadata = json!({"labels": labels, "annotations": pod["metadata"]["annotations"]});
        let spec = json!({
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            "template": {"metadata": metadata, "spec": pod["spec"]},
        });
        let workload = json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        self.apply(&workload.to_string());
    }

    /// To port 8443 of the workload of that name.
    pub fn add_service(&self, name: &str) {
        self.kubectl(&format!("create service clusterip {name} --tcp 443:8443"));
    }

    #[track_caller]
    pub fn wait_for_rollout(&self, workload: &str) {
        self.kubectl(&format!("rollout status {workload} --timeout 2m"));
    }

    pub fn pods_of(&self, app: &str) -> Vec<Value> {
        self.list(&format!("pods -l app={app}"))
    }

    pub fn uids_of(&self, app: &str) -> BTreeSet<String> {
        self.pods_of(app).iter().map(uid).collect()
    }

    /// A pod that has been replaced is listed until the kubelet is done with it.
    #[track_caller]
    pub fn wait_for_replacement(&self, app: &str, uids: &BTreeSet<String>) {
        wait_for(&format!("the old pods of {app} to go"), || {
            self.uids_of(app).is_disjoint(uids)
        });
    }

    /// Waits until `replicas` are Ready, and notes every change from then on.
    pub fn watch_pods(&self, app: &str, replicas: usize) -> PodWatch {
        let watch = PodWatch {
            kubectl: self.start(&format!(
                "kubectl get pods -l app={app} --watch --output-watch-events -o json"
            )),
            replicas,
        };
        wait_for("all replicas to be Ready", || {
            !watch.ready_counts().is_empty()
        });
        watch
    }
}

/// Unlike polling, it misses no state that the API server has had.
pub struct PodWatch {
    kubectl: Running,
    replicas: usize,
}

impl PodWatch {
    /// How many pods served, at first and after each change of that number.
    pub fn ready_counts(&self) -> Vec<usize> {
        let log = self.kubectl.log();
        let events = serde_json::Deserializer::from_str(&log).into_iter::<Value>();
        let mut serving = BTreeMap::new();
        let mut counts = Vec::new();
        for event in events.map_while(Result::ok) {
            let pod = &event["object"];
            serving.insert(uid(pod), event["type"] != "DELETED" && serves(pod));
            counts.push(serving.values().filter(|serves| **serves).count());
        }
        counts.dedup();
        let from_all = counts
            .into_iter()
            .skip_while(|count| *count < self.replicas);
        from_all.collect()
    }

    /// Waits until pods have gone down and come back `times` times, never two together.
    #[track_caller]
    pub fn assert_one_at_a_time(&self, times: usize) {
        wait_for("the pods to go down and come back", || {
            let counts = self.ready_counts();
            let fewest = *counts.iter().min().unwrap();
            assert!(fewest + 1 >= self.replicas, "Ready pods: {counts:?}");
            counts.len() > 2 * times
        });
        println!("Ready pods: {:?}", self.ready_counts());
    }
}

fn uid(pod: &Value) -> String {
    pod["metadata"]["uid"].as_str().unwrap_or_default().into()
}

fn serves(pod: &Value) -> bool {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    let is_ready = conditions.any(|one| one["type"] == "Ready" && one["status"] == "True");
    is_ready && pod["metadata"]["deletionTimestamp"].is_null()
}
