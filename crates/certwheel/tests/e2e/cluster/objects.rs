//! The Kubernetes kinds, one by one, with no pod.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certwheel_core::time::{DAY, Timestamp};
use serde_json::{Value, json};

use super::lab::Lab;
use crate::support::{Site, wait_for};

const STORE: &str = "store: [{secret: {name: hook-tls}}]";
const BOTH_WEBHOOKS: &str = "trust: [{caBundle: {kind: MutatingWebhookConfiguration, name: demo}}, {caBundle: {kind: ValidatingWebhookConfiguration, name: demo}}]";
const WEBHOOKS: [&str; 2] = [
    "mutatingwebhookconfiguration/demo",
    "validatingwebhookconfiguration/demo",
];
const IDLE_DEPLOYMENT: &str = "create deployment app --image none --replicas 0";

fn with_webhooks() -> Lab {
    let lab = Lab::new();
    ["Mutating", "Validating"]
        .iter()
        .for_each(|kind| lab.add_webhooks(kind, "demo"));
    lab.describe(&[STORE, BOTH_WEBHOOKS]);
    lab.grant();
    lab
}

#[test]
fn every_kind_of_trust_target_goes_through_the_stages() {
    let lab = Lab::new();
    let targets = lab.add_every_kind_of_target();
    lab.kubectl("create configmap roots --from-literal other=kept --from-literal ca.crt=junk");
    let more = ", {caBundle: {kind: CustomResourceDefinition, name: things.demo.test}}, {caBundle: {kind: APIService, name: v1.api.demo.test}}, {configMap: {name: roots}}]";
    lab.describe(&[
        STORE,
        &BOTH_WEBHOOKS.replace(']', more),
        "reload: [{http: {url: 'http://127.0.0.1:1/'}}]",
    ]);
    lab.grant();

    // The reload finds nobody, so no gate opens until it is forced.
    let mut seen = Vec::new();
    for (command, count) in [
        ("status", 1),
        ("ca rotate", 2),
        ("ca rotate --force", 2),
        ("ca rotate --force", 1),
    ] {
        lab.ask(command);
        wait_for("a good run", || lab.keep_once().code == Some(0));
        let mut roots = lab.stored("hook-tls", "ca.crt");
        let map = lab.get("configmap/roots")["data"].take();
        let mut bundles = targets
            .each_ref()
            .map(|object| lab.bundles(object))
            .concat();
        bundles.push(
            certwheel_core::pki::pem::certificates(map["ca.crt"].as_str().unwrap().as_bytes())
                .unwrap(),
        );
        bundles
            .iter_mut()
            .chain([&mut roots])
            .for_each(|bundle| bundle.sort_by_key(|root| root.fingerprint()));
        assert!(
            roots.len() == count && bundles == vec![roots.clone(); 7] && map["other"] == "kept",
            "after {command}: {bundles:?}"
        );
        seen.push(roots);
    }
    assert_ne!(seen[0], seen[3]);
}

#[test]
fn blanked_or_junk_bundles_are_restored_with_no_new_certificate() {
    let lab = with_webhooks();
    let _daemon = lab.keep();
    lab.wait_until_well();
    let (secret, root) = (lab.get("secret/hook-tls"), lab.stored("hook-tls", "ca.crt"));
    lab.openssl_ca("other", None, 9);
    let half_junk = format!(
        "junk\n{}-----BEGIN CERTIFICATE-----\nMII",
        lab.read("other.crt")
    );
    for (content, expected) in [
        ("", root.clone()),
        ("junk", root.clone()),
        (&half_junk, [lab.certificates("other.crt"), root].concat()),
    ] {
        WEBHOOKS
            .iter()
            .for_each(|object| lab.set_bundle(object, 2, content));
        wait_for("the repair", || {
            WEBHOOKS
                .iter()
                .all(|object| lab.bundles(object) == [expected.clone(), expected.clone()])
        });
    }
    assert_eq!(lab.get("secret/hook-tls"), secret);
}

#[test]
fn only_the_bundle_is_patched_rest_is_silent_and_a_fight_is_slowed_and_reported() {
    let lab = with_webhooks();
    let before = lab.get(WEBHOOKS[0])["webhooks"].take();
    lab.keep_once().ok();
    let mut after = lab.get(WEBHOOKS[0])["webhooks"].take();
    after.as_array_mut().unwrap().iter_mut().for_each(|entry| {
        drop(
            entry["clientConfig"]
                .as_object_mut()
                .unwrap()
                .remove("caBundle")
                .unwrap(),
        )
    });
    assert_eq!(after, before);
    let writes = lab.writes();
    (0..3).for_each(|_| drop(lab.keep_once().ok()));
    assert!(writes > 0 && lab.writes() == writes);

    let _daemon = lab.keep();
    for _ in 0..8 {
        lab.set_bundle(WEBHOOKS[0], 2, "");
        wait_for("the repair", || !lab.bundles(WEBHOOKS[0])[0].is_empty());
    }
    lab.wait_for_fault("something keeps taking the root out of trust target 1");
    let patches = lab.requests().into_iter().filter(|request| {
        request["verb"] == "patch"
            && request["objectRef"]["resource"] == "mutatingwebhookconfigurations"
            && request["responseStatus"]["code"] == 200
    });
    let times: Vec<Timestamp> = patches
        .map(|patch| {
            patch["requestReceivedTimestamp"]
                .as_str()
                .unwrap()
                .parse()
                .unwrap()
        })
        .collect();
    assert!(
        times
            .windows(2)
            .rev()
            .take(3)
            .all(|pair| pair[1].duration_since(pair[0]).as_secs() >= 2),
        "{times:?}"
    );
}

#[test]
fn a_deleted_target_is_reported_holds_nothing_up_and_is_filled_on_return() {
    let lab = with_webhooks();
    let _daemon = lab.keep();
    lab.wait_until_well();
    let leaf = lab.stored("hook-tls", "tls.crt");
    lab.kubectl(&format!("delete mutatingwebhookconfiguration/{}", lab.name));
    lab.wait_for_fault("does not exist");
    lab.ask("renew").ok();
    wait_for("the renewal", || lab.stored("hook-tls", "tls.crt") != leaf);
    lab.add_webhooks("Mutating", "demo");
    lab.wait_until_well();
    assert_eq!(
        lab.bundles(WEBHOOKS[0])[1],
        lab.stored("hook-tls", "ca.crt")
    );
}

#[test]
fn drift_in_a_secret_is_repaired_under_the_same_ca_and_what_others_put_there_survives() {
    let lab = Lab::new();
    lab.kubectl(IDLE_DEPLOYMENT);
    lab.kubectl("create secret generic password --from-literal password=s3cret");
    let formats = "formats: {combined: {}, pkcs12: {passwordSecret: {name: password}}}";
    lab.describe(&[&format!("store: [{{secret: {{name: hook-tls, labels: {{ours: a}}, annotations: {{a.test/b: c d}}, ownerRef: {{kind: Deployment, name: app}}, {formats}}}}}]")]);
    lab.grant();
    let daemon = lab.keep();
    lab.wait_until_well();
    let roots = lab.stored("hook-tls", "ca.crt");
    let is_right = |secret: &Value| {
        let metadata = &secret["metadata"];
        metadata["labels"]["ours"] == "a"
            && metadata["annotations"]["a.test/b"] == "c d"
            && metadata["ownerReferences"][0]["name"] == "app"
            && secret["data"]["keystore.p12"].is_string()
    };
    lab.patch(
        "secret/hook-tls",
        json!({"metadata": {"labels": {"theirs": "1"}, "finalizers": ["a.test/f"]}, "data": {"theirs": "MQ=="}}),
    );
    for drift in [
        json!({"data": {"tls.key": STANDARD.encode("junk")}}),
        json!({"data": {"ca.crt": null, "keystore.p12": null}}),
        json!({"metadata": {"labels": {"ours": "b"}, "ownerReferences": null}}),
        json!({"metadata": {"annotations": null}}),
    ] {
        let repairs = daemon.count("stored ");
        lab.patch("secret/hook-tls", drift.clone());
        wait_for("the repair", || daemon.count("stored ") > repairs);
        let secret = lab.get("secret/hook-tls");
        assert!(
            is_right(&secret)
                && secret["data"]["theirs"] == "MQ=="
                && secret["metadata"]["labels"]["theirs"] == "1"
                && secret["metadata"]["finalizers"][0] == "a.test/f",
            "{drift}"
        );
        lab.certwheel("inspect secret/hook-tls").ok();
    }
    lab.patch("secret/hook-tls", json!({"metadata": {"finalizers": null}}));
    lab.kubectl("delete secret hook-tls --wait=false");
    wait_for("a new Secret", || {
        lab.get("secret/hook-tls")["data"]["theirs"].is_null()
            && is_right(&lab.get("secret/hook-tls"))
    });
    assert_eq!(lab.stored("hook-tls", "ca.crt"), roots);
    lab.sh(r"kubectl get secret hook-tls -o 'jsonpath={.data.keystore\.p12}' | base64 -d | openssl pkcs12 -passin pass:s3cret -noout").ok();
    assert!(!daemon.log().contains("s3cret") && !lab.path("state").exists());
}

#[test]
fn a_deleted_ca_is_an_error_until_it_is_recovered() {
    let lab = with_webhooks();
    lab.keep_once().ok();
    let (secret, old) = (lab.get("secret/hook-tls"), lab.stored("hook-tls", "ca.crt"));
    lab.kubectl("delete secret ca");
    lab.keep_once().exits(1).says("the CA is missing");
    assert_eq!(lab.get("secret/hook-tls"), secret);
    lab.certwheel("ca recover --ca-secret ca").ok();
    lab.keep_once().ok();
    assert!(lab.bundles(WEBHOOKS[0])[0].len() == 2 && lab.bundles(WEBHOOKS[0])[0][0] == old[0]);
}

#[test]
fn the_renew_annotation_works_once_for_each_value_on_a_secret_and_on_a_ca() {
    let lab = Lab::new();
    lab.describe(&[STORE, "minProof: assumed"]);
    lab.grant();
    lab.keep_once().ok();
    for (secret, key) in [("hook-tls", "tls.crt"), ("ca", "ca.crt")] {
        for (value, is_new) in [("a", true), ("a", false), ("b", true)] {
            let before = lab.stored("hook-tls", key);
            lab.kubectl(&format!(
                "annotate secret {secret} --overwrite certwheel.dev/renew={value}"
            ));
            lab.keep_once().ok();
            assert_eq!(
                lab.stored("hook-tls", key) != before,
                is_new,
                "{secret} {value}"
            );
        }
    }
    lab.certwheel(&format!(
        "status --ca-secret ca --kubeconfig account -n {}",
        lab.name
    ))
    .ok()
    .says("Steady");
    lab.certwheel("status --ca-secret ca --context nowhere")
        .exits(1)
        .says("nowhere");
}

#[test]
fn restart_makes_one_rollout_for_each_change_and_keeps_its_interval() {
    let lab = Lab::new();
    lab.kubectl(IDLE_DEPLOYMENT);
    lab.describe(&[
        STORE,
        "reload: [{restart: {kind: Deployment, name: app, interval: 4s}}]",
    ]);
    lab.grant();
    let rollout = || {
        let deployment = lab.get("deployment/app");
        let time = deployment["spec"]["template"]["metadata"]["annotations"]["internal.certwheel.dev/restarted-at"]
            .as_str()
            .unwrap()
            .parse::<Timestamp>()
            .unwrap();
        (deployment["metadata"]["generation"].as_u64().unwrap(), time)
    };
    (0..2).for_each(|_| drop(lab.keep_once().ok()));
    let first = rollout();
    lab.ask("renew").ok();
    (0..2).for_each(|_| drop(lab.keep_once().ok()));
    assert_eq!((first.0, rollout().0), (2, 3));
    assert!(rollout().1.duration_since(first.1).as_secs() >= 4);
}

#[test]
fn events_tell_of_rotations_and_failures() {
    let lab = Lab::new();
    lab.kubectl(IDLE_DEPLOYMENT);
    lab.describe(&[
        STORE,
        r#"events: {object: {kind: Deployment, name: app}, messages: {rotated: 'It "changed".'}}"#,
    ]);
    lab.grant();
    lab.keep_once().ok();
    lab.ask("renew").ok();
    lab.keep_once().ok();
    lab.patch("secret/hook-tls", json!({"immutable": true}));
    lab.ask("renew").ok();
    lab.keep_once().exits(1).says("immutable");
    let events = lab
        .kubectl("describe deployment app")
        .says("CertificateIssued")
        .says(r#"It "changed"."#)
        .says("web: store failed");
    assert!(
        events.has("Warning")
            && !events.has(
                lab.get("secret/hook-tls")["data"]["tls.key"]
                    .as_str()
                    .unwrap()
            )
    );
}

#[test]
fn secrets_are_asked_for_by_name_and_a_missing_right_is_named_and_backed_off() {
    let lab = with_webhooks();
    lab.kubectl(&format!("delete clusterrolebinding certwheel:{}", lab.name));
    wait_for("the right to go", || {
        lab.sh(&format!(
            "kubectl --kubeconfig account auth can-i get mutatingwebhookconfiguration/{}",
            lab.name
        ))
        .code
            == Some(1)
    });
    let _daemon = lab.keep();
    lab.wait_for_fault("grant `get` on `mutatingwebhookconfigurations.admissionregistration.k8s.io` in a ClusterRole");
    assert!(
        lab.get("secret/hook-tls").is_null(),
        "no leaf before its root is trusted"
    );
    let refused = || {
        let watches = lab.requests().into_iter().filter(|request| {
            request["verb"] == "watch"
                && request["stage"] == "ResponseComplete"
                && request["objectRef"]["resource"] == "mutatingwebhookconfigurations"
        });
        watches
            .map(|request| {
                request["requestReceivedTimestamp"]
                    .as_str()
                    .unwrap()
                    .parse::<Timestamp>()
                    .unwrap()
            })
            .collect::<Vec<_>>()
    };
    wait_for("four tries", || refused().len() >= 4);
    assert!(refused()[3].duration_since(refused()[2]).as_secs() >= 2);

    lab.grant();
    lab.wait_until_well();
    let on_secrets: Vec<Value> = lab
        .requests()
        .into_iter()
        .filter(|request| request["objectRef"]["resource"] == "secrets")
        .collect();
    assert!(
        on_secrets.iter().any(|request| request["verb"] == "watch")
            && on_secrets.iter().all(
                |request| request["verb"] != "list" && request["objectRef"]["name"].is_string()
            )
    );
}

#[test]
fn a_supplied_secret_is_copied_and_junk_in_it_changes_nothing() {
    let lab = Lab::new();
    let set = lab.write_foreign_secret(DAY);
    lab.config(&[
        "source: {secret: {name: hook-tls}}",
        "store: [{secret: {name: copy}}]",
    ]);
    lab.grant();
    lab.keep_once().ok();
    lab.patch("secret/hook-tls", json!({"data": {"tls.key": ""}}));
    lab.keep_once()
        .exits(1)
        .says("hook-tls: tls.key: it is empty");
    assert_eq!(lab.stored("copy", "tls.crt"), set.pair.chain());
}

#[test]
fn manifests_refuses_what_a_pod_cannot_do_and_a_bad_kubeconfig_is_not_quoted() {
    let site = Site::new();
    for (store, cause) in [
        ("{files: {dir: tls}}", "uses files"),
        ("{secret: {name: a}}", "lost with the pod"),
    ] {
        site.config(&["names: [a.test]", &format!("store: [{store}]")]);
        site.certwheel("manifests --config certwheel.yaml --image a")
            .exits(2)
            .says(cause);
    }
    site.write("broken", "users: [{name: a, user: {token: s3cret}\n");
    assert!(
        !site
            .certwheel("run --config certwheel.yaml --kubeconfig broken")
            .exits(2)
            .says("kubeconfig cannot be used")
            .has("s3cret")
    );
}

#[test]
fn a_start_removes_the_spent_records_of_others_from_the_cas_secret() {
    let lab = Lab::new();
    lab.describe(&["store: [{secret: {name: hook-tls}}]"]);
    lab.ask("run --once").ok();
    let spent = include_str!("../fixtures/v1/full-record.json");
    let mut live: serde_json::Value = serde_json::from_str(spent).unwrap();
    live["claims"][0]["until"] = "2999-01-01T00:00:00Z".into();
    lab.patch(
        "secret/ca",
        json!({"stringData": {"cert.spent.json": spent, "cert.live.json": live.to_string()}}),
    );
    lab.ask("run --once").ok();
    assert!(lab.get("secret/ca")["data"]["cert.spent.json"].is_null());
    // The CA, the live record, and its own record with its member.
    assert_eq!(lab.get("secret/ca")["data"].as_object().unwrap().len(), 4);
}
