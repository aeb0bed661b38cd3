//! A new root that an outside issuer brings is staged. The consumers `server` and `client` share a
//! state folder, and each has a `run` and a folder of its own.

use certwheel_core::pki::{Cert, validate};
use certwheel_core::time::Timestamp;

use super::cert_manager::{install, issued, requests, set_status};
use super::step_ca::StepCa;
use crate::cluster::lab::Lab;
use crate::support::{Running, wait_for};

const CONSUMERS: [&str; 2] = ["server", "client"];

/// Makes each consumer's config from `certwheel.yaml`.
fn write_configs(lab: &Lab) {
    for name in CONSUMERS {
        let file = format!("{name}.yaml");
        lab.write(&file, lab.read("certwheel.yaml"));
        lab.edit(
            &file,
            "  web:",
            &format!("  {name}:\n    minProof: assumed"),
        );
        lab.edit(&file, "dir: tls", &format!("dir: {name}"));
    }
}

fn run(lab: &Lab, name: &str, flags: &str) -> Running {
    lab.start(&format!("certwheel run --config {name}.yaml {flags}"))
}

/// Whether the CA is in this stage, and held by these consumers alone.
fn is_in(lab: &Lab, stage: &str, held_by: &[&str]) -> bool {
    let status = lab.certwheel("ca status --json").json();
    let blockers = status["blockers"].as_array().into_iter().flatten();
    let names: Vec<&str> = blockers.filter_map(|one| one["name"].as_str()).collect();
    status["stage"] == stage && names == held_by
}

fn chain(lab: &Lab, name: &str) -> Vec<Cert> {
    lab.certificates(&format!("{name}/tls.crt"))
}

fn is_under(lab: &Lab, name: &str, root: &str) -> bool {
    let roots = lab.certificates(&format!("{root}.crt"));
    validate(&chain(lab, name), &roots, Timestamp::now()).is_ok()
}

/// Whether a consumer has these roots and no others.
fn trusts(lab: &Lab, name: &str, roots: &[&str]) -> bool {
    let stored = lab.certificates(&format!("{name}/ca.crt"));
    let is_stored = |root: &&str| stored.contains(&lab.certificates(&format!("{root}.crt"))[0]);
    stored.len() == roots.len() && roots.iter().all(is_stored)
}

fn is_at_rest(lab: &Lab, signing_root: &str, roots: &[&str]) -> bool {
    let is_done = |name: &&str| is_under(lab, name, signing_root) && trusts(lab, name, roots);
    CONSUMERS.iter().all(is_done)
        && is_in(lab, "Steady", &[])
        && lab.certwheel("status").code == Some(0)
}

#[test]
fn a_root_that_step_ca_lists_is_spread_before_it_signs() {
    let lab = Lab::with_issuer_example("step-ca");
    let mut ca = StepCa::start(&lab);
    ca.fill_in_example();
    write_configs(&lab);
    let [mut server, mut client] = CONSUMERS.map(|name| run(&lab, name, ""));
    wait_for("the first leaves", || is_at_rest(&lab, "root", &["root"]));
    let first = CONSUMERS.map(|name| chain(&lab, name));

    // A start saves the wait for the next look at step-ca's list.
    client.stop();
    server.stop();
    lab.openssl_ca("next", None, 9);
    ca.serve("root", &["root.crt", "next.crt"]);
    let mut server = run(&lab, "server", "");
    wait_for("the client to hold Spreading", || {
        is_in(&lab, "Spreading", &["client"])
    });
    assert!(trusts(&lab, "server", &["root", "next"]));
    assert!(trusts(&lab, "client", &["root"]));

    let mut client = run(&lab, "client", "");
    wait_for("nothing to hold Spreading", || {
        is_in(&lab, "Spreading", &[])
    });
    assert!(trusts(&lab, "client", &["root", "next"]));
    assert_eq!(CONSUMERS.map(|name| chain(&lab, name)), first);

    client.stop();
    ca.serve("next", &["root.crt", "next.crt"]);
    lab.certwheel("renew server").ok();
    wait_for("the client to hold Reissuing", || {
        is_in(&lab, "Reissuing", &["client"])
    });
    assert!(is_under(&lab, "server", "next"));
    assert_eq!(chain(&lab, "client"), first[1]);

    let mut client = run(&lab, "client", "");
    wait_for("Steady, with both roots that step-ca lists", || {
        is_at_rest(&lab, "next", &["root", "next"])
    });

    client.stop();
    server.stop();
    ca.serve("next", &["next.crt"]);
    let _both = CONSUMERS.map(|name| run(&lab, name, ""));
    wait_for("the new root alone", || is_at_rest(&lab, "next", &["next"]));
}

/// Plays cert-manager with the root `ca` while it waits.
#[track_caller]
fn sign_until(lab: &Lab, ca: &str, what: &str, condition: impl Fn() -> bool) {
    wait_for(what, || {
        for request in requests(lab, "demo") {
            if request["status"].is_null() {
                let answer = issued(lab, &request, ca, "-copy_extensions copy -days 60");
                set_status(lab, &request, answer);
            }
        }
        condition()
    });
}

#[test]
fn a_root_that_cert_manager_signs_with_is_spread_before_its_leaves_are_stored() {
    let lab = Lab::with_issuer_example("cert-manager");
    install(&lab);
    lab.grant();
    lab.edit(
        "certwheel.yaml",
        "{secret: {name: web-tls}}",
        "{files: {dir: tls}}",
    );
    write_configs(&lab);
    let start = |name: &str| run(&lab, name, "--kubeconfig account");
    let mut server = start("server");
    let mut client = start("client");
    sign_until(&lab, "ca", "the first leaves", || {
        is_at_rest(&lab, "ca", &["ca"])
    });
    let first = CONSUMERS.map(|name| chain(&lab, name));

    client.stop();
    lab.openssl_ca("next", None, 90);
    lab.certwheel("renew server").ok();
    sign_until(&lab, "next", "the client to hold Spreading", || {
        is_in(&lab, "Spreading", &["client"])
    });
    server.stop();
    assert!(trusts(&lab, "server", &["ca", "next"]));
    assert!(trusts(&lab, "client", &["ca"]));
    assert_eq!(CONSUMERS.map(|name| chain(&lab, name)), first);

    let _client = start("client");
    sign_until(&lab, "next", "the server to hold Reissuing", || {
        is_in(&lab, "Reissuing", &["server"])
    });
    assert!(is_under(&lab, "client", "next"));
    assert!(trusts(&lab, "client", &["ca", "next"]));
    assert_eq!(chain(&lab, "server"), first[0]);

    let _server = start("server");
    sign_until(&lab, "next", "the new root alone", || {
        is_at_rest(&lab, "next", &["next"])
    });
}
