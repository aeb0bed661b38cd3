//! A sidecar of the last release, played by the reports that it sends: records in format 1, which
//! say nothing of `rootsProof`.

use serde_json::{Value, json};

use super::signing::{call, token};
use super::{IDLE, pod};
use crate::cluster::lab::Lab;
use crate::support::wait_for;

const RECORD: &str = include_str!("../../fixtures/v1/record.json");

/// Reports what that sidecar does once a handshake has shown its leaf: every root of the
/// Authority is in effect. Waits until the Authority has that many `roots`.
fn report(lab: &Lab, name: &str, roots: usize) {
    let bound =
        format!("--audience certwheel.dev --bound-object-kind Pod --bound-object-name {name}");
    let token = token(lab, &bound);
    let send = |question: Value| {
        let answer = call(lab, "/v1/report", &token, &question.to_string(), "").says(" 200");
        serde_json::from_str::<Value>(answer.stdout.strip_suffix(" 200").unwrap()).unwrap()
    };
    let lineage = send(json!({}))["offer"]["signer"]["lineage"].take();
    let bundle = &lineage["roots"];
    assert_eq!(bundle.as_array().unwrap().len(), roots);

    let mut record: Value = serde_json::from_str(RECORD).unwrap();
    record["about"]["verify"] = json!([{"address": {"host": "127.0.0.1", "port": 8443}}]);
    record["about"]["minProof"] = "verified".into();
    record["authority"] = lineage["mark"].clone();
    record["stored"]["root"] = bundle[0].clone();
    record["claims"][0]["root"] = bundle[0].clone();
    record["stored"]["bundle"] = bundle.clone();
    record["inEffect"] = bundle.clone();
    record["serving"] = json!({
        "leaf": record["stored"]["leaf"],
        "verdict": "verified",
        "since": record["delivery"]["lastReload"],
        "notAfter": record["stored"]["notAfter"],
        "lagging": [],
        "escalatedAt": null,
    });
    send(json!({"record": record.to_string()}));
}

#[test]
fn an_old_sidecars_report_opens_the_gate_but_never_counts_as_verified_roots() {
    let lab = Lab::with_injection();
    let names = ["usual", "demanding"];
    for (name, minimum) in names.into_iter().zip([None, Some("verified")]) {
        let annotations = json!({"verify-port": "8443", "min-roots-proof": minimum});
        let mut unscheduled = pod(name, annotations, IDLE);
        unscheduled["spec"]["schedulerName"] = "none".into();
        lab.apply(&unscheduled.to_string());
        report(&lab, name, 1);
    }
    lab.ask_namespace("status").says("/pod/usual      ok");
    assert_eq!(lab.count_entries("proof", "verified"), 2);
    assert_eq!(lab.count_entries("rootsProof", "acknowledged"), 2);

    lab.ask_authority("ca rotate").ok();
    let wait_for_blockers = |count: usize| {
        wait_for("the gate's blockers", || {
            lab.get("authority/demo")["status"]["blockerCount"] == count
        })
    };
    wait_for_blockers(2);
    names.iter().for_each(|name| report(&lab, name, 2));
    wait_for_blockers(1);
    let lack = "demo/pod/demanding lacks proof that it trusts the new root";
    let status = lab.wait_for_condition("authority/demo", "Blocked", lack);
    assert_eq!(status["stage"], "Spreading");
    assert_eq!(lab.count_entries("rootsProof", "acknowledged"), 2);

    lab.kubectl("delete pod demanding");
    lab.wait_for_stage("Reissuing", 2);
}
