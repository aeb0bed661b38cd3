//! Charts' webhooks in the mode `replace`, under admission and conversion calls.

use super::{FROM_HOOK, declared, leaf_options, self_signed_hook};
use crate::cluster::lab::Lab;
use crate::cluster::pods::IDLE;
use crate::cluster::workloads::mounting;
use crate::support::{Traffic, wait_for};

fn renew_hook(lab: &Lab, traffic: &[Traffic; 2]) {
    let before = lab.stored("hook-tls", "tls.crt");
    lab.ask_namespace("renew hook.certificate --wait --timeout 2m")
        .ok()
        .says("(verified)");
    assert_ne!(lab.stored("hook-tls", "tls.crt")[0], before[0]);
    traffic.iter().for_each(|it| it.wait_for_more(10));
}

fn conclude(lab: &Lab, traffic: &[Traffic; 2]) {
    for calls in traffic {
        calls.wait_for_more(10);
        calls.assert_none_failed(30);
    }
    wait_for("all to be well", || {
        lab.ask_namespace("status").code == Some(0)
    });
}

#[test]
fn kubebuilders_goes_through_leaf_and_ca_rotations_with_no_failed_call() {
    let lab = Lab::in_replace_mode();
    lab.add_converting_webhook(9443, true, [FROM_HOOK; 2]);
    lab.add_workload("Deployment", "client", 1, &mounting("hook-tls", IDLE));
    lab.apply(&self_signed_hook());
    lab.kubectl("wait certificate/hook issuer/selfsigned --for condition=Ready --timeout 2m");
    let traffic = lab.webhook_traffic();
    let root = lab.wait_for_one_root(|_| true);
    lab.wait_for_rollout("deployment/client");
    renew_hook(&lab, &traffic);
    lab.certwheel(&format!("ca rotate --authority {}.selfsigned", lab.name))
        .ok();
    // No handshake can show what this one has loaded, so the old root stays until it is gone.
    wait_for("the client alone to hold the stage", || {
        let status = lab.get("authority/demo.selfsigned")["status"].take();
        status["stage"] == "Reissuing" && status["blockers"].to_string().contains("/client-")
    });
    lab.kubectl("delete deployment client");
    lab.wait_for_one_root(|new| *new != root);
    renew_hook(&lab, &traffic);
    conclude(&lab, &traffic);
}

#[test]
fn one_that_serves_its_own_ca_on_an_undeclared_port_does_too() {
    let lab = Lab::in_replace_mode();
    lab.add_converting_webhook(443, false, [FROM_HOOK; 2]);
    let spec = "secretName: hook-tls, commonName: hook.demo.svc, dnsNames: [hook, hook.demo, hook.demo.svc, hook.demo.svc.local], \
                isCA: true, duration: 43800h, renewBefore: 8760h, issuerRef: {name: demo-own, kind: ClusterIssuer}";
    lab.apply(
        &(declared("Certificate", "hook", spec)
            + &declared("ClusterIssuer", "demo-own", "selfSigned: {}")),
    );
    lab.wait_for_condition("certificate/hook", "Ready", "");
    let traffic = lab.webhook_traffic();
    let mut root = lab.wait_for_one_root(|_| true);
    assert!(root.is_ca() && root.names().len() == 4);
    assert_eq!(
        root.not_after()
            .duration_since(root.not_before())
            .as_hours(),
        43800
    );
    for _ in 0..2 {
        renew_hook(&lab, &traffic);
        root = lab.wait_for_one_root(|new| *new != root);
        assert_eq!(lab.stored("hook-tls", "tls.crt"), [root.clone()]);
    }
    conclude(&lab, &traffic);
}

#[test]
fn a_chain_that_cert_manager_left_is_taken_over_and_its_ca_rotates_in_stages() {
    let lab = Lab::in_replace_mode();
    let ca = "-subj '/O=A, B/CN=Hook CA' -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign";
    lab.issue_as_cert_manager("root", "root-tls", None, ca);
    lab.issue_as_cert_manager(
        "hook",
        "hook-tls",
        Some("root-tls"),
        &leaf_options("hook.demo.svc"),
    );
    let annotations = [
        "cert-manager.io/inject-ca-from: demo/root",
        "cert-manager.io/inject-ca-from-secret: demo/hook-tls",
    ];
    lab.add_converting_webhook(9443, true, annotations);
    lab.inject_as_cert_manager("root-tls.crt");
    lab.kubectl("annotate secret hook-tls cert-manager.io/allow-direct-injection=true");
    let traffic = lab.webhook_traffic();

    let root = "secretName: root-tls, isCA: true, commonName: Hook CA, subject: {organizations: ['A, B']}, issuerRef: {name: selfsigned}";
    lab.apply(&[
        declared("Issuer", "selfsigned", "selfSigned: {}"),
        declared("Certificate", "root", root),
        declared("Issuer", "ca", "ca: {secretName: root-tls}"),
        declared("Certificate", "hook", "secretName: hook-tls, dnsNames: [hook.demo.svc], duration: 240h, issuerRef: {name: ca}"),
    ].concat());
    lab.kubectl("wait certificates,issuers --all --for condition=Ready --timeout 2m");
    let mut root = lab.wait_for_one_root(|_| true);
    assert_eq!(
        [root.clone()],
        *lab.certificates("root-tls.crt"),
        "the CA is kept"
    );
    renew_hook(&lab, &traffic);

    lab.ask_namespace("renew root.certificate").ok();
    root = lab.wait_for_one_root(|new| *new != root);
    assert_eq!(lab.stored("root-tls", "tls.crt"), [root.clone()]);
    assert_eq!(root.subject().to_string(), r"CN=Hook CA,O=A\, B");
    let events = lab.kubectl(&format!(
        "-n default get events --field-selector involvedObject.name={}.ca",
        lab.name
    ));
    events.says("Spreading").says("Reissuing");
    conclude(&lab, &traffic);
}
