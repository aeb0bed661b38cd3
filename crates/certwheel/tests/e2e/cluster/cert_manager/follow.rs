//! The mode `follow`, and the way from there to `replace`.

use serde_json::{Value, json};

use super::{FROM_HOOK, TARGETS, declared, leaf_options, self_signed_hook};
use crate::cluster::lab::Lab;
use crate::cluster::workloads::{listening, mounting, nginx, reloading};
use crate::support::wait_for;

fn entry(lab: &Lab, name: &str) -> Value {
    let status = lab.ask_namespace("status --json").json();
    let mut entries = status["certificates"].as_array().into_iter().flatten();
    let name = format!("{}/{name}.certificate", lab.name);
    entries
        .find(|it| it["name"] == name)
        .cloned()
        .unwrap_or_default()
}

/// What the pods of `web` show, by their workload.
fn shown(lab: &Lab) -> Vec<String> {
    let entry = entry(lab, "web");
    let describe = |pod: &Value| {
        let name = pod["target"].as_str().unwrap().split_once('/').unwrap().1;
        format!(
            "{} {}",
            name.split('-').next().unwrap(),
            pod["shows"].as_str().unwrap()
        )
    };
    let mut all: Vec<String> = entry["pods"]
        .as_array()
        .into_iter()
        .flatten()
        .map(describe)
        .collect();
    all.sort();
    all
}

fn add_servers(lab: &Lab) {
    let server = nginx("app", "/tls", "listen 8443 ssl;");
    let deaf = listening(8443, mounting("web-tls", &server));
    let mut asks = deaf.clone();
    asks["metadata"] = json!({"annotations": {"certwheel.dev/escalate": "restart"}});
    // It notes any connection to its port, which is not known to speak TLS.
    let mut plain = mounting("web-tls", "nc -ll -p 5432 -e touch /tmp/called");
    plain["spec"]["containers"][0]["ports"] = json!([{"containerPort": 5432}]);
    for (name, pod) in [
        (
            "good",
            listening(8443, mounting("web-tls", &reloading(&server))),
        ),
        ("deaf", deaf),
        ("asks", asks),
        ("plain", plain),
    ] {
        lab.add_workload("Deployment", name, 1, &pod);
    }
}

fn follow_a_renewal(lab: &Lab) {
    wait_for("each pod", || {
        shown(lab).starts_with(&["asks stored", "deaf stored", "good stored"].map(String::from))
            && lab.ask_namespace("status").code == Some(0)
    });
    wait_for("the one that no pod mounts", || {
        entry(lab, "unused")["proof"] == "assumed"
    });
    let (deaf, asks) = (lab.uids_of("deaf"), lab.uids_of("asks"));

    // With another name, so that nothing but the record links the old leaf to this one.
    lab.issue_as_cert_manager("web", "web-tls", Some("ca"), &leaf_options("www.demo.svc"));
    let name = lab.pods_of("deaf")[0]["metadata"]["name"].take();
    let named = format!("pod demo/{} serves", name.as_str().unwrap());
    lab.wait_for_condition("rcert/web.certificate", "Healthy=False", &named);
    wait_for("the one that asks to be replaced", || {
        shown(lab) == ["asks stored", "deaf stale", "good stored", "plain unknown"]
    });
    assert!(lab.uids_of("deaf") == deaf && lab.uids_of("asks") != asks);
    lab.ask_namespace("status")
        .exits(1)
        .says("(stale)")
        .says("certwheel.dev/escalate: restart");
    let metrics = || {
        lab.sh("for ip in $(kubectl -n certwheel get pods -l app.kubernetes.io/name=certwheel -o 'jsonpath={..podIP}'); do curl -s $ip:9090/metrics; done")
    };
    let is_stale = |line: &str| {
        ["web.certificate", &lab.name, "state=\"stale\""]
            .iter()
            .all(|part| line.contains(part))
            && line.ends_with(" 1")
    };
    wait_for("the metric", || metrics().stdout.lines().any(is_stale));
    let id = format!("{}/web.certificate", lab.name);
    lab.inbox("posted").wait_for("problems", &id, "verify");

    lab.kubectl("annotate certificate web certwheel.dev/escalate=restart");
    wait_for("all to be well", || {
        lab.ask_namespace("status").code == Some(0)
    });
    assert_ne!(lab.uids_of("deaf"), deaf);
    lab.kubectl("exec deployment/plain -- test ! -e /tmp/called");
}

fn tell_what_cert_manager_fails_at(lab: &Lab) {
    lab.kubectl("annotate secret unused-tls cert-manager.io/allow-direct-injection=true");
    for (name, annotation, mended) in [
        ("web", "inject-ca-from=demo/web", "Served"),
        (
            "unused",
            "inject-ca-from-secret=demo/unused-tls",
            "Served=Unknown",
        ),
    ] {
        lab.add_webhooks("Validating", &format!("demo-{name}"));
        let target = format!("validatingwebhookconfiguration/{}-{name}", lab.name);
        let annotation = annotation.replace("demo", &lab.name);
        lab.kubectl(&format!("annotate {target} cert-manager.io/{annotation}"));
        let record = format!("rcert/{name}.certificate");
        lab.wait_for_condition(&record, "Served=False", "its caBundle lacks the root");
        assert_eq!(lab.bundles(&target), [[], []]);
        lab.set_bundle(&target, 2, &lab.read("ca.crt"));
        lab.wait_for_condition(&record, mended, "");
    }

    let ready = json!({"type": "Ready", "status": "False", "message": "Fields on existing resource not up to date"});
    lab.patch(
        "certificate/unused --subresource status",
        json!({"status": {"conditions": [ready]}}),
    );
    lab.wait_for_condition("rcert/unused.certificate", "Ready=False", "not up to date");
}

#[test]
fn it_names_a_pod_that_does_not_reload_and_replace_then_takes_over_with_no_failed_call() {
    let mut lab = Lab::in_replace_mode();
    lab.kubectl(&format!(
        "label namespace {} certwheel.dev/inject=enabled",
        lab.name
    ));
    lab.openssl_ca("ca", None, 900);
    for name in ["web", "unused"] {
        let options = leaf_options(&format!("{name}.demo.svc"));
        lab.issue_as_cert_manager(name, &format!("{name}-tls"), Some("ca"), &options);
    }
    lab.issue_as_cert_manager("hook", "hook-tls", None, &leaf_options("hook.demo.svc"));
    lab.add_converting_webhook(9443, true, [FROM_HOOK; 2]);
    lab.inject_as_cert_manager("hook-tls.crt");

    lab.have_to_itself();
    // Only now, since another test's audit of the whole cluster would call the plain one.
    add_servers(&lab);
    let (_webhook, url) = lab.webhook("10.244.0.1");
    lab.install(&format!(
        "--set certManager.mode=follow,notify[0].http.url={url}"
    ));
    wait_for("the replicas of `replace` to end", || {
        !lab.kubectl("-n certwheel get pods -o json")
            .has("--cert-manager=replace")
    });
    let traffic = lab.webhook_traffic();
    lab.apply(&self_signed_hook());
    for name in ["web", "unused"] {
        let spec = format!(
            "secretName: {name}-tls, dnsNames: [{name}.demo.svc], privateKey: {{rotationPolicy: Never}}, issuerRef: {{name: ca}}"
        );
        lab.apply(&declared("Certificate", name, &spec));
    }
    lab.kubectl("annotate certificate web certwheel.dev/verify-timeout=3s");
    follow_a_renewal(&lab);
    tell_what_cert_manager_fails_at(&lab);
    lab.kubectl("delete certificate web unused");
    wait_for("their records to go", || {
        entry(&lab, "web").is_null() && entry(&lab, "unused").is_null()
    });
    let requests = lab.controller_requests();
    assert!(requests.contains(&"patch deployments".into()));
    for request in requests.iter().filter(|it| !it.starts_with("get")) {
        let resource = request.split(' ').nth(1).unwrap();
        assert!(
            !["secrets", "certificates", "issuers"].contains(&resource),
            "{request}"
        );
    }
    let left = lab.certificates("hook-tls.crt").remove(0);
    assert!(TARGETS.iter().all(|it| lab.bundles(it) == [[left.clone()]]));

    lab.restore_chart();
    lab.wait_for_one_root(|root| *root != left);
    for calls in traffic {
        calls.wait_for_more(10);
        calls.assert_none_failed(100);
    }
    stand_still_beside_a_rival(&lab);
}

fn stand_still_beside_a_rival(lab: &Lab) {
    let rival = "validatingwebhookconfiguration/demo-rival";
    lab.add_webhooks("Validating", "demo-rival");
    lab.patch(
        rival,
        json!([{"op": "replace", "path": "/webhooks/0/name", "value": "webhook.cert-manager.io"}]),
    );
    lab.wait_for_condition(
        "rcert/hook.certificate",
        "Ready=False",
        "cert-manager is in this cluster",
    );
    lab.kubectl(&format!("delete {}", rival.replace("demo", &lab.name)));
    lab.wait_for_condition("rcert/hook.certificate", "Ready", "");
}
