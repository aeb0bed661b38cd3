//! `certwheel rollback`, for folders.

use crate::support::{Client, Site, wait_for};

const STORE: &str = "store: [{files: {dir: tls}}]";
const SUPPLIED: &str = "source: {files: {cert: supplied.pem, key: supplied.pem, ca: root.crt}}";

#[test]
fn nginx_goes_back_to_the_last_verified_leaf_until_a_renewal_and_no_handshake_fails() {
    let site = Site::from_example("nginx");
    let (mut daemon, _nginx) = (site.daemon("--config certwheel.yaml"), site.nginx());
    site.wait_until_well();
    site.certwheel("rollback")
        .exits(1)
        .says("no earlier certificate");
    let client = || Client::new(&site, "tls/ca.crt");
    let (good, traffic) = (site.leaf().unwrap(), client().keep_calling());
    site.certwheel("renew --wait").ok();
    let bad = site.leaf().unwrap();

    site.certwheel("rollback web --wait")
        .ok()
        .says(&good.fingerprint().short());
    assert_eq!(client().call().unwrap(), good.der());
    site.certwheel("status").ok().says("rolled back");
    site.certwheel("rollback").exits(1).says("already");
    daemon.stop();
    site.once().ok();
    assert_eq!(site.leaf().unwrap(), good);

    site.certwheel("renew").ok();
    site.once().ok();
    assert!(![good, bad].contains(&site.leaf().unwrap()));
    assert_eq!(site.status()["warnings"], serde_json::json!([]));
    traffic.wait_for_more(50);
    traffic.assert_none_failed(50);
}

#[test]
fn a_leaf_that_was_never_served_is_passed_over() {
    let site = Site::new();
    site.config(&[
        "names: [localhost]",
        STORE,
        "reload: [{exec: {command: test ! -e broken}}]",
    ]);
    site.once().ok();
    let good = site.leaf();
    site.write("broken", "");
    for _ in 0..2 {
        site.certwheel("renew").ok();
        site.once().exits(1);
    }
    site.sh("rm broken && certwheel rollback")
        .ok()
        .says("the next one will do it");
    site.once().ok();
    assert_eq!(site.leaf(), good);
    assert_eq!(site.sh("ls tls").stdout, "ca.crt\ntls.crt\ntls.key\n");
    assert_eq!(site.sh("find tls -name .certwheel-spares").stdout, "");
}

#[test]
fn a_followed_pair_stays_back_until_its_source_has_a_newer_one_or_renew_asks() {
    let site = Site::new();
    site.openssl_ca("root", None, 90);
    site.config(&[SUPPLIED, STORE]);
    let is_stored = |name: &str| {
        site.once().ok();
        site.leaf() == site.certificates(&format!("{name}.crt")).pop()
    };
    for name in ["first", "second"] {
        site.openssl_leaf(name, Some("root"));
        site.supply(name);
        assert!(is_stored(name));
    }
    site.sh("stat -c %a tls/..data/.certwheel-spares")
        .says("600");
    site.certwheel("rollback").ok();
    assert!(is_stored("first") && is_stored("first"));
    site.certwheel("renew").ok();
    assert!(is_stored("second"));

    site.certwheel("rollback").ok();
    assert!(is_stored("first"));
    site.openssl_leaf("third", Some("root"));
    site.supply("third");
    assert!(is_stored("third"));
}

#[test]
fn a_command_is_asked_for_a_new_pair_before_its_last_one_could_come_back() {
    let site = Site::new();
    site.openssl_ca("root", None, 90);
    let issue = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -addext subjectAltName=DNS:a.test \
                 -CA root.crt -CAkey root.key -keyout $CERTWHEEL_KEY -out $CERTWHEEL_CERT";
    site.config(&[&format!("source: {{exec: {{command: '{issue}'}}}}"), STORE]);
    site.once().ok();
    let good = site.leaf();
    site.certwheel("renew").ok();
    site.once().ok();
    let bad = site.leaf().unwrap().fingerprint().short();
    site.certwheel("rollback").ok();
    site.once().ok();
    assert_eq!(site.leaf(), good);
    site.certwheel("renew").ok();
    assert!(!site.once().ok().has(&bad) && site.leaf() != good);
}

#[test]
fn it_never_leads_to_an_expired_leaf() {
    let site = Site::new();
    site.certwheel("run localhost --once --lifetime 5s").ok();
    let end = site.leaf().unwrap().not_after();
    site.certwheel("run localhost --once").ok();
    wait_for("its end", || certwheel_core::time::Timestamp::now() > end);
    site.certwheel("rollback").exits(1).says("expired at");
}

#[test]
fn it_keeps_a_new_root_and_never_leads_under_a_root_that_has_gone() {
    let site = Site::new();
    site.config(&[
        "names: [localhost]",
        STORE,
        "source: {ca: {settle: 0s}}",
        "minProof: assumed",
    ]);
    let late = "run late.test --out late --min-proof assumed --once";
    site.once().ok();
    site.certwheel(late).ok();
    let good = site.leaf();
    site.sh("certwheel renew web && certwheel ca rotate").ok();
    site.once().ok();
    site.certwheel("rollback web").ok();
    site.once().ok();
    assert_eq!((site.leaf(), site.whole_set("tls").bundle.len()), (good, 2));

    site.certwheel(late).ok();
    site.once().ok();
    site.certwheel("ca status").exits(1).says("rollback");
    site.certwheel("renew web").ok();
    wait_for("the old root to go", || {
        site.certwheel(late).ok();
        site.once().ok();
        site.whole_set("tls").bundle.len() == 1
    });
    site.certwheel("rollback web")
        .exits(1)
        .says("no longer trusted");
}

#[test]
fn it_never_leads_to_a_pair_that_was_only_found_there() {
    let site = Site::new();
    site.openssl_leaf("snakeoil", None);
    site.sh("mkdir tls && cp snakeoil.crt tls/tls.crt && cp snakeoil.key tls/tls.key")
        .ok();
    site.certwheel("run localhost --once").ok();
    site.certwheel("rollback")
        .exits(1)
        .says("is known to have worked");
}

#[test]
fn of_a_rollback_and_a_renewal_that_both_wait_the_later_is_done() {
    let site = Site::new();
    let once = || site.certwheel("run localhost --once").ok();
    once();
    site.certwheel("renew").ok();
    once();
    site.sh("certwheel rollback && certwheel renew").ok();
    assert!(!once().says("renewal was requested").has("rollback"));
    let previous = site.leaf();
    site.certwheel("renew").ok();
    once();
    site.sh("certwheel renew && certwheel rollback").ok();
    once();
    assert_eq!(site.leaf(), previous);
    site.certwheel("status --nagios").ok().says("rolled back");
}
