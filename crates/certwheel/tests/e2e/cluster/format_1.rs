//! Objects as version 1 left them in namespace `format-1`. Their keys protect nothing.

use serde_json::json;

use super::controller::QUICK;
use super::lab::Lab;
use crate::support::wait_for;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/fixtures/v1/cluster");

#[test]
fn secrets_and_custom_resources_open_whole_with_no_new_leaf_or_restart() {
    let lab = Lab::with_controller(QUICK);
    lab.kubectl(
        "create namespace format-1 && kubectl config set-context --current --namespace format-1",
    );
    lab.kubectl(&format!("create -f {FIXTURES}/objects.json"));
    let state = || {
        let names = [
            "secret/hook-tls",
            "secret/web-tls",
            "configmap/roots",
            "deployment/app",
        ];
        let cas = [
            "secret/hook-ca",
            "-n certwheel secret/certwheel-authority-format-1",
        ]
        .map(|name| lab.get(name)["data"]["ca.json"].take());
        (
            cas,
            names
                .map(|name| lab.get(name))
                .map(|object| json!([object["data"], object["spec"]])),
        )
    };
    let before = state();

    lab.certwheel(&format!("run --once --config {FIXTURES}/certwheel.yaml"))
        .ok();
    assert_eq!(
        lab.certwheel("status --json --ca-secret hook-ca")
            .ok()
            .json()["certificates"]
            .as_array()
            .unwrap()
            .len(),
        1
    );

    // A status cannot be created with its object. Until the Authority is there, the controller changes nothing else.
    lab.kubectl(&format!("create -f {FIXTURES}/certificate.json"));
    lab.wait_for_condition("rcert/web", "Ready=False", "there is no Authority");
    lab.kubectl(&format!(
        "patch rcert/web --subresource status --type merge --patch-file {FIXTURES}/certificate.json"
    ));
    lab.kubectl(&format!("create -f {FIXTURES}/authority.json"));
    lab.wait_for_condition("authority/format-1", "Ready", "");
    lab.kubectl(&format!(
        "patch authority/format-1 --subresource status --type merge --patch-file {FIXTURES}/authority.json"
    ));
    lab.patch("rcert/web", json!({"spec": {"verifyTimeout": "3m"}}));
    lab.wait_for_condition("rcert/web", "Healthy", "");
    lab.wait_for_condition("rcert/web", "Ready", "");
    assert_eq!(state(), before);

    // The record of signed requests holds the old root, as it must.
    lab.certwheel("ca rotate --authority format-1").ok();
    wait_for("the requests alone to block", || {
        let status = lab.get("authority/format-1")["status"].take();
        status["stage"] == "Reissuing"
            && status["blockerCount"] == 1
            && status["blockers"][0]["id"] == "requests"
    });
    assert_ne!(state().1[1], before.1[1]);
}
