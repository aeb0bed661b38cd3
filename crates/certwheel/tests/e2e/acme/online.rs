//! `check --online`.

use rustix::process::Signal;

use super::{FINALIZE, RFC_2136, World};
use crate::support::wait_for;

const CHECK: &str = "check certwheel.yaml --online";

#[test]
fn it_orders_from_staging_and_stores_nothing() {
    let world = World::new();
    world.describe("'*.example.test'", RFC_2136, &[]);
    world.certwheel(CHECK).ok().says("the staging CA issued it");
    assert_eq!(world.count(FINALIZE), 1);
    let hosts = world
        .requests("/")
        .into_iter()
        .map(|mut it| it["host"].take());
    assert!(
        hosts
            .into_iter()
            .all(|it| it == "acme-staging-v02.api.letsencrypt.org")
    );
    assert!(!world.path("state").exists() && !world.path("tls").exists());
    assert_eq!(world.bind.texts(&world), [""; 0]);

    world.edit("certwheel.yaml", "letsencrypt", &world.pebble.directory());
    world
        .certwheel(CHECK)
        .exits(1)
        .says("give its URL as `staging`");
    world.edit(
        "certwheel.yaml",
        "agreeToTerms",
        "staging: letsencrypt-staging, agreeToTerms",
    );
    world.certwheel(CHECK).ok();
}

#[test]
fn it_fails_for_a_webroot_that_nothing_serves() {
    let world = World::new();
    world.edit(
        "certwheel.yaml",
        "agreeToTerms: true",
        "agreeToTerms: true\n        checkTimeout: 0s",
    );
    world
        .certwheel(CHECK)
        .exits(1)
        .says("http://example.test cannot be reached at 127.0.0.1");
    assert_eq!(world.sh("find www -type f").stdout, "");
}

#[test]
fn an_interrupt_removes_its_records() {
    let world = World::new();
    world.describe("example.test", &format!("{RFC_2136}, wait: 1h"), &[]);
    let mut check = world.start(&format!("certwheel {CHECK}"));
    wait_for("the record", || world.bind.texts(&world).len() == 1);
    check.signal(Signal::INT);
    assert_eq!(check.wait().code(), Some(1));
    assert_eq!(world.bind.texts(&world), [""; 0]);
}
