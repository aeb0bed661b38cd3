//! Sparing the CA. Pebble has no rate limits, so the front makes those answers.

use certwheel_core::time::Timestamp;
use serde_json::json;

use super::{FINALIZE, LISTENER, NEW_ORDER, World, refusal};
use crate::support::wait_for;

#[test]
fn a_rate_limit_outlasts_restarts_and_renew_and_holds_up_no_other_name() {
    let world = World::new();
    let body = refusal("rateLimited", "too many certificates already issued");
    let rule = json!({"path": NEW_ORDER, "payload": "limited.", "status": 429, "headers": {"retry-after": "3600"}, "body": body});
    world.set_rules(json!([rule]));
    world.describe("limited.example.test", LISTENER, &[]);
    for _ in 0..3 {
        world
            .once()
            .exits(1)
            .says("too many certificates")
            .says("asks to be left alone until");
        world.certwheel("renew").ok();
    }
    world.fault_of_a_fresh_run("too many certificates");
    assert_eq!(world.requests(NEW_ORDER).len(), 1);
    world.describe("example.test", LISTENER, &[]);
    world.once().ok();
}

#[test]
fn an_overloaded_ca_is_left_alone_until_the_date_that_it_names() {
    let world = World::new();
    world.describe("example.test", LISTENER, &[]);
    world.once().ok();
    let until = Timestamp::from_second(Timestamp::now().as_second() + 8).unwrap();
    let date = until.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string();
    world.set_rules(json!([{"path": FINALIZE, "status": 503, "headers": {"retry-after": date}}]));
    world.certwheel("renew").ok();
    let mut daemon = world.start("certwheel run --config certwheel.yaml");
    wait_for("the pause", || world.journal()["pauses"][0].is_object());
    world.set_rules(json!([]));
    daemon.stop();
    world.once().ok();
    assert!(world.leaf().unwrap().not_before() >= until);
    assert_eq!(world.count(NEW_ORDER), 2);
}

#[test]
fn an_order_goes_on_through_an_outage() {
    let world = World::new();
    world.describe("example.test", LISTENER, &[]);
    world.set_rules(json!([{"path": "/chalZ/", "status": 502}, {"path": "/certZ/", "status": 500, "body": refusal("serverInternal", "oops")}]));
    let daemon = world.start("certwheel run --config certwheel.yaml");
    world.wait_for_fault("502 Bad Gateway");
    world.set_rules(
        json!([{"path": "/certZ/", "status": 500, "body": refusal("serverInternal", "oops")}]),
    );
    world.wait_for_fault("oops");
    world.set_rules(json!([]));
    daemon.wait_for_log("is valid until");
    assert_eq!((world.count(NEW_ORDER), world.count("/sign-me-up")), (1, 1));
}

#[test]
fn a_ca_that_is_away_is_no_fault_while_nothing_is_due() {
    let world = World::new();
    world.describe("example.test", LISTENER, &[]);
    world.once().ok();
    let before = world.requests("/").len();
    world.set_rules(json!([{"path": "/", "status": 502}]));
    world.once().ok();
    assert_eq!(world.requests("/").len(), before);
}

#[test]
fn a_lost_state_orders_nothing_while_the_stored_certificate_is_fit() {
    let world = World::new();
    world.describe("example.test", LISTENER, &[]);
    world.once().ok();
    let first = world.leaf();
    for _ in 0..3 {
        world.sh("rm -r state").ok();
        world.once().ok();
    }
    assert_eq!((world.leaf(), world.count(NEW_ORDER)), (first, 1));

    world
        .sh("rm -r state tls && certwheel run example.test --once && rm -r state")
        .ok();
    world.once().ok();
    assert_eq!(
        world.count(NEW_ORDER),
        2,
        "an untrusted leaf was taken over"
    );
}

#[test]
fn a_store_that_keeps_being_lost_gets_three_leaves_and_then_only_those_asked_for() {
    let world = World::new();
    world.describe("example.test", LISTENER, &[]);
    for _ in 0..3 {
        world.once().ok();
        world.sh("rm -r tls").ok();
    }
    world.once().exits(1).says("3 leaves in quick succession");
    assert_eq!(world.count(NEW_ORDER), 3);
    world.certwheel("renew").ok();
    world.once().ok();
}

#[test]
fn a_damaged_account_is_not_written_over_and_a_forgotten_one_is_registered_again() {
    let world = World::new();
    world.describe("example.test", LISTENER, &[]);
    world.once().ok();
    let key = world.journal()["key"].clone();
    world
        .sh("cp state/acme.* saved && truncate -s 40 state/acme.*")
        .ok();
    world
        .once()
        .exits(1)
        .says("it is damaged")
        .says("restore it");
    world.sh("sed 's,/my-account/,/my-account/ff,' saved | tee state/acme.* >/dev/null && certwheel renew").ok();
    world.once().exits(1).says("no longer knows the account");
    world.once().ok();
    assert_eq!(world.journal()["key"], key);
}

#[test]
fn many_certificates_share_one_account_and_one_port() {
    let world = World::new();
    let mut config = String::from("version: 1\ncertificates:\n");
    for index in 0..20 {
        // Each name twice, as for an RSA and an ECDSA certificate.
        config += &format!(
            "  c{index}: {{names: [n{}.example.test], store: [{{files: {{dir: tls/{index}}}}}], \
             source: {{acme: {{directory: letsencrypt, agreeToTerms: true, {LISTENER}}}}}}}\n",
            index / 2
        );
    }
    world.write("certwheel.yaml", config);
    world.once().ok();
    assert_eq!((world.count("/sign-me-up"), world.count(FINALIZE)), (1, 20));
    world.assert_nothing_left();
}

/// As Let's Encrypt answers when it was told before, and when a replica of it is behind.
#[test]
fn a_conflict_or_a_passing_404_does_not_end_an_order() {
    let world = World::new();
    world.describe("example.test", LISTENER, &[]);
    for (path, status) in [
        ("/chalZ/", 409),
        ("/authZ/", 404),
        ("/chalZ/", 404),
        ("/my-order/", 404),
        ("/certZ/", 404),
    ] {
        world.sh("rm -rf tls state requests.jsonl").ok();
        let body = refusal(
            if status == 409 {
                "conflict"
            } else {
                "malformed"
            },
            "not now",
        );
        world.set_rules(
            json!([{"path": path, "status": status, "body": body, "passOn": status == 409}]),
        );
        let daemon = world.start("certwheel run --config certwheel.yaml");
        wait_for(path, || {
            world.requests(path).iter().any(|it| it["status"] == status)
        });
        world.set_rules(json!([]));
        daemon.wait_for_log("is valid until");
        assert_eq!(
            (world.count(NEW_ORDER), daemon.count("WARN")),
            (1, 0),
            "{path}"
        );
    }
}

#[test]
fn the_link_that_ends_a_pause_is_shown() {
    let world = World::new();
    let link = format!(
        "https://portal.example.test/unpause?jwt={}",
        "aB3".repeat(200)
    );
    let body = refusal(
        "rateLimited",
        &format!("Your account is paused. Please visit: {link}"),
    );
    world.set_rules(json!([{"path": NEW_ORDER, "status": 429, "body": body}]));
    world.describe("example.test", LISTENER, &[]);
    world.once().exits(1).says(&link);
    world.once().exits(1);
    assert_eq!(world.requests(NEW_ORDER).len(), 1);
}
