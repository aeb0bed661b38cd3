//! A RotatingCertificate that loses its record opens no gate.

use serde_json::{Value, json};

use super::QUICK;
use crate::cluster::lab::Lab;
use crate::cluster::pods::IDLE;
use crate::cluster::workloads::mounting;
use crate::support::wait_for;

/// With no `verify`, only its old leaf's end could let the old root go.
const WEB: &str = "names: [web.demo.svc]";

#[track_caller]
fn wait_for_blocker(lab: &Lab, stage: &str, name: &str) {
    wait_for(&format!("{name} to hold {stage}"), || {
        let status: Value = lab.get("authority/demo")["status"].take();
        assert_ne!(status["step"], 3, "the old root has gone");
        let mut blockers = status["blockers"].as_array().into_iter().flatten();
        status["stage"] == stage && blockers.any(|it| it["name"] == name.replace("demo", &lab.name))
    });
}

#[test]
fn reissuing_is_held_through_a_wiped_status_and_a_deleted_object() {
    let lab = Lab::with_controller(QUICK);
    lab.certificate("web", WEB);
    lab.wait_for_condition("rcert/web", "Ready", "");
    let old = lab.stored("web-tls", "ca.crt").remove(0);
    lab.ask_authority("ca rotate").ok();
    wait_for("the new leaf", || {
        !lab.stored("web-tls", "tls.crt")[0].is_issued_by(&old)
    });
    wait_for_blocker(&lab, "Reissuing", "demo/web");
    let leaf = lab.stored("web-tls", "tls.crt").remove(0);
    let holds_the_old_root = || {
        let status = lab.wait_for_condition("rcert/web", "Ready", "");
        let record: Value = serde_json::from_str(status["record"].as_str().unwrap()).unwrap();
        let mut holds = record["claims"].as_array().unwrap().iter();
        assert!(
            holds.any(|hold| hold["root"] == old.fingerprint().to_string()),
            "{record}"
        );
        wait_for_blocker(&lab, "Reissuing", "demo/web");
    };

    lab.patch(
        "rcert/web --subresource status",
        json!([{"op": "remove", "path": "/status"}]),
    );
    holds_the_old_root();
    lab.kubectl("delete rcert/web");
    wait_for_blocker(&lab, "Reissuing", "Secret demo/web-tls");
    lab.certificate("web", WEB);
    holds_the_old_root();
    assert_eq!(lab.stored("web-tls", "tls.crt")[0], leaf);
}

#[test]
fn the_secret_of_a_deleted_object_holds_spreading_only_while_a_pod_mounts_it() {
    let lab = Lab::with_controller(QUICK);
    for name in ["web", "unused"] {
        lab.certificate(name, "names: [web.demo.svc], minProof: assumed");
        lab.wait_for_condition(&format!("rcert/{name}"), "Ready", "");
    }
    lab.add_workload("Deployment", "app", 1, &mounting("web-tls", IDLE));
    lab.wait_for_rollout("deployment/app");
    lab.kubectl("delete rcert/web rcert/unused");
    lab.ask_authority("ca rotate").ok();
    wait_for_blocker(&lab, "Spreading", "Secret demo/web-tls");
    assert_eq!(lab.get("authority/demo")["status"]["blockerCount"], 1);
    lab.certificate("web", "names: [web.demo.svc], minProof: assumed");
    wait_for_blocker(&lab, "Reissuing", "Secret demo/unused-tls");
    lab.kubectl("delete secret/unused-tls");
    lab.wait_for_stage("Steady", 3);
}

#[test]
fn a_secret_that_is_restored_under_another_ca_is_reported_and_keeps_its_root() {
    let lab = Lab::with_controller(QUICK);
    lab.certificate("web", WEB);
    lab.wait_for_condition("rcert/web", "Ready", "");
    let (mut backup, lost_root) = (
        lab.get("secret/web-tls"),
        lab.stored("web-tls", "ca.crt").remove(0),
    );
    for key in ["uid", "resourceVersion", "creationTimestamp"] {
        backup["metadata"][key].take();
    }
    lab.write("backup", backup.to_string());
    // What is left is as a new cluster would be.
    lab.kubectl(&format!(
        "delete rcert/web secret/web-tls authority/{}",
        lab.name
    ));
    lab.kubectl(&format!(
        "-n certwheel delete secret certwheel-authority-{}",
        lab.name
    ));
    lab.authority("demo", QUICK);
    lab.wait_for_condition("authority/demo", "Ready", "");

    let is_moved = || {
        wait_for("a leaf of the new CA", || {
            !lab.stored("web-tls", "tls.crt")[0].is_issued_by(&lost_root)
        });
        lab.wait_for_condition("rcert/web", "Healthy", "from another certwheel CA");
        let roots = lab.stored("web-tls", "ca.crt");
        assert!(roots.len() == 2 && roots.contains(&lost_root));
    };
    lab.kubectl("create -f backup");
    lab.certificate("web", WEB);
    is_moved();
    wait_for("its Event", || {
        lab.kubectl("get events").has("CertificateTakenOver")
    });

    // And over the Secret of an object that has never known that CA.
    lab.kubectl("delete rcert/web secret/web-tls");
    lab.certificate("web", WEB);
    lab.wait_for_condition("rcert/web", "Ready", "");
    assert_eq!(lab.stored("web-tls", "ca.crt").len(), 1);
    lab.kubectl("replace -f backup");
    is_moved();
}
