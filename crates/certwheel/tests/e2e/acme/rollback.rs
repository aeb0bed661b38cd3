//! `rollback` must not be green with a leaf that clients refuse.

use certwheel_core::time::{DAY, Timestamp, TimestampExt};
use serde_json::json;

use super::{LISTENER, NEW_ORDER, World};

#[test]
fn it_ends_or_is_refused_once_the_ca_wants_the_earlier_leaf_gone() {
    let world = World::new();
    world.describe("example.test", LISTENER, &[]);
    world.once().ok();
    let first = world.leaf().unwrap();
    world.certwheel("renew").ok();
    world.once().ok();
    world.certwheel("rollback").ok();
    world.once().ok();
    assert_eq!(world.leaf().unwrap(), first);

    let ago = |days: i32| Timestamp::now().plus(-DAY * days).whole();
    let window = json!({"suggestedWindow": {"start": ago(2), "end": ago(1)}});
    let call = json!({"Certificate": first.to_pem(), "ARIResponse": window.to_string()});
    world
        .pebble
        .manage(&world, "set-renewal-info/", Some(&call));
    world
        .sh(r#"sed -i -E 's/("askAt": ?")[0-9]{4}/\12000/' state/cert.*.json"#)
        .ok();
    world.once().ok();
    assert_ne!(world.leaf().unwrap(), first);
    assert_eq!(world.count(NEW_ORDER), 3);
    world
        .certwheel("rollback")
        .exits(1)
        .says("may have revoked it");
}

#[test]
fn it_is_not_green_while_the_earlier_leaf_lacks_a_name() {
    let world = World::new();
    world.describe("example.test", LISTENER, &[]);
    world.once().ok();
    world.describe("example.test, www.example.test", LISTENER, &[]);
    let _daemon = world.daemon("--config certwheel.yaml");
    world.wait_until_well();
    world.certwheel("rollback --wait").ok();
    world
        .certwheel("status")
        .exits(1)
        .says("lacks the name www.example.test");
    world.certwheel("renew --wait").ok();
    world.wait_until_well();
}
