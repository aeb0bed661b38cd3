//! `preflight`: certwheel never leaves a server worse off than it found it.

use crate::support::{Client, Running, Site, wait_for};

const CHECK: &str = "preflight: [{exec: {command: nginx -t -q -p . -c nginx.conf -e stderr}}]";
const STORE: &str = "store: [{files: {dir: tls}}]";
/// For [`supervised_nginx`], to end is to restart.
const RESTART: &str = "[{exec: {command: 'test ! -s nginx.pid || kill $(cat nginx.pid)'}}]";

/// As systemd's `Restart=always`.
fn supervised_nginx(site: &Site) -> Running {
    site.write(
        "supervise",
        "while :; do echo started; nginx -p . -c nginx.conf -e stderr; sleep 0.1; done",
    );
    let supervisor = site.serve("sh supervise");
    // nginx listens before it writes that.
    wait_for("the pid file", || !site.read("nginx.pid").is_empty());
    supervisor
}

fn verify(site: &Site) -> String {
    format!("verify: [{{address: '{}'}}]", site.address())
}

/// Renews beside a typo in nginx's config, with these ways to have it load the new leaf.
fn renew_beside_a_typo(lines: &[&str]) -> (Site, Running, Running) {
    let site = Site::from_example("nginx");
    site.config(
        &[
            &[
                "names: [localhost]",
                STORE,
                &verify(&site),
                "verifyTimeout: 1s",
            ],
            lines,
        ]
        .concat(),
    );
    // nginx needs files to start. Other names follow, so it has been restarted once when verified.
    site.certwheel("run localhost 127.0.0.1 --once").ok();
    let nginx = supervised_nginx(&site);
    let daemon = site.start("certwheel run --config certwheel.yaml");
    site.wait_for_status("proof", "verified");
    site.edit("nginx.conf", "events {}", "events {} typo;");
    site.certwheel("renew").ok();
    (site, nginx, daemon)
}

#[test]
fn without_a_preflight_a_typo_and_a_restart_take_nginx_down() {
    let (site, nginx, _daemon) = renew_beside_a_typo(&[&format!("reload: {RESTART}")]);
    nginx.wait_for_log("unknown directive");
    assert!(Client::new(&site, "tls/ca.crt").call().is_err());
}

#[test]
fn a_typo_stops_the_restart_of_nginx_and_one_leaf_goes_through_once_it_is_gone() {
    for stage in ["reload", "escalate"] {
        let (site, nginx, daemon) = renew_beside_a_typo(&[CHECK, &format!("{stage}: {RESTART}")]);
        let old = Client::new(&site, "tls/ca.crt").call().unwrap();
        let traffic = Client::new(&site, "tls/ca.crt").keep_calling();
        wait_for("three tries", || daemon.count("preflight failed") >= 3);
        site.certwheel("status")
            .exits(1)
            .says("web (preflight)")
            .says("unknown directive");
        assert_eq!(site.leaf().unwrap().der(), old);
        traffic.wait_for_more(20);
        traffic.assert_none_failed(20);
        assert_eq!(nginx.count("started"), 2);

        site.edit("nginx.conf", " typo;", "");
        site.wait_until_well();
        let new = Client::new(&site, "tls/ca.crt").call().unwrap();
        assert!(new != old && new == site.leaf().unwrap().der());
        assert_eq!(nginx.count("started"), 3);
        let leaf = site.leaf().unwrap().fingerprint().short();
        // Once before the preflight failed, and once after it passed.
        assert_eq!(daemon.count(&format!("web: stored {leaf}")), 2);
    }
}

#[test]
fn a_typo_that_comes_after_the_reload_stops_the_escalation_of_nginx() {
    let site = Site::from_example("nginx");
    let spoil = "reload: [{exec: {command: 'test ! -e armed || echo \"typo;\" >>nginx.conf'}}]";
    site.config(&[
        "names: [localhost]",
        STORE,
        &verify(&site),
        "verifyTimeout: 1s",
        CHECK,
        spoil,
        &format!("escalate: {RESTART}"),
    ]);
    // nginx needs files to start. Other names follow, so it has been restarted once when verified.
    site.certwheel("run localhost 127.0.0.1 --once").ok();
    let nginx = supervised_nginx(&site);
    let daemon = site.start("certwheel run --config certwheel.yaml");
    site.wait_for_status("proof", "verified");
    let old = site.leaf().unwrap();
    site.sh("touch armed && certwheel renew").ok();
    daemon.wait_for_log("the last good certificate is back");
    assert_eq!(site.leaf().unwrap(), old);
    assert_eq!(
        (daemon.count("ran escalation"), nginx.count("started")),
        (1, 2)
    );
}

#[test]
fn a_supplied_pair_that_nginx_rejects_does_not_stay_for_its_next_start() {
    let site = Site::from_example("nginx");
    site.openssl_ca("root", None, 90);
    site.openssl_leaf_with("good", "root", "rsa:3072", 30);
    site.openssl_leaf_with("weak", "root", "rsa:2048", 30);
    site.write("openssl.cnf", "openssl_conf=a\n[a]\nssl_conf=b\n[b]\nsystem_default=c\n[c]\nCipherString=DEFAULT@SECLEVEL=3\n");
    site.supply("good");
    let strict = "OPENSSL_CONF=openssl.cnf";
    let source = "source: {files: {cert: supplied.pem, key: supplied.pem, ca: root.crt}}";
    site.config(&[
        source,
        STORE,
        CHECK,
        "reload: [{signal: {pidFile: nginx.pid}}]",
        &verify(&site),
    ]);
    let daemon = site.daemon_with(strict, "--config certwheel.yaml");
    let start = || site.serve(&format!("{strict} nginx -p . -c nginx.conf -e stderr"));
    let mut nginx = start();
    site.wait_for_status("proof", "verified");

    site.supply("weak");
    site.wait_for_fault("passes with the last good certificate, and fails with the new one");
    wait_for("the good pair", || {
        site.leaf() == site.certificates("good.crt").pop()
    });
    nginx.stop();
    let _nginx = start();
    assert_eq!(
        Client::new(&site, "root.crt").call().unwrap(),
        site.leaf().unwrap().der()
    );

    site.openssl_leaf_with("better", "root", "rsa:3072", 30);
    site.supply("better");
    site.wait_until_well();
    assert_eq!(site.leaf(), site.certificates("better.crt").pop());
    let weak = site.certificates("weak.crt")[0].fingerprint().short();
    assert_eq!(daemon.count(&format!("stored {weak}")), 2);
}

#[test]
fn the_pair_that_a_folder_had_comes_back_if_the_first_leaf_fails() {
    let site = Site::new();
    site.openssl_leaf("own", None);
    site.sh("mkdir tls && cp own.crt tls/tls.crt && cp own.key tls/tls.key")
        .ok();
    let flags = "run localhost --once --exec 'echo >>reloads' --preflight 'test -e mended'";
    site.certwheel(flags).exits(1).says("preflight failed");
    assert_eq!(
        (site.leaf(), site.read("reloads")),
        (site.certificates("own.crt").pop(), String::new())
    );
    site.write("mended", "");
    site.certwheel(flags).ok();
    site.whole_set("tls");
    assert_eq!(site.read("reloads"), "\n");
}

#[test]
fn a_kill_while_a_leaf_is_on_trial_still_brings_the_good_one_back() {
    let site = Site::new();
    let check = "preflight: [{exec: {command: 'test ! -e kill || { rm kill; kill -9 $PPID; }; test ! -e broken'}}]";
    site.config(&["names: [localhost]", STORE, check]);
    site.once().ok();
    let good = site.leaf().unwrap();
    site.sh("touch kill broken && certwheel renew").ok();
    assert_eq!(site.once().code, None);
    let on_trial = site.leaf().unwrap();
    assert_ne!(on_trial, good);
    site.once().exits(1);
    assert_eq!(site.leaf().unwrap(), good);
    site.sh("rm broken").ok();
    site.once().ok();
    assert_eq!(site.leaf().unwrap(), on_trial);
}

#[test]
fn a_kill_while_a_supplied_pair_is_on_trial_brings_the_good_one_back_without_the_source() {
    let site = Site::new();
    let check = "preflight: [{exec: {command: 'cmp -s good.crt tls/tls.crt || { kill -9 $PPID; false; }'}}]";
    let source = "source: {files: {cert: supplied.pem, key: supplied.pem}}";
    site.config(&[source, STORE, check]);
    for (name, code) in [("good", Some(0)), ("bad", None)] {
        site.openssl_leaf(name, None);
        site.supply(name);
        assert_eq!(site.once().code, code);
        assert_eq!(site.read("tls/tls.crt"), site.read(&format!("{name}.crt")));
    }
    site.sh("rm supplied.pem").ok();
    site.once().exits(1).says("a check was cut short");
    assert_eq!(site.read("tls/tls.crt"), site.read("good.crt"));
}

#[test]
fn the_fault_ends_as_soon_as_the_source_has_the_good_pair_again() {
    let site = Site::new();
    let check = "preflight: [{exec: {command: cmp -s good.crt tls/tls.crt}}]";
    let source = "source: {files: {cert: supplied.pem, key: supplied.pem}}";
    site.config(&[source, STORE, check]);
    site.openssl_leaf("good", None);
    site.openssl_leaf("bad", None);
    site.supply("good");
    let _daemon = site.daemon("--config certwheel.yaml");
    site.wait_until_well();
    site.supply("bad");
    site.wait_for_fault("fails with the new one");
    site.supply("good");
    site.wait_until_well();
    assert_eq!(site.read("tls/tls.crt"), site.read("good.crt"));
}

#[test]
fn a_stop_while_a_leaf_is_on_trial_waits_to_put_the_good_one_back() {
    let site = Site::new();
    // It outlasts the time that any other step gets at a stop.
    let check =
        "preflight: [{exec: {command: 'test ! -e broken || { kill $PPID; sleep 3; false; }'}}]";
    site.config(&["names: [localhost]", STORE, check]);
    let mut daemon = site.daemon("--config certwheel.yaml");
    site.wait_until_well();
    let good = site.leaf();
    site.sh("touch broken && certwheel renew").ok();
    assert!(daemon.wait().success());
    assert_eq!((daemon.count("stored "), site.leaf()), (3, good));
}

#[test]
fn a_rejected_chain_for_the_same_leaf_does_not_stay() {
    let site = Site::new();
    site.openssl_ca("root", None, 90);
    site.openssl_ca("issuing", Some("root"), 90);
    site.openssl_leaf("web", Some("issuing"));
    site.sh("cat issuing.crt >>web.crt").ok();
    let check = "preflight: [{exec: {command: test $(grep -c BEGIN tls/tls.crt) = 2}}]";
    site.config(&[
        "source: {files: {cert: web.crt, key: web.key}}",
        STORE,
        check,
    ]);
    site.once().ok();
    site.sh("cat root.crt >>web.crt").ok();
    site.once()
        .exits(1)
        .says("the last good certificate is back");
    assert_eq!(site.certificates("tls/tls.crt").len(), 2);
    site.edit("certwheel.yaml", "= 2", "-ge 2");
    site.once().ok();
    assert_eq!(site.certificates("tls/tls.crt").len(), 3);
    site.sh("certwheel rollback && certwheel run --config certwheel.yaml --once")
        .ok();
    assert_eq!(site.certificates("tls/tls.crt").len(), 2);
}

#[test]
fn renew_asks_a_command_for_another_pair_than_the_one_that_was_rejected() {
    let site = Site::new();
    let issue = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=$(cat name) -addext subjectAltName=DNS:a.test \
                 -keyout $CERTWHEEL_KEY -out $CERTWHEEL_CERT";
    let check = "preflight: [{exec: {command: openssl x509 -in tls/tls.crt -noout -subject | grep -v bad}}]";
    site.config(&[
        &format!("source: {{exec: {{command: '{issue}'}}}}"),
        STORE,
        check,
    ]);
    for (name, code, stored) in [
        ("good", 0, "good"),
        ("bad", 1, "good"),
        ("better", 0, "better"),
    ] {
        site.write("name", name);
        site.certwheel("renew");
        site.once().exits(code);
        assert_eq!(site.leaf().unwrap().title(), format!("CN={stored}"));
    }
}

#[test]
fn the_end_of_the_leaf_that_nginx_is_left_with_is_told() {
    let (site, _nginx, daemon) = renew_beside_a_typo(&[
        CHECK,
        &format!("reload: {RESTART}"),
        "lifetime: 20s",
        "renewAt: 90%",
        "notify: [{exec: {command: cat >>told}}]",
    ]);
    let told = site.inbox("told").wait_for("problems", "web", "expired");
    assert!(
        told["cause"]
            .as_str()
            .unwrap()
            .contains("earlier certificate"),
        "{}",
        daemon.log()
    );
    site.certwheel("status")
        .exits(1)
        .says("still has an earlier certificate, which expired");
}
