//! The other servers that the examples are for.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::support::{Client, Site, wait_for};

#[test]
fn haproxy_rotates_under_traffic_with_no_failed_handshake() {
    let site = Site::from_example("haproxy");
    let _running = (
        site.daemon("--config certwheel.yaml"),
        site.serve("haproxy -W -f haproxy.cfg -p haproxy.pid"),
    );
    site.wait_until_well();
    let traffic = Client::new(&site, "tls/ca.crt").keep_calling();
    site.rotate_under(&traffic, 10);
    traffic.assert_none_failed(100);
}

#[test]
fn postgres_as_root_rotates_under_traffic_with_no_failed_handshake() {
    let site = Site::from_example("postgresql");
    let start = site.prepare_postgres("tls.conf");
    let _daemon = site.daemon("--config certwheel.yaml");
    let mut postgres = site.serve(&format!("{start} -h 127.0.0.1 -p {}", site.port));
    let client = Client::new(&site, "tls/ca.crt").for_postgres();
    site.wait_until_well();
    wait_for("PostgreSQL to take logins", || client.call().is_ok());

    let traffic = client.keep_calling();
    site.rotate_under(&traffic, 10);
    traffic.assert_none_failed(100);
    let login = format!(
        "host=localhost port={} user=postgres sslmode=verify-full sslrootcert=tls/ca.crt",
        site.port
    );
    site.sh(&format!(
        "psql '{login}' -Atc 'select ssl from pg_stat_ssl where pid = pg_backend_pid()'"
    ))
    .ok()
    .says("t");
    site.certwheel(&format!(
        "inspect {} --starttls postgres --ca tls/ca.crt",
        site.address()
    ))
    .ok();
    assert_ne!(fs::metadata(site.path("tls/tls.key")).unwrap().uid(), 0);
    postgres.stop();
}

#[test]
fn java_serves_from_the_keystore_and_trusts_by_the_truststore() {
    let site = Site::from_example("java");
    let store = |kind: &str, file: &str| {
        format!("-Djavax.net.ssl.{kind}=tls/{file} -Djavax.net.ssl.{kind}Password=changeit")
    };
    let mut daemon = site.daemon(&format!(
        "--config certwheel.yaml -- java {} Server.java {}",
        store("keyStore", "keystore.p12"),
        site.port
    ));
    site.wait_for_status("proof", "verified");
    site.certwheel("renew --wait").ok().says("(verified)");
    let url = format!("https://localhost:{}/", site.port);
    site.sh(&format!(
        "java {} Client.java {url}",
        store("trustStore", "truststore.p12")
    ))
    .ok();
    site.sh(&format!("java Client.java {url}"))
        .exits(1)
        .says("PKIX");
    daemon.stop();
}
