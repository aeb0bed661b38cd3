//! What restarts and handshakes prove of the workloads that mount a Secret. Most scenarios run
//! twice: under the controller, and under `run`.

use certwheel_core::pki::Cert;
use serde_json::{Value, json};

use super::controller::QUICK;
use super::lab::Lab;
use super::pods::IDLE;
use super::workloads::{listening, mounting, nginx, reloading};
use crate::support::{Client, Ran, Running, wait_for};

/// Whoever keeps a test's certificates.
enum Mode {
    Controller,
    Run(Option<Running>),
}

impl Mode {
    /// By name and spec. Each is for `NAME.demo.svc`, in Secret `NAME-tls`.
    fn keep(&mut self, lab: &Lab, certificates: &[(&str, String)]) {
        let Self::Run(process) = self else {
            for (name, spec) in certificates {
                lab.certificate(name, &format!("names: [{name}.demo.svc], {spec}"));
            }
            return;
        };
        if let Some(mut earlier) = process.take() {
            earlier.stop();
        }
        let mut config = String::from("version: 1\ncertificates:\n");
        for (name, spec) in certificates {
            let source = "source: {ca: {secret: {name: ca}, settle: 0s}}";
            let store = format!("store: [{{secret: {{name: {name}-tls}}}}]");
            config +=
                &format!("  {name}: {{names: [{name}.demo.svc], {source}, {store}, {spec}}}\n");
        }
        lab.write("certwheel.yaml", config.replace("demo", &lab.name));
        lab.grant();
        *process = Some(lab.keep());
    }

    fn ask(&self, lab: &Lab, command: &str) -> Ran {
        match self {
            Self::Controller => lab.ask_authority(command),
            Self::Run(_) => lab.ask(command),
        }
    }

    /// Waits for a certificate's entry in `status --json` to pass a check.
    #[track_caller]
    fn wait_for_entry(&self, lab: &Lab, name: &str, check: impl Fn(&Value) -> bool) -> Value {
        let mut found = Value::Null;
        wait_for(&format!("the status of {name}"), || {
            let status = self.ask(lab, "status --json").json();
            let mut entries = status["certificates"].as_array().into_iter().flatten();
            let entry = entries.find(|entry| short_name(entry) == name);
            found = entry.cloned().unwrap_or_default();
            check(&found)
        });
        found
    }

    #[track_caller]
    fn wait_for_proof(&self, lab: &Lab, name: &str, proof: &str, roots_proof: &str) {
        self.wait_for_entry(lab, name, |entry| {
            entry["ok"] == true && entry["proof"] == proof && entry["rootsProof"] == roots_proof
        });
    }

    /// Waits until the CA is in this stage and held by these certificates alone, each with a cause.
    #[track_caller]
    fn wait_for_gate(&self, lab: &Lab, stage: &str, held_by: &[(&str, &str)]) {
        wait_for(&format!("{stage}, held by {held_by:?}"), || {
            let ca = self.ask(lab, "status --json").json()["authorities"][0].take();
            let holds = |(name, cause): &(&str, &str)| {
                let mut blockers = ca["blockers"].as_array().into_iter().flatten();
                blockers.any(|one| short_name(one) == *name && says(&one["lacks"], cause))
            };
            ca["stage"] == stage && ca["blockerCount"] == held_by.len() && held_by.iter().all(holds)
        });
    }
}

/// The controller's names begin with the namespace.
fn short_name(entry: &Value) -> &str {
    entry["name"].as_str().unwrap().rsplit('/').next().unwrap()
}

fn says(value: &Value, text: &str) -> bool {
    value.to_string().contains(text)
}

fn restart(kind: &str, name: &str, interval: &str) -> String {
    format!("[{{restart: {{kind: {kind}, name: {name}, interval: {interval}}}}}]")
}

/// Of the one pod of a workload, with the roots in the file `roots`. `None` while it has several.
fn client_of(lab: &Lab, app: &str) -> Option<Client> {
    let [pod] = &lab.pods_of(app)[..] else {
        return None;
    };
    let address = format!("{}:8443", pod["status"]["podIP"].as_str()?);
    Some(Client::new(lab, "roots").to(&address, &format!("{app}.{}.svc", lab.name)))
}

/// Waits until a Secret holds one root that is not `old`, and puts it in the file `roots`.
fn take_new_root(lab: &Lab, secret: &str, old: &[Cert]) {
    wait_for("the new root alone", || {
        let roots = lab.stored(secret, "ca.crt");
        lab.write("roots", roots[0].to_pem());
        roots.len() == 1 && roots != old
    });
}

fn hindered_restarts_hold_the_gate_and_no_pods_do_not(lab: &Lab, mut daemon: Mode) {
    let reload = |kind, name| {
        let reload = restart(kind, name, "1s");
        (name, format!("minProof: acknowledged, reload: {reload}"))
    };
    let verify = |name, target| (name, format!("verify: [{target}]"));
    lab.add_workload("Deployment", "paused", 1, &mounting("paused-tls", IDLE));
    lab.add_workload("StatefulSet", "manual", 1, &mounting("manual-tls", IDLE));
    let server = nginx("web", "/tls", "listen 8443 ssl;");
    for name in ["by-service", "by-pods"] {
        let pod = listening(8443, mounting(&format!("{name}-tls"), &server));
        lab.add_workload("Deployment", name, 1, &pod);
    }
    lab.add_service("by-service");
    daemon.keep(
        lab,
        &[
            reload("Deployment", "paused"),
            reload("StatefulSet", "manual"),
            verify("by-service", "{service: {name: by-service}}"),
            verify("by-pods", "{pods: {}}"),
        ],
    );
    for name in ["by-service", "by-pods"] {
        daemon.wait_for_entry(lab, name, |entry| entry["proof"] == "verified");
    }
    lab.kubectl("scale deployment by-service by-pods --replicas 0");
    for name in ["paused", "manual"] {
        daemon.wait_for_entry(lab, name, |entry| entry["proof"] == "acknowledged");
    }
    lab.kubectl("rollout pause deployment/paused");
    let on_delete = json!({"type": "OnDelete", "rollingUpdate": null});
    lab.patch(
        "statefulset/manual",
        json!({"spec": {"updateStrategy": on_delete}}),
    );

    daemon.ask(lab, "ca rotate").ok();
    let paused = ("paused", "is paused, so its old pods still run");
    let manual = ("manual", "has the update strategy OnDelete");
    daemon.wait_for_gate(lab, "Spreading", &[paused, manual]);
    for (name, fix) in [("paused", "rollout resume"), ("manual", "delete its pods")] {
        let entry = daemon.wait_for_entry(lab, name, |entry| says(&entry["faults"], fix));
        assert_eq!(entry["ok"], false);
        assert_ne!(entry["proof"], "acknowledged");
        assert_eq!(entry["rootsProof"], "assumed");
    }

    lab.kubectl("rollout resume deployment/paused");
    daemon.wait_for_gate(lab, "Spreading", &[manual]);
    lab.kubectl("delete pod manual-0");
    daemon.wait_for_gate(lab, "Reissuing", &[manual]);
    lab.kubectl("delete pod manual-0");
    daemon.wait_for_gate(lab, "Steady", &[]);
    for name in ["by-service", "by-pods"] {
        let entry = daemon.wait_for_entry(lab, name, |entry| entry["state"] == "waiting");
        assert_ne!(entry["proof"], "verified", "nothing serves it");
    }
}

#[test]
fn an_object_is_held_by_a_paused_or_on_delete_workload_and_not_by_one_at_zero() {
    let lab = Lab::with_controller(QUICK);
    hindered_restarts_hold_the_gate_and_no_pods_do_not(&lab, Mode::Controller);
}

#[test]
fn run_is_held_by_a_paused_or_on_delete_workload_and_not_by_one_at_zero() {
    hindered_restarts_hold_the_gate_and_no_pods_do_not(&Lab::new(), Mode::Run(None));
}

fn force_lifts_the_interval(lab: &Lab, mut daemon: Mode) {
    let server = nginx("web", "/tls", "listen 8443 ssl;");
    let pod = listening(8443, mounting("web-tls", &server));
    lab.add_workload("Deployment", "web", 1, &pod);
    let spec = format!("reload: {}", restart("Deployment", "web", "1h"));
    daemon.keep(lab, &[("web", spec)]);
    daemon.wait_for_entry(lab, "web", |entry| entry["proof"] == "acknowledged");
    let generation = || {
        lab.get("deployment/web")["metadata"]["generation"]
            .as_u64()
            .unwrap()
    };
    let before = generation();
    let old = lab.stored("web-tls", "ca.crt");

    daemon.ask(lab, "ca rotate").ok();
    daemon.wait_for_gate(lab, "Spreading", &[("web", "a reload with the new root")]);
    assert_eq!(
        generation(),
        before,
        "the interval holds until it is forced"
    );

    // With no `verify`, the second gate stays shut after the restart, and must be forced too.
    daemon.ask(lab, "ca rotate --force").ok();
    daemon.wait_for_gate(lab, "Reissuing", &[("web", "add `verify`")]);
    let reissued = generation();
    assert!(reissued > before);

    daemon.ask(lab, "ca rotate --force").ok();
    take_new_root(lab, "web-tls", &old);
    wait_for("one more restart", || generation() > reissued);
    wait_for("a client with the new root alone to connect", || {
        client_of(lab, "web").is_some_and(|client| client.call().is_ok())
    });
    daemon.wait_for_gate(lab, "Steady", &[]);
}

#[test]
fn a_forced_rotation_lifts_an_objects_restart_interval() {
    force_lifts_the_interval(&Lab::with_controller(QUICK), Mode::Controller);
}

#[test]
fn a_forced_rotation_lifts_the_restart_interval_of_run() {
    force_lifts_the_interval(&Lab::new(), Mode::Run(None));
}

fn old_roots_hold_the_gate_until_escalate(lab: &Lab, mut daemon: Mode) {
    // It reloads its leaf, but takes its roots from a copy that is made once.
    let demand = "listen 8443 ssl; ssl_verify_client on; ssl_client_certificate /tmp/first.crt;";
    let script = format!(
        "cp /tls/ca.crt /tmp/first.crt; {}",
        reloading(&nginx("web", "/tls", demand))
    );
    let server = listening(8443, mounting("server-tls", &script));
    lab.add_workload("Deployment", "server", 1, &server);
    lab.add_service("server");
    lab.add_workload("Deployment", "client", 1, &mounting("client-tls", IDLE));
    let specs = [
        (
            "server",
            "verify: [{service: {name: server}}], verifyTimeout: 3s",
        ),
        ("client", "minProof: assumed, minRootsProof: restarted"),
    ];
    daemon.keep(lab, &specs.map(|(name, spec)| (name, spec.into())));
    lab.wait_for_rollout("deployment/client");
    daemon.wait_for_proof(lab, "server", "verified", "verified");
    daemon.wait_for_proof(lab, "client", "assumed", "restarted");
    let old = lab.stored("server-tls", "ca.crt");
    let first_clients = lab.uids_of("client");

    daemon.ask(lab, "ca rotate").ok();
    let refusal = "asks for client certificates, and does not trust the stored root";
    let shortfall = "`minRootsProof` asks for restarted";
    let held_by = [("server", refusal), ("client", shortfall)];
    let entry = daemon.wait_for_entry(lab, "server", |entry| {
        entry["proof"] == "verified" && says(&entry["faults"], refusal)
    });
    assert_eq!(entry["rootsProof"], "refused");
    assert_eq!(entry["state"], "stale");
    daemon.wait_for_gate(lab, "Spreading", &held_by);
    daemon
        .ask(lab, "status")
        .exits(1)
        .says(&format!("pod {}/server-", lab.name))
        .says("`escalate");
    if let Mode::Controller = daemon {
        let status = lab.wait_for_condition("rcert/server", "Served=False", refusal);
        assert_eq!(status["rootsProof"], "refused");
    }

    let escalating = |(name, spec)| {
        let escalate = restart("Deployment", name, "1s");
        (name, format!("{spec}, escalate: {escalate}"))
    };
    daemon.keep(lab, &specs.map(escalating));
    take_new_root(lab, "server-tls", &old);
    daemon.wait_for_proof(lab, "server", "verified", "verified");
    daemon.wait_for_proof(lab, "client", "assumed", "restarted");
    lab.wait_for_replacement("client", &first_clients);
    let part = |key| {
        format!("kubectl get secret client-tls -o jsonpath='{{.data.tls\\.{key}}}' | base64 -d")
    };
    lab.sh(&format!("({} && {}) >identity", part("crt"), part("key")))
        .ok();
    // A replaced pod may still be on its way out.
    wait_for("one server", || lab.pods_of("server").len() == 1);
    let client = client_of(lab, "server").unwrap();
    client.with_identity(lab.path("identity")).call().unwrap();
}

#[test]
fn an_object_whose_pods_keep_their_old_roots_holds_spreading_until_escalate() {
    old_roots_hold_the_gate_until_escalate(&Lab::with_controller(QUICK), Mode::Controller);
}

#[test]
fn run_holds_spreading_for_pods_that_keep_their_old_roots_until_escalate() {
    old_roots_hold_the_gate_until_escalate(&Lab::new(), Mode::Run(None));
}

#[test]
fn verify_by_pods_passes_over_a_plain_port_and_names_a_second_workload_that_does_not_reload() {
    let lab = Lab::with_controller(QUICK);
    let verify = |pods: &str| {
        let spec = format!("names: [web.demo.svc], verify: [{{pods: {pods}}}], verifyTimeout: 1s");
        lab.certificate("web", &spec);
    };
    verify("{}");
    // Neither the names nor the numbers of these ports say which one speaks TLS.
    let server = nginx("web", "/tls", "listen 8080; listen 9000 ssl;");
    for (name, script) in [("reloads", reloading(&server)), ("forgotten", server)] {
        let mut pod = listening(9000, mounting("web-tls", &script));
        pod["spec"]["containers"][0]["ports"] =
            json!([{"containerPort": 8080}, {"containerPort": 9000, "name": "api"}]);
        lab.add_workload("Deployment", name, 1, &pod);
    }
    let mut stranger = listening(8443, mounting("web-tls", "exec httpd -f -p 8443"));
    stranger["spec"]["volumes"] = json!([{"name": "tls", "emptyDir": {}}]);
    lab.add_workload("Deployment", "stranger", 1, &stranger);
    lab.kubectl("wait deployment --all --for condition=Available --timeout 2m");
    lab.wait_for_condition("rcert/web", "Served", "");

    lab.ask_namespace("renew").ok();
    for pods in ["{}", "{port: 9000}", "{port: api}"] {
        verify(pods);
        wait_for("the stale pod alone to be named", || {
            let status = lab.wait_for_condition("rcert/web", "Served=False", "pod demo/forgotten-");
            let conditions = &status["conditions"];
            says(conditions, ", not the stored") && !says(conditions, "/reloads-")
        });
    }
    lab.kubectl("delete pods -l app=forgotten");
    lab.wait_for_rollout("deployment/forgotten");
    lab.wait_for_condition("rcert/web", "Served", "");
    verify("{port: 8080}");
    lab.wait_for_condition("rcert/web", "Served=False", "gave no handshake");
}
