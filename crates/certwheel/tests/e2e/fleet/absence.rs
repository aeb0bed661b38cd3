//! Hubs that are down, and hosts that sleep, run from cron or are cloned.

use certwheel_core::time::Timestamp;

use super::{Hub, IDLE, Pair};
use crate::support::{Site, wait_for};

#[test]
fn with_the_hub_down_nginx_keeps_serving_and_both_ends_say_so() {
    let mut hub = Hub::new();
    let (traffic, pair) = Pair::under_traffic(&hub);
    hub.kill();
    for site in [&pair.web, &pair.app] {
        site.wait_for_fault("cannot be reached");
        site.certwheel("status").exits(1).says("stays in use");
    }
    hub.certwheel("status")
        .exits(1)
        .says("no `certwheel serve` answers");
    assert_eq!(hub.entry("web/server")["proof"], "assumed");
    hub.certwheel("ca rotate")
        .ok()
        .says("hub lacks a running `certwheel serve`");
    traffic.wait_for_more(50);

    hub.start_again();
    hub.wait_for_stage("Steady");
    hub.wait_until_well();
    pair.web.wait_until_well();
    traffic.assert_none_failed(100);
}

/// R84.
#[test]
fn a_host_that_slept_through_rotations_and_past_its_leaf_comes_back_by_itself() {
    let hub = Hub::new();
    let db1 = hub.host("db1", "db1");
    let arguments = format!("db1 {IDLE} --lifetime 8s");
    drop(db1.daemon(&arguments));
    let old = db1.whole_set("tls");
    for _ in 0..3 {
        hub.certwheel("ca rotate").ok();
        hub.certwheel("ca waive host/db1").ok();
        hub.wait_for_stage("Steady");
    }
    wait_for("its leaf to end", || {
        Timestamp::now() > old.pair.leaf().not_after()
    });
    let (_daemon, db2) = hub.idle_host("db2");
    hub.certwheel("status").exits(1);

    let _daemon = db1.start(&format!("certwheel run {arguments}"));
    hub.wait_until_well();
    let roots = db2.certificates("tls/ca.crt");
    assert!(db1.certificates("tls/ca.crt") == roots && roots != old.bundle);
    db1.sh("openssl verify -CAfile tls/ca.crt tls/tls.crt").ok();
}

#[test]
fn a_silent_host_is_shown_and_told_of_and_the_hub_writes_nothing_meanwhile() {
    let hub = Hub::new();
    let ((daemon, db1), (_daemon, _db2)) = (hub.idle_host("db1"), hub.idle_host("db2"));
    hub.wait_for_metric(
        r#"certwheel_certificate_last_heard_timestamp_seconds{name="db1/db1",host="db1"}"#,
    );
    let listing = "find state -type f ! -name 'notify.*' -printf '%p %C@\\n' | sort";
    let before = hub.sh(listing).stdout;
    drop(daemon);
    let entry = hub.wait_for_state("db1/db1", "unattended");
    assert!(entry["lastSeen"].is_string());
    hub.certwheel("status")
        .exits(1)
        .says("the hub has not heard of it from host/db1");
    hub.wait_for_metric(
        r#"certwheel_certificate_state{name="db1/db1",host="db1",state="unattended"} 1"#,
    );
    hub.inbox("told").wait_for("problems", "db1/db1", "state");
    assert_eq!(hub.entry("db2/db2")["state"], "ok");
    assert_eq!(hub.sh(listing).stdout, before);
    let _daemon = db1.start(&format!("certwheel run db1 {IDLE}"));
    hub.wait_until_well();
}

#[test]
fn a_host_that_cron_keeps_takes_part_with_one_run_for_each_stage() {
    let hub = Hub::new();
    let db1 = hub.host("db1", "db1");
    let cron = || db1.certwheel(&format!("run db1 {IDLE} --once")).ok();
    cron();
    hub.certwheel("status").ok().says("db1/db1");
    let (first, at_rest) = (db1.whole_set("tls"), hub.read("state/host.db1.json"));
    cron();
    assert_eq!(hub.read("state/host.db1.json"), at_rest);
    hub.certwheel("renew").ok();
    cron();
    assert_ne!(db1.leaf().unwrap(), *first.pair.leaf());

    hub.certwheel("ca rotate --plan")
        .exits(1)
        .says("until its next `run --once`");
    hub.certwheel("ca rotate").ok();
    hub.wait_for_blockers("Spreading", &["db1/db1"]);
    cron();
    wait_for("the gate", || {
        hub.certwheel("ca status --json").json()["stage"] != "Spreading"
    });
    cron();
    hub.wait_for_stage("Steady");
    cron();
    let last = db1.whole_set("tls");
    assert!(last.bundle.len() == 1 && last.bundle != first.bundle);
    hub.certwheel("status").ok();
}

#[test]
fn a_cloned_host_is_reported_and_holds_the_gates_until_each_machine_has_joined_anew() {
    let hub = Hub::new();
    let ((daemon, db1), clone) = (hub.idle_host("db1"), Site::new());
    clone
        .sh(&format!(
            "mkdir state && cp -a {} state/",
            db1.path("state/joined.json").display()
        ))
        .ok();
    let _daemon = clone.daemon(&format!("db1 {IDLE}"));
    hub.process()
        .wait_for_log("two machines use the key of host/db1");
    daemon.wait_for_log("two machines use the key of host/db1");
    hub.certwheel("status")
        .exits(1)
        .says("invite each machine anew");
    hub.inbox("told").wait_for("problems", "db1/db1", "state");
    hub.certwheel("ca rotate").ok();
    hub.wait_for_blockers("Spreading", &["db1/db1", "db1/db1"]);

    clone
        .certwheel(&format!("join {}", hub.invite("db2 --names db1")))
        .ok();
    db1.certwheel(&format!("join {}", hub.invite("db1"))).ok();
    // The leaves of the key that they shared are still valid.
    hub.wait_for_blockers("Reissuing", &["host/db1"]);
    hub.wait_for_state("db1/db1", "ok");
    hub.wait_for_state("db2/db1", "ok");
}
