//! Changing an Authority's source, and steering its rotation by commands and by annotations.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certwheel_core::pki::Cert;
use serde_json::{Value, json};

use super::QUICK;
use super::any_ca::{leads_to, set_source, start_vault, status, supply_ca};
use crate::cluster::lab::Lab;
use crate::support::{Vault, wait_for};

/// With `web` under the root `first`, which is in Secret `demo-first`.
fn with_own_ca(settle: &str) -> Lab {
    let lab = Lab::with_controller(&format!(
        "source: {{ca: {{secretName: demo-first, settle: {settle}}}}}"
    ));
    lab.openssl_ca("first", None, 400);
    supply_ca(&lab, "first", "first", "first");
    add_consumer(&lab, "web");
    lab
}

/// Makes a root, and has the Authority name its Secret.
fn move_to_new_ca(lab: &Lab, name: &str, settle: &str) {
    lab.openssl_ca(name, None, 400);
    let secret = supply_ca(lab, name, name, name);
    set_source(lab, json!({"ca": {"secretName": secret, "settle": settle}}));
}

/// It passes each gate as soon as its Secret is written.
fn add_consumer(lab: &Lab, name: &str) {
    lab.certificate(
        name,
        &format!("names: [{name}.demo.svc], minProof: assumed"),
    );
    lab.wait_for_condition(&format!("rcert/{name}"), "Ready", "");
}

/// `stuck` holds both gates until its Secret is deleted.
fn add_stuck_consumer(lab: &Lab) {
    add_consumer(lab, "stuck");
    lab.patch("secret/stuck-tls", json!({"immutable": true}));
}

fn annotate(lab: &Lab, key: &str, value: &str) {
    lab.kubectl(&format!(
        "annotate --overwrite authority {} 'certwheel.dev/{key}={value}'",
        lab.name
    ));
}

/// The consumers in a list, without their namespace.
fn names(list: &Value) -> Vec<&str> {
    let entries = list.as_array().into_iter().flatten();
    entries
        .filter_map(|entry| entry["name"].as_str()?.rsplit('/').next())
        .collect()
}

/// Waits until the Authority is in this stage, and held by these consumers alone.
#[track_caller]
fn wait_for_gate(lab: &Lab, stage: &str, held_by: &[&str]) {
    wait_for(&format!("{stage}, held by {held_by:?}"), || {
        let status = status(lab);
        status["stage"] == stage && names(&status["blockers"]) == held_by
    });
}

/// Waits for a rotation's end, and gives the bundle of `web`.
#[track_caller]
fn wait_for_new_root(lab: &Lab, old: &[Cert]) -> Vec<Cert> {
    let mut roots = Vec::new();
    wait_for("the new root alone", || {
        roots = lab.stored("web-tls", "ca.crt");
        roots.len() == 1 && roots != old
    });
    wait_for("Steady", || status(lab)["stage"] == "Steady");
    assert!(leads_to(&lab.stored("web-tls", "tls.crt"), &roots));
    roots
}

#[track_caller]
fn assert_renews_under(lab: &Lab, roots: &[Cert]) {
    let before = lab.stored("web-tls", "tls.crt");
    lab.ask_namespace("renew web").ok();
    wait_for("a renewal", || lab.stored("web-tls", "tls.crt") != before);
    assert!(leads_to(&lab.stored("web-tls", "tls.crt"), roots));
    assert_eq!(lab.stored("web-tls", "ca.crt"), roots);
}

#[track_caller]
fn assert_no_bridge_to(lab: &Lab, old: &[Cert]) {
    let chain = lab.stored("web-tls", "tls.crt");
    assert!(!leads_to(&chain, old), "{chain:?} has a bridge");
}

#[test]
fn a_secret_that_is_replaced_in_place_is_staged_and_its_leaves_are_kept_meanwhile() {
    let lab = with_own_ca("0s");
    add_stuck_consumer(&lab);
    let old = lab.certificates("first.crt");
    let leaf = lab.stored("web-tls", "tls.crt");

    lab.openssl_ca("next", None, 400);
    supply_ca(&lab, "first", "next", "next");
    let next = lab.certificates("next.crt");
    wait_for_gate(&lab, "Spreading", &["stuck"]);
    let spread = lab.stored("web-tls", "ca.crt");
    assert!(spread.contains(&old[0]) && spread.contains(&next[0]));
    lab.ask_authority("ca status")
        .exits(1)
        .says("CN=first")
        .says("CN=next");

    // The old key is gone, so a newcomer can only have a leaf that some do not trust yet.
    add_consumer(&lab, "late");
    assert!(leads_to(&lab.stored("late-tls", "tls.crt"), &next));
    lab.wait_for_condition("rcert/late", "Healthy", "not every consumer trusts");
    assert_eq!(lab.stored("web-tls", "tls.crt"), leaf);

    lab.kubectl("delete secret stuck-tls");
    assert_eq!(wait_for_new_root(&lab, &old), next);
}

#[test]
fn a_broken_new_secret_is_refused_and_the_old_source_goes_on() {
    let lab = with_own_ca("0s");
    let old = lab.certificates("first.crt");
    wait_for_gate(&lab, "Steady", &[]);
    let step = status(&lab)["step"].take();
    for name in ["mismatched", "expired", "constrained", "missing"] {
        lab.openssl_ca(name, None, 400);
    }
    for spoil in [
        "cp first.key mismatched.key",
        "openssl x509 -in expired.crt -key expired.key -days -1 -out ended && mv ended expired.crt",
        "openssl req -x509 -key constrained.key -subj /CN=constrained -out constrained.crt -days 400 \
         -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign \
         -addext 'nameConstraints=critical,permitted;DNS:example.test'",
    ] {
        lab.sh(spoil).ok();
    }
    for name in ["mismatched", "expired", "constrained"] {
        supply_ca(&lab, name, name, name);
    }

    for name in ["mismatched", "expired", "constrained", "missing"] {
        println!("the new CA is {name}");
        let secret = format!("{}-{name}", lab.name);
        set_source(&lab, json!({"ca": {"secretName": secret, "settle": "0s"}}));
        lab.wait_for_condition("authority/demo", "Refused", "the new source is refused");
        assert_renews_under(&lab, &old);
        let ready = lab.wait_for_condition("authority/demo", "Ready", "");
        assert_eq!(ready["stage"], "Steady");
        assert_eq!(ready["step"], step);
    }

    supply_ca(&lab, "missing", "missing", "missing");
    assert_eq!(
        wait_for_new_root(&lab, &old),
        lab.certificates("missing.crt")
    );
    let mended = status(&lab);
    let mut conditions = mended["conditions"].as_array().unwrap().iter();
    assert!(
        !conditions.any(|one| one["type"] == "Refused" && one["status"] == "True"),
        "{mended}"
    );
}

/// `waive` gets a consumer's name as `status` shows it.
fn abort_and_then_waive(abort: fn(&Lab), waive: fn(&Lab, &str)) {
    let lab = Lab::with_controller(QUICK);
    add_consumer(&lab, "web");
    add_stuck_consumer(&lab);
    let old = lab.stored("web-tls", "ca.crt");
    let abort_spreading = || {
        wait_for_gate(&lab, "Spreading", &["stuck"]);
        assert_eq!(lab.stored("web-tls", "ca.crt").len(), 2);
        abort(&lab);
        wait_for_gate(&lab, "Steady", &[]);
        wait_for("the old root alone", || {
            lab.stored("web-tls", "ca.crt") == old
        });
        assert_renews_under(&lab, &old);
    };

    lab.ask_authority("ca rotate").ok();
    abort_spreading();

    move_to_new_ca(&lab, "next", "0s");
    abort_spreading();
    wait_for("the aborted change to be told", || {
        let ran = lab.ask_authority("status");
        ran.code == Some(1) && ran.has("aborted")
    });

    // An abort that is left in place does not end this second try of the same root.
    lab.ask_authority("ca rotate").ok();
    wait_for_gate(&lab, "Spreading", &["stuck"]);
    waive(&lab, &format!("{}/stuck", lab.name));
    assert_eq!(wait_for_new_root(&lab, &old), lab.certificates("next.crt"));
    assert_eq!(lab.stored("stuck-tls", "ca.crt"), old);

    // The waiver was for that rotation only.
    set_source(&lab, json!({"ca": {"settle": "0s"}}));
    wait_for_gate(&lab, "Spreading", &["stuck"]);
    lab.ask_namespace("renew web --wait --timeout 2m").ok();
    wait_for_gate(&lab, "Spreading", &["stuck"]);
}

#[test]
fn commands_abort_a_rotation_and_waive_a_consumer() {
    abort_and_then_waive(
        |lab| drop(lab.ask_authority("ca rotate --abort").ok()),
        |lab, name| drop(lab.ask_authority(&format!("ca waive {name}")).ok()),
    );
}

#[test]
fn annotations_abort_a_rotation_and_waive_a_consumer() {
    fn gate(lab: &Lab) -> String {
        status(lab)["gate"].as_str().unwrap().into()
    }
    abort_and_then_waive(
        |lab| annotate(lab, "abort", &gate(lab)),
        |lab, name| annotate(lab, "waive", &format!("{} {name}", gate(lab))),
    );
}

#[test]
fn an_emergency_has_no_settle_or_bridge_and_names_who_is_left_behind() {
    let lab = Lab::with_controller("source: {ca: {settle: 1h}}");
    add_consumer(&lab, "web");
    let first = lab.stored("web-tls", "ca.crt");
    lab.ask_authority("ca rotate --emergency").ok();
    let second = lab.stored("web-tls", "ca.crt");
    assert!(second.len() == 1 && second != first, "{second:?}");
    assert_no_bridge_to(&lab, &first);

    add_stuck_consumer(&lab);
    let ran = lab
        .ask_authority("ca rotate --emergency --timeout 3s")
        .exits(1);
    let stuck = format!("{}/stuck", lab.name);
    let mut lines = ran.stdout.lines().chain(ran.stderr.lines());
    assert!(
        lines.any(|line| line.contains(&stuck) && line.contains("may still ")),
        "{ran:?}"
    );
    wait_for_new_root(&lab, &second);
    assert_no_bridge_to(&lab, &second);
}

#[test]
fn each_new_value_of_the_annotation_asks_for_one_emergency() {
    let lab = with_own_ca("1h");
    let first = lab.certificates("first.crt");
    move_to_new_ca(&lab, "next", "1h");
    wait_for_gate(&lab, "Spreading", &[]);
    annotate(&lab, "emergency", "one");
    let next = wait_for_new_root(&lab, &first);
    assert_eq!(next, lab.certificates("next.crt"));
    assert_no_bridge_to(&lab, &first);

    // With that value still in place, the next rotation has its settle again.
    set_source(&lab, json!({"ca": {"settle": "1h"}}));
    wait_for_gate(&lab, "Spreading", &[]);
    lab.ask_namespace("renew web --wait --timeout 2m").ok();
    assert_eq!(status(&lab)["stage"], "Spreading");
    annotate(&lab, "emergency", "two");
    let built_in = wait_for_new_root(&lab, &next);

    add_stuck_consumer(&lab);
    annotate(&lab, "emergency", "three 3s");
    wait_for_new_root(&lab, &built_in);
    assert_no_bridge_to(&lab, &built_in);
    assert_eq!(lab.stored("stuck-tls", "ca.crt"), built_in);
    wait_for_gate(&lab, "Steady", &["stuck"]);
}

#[test]
fn a_plan_changes_nothing_and_names_the_blocker_that_the_rotation_then_has() {
    let lab = Lab::with_controller("source: {ca: {settle: 1s}}");
    add_consumer(&lab, "web");
    wait_for_gate(&lab, "Steady", &[]);
    let old = lab.stored("web-tls", "ca.crt");
    let state = || {
        let authority = lab.get("authority/demo");
        let secret = lab.get("-n certwheel secret/certwheel-authority-demo");
        json!([
            authority["metadata"]["annotations"],
            authority["status"]["step"],
            secret["data"]
        ])
    };
    let before = state();

    let plan = lab.ask_authority("ca rotate --plan --json").ok().json();
    assert_eq!(plan["ok"], true, "{plan}");
    assert_eq!(plan["stage"], "Steady");
    assert_eq!(plan["consumerCount"], 1);
    assert_eq!(plan["settleSeconds"].as_f64(), Some(1.0));
    assert_eq!(plan["blockers"], json!([]));

    lab.certificate("client", "names: [client.demo.svc], usages: [client]");
    lab.wait_for_condition("rcert/client", "Ready", "");
    let client = format!("{}/client", lab.name);
    let plan = lab.ask_authority("ca rotate --plan --json").exits(1).json();
    assert_eq!(plan["ok"], false, "{plan}");
    assert_eq!(plan["consumerCount"], 2);
    assert_eq!(names(&plan["blockers"]), ["client"]);
    assert_eq!(plan["blockers"][0]["stage"], "Reissuing");
    assert!(plan["blockers"][0]["cure"].is_string(), "{plan}");
    assert!(names(&plan["unproven"]).contains(&"client"), "{plan}");
    lab.ask_authority("ca rotate --plan").exits(1).says(&client);
    lab.ask_authority("ca rotate --abort").exits(1);
    assert_eq!(state(), before);

    lab.ask_authority("ca rotate").ok();
    wait_for_gate(&lab, "Reissuing", &["client"]);
    lab.ask_authority("ca rotate --abort").exits(1);
    let id = plan["blockers"][0]["id"].as_str().unwrap();
    lab.ask_authority(&format!("ca waive '{id}'")).ok();
    wait_for_new_root(&lab, &old);
}

fn holds_a_private_key(lab: &Lab, authority: &str) -> bool {
    let secret = lab.get(&format!(
        "-n certwheel secret/certwheel-authority-{authority}"
    ));
    let mut values = secret["data"].as_object().unwrap().values();
    values.any(|value| {
        let content = STANDARD.decode(value.as_str().unwrap()).unwrap();
        String::from_utf8_lossy(&content).contains("PRIVATE KEY")
    })
}

fn transit_keys(vault: &Vault) -> Vec<String> {
    let mut listed = vault.call("transit/keys?list=true", "");
    serde_json::from_value(listed["data"]["keys"].take()).unwrap()
}

#[track_caller]
fn assert_only_key_is_of(vault: &Vault, root: &Cert) {
    wait_for("the old key to be destroyed", || {
        transit_keys(vault).len() == 1
    });
    let key = vault.call(&format!("transit/keys/{}", transit_keys(vault)[0]), "");
    let public = key["data"]["keys"]["1"]["public_key"].as_str().unwrap();
    let of_root = STANDARD.encode(root.public_key_der());
    assert!(public.replace('\n', "").contains(&of_root), "{public}");
}

#[test]
fn with_vaults_transit_a_whole_rotation_runs_and_no_key_is_in_the_secret() {
    let lab = Lab::with_controller(QUICK);
    add_consumer(&lab, "web");
    let first = lab.stored("web-tls", "ca.crt");
    assert!(holds_a_private_key(&lab, "demo"), "the control");

    let (vault, settings) = start_vault(&lab);
    vault.call("sys/mounts/transit", r#"{"type": "transit"}"#);
    let policy = r#"
        path "transit/keys/certwheel-*" {capabilities = ["create", "read", "update", "delete"]}
        path "transit/sign/certwheel-*" {capabilities = ["update"]}
    "#;
    vault.call("sys/policy/sign", &json!({"policy": policy}).to_string());
    let source = json!({"ca": {"settle": "0s", "signer": {"transit": settings}}});
    set_source(&lab, source.clone());
    lab.ask_authority("ca rotate").ok();
    let second = wait_for_new_root(&lab, &first);
    assert!(!holds_a_private_key(&lab, "demo"));
    assert_only_key_is_of(&vault, &second[0]);

    add_stuck_consumer(&lab);
    for (command, stage) in [
        ("ca rotate", "Spreading"),
        ("ca rotate --force", "Reissuing"),
    ] {
        lab.ask_authority(command).ok();
        wait_for_gate(&lab, stage, &["stuck"]);
        assert!(!holds_a_private_key(&lab, "demo"), "in {stage}");
        assert_eq!(transit_keys(&vault).len(), 2, "in {stage}");
    }
    let bridged = lab.stored("web-tls", "tls.crt");
    assert!(bridged.len() == 2 && leads_to(&bridged, &second));
    lab.kubectl("delete secret stuck-tls");
    let third = wait_for_new_root(&lab, &second);
    assert!(!holds_a_private_key(&lab, "demo"));
    assert_only_key_is_of(&vault, &third[0]);
    assert_renews_under(&lab, &third);

    // An Authority that has the signer from its start never holds a key.
    lab.authority("demo-new", &format!("source: {source}"));
    lab.wait_for_condition("authority/demo-new", "Ready", "");
    assert!(!holds_a_private_key(&lab, "demo-new"));
    assert_eq!(transit_keys(&vault).len(), 2);
    lab.kubectl(&format!("delete authority {0} {0}-new", lab.name));
}
