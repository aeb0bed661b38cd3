//! A hub that signs with another source than the built-in CA.

use rustix::process::Signal;

use super::devices::make_request;
use super::{Hub, IDLE, Pair, QUICK};
use crate::acme::World;
use crate::signers::{softhsm, softhsm_keys};
use crate::support::{Site, Vault, wait_for};

#[test]
fn nginx_moves_with_its_fleet_from_the_built_in_ca_to_vault_and_on_to_vaults_next_root() {
    let hub = Hub::new();
    let vault = Vault::start(&hub, "127.0.0.1");
    hub.write("token", vault.token(""));
    let pair = Pair::start(&hub, ["web.example.test", "app.example.test"]);
    let traffic = pair.client(&hub, "web.example.test").keep_calling();
    let has_only = |root: &str| {
        wait_for("Vault's root alone", || {
            pair.app.read("client-tls/ca.crt").trim() == root.trim()
        });
        hub.wait_until_well();
    };
    let source = |mount: &str| {
        format!(
            "{{vault: {{url: '{}', ca: vault-ca.pem, mount: {mount}, role: web, login: {{tokenFile: token}}, settle: 0s, bridge: false}}}}",
            vault.url
        )
    };
    hub.edit("hub.yaml", QUICK, &source("pki"));
    hub.process().signal(Signal::HUP);
    has_only(&vault.root());
    hub.certwheel("renew --wait").ok();
    hub.certwheel("ca status").ok().says("root");
    hub.certwheel("ca rotate")
        .exits(1)
        .says("change the source");
    hub.certwheel(&format!("run a {IDLE} --once"))
        .exits(2)
        .says("join that hub with another --state");

    vault.call(
        "sys/mounts/next",
        r#"{"type": "pki", "config": {"max_lease_ttl": "87600h"}}"#,
    );
    let next = vault.call(
        "next/root/generate/internal",
        r#"{"common_name": "next", "key_type": "ec", "ttl": "87600h"}"#,
    );
    vault.add_role("next");
    hub.edit("hub.yaml", &source("pki"), &source("next"));
    hub.process().signal(Signal::HUP);
    has_only(next["data"]["certificate"].as_str().unwrap());
    traffic.assert_none_failed(100);

    make_request(&hub, "-subj /CN=printer.example.test");
    hub.certwheel("sign device.csr")
        .exits(1)
        .says("subjectAltName");
    make_request(
        &hub,
        "-subj /CN=printer.example.test -addext subjectAltName=DNS:printer.example.test",
    );
    hub.certwheel("sign device.csr --lifetime 1h --out printer")
        .ok();
    assert_eq!(
        hub.read("printer/ca.crt"),
        pair.app.read("client-tls/ca.crt")
    );
    vault.call("sys/seal", "{}");
    hub.certwheel("renew host/app").ok();
    wait_for("the fault", || {
        hub.certwheel("status").has("the hub's source")
    });
    vault.unseal();
    hub.wait_until_well();
}

#[test]
fn one_softhsm_on_the_hub_serves_the_fleet() {
    let site = Site::new();
    let signer = softhsm(&site);
    let hub = Hub::with(site, &format!("{{ca: {{settle: 0s, signer: {signer}}}}}"));
    let (_daemon, db1) = hub.idle_host("db1");
    let (first, keys) = (db1.whole_set("tls"), softhsm_keys(&hub));
    hub.certwheel("ca rotate --wait").ok();
    assert_ne!(db1.whole_set("tls").root(), first.root());
    wait_for("the old key to go", || {
        let present = softhsm_keys(&hub);
        present.len() == 1 && present != keys
    });
    assert!(!hub.read("state/ca.json").contains("PRIVATE KEY"));
}

#[test]
fn a_hub_gets_a_hosts_certificate_by_acme_with_its_own_dns_key() {
    let world = World::new();
    let site = Site::new();
    for file in ["tsig.key", "system-roots.pem"] {
        site.write(file, world.read(file));
    }
    let solver = "solver: {dns: {rfc2136: {server: ns.test, keyFile: tsig.key}}}";
    let directory = world.pebble.directory();
    let hub = Hub::with(
        site,
        &format!("{{acme: {{directory: '{directory}', agreeToTerms: true, {solver}}}}}"),
    );
    let db1 = hub.host("db1", "db1.example.test");
    db1.config(&[
        "names: [db1.example.test]",
        "usages: [server]",
        "store: [{files: {dir: tls}}]",
    ]);
    db1.once().ok();
    let roots = world.path("pebble-0.pem");
    db1.sh(&format!(
        "openssl verify -CAfile {} -untrusted tls/tls.crt tls/tls.crt",
        roots.display()
    ))
    .ok();
    db1.once().ok();
    assert_eq!(hub.signed().len(), 1);
    assert_eq!(world.bind.texts(&world), [""; 0]);
    hub.certwheel("status").ok().says("db1/web");
}
