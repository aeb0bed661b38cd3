//! A fail-closed webhook of two pods, under constant admission calls.

use certwheel_core::pki::Cert;
use certwheel_core::time::DAY;
use serde_json::{Value, json};

use super::lab::Lab;
use crate::support::wait_for;

const WEBHOOK: &str = "validatingwebhookconfiguration/demo";

fn stage(lab: &Lab) -> Value {
    lab.ask("ca status --json").json()["stage"].take()
}

fn wait_for_one_root(lab: &Lab) {
    wait_for("one root everywhere", || {
        let roots = lab.stored("hook-tls", "ca.crt");
        roots.len() == 1 && lab.bundles(WEBHOOK) == [roots]
    });
    lab.wait_until_well();
}

fn swap_to_a_foreign_ca(lab: &Lab) {
    let written = lab.write_foreign_secret(DAY);
    lab.set_bundle(WEBHOOK, 1, &written.bundle[0].to_pem());
}

#[test]
fn a_takeover_five_renewals_and_two_ca_rotations_with_kills_fail_no_call() {
    let lab = Lab::from_example("kubernetes");
    swap_to_a_foreign_ca(&lab);
    let (traffic, foreign) = (lab.admission_traffic(), lab.bundles(WEBHOOK));
    lab.grant();
    let mut daemon = lab.keep();
    wait_for_one_root(&lab);
    assert_ne!(lab.bundles(WEBHOOK), foreign);

    let before = lab.get(WEBHOOK);
    for _ in 0..5 {
        lab.ask("renew --wait").ok().says("(verified)");
        traffic.wait_for_more(20);
    }
    assert_eq!(
        lab.get(WEBHOOK),
        before,
        "a renewal leaves the caBundle alone"
    );

    let report = lab.ask("drill --ca --json --timeout 5m").ok().json();
    assert!(
        report["handshakes"].as_u64().unwrap() >= 10
            && report["timeline"].to_string().contains("pod "),
        "{report}"
    );
    wait_for_one_root(&lab);

    let old = lab.bundles(WEBHOOK);
    drop(daemon);
    // So that no kill comes a stage late.
    lab.edit("certwheel.yaml", "settle: 1s", "settle: 5s");
    lab.ask("ca rotate").ok();
    for name in ["Spreading", "Reissuing", "Steady"] {
        // Killed as it enters the stage, or in Spreading at its first write.
        daemon = lab.keep();
        let sign = if name == "Spreading" {
            "root(s) added".into()
        } else {
            format!("the CA is {name}")
        };
        daemon.wait_for_log(&sign);
        drop(daemon);
        assert_eq!(stage(&lab), name);
        traffic.wait_for_more(20);
    }
    let _daemon = lab.keep();
    wait_for_one_root(&lab);
    assert_ne!(lab.bundles(WEBHOOK), old);
    traffic.assert_none_failed(200);
}

#[test]
fn control_a_plain_swap_fails_admission_calls() {
    let lab = Lab::from_example("kubernetes");
    // Else a sync by the kubelet may happen to bring the new leaf along with the caBundle.
    hold_mounts_until_annotated(&lab);
    swap_to_a_foreign_ca(&lab);
    let traffic = lab.admission_traffic();
    assert!(traffic.tally().failures.is_empty());
    swap_to_a_foreign_ca(&lab);
    wait_for("a failed call", || {
        traffic
            .tally()
            .failures
            .iter()
            .any(|failure| failure.contains("unknown authority"))
    });
}

/// Each new value of the pods' annotation `sync` lets one change of their mount through. The kubelet
/// alone is no steady lag, since it also syncs a pod in the seconds after its start.
fn hold_mounts_until_annotated(lab: &Lab) {
    let volume = "{name: sync, downwardAPI: {items: [{path: round, fieldRef: {fieldPath: \"metadata.annotations['sync']\"}}]}}";
    lab.edit(
        "webhook.yaml",
        "volumes:\n",
        &format!("volumes:\n        - {volume}\n"),
    );
    lab.edit(
        "webhook.yaml",
        "volumeMounts: [",
        "volumeMounts: [{name: sync, mountPath: /sync}, ",
    );
    lab.edit(
        "webhook.yaml",
        "{ seen=$now;",
        r#"[ "$(cat /sync/round)" = "$round" ] || { round=$(cat /sync/round); seen=$now;"#,
    );
    lab.kubectl("delete deployment hook");
    wait_for("its pods to go", || lab.pods_of("hook").is_empty());
    lab.apply(&lab.read("webhook.yaml"));
}

#[test]
fn pods_whose_mount_lags_hold_each_stage_and_no_call_fails() {
    let lab = Lab::from_example("kubernetes");
    hold_mounts_until_annotated(&lab);
    lab.edit(
        "certwheel.yaml",
        "name: hook-tls}",
        "name: hook-tls, touchPods: false}",
    );
    lab.grant();
    let (_daemon, traffic) = (lab.keep(), lab.admission_traffic());
    lab.wait_until_well();

    // The test stands in for the kubelet's timer, so the lag is as long as it likes.
    lab.ask("ca rotate").ok();
    for (round, name) in ["Spreading", "Reissuing"].into_iter().enumerate() {
        wait_for("a pod to hold the stage", || {
            let status = lab.ask("ca status");
            status.has(name) && status.has(&format!("pod {}/hook-", lab.name))
        });
        traffic.wait_for_more(100);
        assert_eq!(stage(&lab), name);
        lab.kubectl(&format!("annotate pods --all --overwrite sync={round}"));
        wait_for("the stage to end", || stage(&lab) != name);
    }
    wait_for_one_root(&lab);
    traffic.assert_none_failed(200);
}

#[test]
fn pods_that_never_reload_are_named_and_one_restart_cures_them() {
    let lab = Lab::from_example("kubernetes");
    lab.apply(&lab.read("webhook.yaml").replace("kill -HUP $server;", ""));
    lab.kubectl("delete pods --all");
    lab.grant();
    let mut daemon = lab.keep();
    lab.kubectl("rollout status deployment/hook --timeout 2m");
    lab.wait_until_well();
    lab.ask("renew").ok();
    wait_for("both pods to be named", || {
        lab.ask("status").stdout.matches(", not the stored").count() == 2
    });

    daemon.stop();
    lab.write(
        "certwheel.yaml",
        lab.read("certwheel.yaml")
            + "    verifyTimeout: 1s\n    escalate: [{restart: {kind: Deployment, name: hook}}]\n",
    );
    lab.grant();
    let _rivals = [lab.keep(), lab.keep()];
    lab.wait_until_well();
    assert_eq!(lab.get("deployment/hook")["metadata"]["generation"], 2);
}

/// Returns the new leaf, which is its own root.
fn renew_self_signed(lab: &Lab, secret: &str) -> Cert {
    let names = format!("subjectAltName=DNS:hook.{}.svc", lab.name);
    lab.sh(&format!("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=hook -addext {names} -keyout key -out crt && openssl rsa -traditional -in key -out key")).ok();
    lab.write_secret(
        secret,
        &[
            ("tls.crt", lab.read("crt")),
            ("tls.key", lab.read("key")),
            ("ca.crt", lab.read("crt")),
        ],
    );
    lab.certificates("crt").remove(0)
}

#[test]
fn a_mounted_copy_fails_no_call_when_a_self_signed_issuer_renews_with_certwheel_away() {
    let lab = Lab::from_example("webhook");
    lab.edit("certwheel.yaml", "name: hook-tls}}", "name: issued}}");
    let store = format!(
        "    store: [{{secret: {{namespace: {}, name: hook-tls}}}}]\n",
        lab.name
    );
    lab.write("certwheel.yaml", lab.read("certwheel.yaml") + &store);
    renew_self_signed(&lab, "issued");
    lab.grant();
    let (mut daemon, traffic) = (lab.keep(), lab.admission_traffic());
    lab.wait_until_well();
    for round in 0..3 {
        daemon.stop();
        let leaf = renew_self_signed(&lab, "issued");
        lab.kubectl(&format!("annotate pods --all --overwrite sync={round}"));
        traffic.wait_for_more(20);
        daemon = lab.keep();
        wait_for("the old root to go", || {
            lab.bundles(WEBHOOK) == [[leaf.clone()]]
        });
        traffic.wait_for_more(20);
    }
    traffic.assert_none_failed(120);
}

#[test]
fn a_webhook_on_the_library_follows_a_self_signed_issuer_with_no_restart() {
    let lab = Lab::from_example("webhook");
    renew_self_signed(&lab, "hook-tls");
    lab.grant();
    let (_daemon, client) = (lab.keep(), lab.admission_client());
    lab.wait_until_well();
    for _ in 0..3 {
        let (leaf, secret) = (
            renew_self_signed(&lab, "hook-tls"),
            lab.get("secret/hook-tls"),
        );
        // Until then nothing holds the kubelet back, since the pods mount the issuer's own Secret.
        wait_for("the new root", || lab.bundles(WEBHOOK)[0].contains(&leaf));
        let traffic = client.keep_calling();
        wait_for("the old root to go", || {
            lab.bundles(WEBHOOK) == [[leaf.clone()]]
        });
        let status = lab.ask("status --json").ok().json()["certificates"][0].take();
        assert_eq!(
            (&status["proof"], &status["fingerprint"]),
            (&json!("verified"), &json!(leaf.fingerprint()))
        );
        assert_eq!(lab.get("secret/hook-tls"), secret);
        traffic.assert_none_failed(20);
    }
    let traffic = client.keep_calling();
    lab.write_secret(
        "hook-tls",
        &[("tls.crt", "junk".into()), ("tls.key", lab.read("key"))],
    );
    lab.wait_for_fault("hook-tls: tls.crt: ");
    traffic.assert_none_failed(20);
    assert_eq!(
        lab.kubectl("get pods -o jsonpath={..restartCount}").stdout,
        "0 0"
    );
    let forbidden = format!(
        "kubectl -n {}-guarded create configmap a --dry-run=client -o yaml | kubectl label --local -f - forbidden=1 -o yaml | kubectl create -f -",
        lab.name
    );
    lab.sh(&forbidden).exits(1).says("denied the request");
}

#[test]
fn five_replicas_of_the_printed_deployment_run_restricted_and_end_with_one_ca() {
    let lab = Lab::new();
    lab.kubectl(&format!(
        "label namespace {} pod-security.kubernetes.io/enforce=restricted",
        lab.name
    ));
    lab.add_webhooks("Mutating", "demo");
    lab.describe(&[
        "store: [{secret: {name: hook-tls}}]",
        "trust: [{caBundle: {kind: MutatingWebhookConfiguration, name: demo}}]",
    ]);
    lab.apply(
        &lab.certwheel(
            "manifests --config certwheel.yaml --image lab.local/certwheel:plain --replicas 5",
        )
        .ok()
        .stdout,
    );
    lab.kubectl("rollout status deployment/certwheel --timeout 2m");

    let logs = lab
        .kubectl("logs -l app.kubernetes.io/name=certwheel --tail -1")
        .stdout;
    assert_eq!(logs.matches("made a new CA").count(), 1, "{logs}");
    let roots = lab.stored("hook-tls", "ca.crt");
    assert!(
        roots.len() == 1
            && lab.bundles("mutatingwebhookconfiguration/demo") == [roots.clone(), roots]
    );
    lab.ask("renew --wait").ok();
    lab.certwheel("inspect secret/hook-tls")
        .ok()
        .says("leads to a root in the CA bundle")
        .says("key matches");
}
