//! No certificate waits for another.

use std::net::TcpListener;

use crate::support::{Site, wait_for};

/// More than any fixed number of passes that an earlier release had.
const STUCK: usize = 300;

/// Adds `STUCK` certificates with these settings to a healthy one with its own reload.
fn the_healthy_one_is_renewed_and_reloaded_beside(site: &Site, stuck: &str) {
    let healthy = "  web: {names: [localhost], store: [{files: {dir: tls}}], reload: [{exec: {command: echo >> reloads}}]}\n";
    let mut config = format!("version: 1\ncertificates:\n{healthy}");
    site.write("certwheel.yaml", &config);
    // A soft limit that the waits alone would pass.
    let daemon = site.start("sh -c 'ulimit -Sn 256; exec certwheel run --config certwheel.yaml'");
    wait_for("the first reload", || site.read("reloads").len() == 1);
    for n in 0..STUCK {
        config += &format!(
            "  s{n}: {{names: [localhost], store: [{{files: {{dir: stuck/{n}}}}}], {stuck}}}\n"
        );
    }
    site.write("certwheel.yaml", config);
    daemon.signal(rustix::process::Signal::HUP);
    wait_for("every first certificate", || {
        daemon.count("is valid until") == STUCK + 1
    });
    let first = site.leaf();
    site.certwheel("renew web --wait").ok();
    assert_ne!(site.leaf(), first);
    assert_eq!(site.read("reloads").len(), 2);
    assert_eq!(daemon.count("open files"), 0);
}

#[test]
fn reloads_that_hang_delay_no_other_certificate() {
    let site = Site::new();
    // Each ends when certwheel does, and with it the pipe.
    let hangs = "while echo; do sleep 5; done";
    the_healthy_one_is_renewed_and_reloaded_beside(
        &site,
        &format!("reload: [{{exec: {{command: '{hangs}', timeout: 1h}}}}]"),
    );
}

#[test]
fn targets_that_never_answer_delay_no_other_certificate() {
    let site = Site::new();
    let _silent = TcpListener::bind(site.address()).unwrap();
    the_healthy_one_is_renewed_and_reloaded_beside(
        &site,
        &format!("verify: [{{address: '{}'}}]", site.address()),
    );
}

#[test]
fn a_hook_runs_once_for_an_issuance_that_waits_for_its_key() {
    let site = Site::new();
    site.write("hooks/pre-bootstrap", "echo >> ran");
    let entry = |n| {
        format!(
            "  c{n}: {{names: [a.test], keyType: rsa-2048, hooks: hooks, store: [{{files: {{dir: c{n}}}}}]}}\n"
        )
    };
    site.write(
        "certwheel.yaml",
        format!(
            "version: 1\ncertificates:\n{}",
            (0..8).map(entry).collect::<String>()
        ),
    );
    site.once().ok();
    assert_eq!(site.read("ran").len(), 8);
}
