//! No certificate waits for another.

use std::net::TcpListener;

use crate::support::{Site, wait_for};

/// More than any fixed number of passes that an earlier release had.
const STUCK: usize = 300;

/// Starts `STUCK` certificates with these settings, and one healthy one with its own reload.
fn the_healthy_one_is_renewed_and_reloaded_beside(site: &Site, stuck: &str) {
    let mut config = "version: 1\ncertificates:\n".to_owned();
    for n in 0..STUCK {
        config += &format!(
            "  s{n}: {{names: [localhost], store: [{{files: {{dir: stuck/{n}}}}}], {stuck}}}\n"
        );
    }
    config += "  web: {names: [localhost], store: [{files: {dir: tls}}], reload: [{exec: {command: echo >> reloads}}]}\n";
    site.write("certwheel.yaml", config);
    // The usual soft limit, which the waits alone would pass.
    let daemon = site.start("sh -c 'ulimit -Sn 256; exec certwheel run --config certwheel.yaml'");
    wait_for("every first certificate", || {
        daemon.count("is valid until") == STUCK + 1
    });
    wait_for("the first reload", || site.read("reloads").len() == 1);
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
