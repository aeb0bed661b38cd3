//! The replicas of a workload, which must not all be down together.

use serde_json::{Value, json};

use super::{FOLDER, IDLE, pod};
use crate::cluster::lab::Lab;
use crate::cluster::workloads::{listening, nginx};
use crate::support::wait_for;

/// It takes a while to start, so that the kubelet reports each restart.
fn slow_server(name: &str, annotations: Value) -> Value {
    let script = format!("sleep 2; {}", nginx("web", FOLDER, "listen 8443 ssl;"));
    listening(8443, pod(name, annotations, &script))
}

#[test]
fn replicas_that_reload_by_term_go_through_a_ca_rotation_one_at_a_time() {
    let lab = Lab::with_injection();
    let annotations = json!({
        "reload-pid-file": "/tmp/web.pid",
        "reload-signal": "TERM",
        "verify-port": "8443",
    });
    lab.add_workload("Deployment", "web", 3, &slow_server("web", annotations));
    let watch = lab.watch_pods("web", 3);
    lab.wait_for_verified(3);
    let uids = lab.uids_of("web");

    // Each replica stops once for the new root, and once for its leaf under that root.
    lab.ask_authority("ca rotate").ok();
    watch.assert_one_at_a_time(3);
    watch.assert_one_at_a_time(6);
    lab.wait_for_stage("Steady", 3);
    watch.assert_one_at_a_time(6);
    assert_eq!(lab.uids_of("web"), uids);
    for pod in lab.pods_of("web") {
        let restarts = pod["status"]["containerStatuses"][0]["restartCount"].as_u64();
        assert!(matches!(restarts, Some(2 | 3)), "{restarts:?} restarts");
    }
}

#[test]
fn stale_replicas_are_evicted_one_at_a_time_within_their_budget_and_a_bare_pod_never() {
    let lab = Lab::with_injection();
    let annotations = json!({"verify-port": "8443", "verify-timeout": "1s", "escalate": "restart"});
    let server = slow_server("bare", annotations);
    lab.apply(&server.to_string());
    lab.add_workload("Deployment", "web", 3, &server);
    lab.kubectl("create poddisruptionbudget web --selector app=web --min-available 3");
    let watch = lab.watch_pods("web", 3);
    lab.wait_for_verified(4);
    let first = lab.uids_of("web");
    let evictions = |code: u64| {
        let requests = lab.requests_from("certwheel");
        let own = requests.iter().filter(|request| {
            let object = &request["objectRef"];
            object["namespace"] == lab.name && object["subresource"] == "eviction"
        });
        own.filter(|request| request["responseStatus"]["code"] == code)
            .count()
    };

    lab.ask_namespace("renew").ok();
    wait_for("the budget's refusal to be told", || {
        lab.kubectl("get events")
            .has("its disruption budget allows no eviction")
    });
    wait_for("more refusals", || evictions(429) >= 3);
    assert_eq!(watch.ready_counts(), [3]);
    lab.ask_namespace("status")
        .exits(1)
        .says("it waits to be evicted");

    // With no budget at all, only certwheel keeps them apart.
    lab.kubectl("delete poddisruptionbudget web");
    watch.assert_one_at_a_time(3);
    lab.wait_for_verified(3);
    lab.wait_for_replacement("web", &first);
    assert_eq!(evictions(201), 3);

    assert!(lab.get("pod/bare")["metadata"]["deletionTimestamp"].is_null());
    let status = lab
        .ask_namespace("status")
        .exits(1)
        .says("no workload would replace this pod");
    assert!(!status.has("it waits to be evicted"), "{}", status.stdout);
}

#[test]
fn a_pod_that_must_restart_for_a_new_root_holds_spreading_or_is_evicted() {
    let lab = Lab::with_injection();
    let mut annotations = json!({"min-proof": "assumed", "min-roots-proof": "restarted"});
    lab.apply(&pod("stays", annotations.clone(), IDLE).to_string());
    annotations["escalate"] = "restart".into();
    lab.add_workload("Deployment", "client", 2, &pod("client", annotations, IDLE));
    let watch = lab.watch_pods("client", 2);
    lab.wait_for_pod("stays");
    let restarted = || lab.count_entries("rootsProof", "restarted");
    wait_for("their proofs", || restarted() == 3);
    let first = lab.uids_of("client");

    lab.ask_authority("ca rotate").ok();
    watch.assert_one_at_a_time(2);
    lab.wait_for_replacement("client", &first);
    let second = lab.uids_of("client");
    wait_for("one pod alone to hold the gate", || {
        lab.get("authority/demo")["status"]["blockerCount"] == 1
    });
    let lack = "demo/pod/stays lacks proof that it trusts the new root";
    let status = lab.wait_for_condition("authority/demo", "Blocked", lack);
    assert_eq!(status["stage"], "Spreading");

    // A container that restarts in place reads the roots anew too.
    let container = lab.get("pod/stays")["status"]["containerStatuses"][0].take();
    lab.signal_container(&container, "KILL");
    lab.wait_for_stage("Steady", 3);
    assert_eq!(lab.uids_of("client"), second, "no root was added since");
}
