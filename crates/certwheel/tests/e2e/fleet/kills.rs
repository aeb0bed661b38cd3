//! The hub and its hosts are killed at seeded moments of rotations.

use std::time::Duration;

use super::{Hub, Pair};
use crate::support::wait_for;

#[test]
fn nginx_fails_no_handshake_while_the_hub_and_its_hosts_are_killed() {
    let mut hub = Hub::new();
    let (traffic, mut pair) = Pair::under_traffic(&hub);
    let mut rng = fastrand::Rng::with_seed(18);
    let mut roots = Vec::new();
    for _ in 0..5 {
        hub.certwheel("ca rotate").ok();
        for _ in 0..5 {
            // The moment of the kill, not a wait for anything.
            std::thread::sleep(Duration::from_millis(rng.u64(..500)));
            match rng.usize(..3) {
                2 => hub.start_again(),
                host => pair.restart(host),
            }
        }
        hub.wait_for_stage("Steady");
        wait_for("one root", || {
            pair.app.certificates("client-tls/ca.crt").len() == 1
        });
        hub.wait_until_well();
        roots.push(pair.app.read("client-tls/ca.crt"));
    }
    traffic.assert_none_failed(500);
    roots.dedup();
    assert_eq!(roots.len(), 5);
    let status = hub.certwheel("status");
    assert!(!status.has("restored") && !status.has("two machines"));
}
