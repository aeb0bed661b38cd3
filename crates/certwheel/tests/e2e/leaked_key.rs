//! After an emergency, no way is left for the leaked key to be trusted. OpenSSL is the judge.

use crate::any_ca::{
    QUICK, built_in, ca_status, hang_up, leaf, list_next_root, own, roots, vault_at,
};
use crate::changed_source::{CONFIG, keep, wait_until_under, with_roots};
use crate::support::{Running, Site, Vault, wait_for, wait_to_hear};

const BRIDGED: &str = "settle: 0s";

fn start(site: &Site, source: &str) -> Running {
    keep(site, CONFIG, &["web"], source);
    let daemon = site.daemon("--config certwheel.yaml");
    site.wait_until_well();
    daemon
}

fn change(site: &Site, daemon: &Running, source: &str) {
    keep(site, CONFIG, &["web"], source);
    hang_up(daemon);
}

/// Whether a leaf that was stolen is trusted under `roots`, with the help of `links`.
fn is_trusted(site: &Site, roots: &str, links: &str) -> bool {
    let verify = format!("openssl verify -CAfile {roots} -untrusted {links} stolen.crt");
    site.sh(&verify).code == Some(0)
}

/// Keeps the present chain as `stolen.crt`, and declares an emergency that nothing meets yet.
fn leak(site: &Site) {
    site.write("stolen.crt", site.read("web/tls.crt"));
    site.certwheel("ca rotate --emergency --timeout 1s")
        .exits(1)
        .says("still trusts a leaked root");
    site.certwheel("ca rotate --plan").exits(1).says("leaked");
}

/// The source `unsound` is refused, and `sound`, under the root `third`, then ends the emergency.
fn assert_only_the_sound_source_will_do(site: &Site, daemon: &Running, unsound: &str, sound: &str) {
    change(site, daemon, unsound);
    wait_to_hear(site, "status", "a key that has leaked can sign").exits(1);
    site.certwheel("ca status").exits(1).says("emergency");

    change(site, daemon, sound);
    wait_until_under(site, &["web"], "third");
    site.wait_until_well();
    assert!(!is_trusted(site, "web/ca.crt", "stolen.crt"));
}

#[test]
fn a_root_that_is_made_anew_for_the_leaked_key_is_refused() {
    let site = with_roots();
    site.sh("cp old.key again.key && openssl req -x509 -key old.key -subj /CN=old -out again.crt")
        .ok();
    let daemon = start(&site, &own("old", QUICK));
    leak(&site);
    assert!(is_trusted(&site, "again.crt", "stolen.crt"));
    assert_only_the_sound_source_will_do(
        &site,
        &daemon,
        &own("again", QUICK),
        &own("third", QUICK),
    );
}

#[test]
fn an_emergency_does_not_end_with_a_change_to_the_same_key_that_had_begun() {
    let site = with_roots();
    site.sh("cp old.key again.key && openssl req -x509 -key old.key -subj /CN=old -out again.crt")
        .ok();
    let daemon = start(&site, &own("old", QUICK));
    change(&site, &daemon, &own("again", "settle: 1h"));
    wait_for("the change to begin", || {
        ca_status(&site, "web")["stage"] == "Spreading"
    });
    leak(&site);
    site.certwheel("status").exits(1).says("has leaked");

    change(&site, &daemon, &own("third", QUICK));
    wait_until_under(&site, &["web"], "third");
    site.wait_until_well();
    assert!(!is_trusted(&site, "web/ca.crt", "stolen.crt"));
}

#[test]
fn the_leaked_intermediate_is_refused_under_a_new_root_too() {
    let site = with_roots();
    site.openssl_ca("issuing", Some("old"), 60);
    site.sh(
        "cp issuing.key again.key && openssl req -x509 -key issuing.key -subj /CN=issuing \
             -CA new.crt -CAkey new.key -out again.crt",
    )
    .ok();
    let daemon = start(&site, &own("issuing", &format!("ca: old.crt, {QUICK}")));
    leak(&site);
    assert!(is_trusted(&site, "new.crt", "again.crt"));
    assert_only_the_sound_source_will_do(
        &site,
        &daemon,
        &own("again", &format!("ca: new.crt, {QUICK}")),
        &own("third", QUICK),
    );
}

#[test]
fn the_root_that_bridged_the_leaked_one_is_neither_taken_back_nor_kept_from_a_list() {
    let site = with_roots();
    site.sh("cat old.crt third.crt >both.crt").ok();
    let daemon = start(&site, &own("old", BRIDGED));
    change(&site, &daemon, &own("new", BRIDGED));
    wait_until_under(&site, &["web"], "new");
    leak(&site);
    assert!(is_trusted(&site, "old.crt", "stolen.crt"));
    assert_only_the_sound_source_will_do(
        &site,
        &daemon,
        &own("old", BRIDGED),
        &own("third", &format!("ca: both.crt, {BRIDGED}")),
    );
}

#[test]
fn an_emergency_asks_vault_for_its_new_root_until_that_signs() {
    let site = Site::new();
    let vault = Vault::start(&site, "127.0.0.1");
    site.write("token", vault.token(""));
    let daemon = start(&site, &vault_at(&vault.url));
    leak(&site);

    let mut emergency = site.start("certwheel ca rotate --emergency --timeout 40s");
    emergency.wait_for_log("counts as leaked");
    // Vault still lists the leaked root, and an ordinary look at it is a minute away.
    list_next_root(&vault);
    vault.call("pki/root/replace", r#"{"default": "next"}"#);
    assert!(emergency.wait().success());
    assert_eq!(roots(&site, "web/ca.crt"), ["next"]);
    assert!(!is_trusted(&site, "web/ca.crt", "stolen.crt"));
    drop(daemon);
}

#[test]
fn a_certificate_that_keeps_the_leaked_source_is_named_with_its_cure() {
    let site = with_roots();
    keep(&site, "other.yaml", &["other"], &own("old", QUICK));
    let _other = site.daemon("--config other.yaml");
    let daemon = start(&site, &own("old", QUICK));
    change(&site, &daemon, &own("new", QUICK));
    wait_for("the change to begin", || {
        ca_status(&site, "web")["stage"] == "Spreading"
    });
    site.certwheel("ca rotate --emergency --timeout 2s --of web")
        .exits(1)
        .says("other lacks a change of its own source")
        .says("only as it starts: web.");
}

#[test]
fn a_new_certificate_in_the_same_state_gets_no_leaf_under_the_leaked_root() {
    let site = with_roots();
    let daemon = start(&site, &own("old", QUICK));
    leak(&site);
    change(&site, &daemon, &own("new", QUICK));
    wait_until_under(&site, &["web"], "new");
    site.wait_until_well();

    keep(&site, "late.yaml", &["late"], &own("old", QUICK));
    site.certwheel("run --once --config late.yaml")
        .exits(1)
        .says("a key that has leaked can sign");
    assert_eq!(leaf(&site, "late"), None);
}

/// A second certificate, whose `run` is stopped, holds `Spreading`.
#[test]
fn a_command_that_waits_fails_if_its_rotation_is_aborted() {
    for (source, flag) in [
        (built_in(QUICK), "--emergency --timeout 1h"),
        (own("old", QUICK), "--emergency --timeout 1h"),
        (built_in(QUICK), "--wait"),
        (own("old", QUICK), "--wait"),
    ] {
        let site = with_roots();
        keep(&site, "other.yaml", &["other"], &source);
        site.certwheel("run --once --config other.yaml").ok();
        let daemon = start(&site, &source);
        if source != built_in(QUICK) {
            change(&site, &daemon, &own("new", QUICK));
            wait_for("the change to begin", || {
                ca_status(&site, "web")["stage"] == "Spreading"
            });
        }
        let mut waiting = site.start(&format!("certwheel ca rotate {flag} --of web"));
        waiting.wait_for_log("other lacks");
        site.certwheel("ca rotate --abort").ok();
        assert_eq!(waiting.wait().code(), Some(1), "{source} {flag}");
        assert!(waiting.log().contains("aborted"), "{}", waiting.log());
    }
}

#[test]
fn an_emergency_of_the_ca_that_is_being_left_hurries_the_move() {
    let site = with_roots();
    keep(&site, "other.yaml", &["other"], &own("old", QUICK));
    site.certwheel("run --once --config other.yaml").ok();
    let daemon = start(&site, &own("old", QUICK));
    site.write("stolen.crt", site.read("web/tls.crt"));
    change(&site, &daemon, &own("new", "settle: 1h"));
    wait_for("the change to begin", || {
        ca_status(&site, "web")["stage"] == "Spreading"
    });
    site.certwheel("ca rotate --emergency --timeout 2s --of other")
        .exits(1)
        .says("other lacks");
    wait_until_under(&site, &["web"], "new");
    assert!(!is_trusted(&site, "web/ca.crt", "stolen.crt"));
}
