//! `renew --revoke`.

use certwheel_core::record::Part;
use certwheel_core::standing::Trouble;

use super::{LISTENER, WEBROOT, World};
use crate::support::wait_for;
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

#[test]
fn a_name_that_nginx_serves_from_other_files_is_not_green_and_holds_the_revocation() {
    let world = World::new();
    let more = [
        "reload: [{exec: {command: 'kill -HUP $(cat nginx.pid)'}}]",
        "verify: [{address: '127.0.0.1:443'}]",
    ];
    let names = "example.test, www.example.test";
    world.describe("www.example.test", LISTENER, &[]);
    world.once().ok();
    world.sh("cp -rL tls own").ok();
    world.describe(names, LISTENER, &[]);
    world.once().ok();
    world.sh("cp -rL tls copy").ok();
    world.describe(names, WEBROOT, &more);
    let block = "server { listen 127.0.0.1:443 ssl; server_name www.example.test; \
                 ssl_certificate copy/tls.crt; ssl_certificate_key copy/tls.key; }";
    let last = "return 200 \"hello\\n\"; }\n    }";
    world.edit("nginx.conf", last, &format!("{last} {block}"));
    let _nginx = world.nginx();
    let daemon = world.start("certwheel run --config certwheel.yaml");
    world.wait_for_status("proof", "verified");
    let first = world.leaf().unwrap();
    let says = |words: &str| wait_for(words, || world.certwheel("status").has(words));

    world.certwheel("renew --revoke").ok();
    says("asked for www.example.test, serves");
    world.certwheel("status").exits(1);
    assert!(!world.pebble.has_revoked(&world, &first));

    // A sound certificate of its own is no fault.
    world
        .sh("sed -i s,copy/,own/,g nginx.conf && kill -HUP $(cat nginx.pid)")
        .ok();
    daemon.wait_for_log(&format!("revoked {}", first.fingerprint().short()));
    world.wait_until_well();

    world
        .sh("sed -i 's,ssl_certificate own.*key;,ssl_reject_handshake on;,' nginx.conf")
        .ok();
    world.certwheel("renew").ok();
    says("no handshake with a certificate for that name");
}
