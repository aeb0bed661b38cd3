//! `expiring`: the ends that certwheel cannot put off.

use serde_json::{Value, json};

use crate::support::{Site, free_port};

const STORE: &str = "store: [{files: {dir: tls}}]";

/// The role of each end that `status` lists, and whether it is expiring.
fn ends(status: &Value) -> Vec<(&str, bool)> {
    let all = status["ends"].as_array().unwrap().iter();
    all.map(|end| (end["role"].as_str().unwrap(), end["expiring"] == true))
        .collect()
}

#[test]
fn a_followed_leaf_expires_by_default_in_the_last_sixth_of_its_life() {
    let site = Site::new();
    // Its life begins a minute before it is issued, so the last sixth is its last 15 s.
    site.certwheel("run localhost --out in --state other --once --lifetime 30s")
        .ok();
    site.config(&["source: {files: {cert: in/tls.crt, key: in/tls.key, ca: in/ca.crt}}"]);
    let daemon = site.daemon("--config certwheel.yaml");
    daemon.wait_for_log("the leaf CN=localhost ends at");
    let left = site.certificates("in/tls.crt")[0]
        .not_after()
        .duration_since(certwheel_core::time::Timestamp::now());
    assert!(left.as_secs() <= 15, "{left}");
    assert_eq!(ends(&site.status()), [("leaf", true), ("root", false)]);
}

#[test]
fn each_certificate_of_a_followed_chain_is_seen_coming_and_other_roots_are_not() {
    for (days, expected) in [([9, 90, 90], 0), ([90, 9, 90], 1), ([90, 90, 9], 2)] {
        let site = Site::new();
        site.openssl_ca("root", None, days[2]);
        site.openssl_ca("unrelated", None, 1);
        site.openssl_ca("issuing", Some("root"), days[1]);
        site.openssl_leaf_with("web", "issuing", "ed25519", days[0]);
        site.sh("cat issuing.crt >>web.crt && cat unrelated.crt >>root.crt")
            .ok();
        site.config(&[
            "source: {files: {cert: web.crt, key: web.key, ca: root.crt}}",
            STORE,
            "warnBefore: 10d",
        ]);
        // A service that starts after this run must still start.
        site.once().ok().says("ends at");
        let mut wanted = [("leaf", false), ("intermediate", false), ("root", false)];
        wanted[expected].1 = true;
        assert_eq!(ends(&site.status()), wanted);
        site.certwheel("status").exits(1).says("expiring");
        site.certwheel("status --nagios")
            .exits(1)
            .says("CERTWHEEL WARNING - web is expiring");

        site.edit("certwheel.yaml", "10d", "0");
        site.once().ok();
        site.certwheel("status").ok();
    }
}

#[test]
fn your_own_intermediate_shows_in_status_and_metrics_until_it_is_renewed() {
    let (site, port) = (Site::new(), free_port());
    site.openssl_ca("root", None, 900);
    site.openssl_ca("issuing", Some("root"), 9);
    site.supply("issuing");
    site.config(&[
        "names: [localhost]",
        "source: {ca: {cert: supplied.pem, key: supplied.pem, ca: root.crt}}",
        STORE,
        "warnBefore: 10d",
    ]);
    let _daemon = site.daemon(&format!(
        "--config certwheel.yaml --metrics 127.0.0.1:{port}"
    ));
    let status = site.wait_for_status("state", "expiring");
    let end = site.certificates("issuing.crt")[0].not_after();
    assert_eq!(ends(&status), [("intermediate", true), ("root", false)]);
    assert_eq!(status["ends"][0]["notAfter"], json!(end));
    let labels = r#"{name="web",role="intermediate",subject="CN=issuing"}"#;
    crate::support::wait_for("the metrics", || {
        let page = site.metrics(port);
        page.contains(&format!(
            "chain_not_after_timestamp_seconds{labels} {}",
            end.as_second()
        )) && page.contains(&format!("chain_expiring{labels} 1"))
    });
    site.certwheel("renew --wait").ok();

    site.openssl_ca("issuing", Some("root"), 90);
    site.supply("issuing");
    site.wait_until_well();
}

#[test]
fn the_built_in_ca_and_its_leaves_are_never_expiring() {
    let site = Site::new();
    site.config(&["names: [localhost]", STORE, "warnBefore: 50y"]);
    site.once().ok();
    site.certwheel("status").ok();
    assert_eq!(ends(&site.status()), []);
}
