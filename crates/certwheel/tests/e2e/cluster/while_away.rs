//! An outage of the API server. It has the cluster to itself, and its name makes it start last.

use super::lab::{Lab, SCRIPTS};
use crate::support::{free_port, wait_for};

#[test]
fn an_outage_loses_nothing_and_the_watches_come_back() {
    let (mut lab, port) = (Lab::new(), free_port());
    let _alone = lab.have_to_itself();
    lab.add_webhooks("Mutating", "demo");
    lab.describe(&[
        "store: [{secret: {name: hook-tls}}]",
        "trust: [{caBundle: {kind: MutatingWebhookConfiguration, name: demo}}]",
    ]);
    lab.grant();
    let keeper =
        lab.start(&format!("certwheel run --config certwheel.yaml --kubeconfig account --metrics 127.0.0.1:{port}"));
    lab.wait_until_well();
    let secret = lab.get("secret/hook-tls");

    lab.sh(&format!("{SCRIPTS}/lab stop kube-apiserver")).ok();
    keeper.signal(rustix::process::Signal::HUP);
    keeper.wait_for_log("the API server cannot be reached");
    let (ready, once) = (lab.sh(&format!("curl -f 127.0.0.1:{port}/readyz")), lab.keep_once());
    lab.sh(&format!("{SCRIPTS}/lab start kube-apiserver")).ok();
    ready.ok();
    once.exits(1).says("connection refused");

    wait_for("the API server", || lab.sh("kubectl get --raw /readyz").code == Some(0));
    let watches = || {
        lab.requests()
            .iter()
            .filter(|request| request["verb"] == "watch" && request["stage"] == "ResponseStarted")
            .count()
    };
    wait_for("three new watches", || watches() >= 6);
    lab.set_bundle("mutatingwebhookconfiguration/demo", 2, "");
    wait_for("the repair", || lab.bundles("mutatingwebhookconfiguration/demo")[1] == lab.stored("hook-tls", "ca.crt"));
    assert_eq!(lab.get("secret/hook-tls"), secret);
}
