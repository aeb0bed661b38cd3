//! A state folder that is lost, replaced, full or shared, and folders that are taken over.

use rustix::process::Signal;

use crate::support::{Site, wait_for};

const QUICK: [&str; 4] = [
    "names: [localhost]",
    "store: [{files: {dir: tls}}]",
    "source: {ca: {settle: 0s}}",
    "minProof: assumed",
];

#[test]
fn no_ca_is_made_beside_the_store_of_one_that_was_lost() {
    let site = Site::new();
    site.config(&QUICK);
    site.once().ok();
    site.sh("mv state/ca.json backup && rm -r state").ok();
    site.edit(
        "certwheel.yaml",
        "certificates:",
        "certificates:\n  a-new: {names: [new.test], store: [{files: {dir: a-new}}]}",
    );
    site.once()
        .exits(1)
        .says("by the store of web: the CA is missing")
        .says("certwheel ca recover");
    assert!(!site.path("state/ca.json").exists() && !site.path("a-new/tls.crt").exists());
    site.sh("mv backup state/ca.json").ok();
    site.once().ok();
    assert_eq!(site.whole_set("a-new").bundle, site.whole_set("tls").bundle);
}

#[test]
fn a_consumer_whose_record_is_deleted_holds_each_stage_until_it_is_back_or_its_leaf_has_ended() {
    let site = Site::new();
    site.config(&QUICK);
    let late = "run late.test --out late --min-proof assumed --once";
    site.once().ok();
    site.certwheel(late).ok();
    site.certwheel("ca rotate").ok();
    for stage in ["Spreading", "Reissuing"] {
        site.sh("rm state/cert.late-*").ok();
        site.once().ok();
        site.certwheel("ca status")
            .exits(1)
            .says(stage)
            .says("late.test lacks a record");
        site.certwheel("status").exits(1).says("its record is lost");
        if stage == "Spreading" {
            site.certwheel(late).ok();
        }
    }
    site.certwheel("forget late.test").ok();
    site.once().ok();
    site.certwheel("ca status")
        .exits(1)
        .says("Reissuing")
        .says("its last leaf is being waited out");
}

#[test]
fn a_replaced_state_folder_never_gives_two_writers() {
    let site = Site::new();
    let first = site.daemon("first.test");
    site.wait_until_well();
    let replace = "cp -a state copy && mv state old && mv copy state && rm -r old";
    let while_stopped = |work: &dyn Fn()| {
        first.signal(Signal::STOP);
        work();
        first.signal(Signal::CONT);
    };
    while_stopped(&|| drop(site.sh(replace).ok()));
    site.wait_until_well();
    site.certwheel("run second.test")
        .exits(2)
        .says("another running certwheel");

    // The second comes before the first has noticed.
    first.signal(Signal::STOP);
    site.sh(replace).ok();
    let second = site.daemon("second.test");
    first.signal(Signal::CONT);
    first.wait_for_log("another running certwheel");
    site.certwheel("renew --wait").ok();
    assert_eq!((first.count("stored "), second.count("stored ")), (1, 2));
}

#[test]
fn as_root_a_full_state_disk_is_named_and_told() {
    let site = Site::new();
    site.config(&[
        "names: [localhost]",
        "store: [{files: {dir: tls}}]",
        "notify: [{exec: {command: cat >>told}}]",
    ]);
    site.write(
        "case",
        "set -e; mkdir state; mount -t tmpfs -o size=256k case state
        certwheel run --config certwheel.yaml & until certwheel status; do sleep 0.1; done
        cat /dev/zero >state/filler || rm tls/tls.key
        until grep -q 'no space is left' told && certwheel status | grep 'web (state).*no space is left'; do sleep 0.1; done
        rm state/filler; until certwheel status; do sleep 0.1; done; kill $!",
    );
    assert!(site.start("unshare --mount sh case").wait().success());
    site.whole_set("tls");
}

#[test]
fn as_root_a_lack_of_inotify_watches_is_warned_of() {
    let site = Site::new();
    for limit in ["max_inotify_watches", "max_inotify_instances"] {
        let line = format!(
            "unshare -Ur sh -c 'echo 0 >/proc/sys/user/{limit} && exec certwheel run localhost'"
        );
        site.start(&line).wait_for_log("files cannot be watched");
    }
}

#[test]
fn as_root_a_second_machine_on_one_state_folder_is_refused_and_a_new_container_is_not() {
    let site = Site::new();
    let on = |machine: &str, disk: &str, flags: &str| {
        format!(
            "unshare --mount --uts sh -c 'mkdir -p tls {disk} && hostname {machine} && mount --bind {disk} tls && exec certwheel run localhost {flags}'"
        )
    };
    let mut one = site.start(&on("one", "first", ""));
    one.wait_for_log("is valid until");
    site.sh(&on("two", "second", "--once"))
        .exits(2)
        .says("would share one record");
    site.sh(&on("replica", "first", "--once")).ok();
    one.stop();
    // Nothing tells the second from a new container, until the first is back.
    site.sh(&on("two", "second", "--once")).ok();
    site.sh(&on("one", "first", "--once"))
        .exits(2)
        .says("\"two\"");
}

#[test]
fn a_key_that_others_could_read_is_warned_of_until_owner_or_mode_is_set() {
    for (mode, readers) in [("640", "group "), ("644", "every user"), ("600", "")] {
        let site = Site::new();
        site.openssl_leaf("own", None);
        site.sh(&format!(
            "mkdir tls && cp own.crt tls/tls.crt && install -m {mode} own.key tls/tls.key"
        ))
        .ok();
        let is_warned = site
            .certwheel("run localhost --once")
            .ok()
            .has("set `owner` and `mode`");
        assert_eq!(is_warned, !readers.is_empty());
        site.sh("certwheel renew && certwheel run localhost --once")
            .ok();
        let warnings = || site.status()["warnings"].to_string();
        assert!(warnings().contains(readers) && (warnings() == "[]") != is_warned);
        site.certwheel("run localhost --once --mode 0640").ok();
        assert_eq!(warnings(), "[]");
    }
}

#[test]
fn a_folder_that_is_restored_from_another_ca_is_reported_and_its_root_stays_for_its_leaf() {
    let site = Site::new();
    site.certwheel("run localhost --once").ok();
    site.certwheel("run localhost --once --out backup --state other")
        .ok();
    let (own, foreign) = (site.whole_set("tls"), site.whole_set("backup"));
    site.sh("rm -r tls && cp -a backup tls").ok();
    site.certwheel("run localhost --once")
        .ok()
        .says("from another certwheel CA");
    let moved = site.whole_set("tls");
    assert!(moved.root() == own.root() && moved.bundle.contains(&foreign.bundle[0]));
    site.certwheel("status")
        .ok()
        .says("from another certwheel CA");
    site.sh("certwheel renew && certwheel run localhost --once")
        .ok();
    wait_for("the warning to go", || {
        site.status()["warnings"][0].is_null()
    });
}
