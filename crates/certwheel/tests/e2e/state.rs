//! The stored formats, and state that is damaged, missing, restored or shared.

use certwheel_core::time::Timestamp;

use crate::support::{Site, wait_for};

fn site_with_a_certificate() -> Site {
    let site = Site::new();
    site.config(&[
        "names: [localhost]",
        "source: {ca: {settle: 0s}}",
        "minProof: assumed",
        "store: [{files: {dir: tls}}]",
    ]);
    site.once().ok();
    site
}

/// Each is an error that changes nothing, and `ca recover` is the way out.
fn assert_refused_until_recovered(site: &Site, cause: &str) {
    let (set, ca) = (site.whole_set("tls"), site.read("state/ca.json"));
    site.once()
        .exits(1)
        .says(cause)
        .says("certwheel ca recover");
    site.certwheel("status").exits(1).says(cause);
    assert_eq!(
        (site.whole_set("tls"), site.read("state/ca.json")),
        (set.clone(), ca)
    );

    site.certwheel("ca recover").ok();
    site.once().ok();
    site.certwheel("status").ok();
    assert_ne!(site.whole_set("tls").root(), set.root());
}

#[test]
fn a_damaged_ca_is_an_error_and_its_bytes_are_kept() {
    for damage in [
        "truncate -s 500",
        "truncate -s 0",
        "sed -i 's/Steady/Reissuing/'",
    ] {
        let site = site_with_a_certificate();
        site.sh(&format!(
            "{damage} state/ca.json && cp state/ca.json damaged"
        ))
        .ok();
        assert_refused_until_recovered(&site, "is damaged");
        site.sh("cmp damaged state/ca.damaged-*").ok();
    }
}

#[test]
fn a_missing_ca_is_an_error_even_if_the_whole_state_is_gone() {
    for loss in ["rm state/ca.json", "rm -r state"] {
        let site = site_with_a_certificate();
        site.sh(loss).ok();
        assert_refused_until_recovered(&site, "the CA is missing");
    }
}

#[test]
fn a_new_certificate_does_not_replace_a_missing_ca() {
    let site = site_with_a_certificate();
    site.sh("rm state/ca.json && certwheel run other.test --out other --once")
        .exits(1)
        .says("the CA is missing");
    assert!(!site.path("state/ca.json").exists());
}

#[test]
fn a_backup_from_before_a_rotation_is_not_imposed() {
    for restore in [
        "cp backup/ca.json state",
        "rm -r state && cp -a backup state",
    ] {
        let site = site_with_a_certificate();
        site.sh("cp -a state backup && certwheel ca rotate").ok();
        site.once().ok();
        site.sh(restore).ok();
        assert_refused_until_recovered(&site, "the CA is older");
    }
}

#[test]
fn a_current_backup_and_a_lost_record_need_no_recovery() {
    for loss in [
        "mv state/ca.json . && rm -r state && mkdir state && mv ca.json state",
        "truncate -s 9 state/cert.*",
    ] {
        let site = site_with_a_certificate();
        let set = site.whole_set("tls");
        site.sh(loss).ok();
        site.once().ok();
        assert_eq!(site.whole_set("tls"), set);
        site.certwheel("ca recover")
            .exits(1)
            .says("nothing to recover");
    }
}

#[test]
fn what_a_newer_release_stored_is_never_overwritten() {
    for file in [
        "state/ca.json",
        "state/cert.*",
        "tls/..data/.certwheel.json",
    ] {
        let site = site_with_a_certificate();
        site.sh(&format!(
            "sed -i 's/\"version\":1/\"version\":99/' {file} && cp {file} newer"
        ))
        .ok();
        site.once().exits(1).says("upgrade certwheel");
        site.sh(&format!("certwheel ca recover; cmp newer {file}"))
            .ok();
    }
}

/// The fixture is a CA in `Spreading`, with one consumer. Its keys protect nothing.
#[test]
fn format_1_opens_whole_and_its_rotation_goes_on() {
    let site = Site::new();
    site.config(&[
        "names: [localhost]",
        "lifetime: 90y",
        "source: {ca: {settle: 0s}}",
        "minProof: assumed",
        "store: [{files: {dir: tls}}]",
    ]);
    site.write("state/ca.json", include_str!("fixtures/v1/ca.json"));
    site.write(
        "state/cert.old.json",
        include_str!("fixtures/v1/record.json"),
    );
    for (name, content) in [
        ("tls.crt", include_str!("fixtures/v1/tls.crt")),
        ("tls.key", include_str!("fixtures/v1/tls.key")),
        ("ca.crt", include_str!("fixtures/v1/ca.crt")),
        (".certwheel.json", include_str!("fixtures/v1/stamp.json")),
    ] {
        site.write(&format!("tls/..set-1/{name}"), content);
    }
    site.sh("cd tls; chmod 755 ..set-1; chmod 644 ..set-1/*; chmod 600 ..set-1/tls.key; ln -s ..set-1 ..data; ln -s ..data/* .").ok();
    let old = site.whole_set("tls");

    let status = site.status();
    assert_eq!(
        (&status["name"], &status["fingerprint"]),
        (
            &"web".into(),
            &old.pair.leaf().fingerprint().to_string().into()
        )
    );
    let ca = site.certwheel("ca status --json").json();
    assert_eq!(
        (&ca["stage"], &ca["blockers"][0]["name"]),
        (&"Spreading".into(), &"web".into())
    );

    site.set_start_of_stage(Timestamp::now());
    site.certwheel("forget old").ok();
    let run = site
        .once()
        .ok()
        .says(&format!("stored {}", old.pair.leaf().fingerprint().short()));
    assert!(!run.has("failed"));
    let new = site.whole_set("tls");
    assert_eq!(
        new.root().unwrap().fingerprint().to_string(),
        ca["roots"][1]["fingerprint"]
    );
    assert!(
        new.pair.root(&old.bundle).is_some(),
        "the stored bridge leads to the old root"
    );
}

#[test]
fn a_second_run_with_other_settings_for_a_folder_is_refused_until_the_first_has_stopped() {
    let site = Site::new();
    let mut first = site.daemon("a.test");
    site.certwheel("run b.test --once")
        .exits(2)
        .says("another running certwheel");
    first.stop();
    site.certwheel("run b.test --once")
        .ok()
        .says("`names` changed");
    assert_eq!(
        site.certwheel("status --json").ok().json()["certificates"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn the_state_is_private_and_defaults_to_the_xdg_folder() {
    let site = Site::new();
    site.sh(
        "umask 0; unset STATE_DIRECTORY XDG_STATE_HOME; HOME=$PWD certwheel run localhost --once",
    )
    .ok();
    assert_eq!(
        site.sh("cd .local/state/certwheel && stat -c %a . ca.json")
            .stdout,
        "700\n600\n"
    );
    site.sh("unset STATE_DIRECTORY; XDG_STATE_HOME=$PWD/.local/state certwheel status")
        .ok();
}

#[test]
fn status_notices_that_nothing_keeps_a_certificate() {
    let site = Site::new();
    site.certwheel("run localhost --lifetime 5s --once").ok();
    wait_for("the expiry", || site.status()["state"] == "expired");
    site.certwheel("status")
        .exits(1)
        .says("start its `certwheel run` again");

    // R14: no file has to be deleted by hand.
    site.certwheel("run localhost --once")
        .ok()
        .says("the certificate has expired");
    site.certwheel("status").ok();
    site.sh("rm -r tls && certwheel status")
        .exits(1)
        .says("does not exist");
}

#[test]
fn a_second_run_of_an_edited_config_is_refused_until_the_first_has_read_it() {
    let site = site_with_a_certificate();
    let first = site.start("certwheel run --config certwheel.yaml");
    wait_for("its start", || site.status()["running"] == true);
    site.edit("certwheel.yaml", "localhost", "other.test");
    site.once().exits(2).says("send that one SIGHUP");
    first.signal(rustix::process::Signal::HUP);
    first.wait_for_log("is valid until");
    site.once().ok();
}

#[test]
fn two_writers_of_one_folder_that_cannot_see_each_other_are_slowed_and_reported() {
    let site = Site::new();
    let rivals = ["a", "b"].map(|name| {
        site.openssl_leaf(name, None);
        site.config(&[
            &format!("source: {{files: {{cert: {name}.crt, key: {name}.key}}}}"),
            "store: [{files: {dir: tls}}]",
        ]);
        site.sh(&format!("mv certwheel.yaml {name}.yaml")).ok();
        site.daemon(&format!("--config {name}.yaml --state state-{name}"))
    });
    wait_for("the report", || {
        rivals
            .iter()
            .any(|rival| rival.count("something keeps changing") > 0)
    });
}

#[test]
fn as_root_a_run_on_another_users_state_leaves_that_user_the_key() {
    let site = Site::new();
    let as_user = "setpriv --reuid 1234 --regid 1234 --clear-groups ./certwheel run localhost --out own/tls --state own/state --once";
    site.sh(&format!(
        "install -d -o 1234 -g 1234 own && install $(command -v certwheel) . && {as_user}"
    ))
    .ok();
    site.sh("certwheel renew --state own/state && certwheel run localhost --out own/tls --state own/state --once")
        .ok()
        .says("stored");
    assert!(!site.sh(as_user).ok().has("stored"));
    assert_eq!(site.sh("find own ! -user 1234 ! -type l").stdout, "");
    site.sh(&format!("{as_user} --owner root"))
        .exits(1)
        .says("run as root");
}

#[test]
fn as_root_another_users_status_is_not_told_to_open_the_state_folder() {
    let site = Site::new();
    site.sh("certwheel run localhost --out tls --state state --once && install $(command -v certwheel) .").ok();
    site.sh("setpriv --reuid 1234 --regid 1234 --clear-groups ./certwheel status --state state")
        .exits(1)
        .says("sudo");
}
