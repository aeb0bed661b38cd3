//! The cases of `scripts/matrix` that differ in kind. The script alone runs them all.

use std::process::Command;

use crate::support::seats::take_seat;
use crate::support::{CERTWHEEL, Ran};

#[track_caller]
fn passes(case: &str) {
    take_seat();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/matrix");
    Ran::of(Command::new(script).arg(case).env("CERTWHEEL", CERTWHEEL)).ok();
}

#[test]
fn postgres_names_each_new_root_after_a_signal() {
    passes("postgres/recipe/no-bridge");
}

#[test]
fn redis_names_no_root_and_is_proven_by_probes() {
    passes("redis/recipe/bridge");
}

#[test]
fn java_follows_three_rotations_as_a_restarted_child() {
    passes("java/recipe/no-bridge");
}

#[test]
fn mosquitto_is_restarted_when_it_refuses_a_new_root() {
    passes("mosquitto/recipe/no-bridge");
}

#[test]
fn mosquitto_with_only_a_signal_holds_the_rotation() {
    passes("mosquitto/partial/no-bridge");
}

/// etcd comes with the cluster's programs.
#[test]
fn the_clusters_etcd_holds_the_rotation_though_the_bridge_would_hide_it() {
    passes("etcd/partial/bridge");
}
