//! `certwheel drill` fails wherever a real client would, and nowhere else.

use rustix::process::Signal;

use crate::support::{Network, Ran, Running, Site, wait_for, wait_to_hear};

/// A server's certificate with no `verify` yet, and a client's, both kept by one process.
fn server_and_client() -> (Site, Running) {
    let site = Site::new();
    site.write(
        "certwheel.yaml",
        "version: 1
certificates:
  client:
    subject: CN=client
    usages: [client]
    source: {ca: {settle: 1s}}
    store: [{files: {dir: client-tls}}]
    minProof: assumed
  server:
    names: [localhost, 127.0.0.1]
    usages: [server]
    source: {ca: {settle: 1s}}
    store: [{files: {dir: server-tls, formats: {combined: {}}}}]
    reload: [{exec: {command: 'test ! -e nginx.pid || kill -HUP $(cat nginx.pid)'}}]
    minProof: assumed
",
    );
    let daemon = site.daemon("--config certwheel.yaml");
    wait_for("both certificates", || daemon.count("is valid until") == 2);
    (site, daemon)
}

/// `settings` go into the target, each after a comma.
fn add_target(site: &Site, daemon: &Running, settings: &str) {
    let (config, address) = (site.read("certwheel.yaml"), site.address());
    site.write(
        "certwheel.yaml",
        format!("{config}    verify: [{{address: '{address}'{settings}}}]\n"),
    );
    daemon.signal(Signal::HUP);
    wait_for("the target to be looked at", || {
        daemon.count("server: verified: ") > 0 || site.certwheel("status").has(&address)
    });
}

fn python_server(site: &Site, flags: &str) -> Running {
    site.python_server(&format!("server-tls/tls-combined.pem {flags}"))
}

fn curl(site: &Site, chain: &str) -> Ran {
    site.sh(&format!(
        "curl -fsS --cacert client-tls/ca.crt --cert {chain} --key client-tls/tls.key https://{}",
        site.address()
    ))
}

/// Gives the number of handshakes.
#[track_caller]
fn assert_passes(site: &Site, flags: &str) -> u64 {
    let drill = site.certwheel(&format!("drill --json --timeout 2m {flags}"));
    let report = drill.ok().json();
    let handshakes = report["handshakes"].as_u64().unwrap();
    // Two come before the rotation, and two after it.
    assert!(handshakes > 4 && report["failures"] == 0, "{report}");
    handshakes
}

#[test]
fn it_checks_the_name_that_the_target_asks_for() {
    for (name, is_covered) in [("localhost", true), ("bank.test", false)] {
        let (site, daemon) = server_and_client();
        let _server = python_server(&site, "");
        add_target(&site, &daemon, &format!(", serverName: {name}"));
        let client = site.sh(&format!(
            "openssl s_client -connect {} -CAfile client-tls/ca.crt -verify_return_error -verify_hostname {name}",
            site.address()
        ));
        if is_covered {
            client.ok();
            assert_passes(&site, "");
        } else {
            client.exits(1).says("hostname mismatch");
            let before = site.read("server-tls/tls.crt");
            site.certwheel("drill")
                .exits(1)
                .says("before any rotation")
                .says("lacks the name \"bank.test\"");
            assert_eq!(site.read("server-tls/tls.crt"), before);
        }
    }
}

#[test]
fn it_presents_a_client_certificate_through_a_renewal_and_a_ca_rotation() {
    let (site, daemon) = server_and_client();
    let server = python_server(&site, "--roots server-tls/ca.crt --reread-roots");
    add_target(&site, &daemon, "");
    site.wait_until_well();
    let mut handshakes = 0;
    for flags in ["", "--ca"] {
        handshakes += assert_passes(&site, flags);
        wait_for("the server to have logged each as the client's", || {
            server.count("accepted client\n") as u64 >= handshakes
        });
    }
}

#[test]
fn it_says_so_when_it_has_no_certificate_that_the_server_trusts() {
    let (site, daemon) = server_and_client();
    site.openssl_ca("other", None, 9);
    let _server = python_server(&site, "--roots other.crt");
    add_target(&site, &daemon, "");
    site.wait_until_well();
    site.certwheel("drill")
        .ok()
        .says("only its own certificate is checked");
}

/// After one rotation, `serve` starts a server whose clients must be under the roots in a file.
fn assert_caught_on_the_bridge(site: &Site, daemon: &Running, serve: impl Fn(&str) -> Running) {
    let first_root = site.read("server-tls/ca.crt");
    site.write("first.crt", &first_root);
    site.certwheel("ca rotate --wait").ok();
    wait_for("the first root to go", || {
        !(site.read("server-tls/ca.crt") + &site.read("client-tls/ca.crt")).contains(&first_root)
    });
    site.sh("openssl x509 -in client-tls/tls.crt -out bare.crt")
        .ok();

    let mut server = serve("first.crt");
    curl(site, "client-tls/tls.crt").ok();
    assert_ne!(curl(site, "bare.crt").code, Some(0));
    add_target(site, daemon, "");
    site.certwheel("drill").exits(1).says("without the bridge");
    wait_to_hear(site, "status", "does not trust the stored root").exits(1);

    server.stop();
    let _server = serve("server-tls/ca.crt");
    curl(site, "bare.crt").ok();
    site.wait_until_well();
    assert_passes(site, "");
}

#[test]
fn it_catches_a_server_that_lives_on_the_bridge() {
    let (site, daemon) = server_and_client();
    assert_caught_on_the_bridge(&site, &daemon, |roots| {
        python_server(&site, &format!("--roots {roots}"))
    });
}

#[test]
fn it_catches_nginx_on_the_bridge_although_nginx_sends_no_alert() {
    let (site, daemon) = server_and_client();
    let example = include_str!("../../../../examples/mutual-tls/nginx.conf");
    assert_caught_on_the_bridge(&site, &daemon, |roots| {
        site.write("nginx.conf", example.replace("server-tls/ca.crt", roots));
        site.edit("nginx.conf", "127.0.0.1:8443", &site.address());
        site.nginx()
    });
}

#[test]
fn it_fails_where_the_address_means_another_server_as_root() {
    let (site, daemon) = server_and_client();
    let _own = python_server(&site, "");
    add_target(&site, &daemon, "");
    site.wait_until_well();

    let _elsewhere = Network::enter(&site);
    site.write("copy.pem", site.read("server-tls/tls-combined.pem"));
    let _other = site.python_server("copy.pem");
    site.certwheel("drill server")
        .exits(1)
        .says(" 0 failed")
        .says("still show their old certificates");
}
