//! The `hooks` folder.

use crate::support::{Site, wait_for};

const FLAGS: &str = "run localhost --hooks hooks --once";

#[test]
fn hooks_run_around_bootstrap_and_renewal_however_they_were_saved() {
    let site = Site::new();
    let note = |name: &str| {
        format!("test -e $CERTWHEEL_CERT && has=1\necho {name} $CERTWHEEL_REASON $has >>calls\n")
    };
    site.write("hooks/pre-bootstrap", note("pre-bootstrap"));
    site.write(
        "hooks/post-bootstrap.sh",
        format!("#!/usr/bin/env sh\n{}", note("post-bootstrap")),
    );
    site.write(
        "hooks/pre-renew.sh",
        format!("\u{feff}#!/bin/sh -u\nhas=\n{}", note("pre-renew")).replace('\n', "\r\n"),
    );
    site.write(
        "hooks/renewal.sh",
        format!("#!/bin/sh\n{}", note("post-renew")),
    );
    site.sh(&format!(
        "chmod +x hooks/*ew*; certwheel {FLAGS} && certwheel {FLAGS} && certwheel renew && certwheel {FLAGS}"
    ))
    .ok();
    assert_eq!(
        site.read("calls"),
        "pre-bootstrap bootstrap\npost-bootstrap bootstrap 1\npre-renew requested 1\npost-renew requested 1\n"
    );
}

#[test]
fn the_examples_failing_pre_hook_holds_a_renewal() {
    let site = Site::from_example("hooks");
    site.once().ok();
    let first = site.leaf();
    site.sh("touch frozen && certwheel renew").ok();
    site.once().exits(1).says("a change freeze is on");
    assert_eq!(site.leaf(), first);
    site.sh("rm frozen").ok();
    site.once().ok();
    assert!(site.leaf() != first && site.read("renewals.log").starts_with("app: requested: /"));
}

#[test]
fn a_failing_pre_hook_gives_way_in_the_last_tenth() {
    let site = Site::new();
    site.write("hooks/pre-renew", "exit 1");
    let _daemon = site.daemon("localhost --hooks hooks --lifetime 5s");
    let first = site.leaf().unwrap();
    wait_for("the renewal", || site.leaf().unwrap() != first);
    // Certificates count in whole seconds, and the usual renewal would have come two earlier.
    assert!(
        site.leaf()
            .unwrap()
            .not_after()
            .duration_since(first.not_after())
            .as_secs()
            >= 4
    );
}

#[test]
fn bootstrap_and_renew_hooks_take_the_sources_place() {
    let script = |name: &str| {
        format!(
            "openssl req -x509 -newkey ed25519 -nodes -subj /CN={name} -keyout $CERTWHEEL_KEY -out $CERTWHEEL_CERT"
        )
    };
    for (hooks, subjects) in [
        (&["bootstrap", "renew"][..], ["bootstrap", "renew"]),
        (&["bootstrap"], ["bootstrap", "localhost"]),
        (&["renew"], ["localhost", "renew"]),
    ] {
        let site = Site::new();
        hooks
            .iter()
            .for_each(|hook| site.write(&format!("hooks/{hook}"), script(hook)));
        for subject in subjects {
            site.sh(&format!(
                "certwheel {FLAGS} && certwheel {FLAGS} && certwheel status && certwheel renew"
            ))
            .ok();
            assert_eq!(
                site.whole_set("tls").pair.leaf().title(),
                format!("CN={subject}"),
                "{hooks:?}"
            );
        }
    }
}
