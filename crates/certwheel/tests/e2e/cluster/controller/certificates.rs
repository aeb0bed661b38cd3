//! RotatingCertificates.

use certwheel_core::time::DAY;
use serde_json::json;

use super::{QUICK, certificate};
use crate::cluster::lab::Lab;
use crate::support::wait_for;

#[test]
fn a_short_object_gets_a_secret_in_few_requests_and_follows_its_spec() {
    let lab = Lab::with_controller(QUICK);
    lab.certificate("web", "names: [web.demo.svc], source: {}");
    lab.kubectl("wait rcert/web --for condition=Ready --timeout 2m");
    let mut requests = Vec::new();
    wait_for("its requests in the audit log", || {
        requests = lab.controller_requests();
        requests.retain(|request| !request.ends_with("events"));
        requests.len() >= 3
    });
    assert_eq!(
        requests,
        [
            "update rotatingcertificates",
            "create secrets",
            "update rotatingcertificates"
        ]
    );
    lab.certwheel("inspect secret/web-tls")
        .ok()
        .says("key matches");
    lab.kubectl("get rcert").says("READY").says("web-tls");
    lab.kubectl("explain rcert.spec.lifetime")
        .says("The default is 30d");
    lab.certwheel(&format!("status -n {}", lab.name))
        .ok()
        .says("/web  ok")
        .says("29d23h");

    let first = lab.stored("web-tls", "tls.crt");
    lab.certwheel(&format!("renew web --wait -n {}", lab.name))
        .ok();
    assert_ne!(lab.stored("web-tls", "tls.crt"), first);

    let roots = lab.stored("web-tls", "ca.crt");
    lab.certificate(
        "web",
        "names: [a.demo.svc], commonName: b.demo.svc, keyType: rsa-2048, usages: [client], minProof: assumed, \
         formats: {combined: {}, pkcs12: {}}, secretTemplate: {labels: {team: a}}",
    );
    let status = lab.wait_for_condition("rcert/web", "Ready", "");
    let (leaf, secret) = (
        lab.stored("web-tls", "tls.crt").remove(0),
        lab.get("secret/web-tls"),
    );
    assert_eq!(
        (leaf.title(), leaf.key_kind()),
        (format!("CN=b.{}.svc", lab.name), "rsa-2048".into())
    );
    assert!(!leaf.usages().server && status["fingerprint"] == json!(leaf.fingerprint()));
    assert!(
        secret["data"]["keystore.p12"].is_string() && secret["metadata"]["labels"]["team"] == "a"
    );
    wait_for("the other Authority's root to go", || {
        !lab.stored("web-tls", "ca.crt").contains(&roots[0])
    });

    lab.kubectl("delete secret web-tls");
    wait_for("the repair", || {
        !lab.stored("web-tls", "tls.crt").is_empty()
    });
    lab.kubectl("delete rcert web --timeout 1m");
    lab.certwheel("inspect secret/web-tls").ok();

    // All tests share one budget of normal Events, so any one of them may be dropped.
    let mut count = 0;
    wait_for("an Event", || {
        count += 1;
        lab.certificate(&format!("told-{count}"), "names: [web.demo.svc]");
        lab.wait_for_condition(&format!("rcert/told-{count}"), "Ready", "");
        lab.kubectl("describe rcert").has("CertificateIssued")
    });
}

#[test]
fn the_schema_refuses_a_bad_spec_and_names_the_field() {
    let lab = Lab::with_controller(QUICK);
    for (spec, cause) in [
        ("lifetime: 1d", "give names"),
        ("names: [a], lifetime: soon", "spec.lifetime"),
        ("names: [a], keyType: dsa", "ecdsa-p256"),
        ("names: [a], source: {external: {}}", "someone else writes"),
        ("names: [a], renewAt: 50%, renewBefore: 1d", "not both"),
        (
            "names: [a], escalate: [{restart: {kind: Deployment, name: a}}]",
            "add verify",
        ),
        (
            "names: [a], verify: [{exec: {command: 'true'}}]",
            "spec.verify[0].exec",
        ),
        (
            "names: [a], verify: [{service: {name: a}, pods: {}}]",
            "give either service or pods",
        ),
        (
            "names: [a], verify: [{starttls: smtp}]",
            "give either service or pods",
        ),
        ("names: [a], minRootsProof: refused", "spec.minRootsProof"),
        (
            "names: [a], minRootsProof: verified",
            "only verify can show the roots",
        ),
        ("dnsNames: [a]", "dnsNames"),
    ] {
        lab.write("bad", certificate("bad", spec));
        lab.sh("kubectl apply -f bad").exits(1).says(cause);
    }
}

#[test]
fn a_short_lifetime_is_renewed_by_itself_and_ready_ends_at_expiry() {
    let lab = Lab::with_controller("source: {ca: {secretName: demo}}");
    lab.openssl_ca("own", None, 1);
    lab.kubectl(&format!(
        "-n certwheel create secret tls {} --cert own.crt --key own.key",
        lab.name
    ));
    lab.wait_for_condition("authority/demo", "Ready", "");
    lab.certificate("web", "names: [web.demo.svc], lifetime: 5s");
    lab.wait_for_condition("rcert/web", "Ready", "");
    let first = lab.stored("web-tls", "tls.crt");
    wait_for("a renewal", || lab.stored("web-tls", "tls.crt") != first);

    lab.kubectl(&format!("-n certwheel delete secret {}", lab.name));
    lab.wait_for_condition(
        "authority/demo",
        "Ready=False",
        "Secret certwheel/demo does not exist",
    );
    lab.wait_for_condition("rcert/web", "Ready=False", "expired");
    lab.wait_for_condition("rcert/web", "Healthy=False", "does not exist");
}

#[test]
fn each_kind_of_target_that_opts_in_gets_the_bundle_and_a_revert_is_mended() {
    let lab = Lab::with_controller(QUICK);
    lab.certificate("hook", "names: [hook.demo.svc], minProof: assumed");
    let targets = lab.add_every_kind_of_target();
    for target in &targets {
        lab.kubectl(&format!(
            "annotate {target} certwheel.dev/inject-ca-from={}/hook",
            lab.name
        ));
    }
    let all_hold_the_root = || {
        let roots = lab.stored("hook-tls", "ca.crt");
        roots.len() == 1
            && targets
                .iter()
                .flat_map(|target| lab.bundles(target))
                .all(|bundle| bundle == roots)
    };
    wait_for("the bundles", all_hold_the_root);
    let first = lab.stored("hook-tls", "ca.crt");
    lab.ask_authority("ca rotate --wait --timeout 5m").ok();
    wait_for("the new root", || {
        all_hold_the_root() && lab.stored("hook-tls", "ca.crt") != first
    });

    let secret = lab.get("secret/hook-tls");
    for _ in 0..6 {
        lab.set_bundle(&targets[0], 2, "");
        wait_for("the repair", all_hold_the_root);
    }
    lab.wait_for_condition("rcert/hook", "Healthy=False", "keeps taking the root out");
    assert_eq!(lab.get("secret/hook-tls"), secret);
    lab.kubectl(&format!("delete {}", targets.join(" ")));
}

#[test]
fn an_external_secret_is_never_written_and_gets_trust_delivery_and_proof() {
    let lab = Lab::with_controller(QUICK);
    let renew = || {
        let set = lab.write_foreign_secret(DAY);
        let [chain, key, roots] = [
            set.pair.leaf().to_pem(),
            set.pair.key().to_pem(),
            set.bundle[0].to_pem(),
        ];
        lab.write_secret(
            "hook-tls",
            &[("tls.crt", chain), ("tls.key", key), ("ca.crt", roots)],
        );
        set
    };
    lab.certificate(
        "hook",
        "source: {external: {}}, verify: [{service: {name: hook}}]",
    );
    lab.wait_for_condition("rcert/hook", "Ready=False", "hook-tls does not exist");
    renew();
    lab.apply_example("kubernetes/webhook.yaml");
    let webhook = format!("validatingwebhookconfiguration/{}", lab.name);
    lab.kubectl(&format!(
        "annotate {webhook} certwheel.dev/inject-ca-from={}/hook",
        lab.name
    ));
    lab.wait_for_condition("rcert/hook", "Served", "");

    let set = renew();
    wait_for("the old root to go", || {
        lab.bundles(&webhook) == [set.bundle.clone()]
    });
    let status = lab.wait_for_condition("rcert/hook", "Served", "");
    assert_eq!(
        (&status["proof"], &status["fingerprint"]),
        (&json!("verified"), &json!(set.pair.leaf().fingerprint()))
    );
    let requests = lab.controller_requests();
    assert!(requests.contains(&"patch pods".into()), "{requests:?}");
    assert!(
        requests
            .iter()
            .all(|request| !request.ends_with("secrets") || request.starts_with("get")),
        "{requests:?}"
    );
    lab.certwheel(&format!("renew -n {}", lab.name))
        .exits(1)
        .says("supplied pair");
}

#[test]
fn a_pod_that_never_reloads_is_named_as_the_blocker_and_escalate_clears_it() {
    let lab = Lab::with_controller(QUICK);
    lab.add_example("kubernetes");
    lab.apply(
        &lab.read("webhook.yaml")
            .replace("kill -HUP $server;", "")
            .replace("replicas: 2", "replicas: 1"),
    );
    let spec = "names: [hook.demo.svc], verify: [{service: {name: hook}}], verifyTimeout: 1s";
    lab.certificate("hook", spec);
    lab.wait_for_condition("rcert/hook", "Served", "");

    lab.ask_authority("ca rotate").ok().says("Began");
    let status = lab.wait_for_condition("authority/demo", "Blocked", "pod demo/hook-");
    assert_eq!(
        (&status["stage"], &status["blockers"][0]["name"]),
        (&json!("Spreading"), &json!(format!("{}/hook", lab.name)))
    );
    lab.wait_for_condition("rcert/hook", "Served=False", ", not the stored");
    lab.ask_authority("ca status")
        .exits(1)
        .says("held by 1 consumer")
        .says("stops mattering");

    lab.certificate(
        "hook",
        &format!("{spec}, escalate: [{{restart: {{kind: Deployment, name: hook, interval: 1s}}}}]"),
    );
    lab.wait_for_stage("Steady", 3);
    wait_for("all to be well", || {
        lab.ask_authority("status").code == Some(0)
    });
    assert!(lab.get("deployment/hook")["metadata"]["generation"].as_u64() >= Some(3));
}
