//! Leaf rotation, reload and proof, against Debian's nginx.

use std::fs;

use rustix::process::Signal;

use crate::support::{Client, Running, Site, wait_for};

/// certwheel first and nginx second, as in the README.
fn verified(site: &Site) -> (Running, Running) {
    let (daemon, nginx) = (site.daemon("--config certwheel.yaml"), site.nginx());
    site.wait_until_well();
    (daemon, nginx)
}

fn append(site: &Site, line: &str) {
    site.write(
        "certwheel.yaml",
        format!("{}    {line}\n", site.read("certwheel.yaml")),
    );
}

#[test]
fn twenty_rotations_under_traffic_fail_no_handshake() {
    let site = Site::from_example("nginx");
    let (daemon, _nginx) = verified(&site);
    let traffic = Client::new(&site, "tls/ca.crt").keep_calling();
    site.rotate_under(&traffic, 20);
    traffic.assert_none_failed(200);
    assert_eq!(daemon.count("WARN"), 0, "{}", daemon.log());
}

#[test]
fn scheduled_renewals_signal_the_master_found_by_name() {
    let site = Site::from_example("nginx");
    let name = format!("nginx-with-a-long-name-{}", site.port);
    site.sh(&format!("ln -s \"$(command -v nginx)\" {name}"))
        .ok();
    let daemon = site.daemon(&format!(
        "localhost --lifetime 5s --process {name} --verify localhost:{}",
        site.port
    ));
    let _nginx = site.serve(&format!("./{name} -p . -c nginx.conf -e stderr"));
    wait_for("three renewals", || {
        daemon.count("verified: ") >= 3
            && daemon.count("reloaded the application (renewal is due)") >= 2
    });
}

#[test]
fn a_replica_on_a_single_file_mount_is_named_until_escalate_cures_it() {
    let (site, second) = (Site::from_example("nginx"), Site::from_example("nginx"));
    site.once().ok();
    // Hard links keep their old content through a swap, just as a bind mount of one file does.
    let mount = format!(
        "ln -fL {0}/tls.crt {0}/tls.key {1}",
        site.path("tls").display(),
        second.path("tls").display()
    );
    second.sh(&format!("mkdir tls && {mount}")).ok();
    let pid_file = second.path("nginx.pid").display().to_string();
    site.edit(
        "certwheel.yaml",
        "HUP}}",
        &format!("HUP}}}}, {{signal: {{pidFile: {pid_file}}}}}"),
    );
    site.edit(
        "certwheel.yaml",
        "\"}]",
        &format!(
            "\"}}, {{address: \"{}\"}}]\n    verifyTimeout: 2s",
            second.address()
        ),
    );
    let (_servers, daemon) = (
        [site.nginx(), second.nginx()],
        site.start("certwheel run --config certwheel.yaml"),
    );
    site.wait_until_well();

    let old = site.leaf().unwrap().fingerprint().short();
    site.certwheel("renew").ok();
    site.wait_for_fault("single-file mount");
    let new = site.leaf().unwrap().fingerprint().short();
    let lag = format!("{} serves {old}, not the stored {new}", second.address());
    wait_for("only the second to lag", || {
        !site
            .certwheel("status")
            .has(&format!("{} serves", site.address()))
    });
    site.certwheel("status")
        .exits(1)
        .says("stale")
        .says("acknowledged")
        .says(&lag);
    site.certwheel("renew --wait --timeout 1s")
        .exits(1)
        .says("not renewed within 1s");

    append(
        &site,
        &format!("escalate: [{{exec: {{command: \"{mount} && kill -HUP $(cat {pid_file})\"}}}}]"),
    );
    daemon.signal(Signal::HUP);
    site.wait_for_status("proof", "verified");
    assert_eq!(daemon.count("ran escalation"), 1);
}

#[test]
fn a_server_that_never_reloads_is_stale_and_fails_a_drill() {
    let site = Site::from_example("nginx");
    site.edit(
        "certwheel.yaml",
        "reload: [{signal: {pidFile: nginx.pid, signal: HUP}}]",
        "verifyTimeout: 1s",
    );
    let _running = verified(&site);
    site.certwheel("drill")
        .exits(1)
        .says("no new certificate was served")
        .says("add a `reload`");
    assert_eq!(
        (&site.status()["state"], &site.status()["proof"]),
        (&"stale".into(), &"assumed".into())
    );
}

#[test]
fn a_renewal_before_the_first_start_says_that_nothing_served_it() {
    let site = Site::from_example("nginx");
    let _daemon = site.daemon("--config certwheel.yaml");
    site.wait_for_status("state", "waiting");
    site.certwheel("renew --wait").ok().says("not seen served");
}

#[test]
fn a_missing_pid_file_is_no_error_at_first_and_a_stale_one_is_read_again() {
    let site = Site::from_example("nginx");
    let daemon = site.daemon("--config certwheel.yaml");
    site.wait_for_status("state", "waiting");
    let mut nginx = site.nginx();
    site.wait_until_well();
    assert_eq!(daemon.count("WARN"), 0);

    let stale = site.read("nginx.pid");
    nginx.stop();
    let _restarted = site.nginx();
    wait_for("its pid file", || !site.read("nginx.pid").is_empty());
    let live = site.read("nginx.pid");
    site.write("nginx.pid", stale);
    site.certwheel("renew").ok();
    site.wait_for_fault("has ended");
    site.write("nginx.pid", live);
    site.wait_until_well();
    assert_eq!(daemon.count("stored "), 2);
}

#[test]
fn verify_sees_through_a_demand_for_a_client_certificate() {
    for protocol in ["TLSv1.2", "TLSv1.3"] {
        let site = Site::from_example("mutual-tls");
        site.edit(
            "nginx.conf",
            "ssl_verify_client on;",
            &format!("ssl_verify_client on; ssl_protocols {protocol};"),
        );
        let _running = (site.daemon("--config server.yaml"), site.nginx());
        assert!(Client::new(&site, "server-tls/ca.crt").call().is_err());
        site.certwheel("renew --wait").ok();
        site.wait_for_status("proof", "verified");
    }
}

#[test]
fn verify_sees_a_self_signed_ca_true_leaf() {
    let site = Site::from_example("nginx");
    site.openssl_leaf("own", None);
    site.edit(
        "certwheel.yaml",
        "names: [localhost, 127.0.0.1]",
        "source: {files: {cert: own.crt, key: own.key}}",
    );
    let _running = verified(&site);
    assert!(site.leaf().unwrap().is_ca());
    assert_eq!(site.status()["proof"], "verified");
}

#[test]
fn once_stays_until_the_new_leaf_is_served() {
    let site = Site::from_example("nginx");
    site.once().ok().says("waiting for the application");
    let mut nginx = site.nginx();
    site.certwheel("renew").ok().says("the next one will do it");
    site.once().ok().says("verified");
    assert_eq!(
        Client::new(&site, "tls/ca.crt").call().unwrap(),
        site.leaf().unwrap().der()
    );

    // At boot the server starts only after this run has ended.
    nginx.stop();
    append(&site, "verifyTimeout: 1h");
    assert_eq!(
        site.start("certwheel run --config certwheel.yaml --once")
            .wait()
            .code(),
        Some(1)
    );
}

#[test]
fn a_drill_reports_its_handshakes_and_a_timeline() {
    let site = Site::from_example("nginx");
    // The drill notes only the stages that its looks find.
    append(&site, "source: {ca: {settle: 5s, bridge: false}}");
    let _running = verified(&site);
    site.certwheel("drill")
        .ok()
        .says(" 0 failed")
        .says("reloaded")
        .says("the new certificate was served after");

    let report = site.certwheel("drill web --ca --json").ok().json();
    assert!(
        report["handshakes"].as_u64().unwrap() >= 10
            && report["failures"] == 0
            && report["secondsUntilServed"].is_f64(),
        "{report}"
    );
    let stages = ["Spreading", "Reissuing", "Steady"]
        .map(|stage| report["timeline"].to_string().find(stage).unwrap());
    assert!(stages.is_sorted());
}

#[test]
fn a_drill_names_a_fault_that_was_there_before_it() {
    let site = Site::from_example("nginx");
    site.once().ok();
    let _nginx = site.nginx();
    site.sh("rm -r $STATE_DIRECTORY").ok();
    let _daemon = site.start("certwheel run --config certwheel.yaml");
    site.wait_for_fault("the CA is missing");
    site.start("certwheel drill")
        .wait_for_log("the CA is missing");
}

#[test]
fn a_drill_fails_when_a_reload_drops_connections() {
    let site = Site::from_example("nginx");
    site.edit(
        "certwheel.yaml",
        "{signal: {pidFile: nginx.pid, signal: HUP}}",
        "{signal: {pidFile: nginx.pid, signal: TERM}}",
    );
    site.once().ok();
    let _nginx =
        site.serve("sh -c 'while :; do nginx -p . -c nginx.conf -e stderr; sleep 4; done'");
    site.once().ok();
    let _daemon = site.start("certwheel run --config certwheel.yaml");
    wait_for("the daemon", || {
        site.status()["running"] == true && site.status()["ok"] == true
    });
    site.certwheel("drill").exits(1).says("connection refused");
}

#[test]
fn the_certbot_example_reloads_when_its_links_move() {
    let site = Site::from_example("nginx");
    site.add_example("certbot");
    site.edit(
        "certwheel.yaml",
        "/etc/letsencrypt/live/example.com",
        "live",
    );
    site.edit("certwheel.yaml", "/run/", "");
    site.edit(
        "certwheel.yaml",
        "-t -q",
        "-t -q -p . -c nginx.conf -e stderr",
    );
    site.edit("nginx.conf", "tls/tls.crt", "live/fullchain.pem");
    site.edit("nginx.conf", "tls/tls.key", "live/privkey.pem");
    site.openssl_ca("root", None, 9);
    fs::create_dir(site.path("live")).unwrap();
    let certbot = |name: &str| {
        site.openssl_leaf(name, Some("root"));
        site.sh(&format!(
            "ln -sf ../{name}.key live/privkey.pem && ln -sf ../{name}.crt live/fullchain.pem"
        ))
        .ok();
        site.certificates(&format!("{name}.crt")).remove(0)
    };
    certbot("first");
    // The example gives no `ca`, so the chain must lead to a root of the system.
    let _daemon = site.daemon_with("SSL_CERT_FILE=root.crt", "--config certwheel.yaml");
    let _nginx = site.nginx();
    site.wait_until_well();
    let traffic = Client::new(&site, "root.crt").keep_calling();
    let second = certbot("second");
    traffic.wait_to_see(&second);
    site.wait_for_status("fingerprint", &second.fingerprint().to_string());
    site.wait_until_well();
    site.certwheel("renew")
        .exits(1)
        .says("renew it at its source");
    traffic.assert_none_failed(20);
}

#[test]
fn a_suppliers_new_root_reaches_the_trust_file_first_and_the_old_one_goes_after_proof() {
    let site = Site::from_example("nginx");
    for name in ["old", "new", "other"] {
        site.openssl_ca(name, None, 9);
        site.openssl_leaf(&format!("{name}-leaf"), Some(name));
    }
    let supply = |name: &str| {
        site.sh(&format!(
            "cat {name}-leaf.crt {name}.crt {name}-leaf.key >draft && mv draft in.pem"
        ))
        .ok()
    };
    supply("old");
    site.write("clients.crt", format!("# ours\n{}", site.read("other.crt")));
    site.edit(
        "certwheel.yaml",
        "names: [localhost, 127.0.0.1]",
        "source: {files: {cert: in.pem, key: in.pem}}\n    trust: [{file: {path: clients.crt}}]",
    );
    let _running = verified(&site);
    let traffic = Client::new(&site, "clients.crt").keep_calling();

    let pid = site.read("nginx.pid");
    site.write("nginx.pid", "");
    supply("new");
    site.wait_for_status("state", "stale");
    assert_eq!(site.certificates("clients.crt").len(), 3);
    site.write("nginx.pid", pid);
    wait_for("the old root to go", || {
        site.read("clients.crt")
            == format!("# ours\n{}{}", site.read("other.crt"), site.read("new.crt"))
    });
    traffic.wait_to_see(&site.certificates("new-leaf.crt")[0]);
    traffic.assert_none_failed(50);
}

#[test]
fn an_rsa_and_an_ecdsa_certificate_on_one_port_are_both_verified() {
    let site = Site::from_example("nginx");
    site.edit(
        "nginx.conf",
        "return 200",
        "ssl_certificate rsa/tls.crt; ssl_certificate_key rsa/tls.key; return 200",
    );
    let _rsa = site.daemon(&format!(
        "localhost --out rsa --key-type rsa-2048 --pid-file nginx.pid --verify {}",
        site.address()
    ));
    let _running = verified(&site);
    site.certwheel("drill").ok();
}
