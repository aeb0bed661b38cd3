//! `certwheel sign`.

use super::{Hub, IDLE};
use crate::support::{Site, free_port, wait_for};

/// As a device's own page would make it.
pub fn make_request(site: &Site, options: &str) {
    site.sh(&format!(
        "openssl req -new -newkey rsa:2048 -nodes -keyout device.key -out device.csr {options}"
    ))
    .ok();
}

#[test]
fn a_devices_leaf_serves_and_holds_both_gates_until_it_is_waived() {
    let hub = Hub::new();
    let (_daemon, db1) = hub.idle_host("db1");
    make_request(
        &hub,
        "-subj '/O=Print Shop/CN=Printer 1' -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:TRUE",
    );
    hub.certwheel("sign device.csr --name printer --out printer")
        .ok()
        .says("device/printer: signed for localhost");
    hub.sh("openssl x509 -in printer/tls.crt -text")
        .says("CA:FALSE")
        .says("Print Shop")
        .says("Key Encipherment");
    let port = free_port();
    let _device = hub.start(&format!(
        "openssl s_server -www -cert printer/tls.crt -key device.key -accept 127.0.0.1:{port}"
    ));
    let curl = format!("curl -fsS --cacert tls/ca.crt https://localhost:{port}");
    wait_for("the device", || db1.sh(&curl).code == Some(0));
    hub.certwheel("status").ok().says("device/printer");
    assert_eq!(hub.signed()[1]["for"], "device/printer");
    hub.certwheel("renew device/printer")
        .exits(1)
        .says("certwheel sign");
    hub.certwheel("ca rotate --plan")
        .exits(1)
        .says("device/printer");

    hub.certwheel("ca rotate").ok();
    hub.wait_for_blockers("Spreading", &["device/printer"]);
    // Nothing shows that it has taken this one.
    hub.certwheel("sign - --name printer <device.csr")
        .ok()
        .says("BEGIN CERTIFICATE");
    hub.wait_for_blockers("Spreading", &["device/printer"]);
    hub.certwheel("ca rotate --force").ok();
    hub.wait_for_blockers("Reissuing", &["device/printer"]);
    db1.sh(&curl).ok();
    hub.certwheel("ca waive device/printer").ok();
    wait_for("the old root to go", || db1.sh(&curl).code == Some(60));
}

#[test]
fn on_a_plain_host_a_devices_leaf_is_warned_of_and_holds_the_gates_until_it_ends() {
    let site = Site::new();
    make_request(&site, "-subj /CN=printer.example.test");
    site.certwheel("sign device.csr --lifetime 10s --out printer")
        .ok();
    site.sh("openssl verify -verify_hostname printer.example.test -CAfile printer/ca.crt printer/tls.crt").ok();
    // With the minute by which it is backdated, a sixth of its life is left already.
    site.certwheel("status")
        .exits(1)
        .says("expiring")
        .says("run `certwheel sign` for it again");
    site.config(&[
        "names: [a]",
        "source: {ca: {settle: 0s}}",
        "store: [{files: {dir: tls}}]",
        "minProof: assumed",
    ]);
    site.write(
        "certwheel.yaml",
        site.read("certwheel.yaml") + "notify: [{exec: {command: 'cat >>told; echo >>told'}}]\n",
    );
    let _daemon = site.daemon("--config certwheel.yaml");
    assert_eq!(site.read("tls/ca.crt"), site.read("printer/ca.crt"));
    site.certwheel("ca rotate --wait").ok();
    assert!(
        certwheel_core::time::Timestamp::now()
            >= site.certificates("printer/tls.crt")[0].not_after()
    );
    site.inbox("told")
        .wait_for("problems", "device/printer.example.test", "expiring");
    site.certwheel("status").exits(1).says("expired");
    site.certwheel("forget device/printer.example.test")
        .ok()
        .says("no valid leaf");
    site.wait_until_well();
}

#[test]
fn a_plain_host_signs_with_the_ca_of_its_certificates_and_bad_requests_are_refused() {
    let site = Site::new();
    site.openssl_ca("own", None, 200);
    site.config(&[
        "names: [a]",
        "source: {ca: {cert: own.crt, key: own.key}}",
        "store: [{files: {dir: tls}}]",
    ]);
    site.once().ok();
    make_request(&site, "-subj '/CN=My Printer'");
    site.certwheel("sign device.csr")
        .exits(2)
        .says("give --names");
    site.certwheel("sign own.crt")
        .exits(2)
        .says("certificate request");
    site.certwheel("sign device.csr --names '*.a.test'")
        .exits(2)
        .says("--name");
    site.certwheel("sign device.csr --names a.test --out tls")
        .exits(2)
        .says("is a store");
    site.certwheel("sign device.csr --names a.test,10.0.0.1 --out printer")
        .ok();
    site.sh("openssl verify -verify_ip 10.0.0.1 -CAfile own.crt printer/tls.crt")
        .ok();
    assert!(!site.path("state/ca.json").exists());
    site.certwheel("status").ok().says("device/a.test");

    let hub = Hub::new();
    let joined = hub.host("db1", "db1");
    joined.certwheel(&format!("run db1 {IDLE} --once")).ok();
    make_request(&joined, "-subj /CN=db1");
    joined
        .certwheel("sign device.csr")
        .exits(2)
        .says("run this on the hub");
}
