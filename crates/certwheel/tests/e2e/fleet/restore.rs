//! A hub that has lost some of what it knew opens no gate early.

use certwheel_core::time::{DAY, Timestamp, TimestampExt};

use super::devices::make_request;
use super::{Hub, IDLE};
use crate::support::wait_for;

#[test]
fn a_hub_that_is_restored_from_a_copy_waits_for_the_hosts_that_it_has_never_heard_of() {
    let mut hub = Hub::new();
    let db1 = hub.host("db1", "db1");
    let cron = || db1.certwheel(&format!("run db1 {IDLE} --once")).ok();
    cron();
    hub.sh("tar -cf backup.tar state").ok();
    let (_daemon, late) = hub.idle_host("late");
    hub.kill();
    hub.sh("rm -r state && tar -xf backup.tar").ok();
    hub.certwheel("ca rotate")
        .ok()
        .says("backup lacks the hosts and devices");
    hub.start_again();
    hub.certwheel("status").says("the hub's state was restored");
    cron();
    hub.wait_for_blockers("Spreading", &["backup"]);

    late.wait_for_fault("restored from a backup");
    late.certwheel(&format!("join {}", hub.invite("late"))).ok();
    wait_for("the new root", || {
        late.certificates("tls/ca.crt").len() == 2
    });
    hub.certwheel("ca waive backup").ok();
    hub.wait_for_blockers("Reissuing", &["db1/db1"]);
}

#[test]
fn only_a_person_ends_the_doubt_since_a_leaf_after_the_backup_may_last_any_time() {
    let mut hub = Hub::new();
    make_request(&hub, "-subj /CN=printer");
    hub.certwheel("sign device.csr --name brief --lifetime 10s")
        .ok();
    hub.certwheel("forget device/brief").ok();
    hub.sh("tar -cf backup.tar state").ok();
    hub.certwheel("sign device.csr").ok();
    hub.kill();
    hub.sh("rm -r state && tar -xf backup.tar").ok();
    hub.start_again();
    hub.certwheel("ca rotate").ok();
    let until = hub.certwheel("ca status --json").json()["blockers"][0]["until"].take();
    let until: Timestamp = serde_json::from_value(until).unwrap();
    assert!(until > Timestamp::now().plus(DAY * 6), "{until}");

    hub.certwheel("ca rotate --abort").ok();
    hub.wait_for_stage("Steady");
    hub.certwheel("ca waive backup").ok();
    hub.start_again();
    assert!(!hub.certwheel("status").has("restored"));
    hub.certwheel("ca rotate --wait").ok();
}

/// A snapshot of the whole machine brings back even the times of its files.
#[test]
fn a_host_that_has_heard_of_a_later_state_shows_the_hub_that_it_was_restored() {
    let mut hub = Hub::new();
    let (_daemon, _db1) = hub.idle_host("db1");
    hub.start_again();
    hub.wait_for_state("db1/db1", "ok");
    assert!(!hub.certwheel("status").has("restored"));
    let mut snapshot = hub.sh("cat state/hub.json").json();
    snapshot["mark"].take();
    let _late = hub.host("late", "late");
    hub.certwheel("renew host/db1 --wait").ok();
    hub.kill();
    hub.sh("rm state/host.late.json state/.host.late").ok();
    hub.write("state/hub.json", snapshot.to_string());
    hub.start_again();
    hub.process()
        .wait_for_log("host/db1 has seen a later state");
    hub.certwheel("ca rotate").ok();
    hub.wait_for_blockers("Spreading", &["backup"]);
}

#[test]
fn hosts_refuse_a_ca_that_went_back_until_it_is_recovered() {
    let mut hub = Hub::new();
    let (_daemon, db1) = hub.idle_host("db1");
    hub.sh("cp state/ca.json old.json").ok();
    hub.certwheel("ca rotate --wait").ok();
    wait_for("one root", || db1.certificates("tls/ca.crt").len() == 1);
    let set = db1.whole_set("tls");
    hub.kill();
    hub.sh("cp old.json state/ca.json").ok();
    hub.start_again();
    wait_for("the refusal", || {
        hub.certwheel("status")
            .has("on the hub, restore a newer backup")
    });
    assert_eq!(db1.whole_set("tls"), set);
    hub.certwheel("ca recover").ok();
    hub.wait_until_well();
    assert_ne!(db1.whole_set("tls").root(), set.root());

    hub.kill();
    hub.sh("rm state/ca.json").ok();
    hub.start_again();
    hub.process().wait_for_log("the CA is missing");
    assert!(!hub.path("state/ca.json").exists());
    hub.kill();
    hub.sh("rm state/hub-key.json").ok();
    hub.certwheel("serve --listen 127.0.0.1:0")
        .exits(2)
        .says("hosts know the hub by it");
}

#[test]
fn a_host_whose_document_is_gone_or_damaged_holds_the_gates() {
    let hub = Hub::new();
    let _hosts = [hub.idle_host("db1"), hub.idle_host("db2")];
    hub.sh("rm state/host.db1.json && echo damaged >state/host.db2.json")
        .ok();
    hub.certwheel("status")
        .exits(1)
        .says("the hub has lost what it knew of it");
    hub.certwheel("ca rotate").ok();
    hub.wait_for_blockers("Spreading", &["host/db2", "host/db1"]);
    hub.certwheel("forget host/db1")
        .ok()
        .says("Its leaves stay valid until");
    hub.certwheel("ca waive host/db2").ok();
    hub.wait_for_blockers("Spreading", &["host/db1"]);
}
