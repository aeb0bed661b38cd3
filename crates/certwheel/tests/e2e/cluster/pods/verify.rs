//! The ways in which a sidecar looks at its application.

use serde_json::json;

use super::{FOLDER, pod};
use crate::cluster::lab::Lab;
use crate::cluster::workloads::nginx;
use crate::support::wait_for;

#[test]
fn every_listed_port_is_verified_also_one_that_listens_only_on_the_pods_address() {
    let lab = Lab::with_injection();
    let annotations = json!({
        "reload-pid-file": "/tmp/first.pid",
        "verify-port": "8443, 9443",
        "verify-proxy-protocol": "true",
        "verify-timeout": "1s",
    });
    let first = nginx("first", FOLDER, "listen 127.0.0.1:8443 ssl proxy_protocol;");
    let second = nginx(
        "second",
        FOLDER,
        "listen $(hostname -i):9443 ssl proxy_protocol;",
    );
    lab.apply(&pod("app", annotations, &format!("({second}) & {first}")).to_string());
    lab.wait_for_verified(1);

    lab.ask_namespace("renew").ok();
    wait_for("the second port alone to be named", || {
        let status = lab.ask_namespace("status");
        status.code == Some(1) && status.has(":9443 serves") && !status.has(":8443")
    });
    lab.in_pod("app", "kill -HUP $(cat /tmp/second.pid)").ok();
    lab.wait_for_verified(1);
}

#[test]
fn the_users_own_client_verifies_from_the_applications_image() {
    let lab = Lab::with_injection();
    let client = format!(
        "curl -fsS --cacert {FOLDER}/ca.crt --connect-to ::127.0.0.1:8443 https://web.demo.svc"
    );
    let annotations =
        json!({"reload-process": "nginx", "verify-exec": client, "verify-timeout": "1s"});
    let server = "listen 8443 ssl; if (-f /tmp/closed) { return 503; }";
    lab.apply(&pod("app", annotations, &nginx("web", FOLDER, server)).to_string());
    lab.wait_for_verified(1);
    assert_eq!(lab.count_entries("rootsProof", "verified"), 1);

    lab.in_pod("app", "touch /tmp/closed").ok();
    lab.ask_namespace("renew").ok();
    wait_for("the client's own words", || {
        let status = lab.ask_namespace("status");
        status.code == Some(1) && status.has("returned error: 503")
    });
    assert_eq!(lab.count_entries("proof", "verified"), 0);
    assert_eq!(lab.count_entries("rootsProof", "verified"), 0);
    lab.in_pod("app", "rm /tmp/closed").ok();
    lab.wait_for_verified(1);
}
