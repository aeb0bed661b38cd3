//! Renewal information sets the schedule.

use certwheel_core::time::{DAY, Timestamp, TimestampExt};
use serde_json::{Value, json};

use super::{LISTENER, NEW_ORDER, World, refusal};
use crate::support::wait_for;

const INFO: &str = "/renewalInfo/";
const WHY: &str = "https://example.test/incident";

fn answer(from_days: i32, to_days: i32) -> Value {
    let at = |days: i32| Timestamp::now().plus(DAY * days).whole();
    json!({"suggestedWindow": {"start": at(from_days), "end": at(to_days)}, "explanationURL": WHY})
}

fn days_to_renewal(world: &World) -> i64 {
    let at: Timestamp = serde_json::from_value(world.status()["renewalTime"].take()).unwrap();
    at.duration_since(Timestamp::now()).as_hours() / 24
}

/// It takes a minute, the shortest pause between two questions.
#[test]
fn a_mass_revocation_is_followed_with_nobody_acting() {
    let world = World::new();
    let mut calm = answer(60, 62);
    calm["explanationURL"].take();
    world.set_rules(
        json!([{"path": INFO, "status": 200, "headers": {"retry-after": "1"}, "body": calm}]),
    );
    let (daemon, _nginx) = world.daemon_and_nginx();
    wait_for("the first question", || world.count(INFO) == 1);
    world.set_rules(json!([]));
    let first = world.leaf().unwrap();
    let call = json!({"Certificate": first.to_pem(), "ARIResponse": answer(-2, -1).to_string()});
    world
        .pebble
        .manage(&world, "set-renewal-info/", Some(&call));

    daemon.wait_for_log(WHY);
    wait_for("the new leaf", || {
        world.leaf().is_some_and(|it| it != first)
    });
    world.wait_for_status(
        "fingerprint",
        &world.leaf().unwrap().fingerprint().to_string(),
    );
    world.wait_until_well();
    wait_for("the explanation", || {
        world.certwheel("status").has("replaced a certificate")
    });
    world.certwheel("status").ok().says(WHY).says("verified");
    let orders = world.requests(NEW_ORDER);
    let last = orders.last().unwrap();
    assert!(last["status"] == 201 && last["payload"].as_str().unwrap().contains("replaces"));
    assert_eq!((world.count(NEW_ORDER), world.count(INFO)), (2, 3));
}

#[test]
fn the_window_replaces_the_default_and_only_hastens_a_setting() {
    let world = World::new();
    for (window, more, days) in [
        ((70, 71), "renewAt: 60%-70%", 69..=70),
        ((70, 71), "renewAt: 50%", 44..=45),
        ((10, 11), "renewAt: 50%", 9..=10),
        ((200, 201), "minProof: assumed", 80..=81),
        // A window that ends before it starts is ignored.
        ((11, 10), "minProof: assumed", 53..=63),
    ] {
        world.sh("rm -rf state").ok();
        world.set_rules(json!([{"path": INFO, "status": 200, "body": answer(window.0, window.1)}]));
        world.describe("example.test", LISTENER, &[more]);
        world.once().ok();
        assert!(days.contains(&days_to_renewal(&world)), "{window:?} {more}");
    }
    world.certwheel("status").ok().says("ends before it starts");
    world.once().ok();
    assert_eq!((world.count(NEW_ORDER), world.count(INFO)), (1, 5));
}

#[test]
fn a_ca_that_wants_every_leaf_renewed_at_once_gets_three_orders() {
    let world = World::new();
    world.set_rules(json!([{"path": INFO, "status": 200, "body": answer(-2, -1)}]));
    world.describe("example.test", LISTENER, &[]);
    let _daemon = world.daemon("--config certwheel.yaml");
    world.wait_for_fault("3 leaves in quick succession");
    assert_eq!(world.count(NEW_ORDER), 3);
}

/// Field case R76.
#[test]
fn a_refused_replaces_is_left_out_at_once() {
    let world = World::new();
    world.describe("example.test", LISTENER, &[]);
    world.once().ok();
    let renew = || {
        let before = (world.leaf(), world.requests(NEW_ORDER).len());
        world.certwheel("renew").ok();
        assert!(!world.once().ok().has("WARN"));
        assert_ne!(world.leaf(), before.0);
        let has_it = |it: &Value| it["payload"].as_str().unwrap().contains("replaces");
        let orders = world.requests(NEW_ORDER).split_off(before.1);
        (orders.iter().any(has_it), has_it(orders.last().unwrap()))
    };
    assert_eq!(renew(), (true, true));

    let body = refusal("alreadyReplaced", "it has a replacement");
    world.set_rules(
        json!([{"path": NEW_ORDER, "payload": "replaces", "status": 409, "body": body}]),
    );
    assert_eq!(renew(), (true, false));

    // Pebble itself refuses the leaf of another account.
    world.set_rules(json!([]));
    world.sh("rm state/acme.*").ok();
    assert_eq!(renew(), (true, false));

    let mut directory = world
        .sh("curl -fsS https://acme-v02.api.letsencrypt.org/directory")
        .json();
    directory["renewalInfo"].take();
    world.set_rules(json!([{"path": "/directory", "status": 200, "body": directory}]));
    assert_eq!(renew(), (false, false));
}
