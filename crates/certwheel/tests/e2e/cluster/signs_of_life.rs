//! `status` misses a `run` or a sidecar that is gone. `with_faults.rs` does without the controller.

use serde_json::{Value, json};

use super::lab::Lab;
use super::pods::{IDLE, pod};
use crate::support::wait_for;

#[test]
fn a_run_that_keeps_a_secret_rolls_it_back_and_is_missed_until_cron_takes_over() {
    let lab = Lab::new();
    lab.describe(&["store: [{secret: {name: hook-tls}}]"]);
    lab.grant();
    let mut daemon = lab.keep();
    let entry = || lab.ask("status --json").json()["certificates"][0].take();
    wait_for("its sign of life", || {
        entry()["running"] == true && entry()["ok"] == true
    });
    let good = lab.stored("hook-tls", "tls.crt");
    lab.ask("renew --wait").ok();
    lab.ask("rollback --wait").ok();
    assert_eq!(lab.stored("hook-tls", "tls.crt"), good);

    daemon.stop();
    wait_for("it to be missed", || entry()["state"] == "unattended");
    lab.ask("status")
        .exits(1)
        .says("nothing has been checked or renewed since");
    lab.keep_once().ok();
    lab.ask("status").ok();
}

#[test]
fn a_sidecar_that_is_down_is_missed() {
    let lab = Lab::with_injection();
    lab.apply(&pod("app", json!({}), IDLE).to_string());
    lab.wait_for_pod("app");
    wait_for("its report", || lab.count_entries("state", "ok") == 1);
    assert_eq!(
        lab.ask_namespace("status --json").json()["certificates"][0]["running"],
        true
    );
    // The kubelet waits longer before each restart.
    wait_for("it to be missed", || {
        let sidecar: Value = lab.get("pod/app")["status"]["initContainerStatuses"][0].take();
        if let (true, Some(id)) = (
            sidecar["state"]["running"].is_object(),
            sidecar["containerID"].as_str(),
        ) {
            let id = id.trim_start_matches("containerd://");
            lab.sh(&format!(
                "{}/lab run ctr -n k8s.io tasks kill -s KILL {id}",
                super::lab::SCRIPTS
            ));
        }
        let status = lab.ask_namespace("status");
        status.has("its sidecar is not running") && status.code == Some(1)
    });
    wait_for("it to be back", || {
        lab.ask_namespace("status").code == Some(0)
    });
}
