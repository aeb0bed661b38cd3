//! Hosts that come from another CA, join again, or are left behind.

use rustix::process::Signal;

use super::devices::make_request;
use super::{Hub, IDLE};
use crate::support::{Site, wait_for};

#[test]
fn a_host_that_joins_again_holds_spreading_until_it_has_the_new_root() {
    let hub = Hub::new();
    let [db1, db2] = ["db1", "db2"].map(|name| hub.host(name, name));
    let cron = |site: &Site, name: &str| site.certwheel(&format!("run {name} {IDLE} --once")).ok();
    cron(&db1, "db1");
    cron(&db2, "db2");
    hub.certwheel("forget host/db2").ok();
    db1.certwheel(&format!("join {}", hub.invite("db1"))).ok();
    db2.certwheel(&format!("join {}", hub.invite("db2"))).ok();
    hub.certwheel("ca rotate").ok();
    hub.wait_for_blockers("Spreading", &["db1/db1", "host/db2"]);
    cron(&db1, "db1");
    cron(&db2, "db2");
    hub.wait_for_stage("Reissuing");
}

#[test]
fn a_device_and_a_cron_host_that_a_rotation_left_behind_are_failing_until_they_follow() {
    let hub = Hub::new();
    let (_daemon, app) = hub.idle_host("app");
    let db1 = hub.host("db1", "db1");
    let cron = || db1.certwheel(&format!("run db1 {IDLE} --once")).ok();
    cron();
    make_request(&hub, "-subj /CN=printer");
    let sign = || hub.certwheel("sign device.csr --out tls").ok();
    sign();
    let roots = app.path("tls/ca.crt");
    let verify = format!("openssl verify -CAfile {} tls/tls.crt", roots.display());

    hub.certwheel("ca rotate").ok();
    hub.certwheel("ca waive host/db1").ok();
    hub.certwheel("ca status")
        .says("not waited for: host/db1\n");
    hub.certwheel("ca waive device/printer").ok();
    hub.wait_for_stage("Steady");
    wait_for("the old root to go", || {
        app.certificates("tls/ca.crt").len() == 1
    });
    for (site, name) in [(&db1, "db1/db1"), (&hub, "device/printer")] {
        site.sh(&verify).exits(2);
        let entry = hub.entry(name);
        assert_eq!(entry["state"], "failing");
        assert!(entry.to_string().contains("a root that the CA has dropped"));
        hub.inbox("told").wait_for("problems", name, "state");
    }

    cron();
    sign();
    db1.sh(&verify).ok();
    hub.sh(&verify).ok();
    hub.wait_until_well();
}

#[test]
fn a_cron_certificate_of_a_plain_host_that_a_rotation_left_behind_is_failing() {
    let site = Site::new();
    site.config(&[
        "names: [a]",
        "source: {ca: {settle: 0s}}",
        "store: [{files: {dir: tls}}]",
        "minProof: assumed",
    ]);
    let _daemon = site.daemon("--config certwheel.yaml");
    let cron = || site.certwheel("run b --out b --once").ok();
    cron();
    site.certwheel("ca rotate").ok();
    site.certwheel("ca waive b").ok();
    wait_for("the old root to go", || {
        site.sh("openssl verify -CAfile tls/ca.crt b/tls.crt").code == Some(2)
    });
    site.certwheel("status")
        .exits(1)
        .says("a root that the CA has dropped");
    cron();
    site.wait_until_well();
}

#[test]
fn a_certificate_moves_to_a_hub_only_once_that_has_its_root() {
    let db1 = Site::new();
    db1.openssl_ca("own", None, 365);
    let source = format!(
        "{{ca: {{cert: {0}.crt, key: {0}.key, settle: 0s, bridge: false}}}}",
        db1.path("own").display()
    );
    let lines = [
        "names: [db1]",
        "store: [{files: {dir: tls}}]",
        "minProof: assumed",
    ];
    db1.config(&[&lines[..], &[&format!("source: {source}")]].concat());
    let daemon = db1.daemon("--config certwheel.yaml");
    let before = db1.whole_set("tls");

    let stranger = Hub::new();
    db1.certwheel(&format!("join {}", stranger.invite("db1")))
        .ok();
    db1.config(&lines);
    daemon.signal(Signal::HUP);
    db1.wait_for_fault("the hub does not have the root");
    assert_eq!(db1.whole_set("tls"), before);

    let hub = Hub::with(Site::new(), &source);
    db1.certwheel(&format!("join {}", hub.invite("db1"))).ok();
    daemon.signal(Signal::HUP);
    hub.wait_for_state("db1/web", "ok");
    hub.certwheel("renew --wait").ok();
    assert_eq!(db1.whole_set("tls").root(), before.root());
    // What the first hub told says nothing of this one's past.
    assert!(!hub.certwheel("status").ok().has("restored"));

    hub.edit("hub.yaml", &source, super::QUICK);
    hub.process().signal(Signal::HUP);
    wait_for("the hub's own root alone", || {
        let roots = db1.certificates("tls/ca.crt");
        roots.len() == 1 && roots != before.bundle
    });
    hub.wait_until_well();
    db1.wait_until_well();
}

#[test]
fn a_joined_folder_gets_no_ca_of_its_own() {
    let hub = Hub::new();
    let (_daemon, db1) = hub.idle_host("db1");
    db1.config(&[
        "names: [db1]",
        "source: {ca: {settle: 2s}}",
        "store: [{files: {dir: other}}]",
    ]);
    db1.once()
        .exits(2)
        .says("leave `source` out to use the hub");
    db1.certwheel("ca recover")
        .exits(2)
        .says("run this on the hub");
    assert!(!db1.path("state/ca.json").exists());
}

#[test]
fn a_running_host_whose_root_is_dropped_is_failing_until_it_has_a_new_leaf() {
    let hub = Hub::new();
    let (daemon, _db1) = hub.idle_host("db1");
    // Its connection stays open, so the hub takes it to be running.
    daemon.signal(rustix::process::Signal::STOP);
    hub.certwheel("ca rotate").ok();
    hub.certwheel("ca waive host/db1").ok();
    hub.wait_for_stage("Steady");
    hub.certwheel("status")
        .exits(1)
        .says("under a root that the CA has dropped")
        .says("check its `certwheel run`");
    daemon.signal(rustix::process::Signal::CONT);
    hub.wait_until_well();
}
