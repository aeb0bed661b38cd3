//! Outages of the API server. Each test has the cluster to itself, and the name makes them start last.

use super::lab::{Lab, SCRIPTS};
use crate::support::{free_port, wait_for};

#[test]
fn an_outage_loses_nothing_and_the_watches_come_back() {
    let (mut lab, port) = (Lab::new(), free_port());
    lab.have_to_itself();
    lab.add_webhooks("Mutating", "demo");
    lab.describe(&[
        "store: [{secret: {name: hook-tls}}]",
        "trust: [{caBundle: {kind: MutatingWebhookConfiguration, name: demo}}]",
    ]);
    lab.grant();
    let daemon = lab.start(&format!(
        "certwheel run --config certwheel.yaml --kubeconfig account --metrics 127.0.0.1:{port}"
    ));
    lab.wait_until_well();
    let secret = lab.get("secret/hook-tls");

    lab.sh(&format!("{SCRIPTS}/lab stop kube-apiserver")).ok();
    daemon.signal(rustix::process::Signal::HUP);
    daemon.wait_for_log("the API server cannot be reached");
    let (ready, once) = (
        lab.sh(&format!("curl -f 127.0.0.1:{port}/readyz")),
        lab.keep_once(),
    );
    lab.sh(&format!("{SCRIPTS}/lab start kube-apiserver")).ok();
    ready.ok();
    once.exits(1).says("connection refused");

    wait_for("the API server", || {
        lab.sh("kubectl get --raw /readyz").code == Some(0)
    });
    let watches = || {
        lab.requests()
            .iter()
            .filter(|request| request["verb"] == "watch" && request["stage"] == "ResponseStarted")
            .count()
    };
    wait_for("three new watches", || watches() >= 6);
    lab.set_bundle("mutatingwebhookconfiguration/demo", 2, "");
    wait_for("the repair", || {
        lab.bundles("mutatingwebhookconfiguration/demo")[1] == lab.stored("hook-tls", "ca.crt")
    });
    assert_eq!(lab.get("secret/hook-tls"), secret);
    assert_eq!(
        daemon.count("may not watch"),
        0,
        "a server that is starting refuses everyone"
    );
}

#[test]
fn commands_that_wait_and_a_start_in_consuls_place_outlast_an_outage() {
    let mut lab = Lab::new();
    lab.have_to_itself();
    lab.add_webhooks("Mutating", "demo");
    lab.describe(&["store: [{secret: {name: own-tls}}]", "minProof: assumed"]);
    lab.ask("run --once").ok();
    super::consul::install_older_chart(&lab);
    let mut waiting = ["renew", "ca rotate"].map(|command| {
        lab.start(&format!(
            "certwheel {command} --wait --config certwheel.yaml"
        ))
    });
    waiting[1].wait_for_log("web lacks the new root");
    wait_for("the request", || {
        lab.sh("kubectl get secret ca -o json | jq -r '.data[] | @base64d'")
            .has(r#""renewalsAsked":1"#)
    });

    lab.sh(&format!("{SCRIPTS}/lab stop kube-apiserver")).ok();
    let manager = super::consul::manager(&lab);
    wait_for("all to notice", || {
        waiting
            .iter()
            .chain([&manager])
            .all(|one| one.count("API server") > 0)
    });
    lab.sh(&format!("{SCRIPTS}/lab start kube-apiserver")).ok();
    wait_for("the API server", || {
        lab.sh("kubectl get --raw /readyz").code == Some(0)
    });

    let _daemon = lab.start("certwheel run --config certwheel.yaml");
    assert_eq!(
        waiting.each_mut().map(|one| one.wait().code()),
        [Some(0); 2]
    );
    manager.wait_for_log("is valid until");
}

#[test]
fn a_drill_blames_no_handshake_for_an_outage() {
    let mut lab = Lab::from_example("kubernetes");
    // Before the long wait, in which the kubelet would slow its tries to mount the Secret.
    lab.ask("run --once");
    lab.have_to_itself();
    lab.kubectl("rollout status deployment/hook --timeout 2m");
    wait_for("the proof", || {
        lab.ask("run --once").code == Some(0) && lab.ask("status").has("verified")
    });
    let mut drill = lab.start("certwheel drill --config certwheel.yaml");
    drill.wait_for_log("asked for a renewal");
    lab.sh(&format!("{SCRIPTS}/lab stop kube-apiserver")).ok();
    drill.wait_for_log("still waiting");
    lab.sh(&format!("{SCRIPTS}/lab start kube-apiserver")).ok();
    wait_for("the API server", || {
        lab.sh("kubectl get --raw /readyz").code == Some(0)
    });
    let _daemon = lab.start("certwheel run --config certwheel.yaml");
    assert!(drill.wait().success() && drill.count("handshakes, 0 failed") == 1);
}
