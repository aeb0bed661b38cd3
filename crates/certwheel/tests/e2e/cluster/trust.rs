//! Roots for clients: in a pod that has no certificate, and in ConfigMaps.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certwheel_core::pki::{Cert, pem};
use serde_json::{Value, json};

use super::controller::QUICK;
use super::lab::Lab;
use super::pods::{IDLE, pod};
use super::workloads::{listening, mounting, nginx, reloading};
use crate::support::wait_for;

fn trust_only(more: Value, script: &str) -> Value {
    let mut pod = pod("app", more, script);
    let annotations = pod["metadata"]["annotations"].as_object_mut().unwrap();
    annotations.insert("certwheel.dev/trust-only".into(), "true".into());
    annotations.remove("certwheel.dev/names");
    pod["spec"]["volumes"] = json!([{"name": "work", "emptyDir": {}}]);
    pod["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "work", "mountPath": "/work"}]);
    pod
}

#[test]
fn a_trust_only_pod_gets_no_key_and_holds_spreading_until_it_has_reloaded() {
    let lab = Lab::with_injection_from("source: {ca: {settle: 0s, bridge: false}}");
    lab.certificate(
        "web",
        "names: [web.demo.svc], verify: [{service: {name: web}}]",
    );
    let server = reloading(&nginx("app", "/tls", "listen 8443 ssl;"));
    lab.add_workload(
        "Deployment",
        "web",
        1,
        &listening(8443, mounting("web-tls", &server)),
    );
    lab.add_service("web");
    lab.wait_for_condition("rcert/web", "Served", "");

    // It calls with the roots that it last loaded, and loads them only once that is allowed.
    let folder = "/var/run/certwheel";
    let reload = format!(
        "test -e /work/allowed && cp {folder}/ca.crt /work/next && mv /work/next /work/loaded"
    );
    let address = lab.pods_of("web")[0]["status"]["podIP"].take();
    let call = format!(
        "curl -fsS --cacert /work/loaded --resolve web.demo.svc:8443:{} https://web.demo.svc:8443",
        address.as_str().unwrap()
    );
    let script = format!(
        "cp {folder}/ca.crt /work/loaded; while sleep 0.1; do {call} && echo passed || echo failed; done"
    );
    lab.apply(
        &trust_only(json!({"reload-exec": reload, "formats": "pkcs12"}), &script).to_string(),
    );
    lab.wait_for_pod("app");
    let files = lab
        .in_pod("app", &format!("ls -A {folder}/..data/"))
        .ok()
        .stdout;
    assert_eq!(
        files.split_whitespace().collect::<Vec<_>>(),
        [".certwheel.json", "ca.crt", "truststore.p12"]
    );
    wait_for("all to be well", || lab.count_entries("state", "ok") == 2);
    let status = lab.ask_namespace("status --json").json();
    assert_eq!(
        (
            &status["certificates"][0]["fingerprint"],
            &status["certificates"][0]["notAfter"]
        ),
        (&Value::Null, &Value::Null)
    );

    let old = lab.pod_file("app", "ca.crt");
    lab.ask_authority("ca rotate").ok();
    wait_for("it alone to hold the stage", || {
        let status = lab.get("authority/demo")["status"].take();
        let lacks = status["blockers"][0]["lacks"].as_str().unwrap_or_default();
        status["blockerCount"] == 1 && lacks.contains("a reload with the new root (")
    });
    lab.ask_authority("ca status")
        .says("Spreading")
        .says("pod/app");
    lab.in_pod("app", "touch /work/allowed").ok();
    lab.wait_for_stage("Steady", 3);
    wait_for("the new root alone", || {
        let loaded = lab.pod_file("app", "/work/loaded");
        loaded != old && loaded == lab.stored("web-tls", "ca.crt") && loaded.len() == 1
    });
    let calls = || lab.kubectl("logs app -c app").stdout;
    let so_far = calls().matches("passed").count();
    wait_for("more calls", || {
        calls().matches("passed").count() > so_far + 10
    });
    assert!(!calls().contains("failed"), "{}", calls());

    let mut both = trust_only(json!({}), IDLE);
    both["metadata"]["annotations"]["certwheel.dev/names"] = "web.demo.svc".into();
    lab.dry_run(&both)
        .exits(1)
        .says("certwheel.dev/trust-only is given too");
}

#[test]
fn a_config_map_has_extra_and_public_roots_and_a_truststore_for_java_through_a_rotation() {
    let lab = Lab::with_controller(QUICK);
    lab.openssl_ca("extra", None, 9);
    let describe = |more: &str| {
        let selector = "namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: demo}}";
        lab.authority(
            "demo",
            &format!("{QUICK}, configMap: {{name: roots, {selector}, {more}}}"),
        );
    };
    let roots = || -> Vec<Cert> {
        let config_map = lab.get("configmap/roots");
        let text = config_map["data"]["ca.crt"].as_str().unwrap_or_default();
        pem::certificates(text.as_bytes()).unwrap_or_default()
    };
    let wait_for_truststore = || {
        wait_for("keytool to list every root", || {
            let stored = lab.get("configmap/roots")["binaryData"]["truststore.p12"].take();
            lab.write(
                "p12",
                STANDARD
                    .decode(stored.as_str().unwrap_or_default())
                    .unwrap(),
            );
            let listed = lab
                .sh("keytool -list -keystore p12 -storepass changeit")
                .stdout;
            let (digests, roots) = (listed.replace(':', "").to_lowercase(), roots());
            let is_listed = |root: &Cert| digests.contains(&root.fingerprint().to_string());
            listed.matches("trustedCertEntry").count() == roots.len() && roots.iter().all(is_listed)
        });
    };
    describe(&format!(
        "extraRoots: {}, publicRoots: true, truststore: true",
        json!(lab.read("extra.crt"))
    ));
    wait_for("the roots", || roots().len() > 100);
    let before = roots();
    assert_eq!(before[1..2], lab.certificates("extra.crt"));
    wait_for_truststore();

    lab.ask_authority("ca rotate").ok();
    lab.wait_for_stage("Steady", 3);
    wait_for("the old root to go", || !roots().contains(&before[0]));
    assert_eq!(roots()[1..], before[1..]);
    lab.patch(
        "configmap/roots",
        json!({"binaryData": {"truststore.p12": "AAAA"}}),
    );
    wait_for_truststore();

    describe("extraRoots: nonsense");
    lab.wait_for_condition("authority/demo", "Ready=False", "configMap.extraRoots");
    assert!(roots().len() > 100);
    describe("");
    wait_for("its own root alone", || roots().len() == 1);
    assert_eq!(lab.get("configmap/roots")["binaryData"], Value::Null);
}

#[test]
fn a_trust_only_pod_that_reads_its_roots_once_is_not_counted_rid_of_a_leaked_one() {
    let lab = Lab::with_injection();
    lab.apply(&trust_only(json!({"min-roots-proof": "restarted"}), IDLE).to_string());
    lab.wait_for_pod("app");
    wait_for("all to be well", || lab.count_entries("state", "ok") == 1);
    let restart = || {
        let container = lab.get("pod/app")["status"]["containerStatuses"][0].take();
        lab.signal_container(&container, "KILL");
    };
    let is_held = |stage: &str, lacks: &str| {
        let status = lab.get("authority/demo")["status"].take();
        status["stage"] == stage && status["blockers"].to_string().contains(lacks)
    };
    lab.kubectl(&format!(
        "annotate authority {} certwheel.dev/emergency='now 10m'",
        lab.name
    ));
    wait_for("it to hold Spreading", || {
        is_held("Spreading", "asks for restarted")
    });
    restart();
    wait_for("it to be named", || {
        is_held("Steady", "a restart, so it may still trust the old root")
    });
}
