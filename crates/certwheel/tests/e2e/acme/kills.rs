//! A kill at each step of an order.

use rustix::process::Signal;
use serde_json::json;

use super::dns::HOOK;
use super::{FINALIZE, LISTENER, NEW_ORDER, RFC_2136, WEBROOT, World};
use crate::support::wait_for;

const STEPS: [&str; 10] = [
    "/directory",
    "/nonce-plz",
    "/sign-me-up",
    NEW_ORDER,
    "/authZ/",
    "/chalZ/",
    "/my-order/",
    FINALIZE,
    "/certZ/",
    "/renewalInfo/",
];

/// From an empty state. Something makes the file `hanging` at the step, until `release` is called.
fn kill_and_finish(world: &World, solver: &str, step: &str, release: impl Fn()) {
    world.sh("rm -rf state tls hanging requests.jsonl").ok();
    world.describe("example.test, www.example.test", solver, &[]);
    let mut daemon = world.start("certwheel run --config certwheel.yaml");
    wait_for(step, || world.path("hanging").exists());
    daemon.signal(Signal::KILL);
    daemon.wait();
    release();

    world.once().ok();
    assert_eq!(world.leaf().unwrap().names().len(), 2, "{step}");
    // Only an answer that was lost on its way costs a second order.
    let orders = if step == format!("after {NEW_ORDER}") {
        2
    } else {
        1
    };
    assert_eq!(
        (world.count(NEW_ORDER), world.count(FINALIZE)),
        (orders, 1),
        "{step}"
    );
    world.assert_nothing_left();
    assert_eq!(world.journal()["orders"], json!([]), "{step}");
}

fn kill_at_requests(world: &World, solver: &str, paths: &[&str]) {
    for path in paths {
        for moment in ["before", "after"] {
            world.set_rules(json!([{"path": path, "hang": moment}]));
            let step = format!("{moment} {path}");
            kill_and_finish(world, solver, &step, || world.set_rules(json!([])));
        }
    }
}

#[test]
fn at_each_request_with_a_webroot() {
    let world = World::new();
    world.edit("nginx.conf", "127.0.0.1:443 ssl;", "127.0.0.1:443;");
    world.edit("nginx.conf", "ssl_certificate", "# ");
    let _nginx = world.nginx();
    kill_at_requests(&world, WEBROOT, &STEPS);
}

#[test]
fn at_each_request_with_dns() {
    kill_at_requests(&World::new(), RFC_2136, &STEPS[3..]);
}

#[test]
fn the_listener_answers_again_after_a_kill() {
    let world = World::new();
    world.set_rules(json!([{"path": "/chalZ/", "hang": "before"}]));
    kill_and_finish(&world, LISTENER, "the challenge", || {
        world.set_rules(json!([]))
    });
}

#[test]
fn while_a_record_is_added_or_removed() {
    let world = World::new();
    let hook = world.read("dns-hook");
    // It ends with its parent, which a kill leaves no time to end it.
    let hang = "touch hanging; while kill -0 $PPID; do sleep 0.1; done";
    for action in ["add", "remove"] {
        world.write(
            "dns-hook",
            format!("{hook}if [ $CERTWHEEL_ACTION = {action} ]; then {hang}; fi\n"),
        );
        let release = || {
            drop(
                world
                    .sh("head -n -1 dns-hook >next && mv next dns-hook")
                    .ok(),
            )
        };
        kill_and_finish(&world, HOOK, action, release);
    }
}

#[test]
fn a_leaf_that_could_not_be_stored_is_fetched_again_and_not_ordered_again() {
    let world = World::new();
    world.describe("example.test", LISTENER, &[]);
    world.edit("certwheel.yaml", "dir: tls", "dir: tls, owner: '1:1'");
    for _ in 0..3 {
        let unable = "setpriv --bounding-set -chown certwheel run --config certwheel.yaml --once";
        world.sh(unable).exits(1).says("may not give files");
    }
    world.once().ok();
    assert_eq!((world.count(NEW_ORDER), world.count(FINALIZE)), (1, 1));
    world.assert_nothing_left();
}

#[test]
fn an_order_that_is_taken_up_after_its_deadline_is_finished() {
    let world = World::new();
    world.set_rules(json!([{"path": "/chalZ/", "status": 502}]));
    world.describe("example.test", LISTENER, &[]);
    let mut daemon = world.start("certwheel run --config certwheel.yaml");
    world.wait_for_fault("502 Bad Gateway");
    daemon.stop();
    let mut record = world.sh("cat state/cert.*").json();
    for key in ["since", "until"] {
        record["pending"][key] = "2020-01-01T00:00:00Z".into();
    }
    world.write("record", record.to_string());
    world.sh("cp record state/cert.*").ok();
    world.set_rules(json!([]));
    assert!(!world.once().ok().has("WARN"));
    assert_eq!(world.count(NEW_ORDER), 1);
}

#[test]
fn another_directory_in_the_middle_of_an_order_leaves_no_record() {
    let world = World::new();
    world.describe("example.test", &format!("{RFC_2136}, wait: 1h"), &[]);
    world.edit("certwheel.yaml", "letsencrypt", "letsencrypt-staging");
    let mut daemon = world.start("certwheel run --config certwheel.yaml");
    world.wait_for_fault("its challenges to spread");
    daemon.stop();
    assert_eq!(world.bind.texts(&world).len(), 1);
    world.describe("example.test", RFC_2136, &[]);
    world.once().ok();
    world.assert_nothing_left();
}

#[test]
fn an_order_whose_record_is_lost_does_not_hold_up_the_next() {
    let world = World::new();
    world.set_rules(json!([{"path": "/chalZ/", "status": 502}]));
    world.describe("example.test", LISTENER, &[]);
    let _daemon = world.start("certwheel run --config certwheel.yaml");
    // A pass that is under way may write the record again.
    for _ in 0..3 {
        world.wait_for_fault("502 Bad Gateway");
        world.sh("rm state/cert.*").ok();
    }
    world.set_rules(json!([]));
    world.wait_until_well();
    world.assert_nothing_left();
}
