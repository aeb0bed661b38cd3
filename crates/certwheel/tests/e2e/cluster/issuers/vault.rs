//! A real Vault behind an Authority.

use certwheel_core::pki::pem;
use serde_json::json;

use crate::cluster::controller::authorities::{approve, request};
use crate::cluster::lab::Lab;
use crate::support::Vault;

#[test]
fn it_backs_an_authority_that_logs_in_with_its_account_or_with_a_token() {
    let lab = Lab::with_injection();
    // Pods reach the node there too.
    let vault = Vault::start(&lab, "10.244.0.1");
    vault.call("sys/auth/kubernetes", r#"{"type": "kubernetes"}"#);
    let cluster = lab
        .kubectl("config view --raw --flatten --minify -o json")
        .json();
    let cluster = &cluster["clusters"][0]["cluster"];
    let roots = lab
        .sh(&format!(
            "echo {} | base64 -d",
            cluster["certificate-authority-data"]
        ))
        .ok()
        .stdout;
    let reviewer = lab.kubectl("-n certwheel create token certwheel").stdout;
    let config = json!({"kubernetes_host": cluster["server"], "kubernetes_ca_cert": roots, "token_reviewer_jwt": reviewer.trim()});
    vault.call("auth/kubernetes/config", &config.to_string());
    let role = json!({"bound_service_account_names": "certwheel", "bound_service_account_namespaces": "certwheel", "audience": "vault", "token_policies": "sign"});
    vault.call("auth/kubernetes/role/certwheel", &role.to_string());
    let source = |login: &str| {
        format!(
            "vault: {{url: '{}', ca: {}, role: web, login: {{{login}}}}}",
            vault.url,
            json!(lab.read("vault-ca.pem"))
        )
    };
    let roots = pem::certificates(vault.root().as_bytes()).unwrap();
    lab.renew_an_object_and_a_pod(&source("kubernetes: {role: certwheel}"), &roots);
    let plain = "-subj /CN=a.demo.svc -addext subjectAltName=DNS:a.demo.svc";
    assert!(
        approve(&lab, &request(&lab, "plain", plain, "server auth"))["certificate"].is_string()
    );

    let set_token = |token: &str| {
        lab.sh(&format!("kubectl -n certwheel create secret generic {} --from-literal token={token} --dry-run=client -o yaml | kubectl apply -f -", lab.name)).ok();
    };
    set_token("hvs.revoked");
    lab.authority(
        "demo",
        &format!(
            "maxLifetime: 24h, source: {{{}}}",
            source("tokenSecret: {name: demo}")
        ),
    );
    lab.certificate("db", "names: [db.demo.svc]");
    let status = lab.wait_for_condition("rcert/db", "Ready=False", "expired or was revoked");
    assert!(!status.to_string().contains("hvs."));
    set_token(&vault.token(""));
    lab.wait_for_condition("rcert/db", "Ready", "");
    lab.kubectl(&format!("delete authority {}", lab.name));
}
