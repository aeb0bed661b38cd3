//! Two certificates of one server, where the check rejects a pair of `b`.

use crate::support::{Site, wait_for};

const HAS_BAD: &str = "cmp -s bad.crt b/tls.crt";

/// Each follows `NAME.pem`. The scripts are its preflight and its reload.
fn two_certificates(check: &str, reload: &str) -> Site {
    let site = Site::new();
    site.openssl_ca("root", None, 90);
    for name in ["a1", "a2", "b1", "bad"] {
        site.openssl_leaf(name, Some("root"));
    }
    site.write("check.sh", check);
    site.write("reload.sh", reload);
    let entry = |name: &str| {
        format!(
            "  {name}:
    source: {{files: {{cert: {name}.pem, key: {name}.pem, ca: root.crt}}}}
    store: [{{files: {{dir: {name}}}}}]
    preflight: [{{exec: {{command: sh check.sh}}}}]
    reload: [{{exec: {{command: sh reload.sh}}}}]
"
        )
    };
    site.write(
        "certwheel.yaml",
        format!("version: 1\ncertificates:\n{}{}", entry("a"), entry("b")),
    );
    site
}

fn supply(pair: &str, to: &str) -> String {
    format!("cat {pair}.crt {pair}.key >next-{to} && mv next-{to} {to}.pem")
}

fn wait_until_a_has(site: &Site, pair: &str) {
    wait_for(&format!("{pair} to go through"), || {
        let status = site.certwheel("status --json").json();
        site.read("a/tls.crt") == site.read(&format!("{pair}.crt"))
            && status["certificates"][0]["ok"] == true
    });
}

#[test]
fn one_bad_pair_does_not_keep_out_the_good_one_that_came_with_it() {
    let site = two_certificates(&format!("! {HAS_BAD}"), "");
    site.sh(&supply("a1", "a")).ok();
    site.sh(&supply("b1", "b")).ok();
    site.once().ok();
    site.sh(&supply("a2", "a")).ok();
    site.sh(&supply("bad", "b")).ok();
    site.once().exits(1);
    let mut daemon = site.start("certwheel run --config certwheel.yaml");
    daemon.wait_for_log("fails with the new one");
    wait_until_a_has(&site, "a2");
    daemon.stop();
    assert_eq!(site.read("b/tls.crt"), site.read("b1.crt"));
}

#[test]
fn no_pair_goes_on_trial_during_a_slow_restart() {
    let check = format!("{HAS_BAD} || exit 0; test -e restarting && touch met; false");
    let restart = format!(
        "test -e armed || exit 0; mv armed restarting; {}; sleep 3; rm restarting",
        supply("bad", "b")
    );
    let site = two_certificates(&check, &restart);
    site.sh(&supply("a1", "a")).ok();
    site.sh(&supply("b1", "b")).ok();
    site.once().ok();
    site.sh(&format!("touch armed && {}", supply("a2", "a")))
        .ok();
    let daemon = site.start("certwheel run --config certwheel.yaml");
    daemon.wait_for_log("fails with the new one");
    wait_until_a_has(&site, "a2");
    assert!(!site.path("met").exists());
}

#[test]
fn a_check_that_passed_before_a_bad_pair_came_clears_no_reload() {
    // It is the first pair of `b`, so no other can come back.
    let check = format!(
        "{HAS_BAD} && exit 1; test -e armed || exit 0; rm armed; {}; until {HAS_BAD}; do sleep 0.05; done",
        supply("bad", "b")
    );
    let site = two_certificates(&check, &format!("! {HAS_BAD} || touch met"));
    site.sh(&supply("a1", "a")).ok();
    site.once().exits(1);
    site.sh(&format!("touch armed && {}", supply("a2", "a")))
        .ok();
    let _daemon = site.start("certwheel run --config certwheel.yaml");
    wait_for("the reload of a to run or be held back", || {
        site.path("met").exists() || site.certwheel("status").has("a (preflight)")
    });
    assert!(!site.path("met").exists());

    site.sh(&supply("b1", "b")).ok();
    wait_until_a_has(&site, "a2");
}
