//! `renew --revoke`.

use certwheel_core::record::Part;
use certwheel_core::standing::Trouble;

use super::{LISTENER, WEBROOT, World};
use crate::troubles::{Row, check};

#[test]
fn the_old_leaf_is_revoked_only_once_the_new_one_is_served() {
    let world = World::new();
    let more = [
        "reload: [{exec: {command: 'test ! -e broken && kill -HUP $(cat nginx.pid)'}}]",
        "verify: [{address: '127.0.0.1:443'}]",
    ];
    world.once().ok();
    world.describe("example.test", WEBROOT, &more);
    let _nginx = world.nginx();
    let mut daemon = world.start("certwheel run --config certwheel.yaml");
    world.wait_until_well();
    let traffic = world.traffic("example.test");
    let first = world.leaf().unwrap();

    world.sh("touch broken && certwheel renew --revoke").ok();
    world.wait_for_status("state", "stale");
    daemon.stop();
    world.once().exits(1);
    world.certwheel("status").says("is not revoked yet");
    assert!(!world.pebble.has_revoked(&world, &first));

    world.sh("rm broken").ok();
    let daemon = world.start("certwheel run --config certwheel.yaml");
    daemon.wait_for_log(&format!("revoked {}", first.fingerprint().short()));
    let second = world.leaf().unwrap();
    assert!(world.pebble.has_revoked(&world, &first) && !world.pebble.has_revoked(&world, &second));
    assert_ne!(first.public_key_der(), second.public_key_der());
    world.certwheel("rollback").exits(1);

    world
        .certwheel("renew --revoke --wait")
        .ok()
        .says("(verified)")
        .says("is revoked");
    assert!(world.pebble.has_revoked(&world, &second));
    traffic.wait_to_see(&world.leaf().unwrap());
    traffic.assert_none_failed(30);
}

#[test]
fn it_is_refused_where_nothing_could_prove_it_or_revoke_it() {
    let world = World::new();
    world.describe("example.test", LISTENER, &[]);
    world.once().ok();
    world
        .certwheel("renew --revoke")
        .exits(1)
        .says("add `verify`");
    world.certwheel("run own.test --out own --once").ok();
    world
        .certwheel("renew --revoke")
        .exits(2)
        .says("for one certificate");
    world
        .certwheel("renew own.test --revoke")
        .exits(1)
        .says("only a certificate from an ACME CA");
}

#[test]
fn a_failure_shows_in_status_a_metric_and_a_notification() {
    let world = World::new();
    let row = Row {
        prepare: "true",
        config: &[
            "names: [example.test]",
            "source: {acme: {directory: letsencrypt, agreeToTerms: true, solver: {http: {}}}}",
            "verify: [{exec: {command: 'true'}}]",
        ],
        cause: r#"until grep -q renewalInfo state/cert.*; do sleep 0.1; done
                  echo '[{"path": "/revoke-cert", "status": 403}]' >next && mv next rules.json && certwheel renew --revoke"#,
        mend: "echo [] >next && mv next rules.json",
    };
    check(&world, Trouble::Fault(Part::Revocation), &row);
}
