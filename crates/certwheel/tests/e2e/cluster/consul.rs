//! `certwheel webhook-cert-manager`, within the rights that Consul's chart grants.

use certwheel_core::time::{DAY, SECOND};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::lab::Lab;
use crate::support::{Ran, Running, Site, wait_for};

const CHART: &str = include_str!("../fixtures/consul.yaml");
const FIRST: &str = "mutatingwebhookconfiguration/demo";

fn install(lab: &Lab, chart: &str, entries: Value) {
    lab.apply(chart);
    lab.log_in(chart);
    lab.write(
        "config.json",
        entries.to_string().replace("demo", &lab.name),
    );
}

pub fn install_older_chart(lab: &Lab) {
    install(
        lab,
        &CHART.replace(", validatingwebhookconfigurations", ""),
        json!([entry("demo", "hook-tls")]),
    );
}

fn entry(name: &str, secret: &str) -> Value {
    json!({"name": name, "tlsAutoHosts": ["hook.demo.svc", "10.0.0.1"], "secretName": secret, "secretNamespace": "demo"})
}

/// Two entries with a mutating configuration each, whose bundles hold junk.
fn two_entries() -> Lab {
    let lab = Lab::new();
    for name in ["demo", "demo-2"] {
        lab.add_webhooks("Mutating", name);
        lab.set_bundle(
            &format!("mutatingwebhookconfiguration/{name}"),
            2,
            "not PEM",
        );
    }
    // Go matches names in any case, and ignores what it does not know.
    install(
        &lab,
        CHART,
        json!([entry("demo", "hook-tls"), {"NAME": "demo-2", "secretname": "other", "SecretNamespace": "demo", "extra": 1}]),
    );
    lab
}

fn command(lab: &Lab) -> String {
    format!(
        "webhook-cert-manager -config-file config.json --deployment-name=manager -deployment-namespace={} -kubeconfig=account",
        lab.name
    )
}

pub fn manager(lab: &Lab) -> Running {
    lab.start(&format!("certwheel {} -log-json", command(lab)))
}

fn assert_kept(lab: &Lab, configuration: &str, name: &str) {
    wait_for("the Secret and its bundles", || {
        let roots = lab.stored(name, "ca.crt");
        roots.len() == 1 && lab.bundles(configuration) == [roots.clone(), roots]
    });
    lab.certwheel(&format!("inspect secret/{name}"))
        .ok()
        .says("CN=Consul Webhook Certificates Service");
    for secret in [name, &format!("{name}-ca")].map(|name| lab.get(&format!("secret/{name}"))) {
        let (owner, uid) = (
            &secret["metadata"]["ownerReferences"][0],
            &lab.get("deployment/manager")["metadata"]["uid"],
        );
        assert_eq!(
            owner,
            &json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "manager", "uid": uid})
        );
        assert_eq!(secret["metadata"]["labels"]["managed-by"], "consul-k8s");
    }
    assert_eq!(
        lab.get(&format!("secret/{name}"))["type"],
        "kubernetes.io/tls"
    );
}

#[track_caller]
fn assert_refused(run: Ran, message: &str) {
    assert_eq!(run.exits(1).stderr.trim_end(), message);
}

#[test]
fn flags_are_checked_in_order_with_exit_1_and_no_cluster() {
    let site = Site::new();
    let run = |flags: &str| {
        site.sh(&format!(
            "env -u KUBERNETES_SERVICE_HOST HOME=$PWD certwheel webhook-cert-manager {flags}"
        ))
    };
    for (flags, message) in [
        ("", "-config-file must be set"),
        ("-config-file a", "-deployment-name must be set"),
        (
            "-config-file a -deployment-name b",
            "-deployment-namespace must be set",
        ),
        (
            "-log-json false",
            "Invalid arguments: should have no non-flag arguments",
        ),
        (
            "-- -config-file=a",
            "Invalid arguments: should have no non-flag arguments",
        ),
        (
            "--what",
            "Error parsing flagSet: flag provided but not defined: -what",
        ),
        (
            "-config-file",
            "Error parsing flagSet: flag needs an argument: -config-file",
        ),
    ] {
        assert_refused(run(flags), message);
    }
    run("-config-file a -deployment-name b -deployment-namespace c")
        .exits(1)
        .says("Error retrieving Kubernetes auth: ");
    run("-h").ok().says("-deployment-namespace");
}

#[test]
fn the_config_is_validated_in_consuls_words() {
    let lab = two_entries();
    let run = |config: &str, flags: &str| {
        lab.write("config.json", config.replace("demo", &lab.name));
        lab.certwheel(&format!("{} {flags}", command(&lab)))
    };
    let [no_name, no_secret, no_namespace] = ["Name", "SecretName", "SecretNameSpace"]
        .map(|field| format!(r#"config.{field} cannot be """#));
    let absent = r#"ValidatingWebhookConfiguration or MutatingWebhookConfiguration with name "absent" must exist in cluster"#;
    for (second, faults) in [
        (entry("", "a"), no_name.clone()),
        (entry("absent", "a"), absent.into()),
        (entry("demo", ""), no_secret.clone()),
        (
            json!({"name": "demo", "secretName": "a"}),
            no_namespace.clone(),
        ),
        (json!({}), [no_name, no_secret, no_namespace].join(", ")),
    ] {
        assert_refused(
            run(&json!([entry("demo", "hook-tls"), second]).to_string(), ""),
            &format!("Error parsing config at index 1: {faults}"),
        );
    }
    assert_refused(run("[]", "-log-level loud"), "unknown log level: loud");
    run("{", "")
        .exits(1)
        .says("Error unmarshalling config file: ");
    run("[]", "-config-file nowhere")
        .exits(1)
        .says("Error reading config file from nowhere: ");
    assert_eq!(lab.writes(), 0);
}

#[test]
fn it_exits_cleanly_on_signals_even_with_nothing_to_do() {
    let lab = two_entries();
    for (signal, name) in [(Signal::INT, "interrupt"), (Signal::TERM, "terminated")] {
        let mut manager = manager(&lab);
        // As soon as it has its handlers.
        let status = format!("/proc/{}/status", manager.pid());
        wait_for("its start", || {
            std::fs::read_to_string(&status)
                .unwrap()
                .lines()
                .any(|line| line.starts_with("SigCgt") && line.ends_with("4443"))
        });
        manager.signal(signal);
        assert!(manager.wait().success());
        // A pass that has begun may still log after it.
        let lines: Vec<Value> = manager
            .log()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        let stop = lines
            .iter()
            .find(|line| line["event"] == "stopping")
            .unwrap();
        assert_eq!(
            (&stop["@message"], &stop["@level"]),
            (
                &json!(format!("{name} received, shutting down")),
                &json!("info")
            )
        );
        lab.write("config.json", "null");
    }
}

#[test]
fn secrets_that_do_not_exist_are_made_and_renewed_with_a_new_key_and_the_same_owner() {
    let lab = two_entries();
    let _manager = manager(&lab);
    assert_kept(&lab, FIRST, "hook-tls");
    assert_kept(&lab, "mutatingwebhookconfiguration/demo-2", "other");
    assert_eq!(lab.stored("hook-tls", "tls.crt")[0].names().len(), 2);

    let before = lab.get("secret/hook-tls")["data"].take();
    lab.certwheel("renew --wait --ca-secret hook-tls-ca").ok();
    let after = lab.get("secret/hook-tls")["data"].take();
    assert!(after["tls.crt"] != before["tls.crt"] && after["tls.key"] != before["tls.key"]);
    assert_kept(&lab, FIRST, "hook-tls");
}

#[test]
fn secrets_that_hold_junk_are_replaced_and_bundles_that_are_reset_or_blanked_are_refilled() {
    let lab = two_entries();
    lab.write_secret(
        "hook-tls",
        &[("tls.crt", "cert-1".into()), ("tls.key", "key-1".into())],
    );
    let _manager = manager(&lab);
    assert_kept(&lab, FIRST, "hook-tls");
    for content in ["not PEM", ""] {
        lab.set_bundle(FIRST, 2, content);
        assert_kept(&lab, FIRST, "hook-tls");
    }
}

#[test]
fn with_an_older_charts_rights_a_foreign_root_goes_when_its_leaf_expires() {
    let lab = Lab::new();
    lab.add_webhooks("Mutating", "demo");
    install_older_chart(&lab);
    let foreign = lab.write_foreign_secret(SECOND * 20);
    lab.set_bundle(FIRST, 2, &foreign.bundle[0].to_pem());
    let manager = manager(&lab);
    assert_kept(&lab, FIRST, "hook-tls");
    assert!(certwheel_core::time::Timestamp::now() >= foreign.pair.leaf().not_after());
    assert_eq!(manager.count(r#""@level":"warn""#), 0);
}

#[test]
fn in_the_charts_pod_it_takes_over_with_no_failed_call_keeps_its_ca_and_is_silent_at_rest() {
    const WEBHOOK: &str = "validatingwebhookconfiguration/demo";
    let lab = Lab::from_example("kubernetes");
    let foreign = lab.write_foreign_secret(DAY);
    lab.set_bundle(WEBHOOK, 1, &foreign.bundle[0].to_pem());
    let traffic = lab.admission_traffic();
    install(&lab, CHART, json!([entry("demo", "hook-tls")]));
    lab.kubectl("create configmap manager --from-file webhook-config.json=config.json");
    lab.kubectl("scale deployment/manager --replicas 1");

    // The original overlaps with its successor, and undoes its first write.
    wait_for("the new root", || lab.bundles(WEBHOOK)[0].len() == 2);
    lab.set_bundle(WEBHOOK, 1, &foreign.bundle[0].to_pem());
    wait_for("the new leaf", || {
        lab.stored("hook-tls", "tls.crt") != foreign.pair.chain()
    });
    traffic.wait_for_more(50);
    let (leaf, addresses) = (
        lab.stored("hook-tls", "tls.crt")[0]
            .fingerprint()
            .to_string(),
        lab.kubectl("get pods -l app=hook -o jsonpath={..podIP}")
            .stdout,
    );
    wait_for("both pods to serve it", || {
        lab.kubectl("annotate pods -l app=hook --overwrite sync=$(date +%N)");
        addresses
            .split(' ')
            .all(|address| lab.certwheel(&format!("inspect {address}:8443")).has(&leaf))
    });

    let (writes, secret) = (lab.writes(), lab.get("secret/hook-tls"));
    lab.kubectl("delete pods -l app=manager");
    lab.kubectl("rollout status deployment/manager --timeout 2m");
    let reads = lab.requests().len();
    wait_for("more passes", || {
        lab.kubectl(&format!(
            "annotate validatingwebhookconfiguration/{} --overwrite poke=$(date +%N)",
            lab.name
        ));
        lab.requests().len() > reads + 50
    });
    assert_eq!((lab.writes(), lab.get("secret/hook-tls")), (writes, secret));
    assert!(lab.bundles(WEBHOOK)[0].contains(&foreign.bundle[0]));
    traffic.assert_none_failed(100);
}
