//! Source `vault`, against a real Vault.

use certwheel_core::pki::pem;
use serde_json::json;

use crate::support::{Site, Vault, wait_for};

const TOKEN_LOGIN: &str = "login: {tokenFile: token}";

/// With the example's config, and a token for it.
fn start(site: &Site) -> Vault<'_> {
    let vault = Vault::start(site, "127.0.0.1");
    site.add_example("issuers");
    site.write(
        "certwheel.yaml",
        site.read("vault.yaml")
            .replace("https://vault.example.test:8200", &vault.url),
    );
    site.write("token", vault.token("") + "\n");
    vault
}

/// Changes the config's login, and gives the secret id.
fn use_app_role(site: &Site, vault: &Vault, limits: &str) -> String {
    vault.call("sys/auth/approle", r#"{"type": "approle"}"#);
    vault.call(
        "auth/approle/role/web",
        &format!(r#"{{"token_policies": "sign", {limits}}}"#),
    );
    let role = vault.call("auth/approle/role/web/role-id", "");
    let made = vault.call("auth/approle/role/web/secret-id", "{}");
    let secret = made["data"]["secret_id"].as_str().unwrap();
    site.write("secret-id", secret);
    site.edit(
        "certwheel.yaml",
        TOKEN_LOGIN,
        &format!(
            "login: {{appRole: {{roleId: {}, secretIdFile: secret-id}}}}",
            role["data"]["role_id"]
        ),
    );
    secret.into()
}

/// OpenSSL serves the stored pair, and curl connects with nothing but `roots`.
#[track_caller]
fn assert_client_connects(site: &Site, roots: &str) {
    let _server = site.serve(&format!("openssl s_server -www -accept {} -cert tls/tls.crt -cert_chain tls/tls.crt -key tls/tls.key", site.address()));
    site.sh(&format!("curl -sS --cacert {roots} --resolve web.example.test:{0}:127.0.0.1 https://web.example.test:{0}/", site.port)).ok();
}

#[test]
fn each_refusal_has_its_cause_and_the_last_good_certificate_stays() {
    let site = Site::new();
    let vault = start(&site);
    site.edit(
        "certwheel.yaml",
        "[web.example.test]",
        "[web.example.test, 10.0.0.1, 'spiffe://td/web']",
    );
    site.once().ok();
    let first = site.whole_set("tls");
    assert_eq!(first.pair.leaf().names().len(), 3);
    assert_eq!(
        first.bundle,
        pem::certificates(vault.root().as_bytes()).unwrap()
    );
    assert_client_connects(&site, "tls/ca.crt");

    let config = site.read("certwheel.yaml");
    site.write(
        "expired",
        vault.token(r#", "ttl": "1s", "renewable": false"#),
    );
    wait_for("the token to expire", || {
        site.sh(&format!("curl -sS --cacert vault-ca.pem -H \"X-Vault-Token: $(cat expired)\" {}/v1/auth/token/lookup-self", vault.url)).has("denied")
    });
    site.edit("certwheel.yaml", "tokenFile: token", "tokenFile: expired");
    // No renewal is due yet.
    site.once().exits(1).says("it has expired or was revoked");
    site.write("spaced", "token: hvs.s3cret");
    site.certwheel("renew").ok();
    for (from, to, cause) in [
        (
            "tokenFile: token",
            "tokenFile: expired",
            "it has expired or was revoked",
        ),
        (
            "tokenFile: token",
            "tokenFile: spaced",
            "put only its value",
        ),
        (
            "[web.example.test",
            "[web.other.test",
            "not allowed by this role",
        ),
        ("role: web", "role: db", "grant `update` on pki/sign/db"),
        (
            "role: web",
            "role: web\n        mount: none",
            "check `mount`",
        ),
        ("https:", "http:", "needs https"),
        (
            "ca: vault-ca.pem",
            "ca: tls/../root.pem",
            "cannot be reached",
        ),
    ] {
        site.write("root.pem", vault.root());
        site.write("certwheel.yaml", config.replace(from, to));
        assert!(!site.once().exits(1).says(cause).has("hvs."));
        assert!(!site.certwheel("status").exits(1).says(cause).has("hvs."));
        assert_eq!(site.whole_set("tls"), first);
    }

    site.write("certwheel.yaml", &config);
    vault.call("sys/seal", "{}");
    site.once()
        .exits(1)
        .says("Vault is sealed")
        .says("unseal it");
    assert_eq!(site.whole_set("tls"), first);
    vault.unseal();
    wait_for("a renewal", || site.once().code == Some(0));
    assert_ne!(site.whole_set("tls").pair.key(), first.pair.key());
}

#[test]
fn a_token_that_ends_brings_a_new_login_and_no_new_leaf() {
    let site = Site::new();
    let vault = start(&site);
    let secret = use_app_role(
        &site,
        &vault,
        r#""token_ttl": "6s", "token_max_ttl": "7s", "secret_id_num_uses": 50"#,
    );
    let uses_left = || {
        let body = json!({"secret_id": secret}).to_string();
        vault.call("auth/approle/role/web/secret-id/lookup", &body)["data"]["secret_id_num_uses"]
            .take()
    };
    let tokens = || {
        vault.call("auth/token/accessors?list=true", "")["data"]["keys"]
            .as_array()
            .unwrap()
            .len()
    };
    let without_login = tokens();
    let daemon = site.daemon("--config certwheel.yaml");
    let first = site.leaf();
    wait_for("the token to end", || tokens() == without_login);
    daemon.signal(rustix::process::Signal::HUP);
    daemon.wait_for_log("read the config again");
    assert_eq!((site.leaf(), uses_left()), (first.clone(), json!(49)));

    site.certwheel("renew --wait").ok();
    assert_ne!(site.leaf(), first);
    // It logs only after it has saved the record that `renew` waits for.
    wait_for("the log", || daemon.count("is valid until") > 1);
    assert_eq!(
        (daemon.count("is valid until"), uses_left()),
        (2, json!(48))
    );
    assert!(!daemon.log().contains("WARN"), "{}", daemon.log());
}

#[test]
fn a_wrong_secret_id_locks_no_role_out_and_the_right_one_is_tried_at_once() {
    let site = Site::new();
    let vault = start(&site);
    let secret = use_app_role(&site, &vault, r#""token_ttl": "1h""#);
    site.write("secret-id", "wrong");
    // Each of them tries, and Vault locks the role at the fifth refusal.
    let config = site.read("certwheel.yaml");
    let web = config.split_once("  web:").unwrap().1;
    let more: String = (0..6)
        .map(|n| format!("  c{n}:{}", web.replace("dir: tls", &format!("dir: c{n}"))))
        .collect();
    site.write("certwheel.yaml", config.clone() + &more);
    let daemon = site.start("certwheel run --config certwheel.yaml");
    wait_for("all to fail twice", || {
        daemon.count("refuses the login") >= 14
    });
    site.write("secret-id", secret);
    wait_for("all to be issued", || daemon.count("is valid until") == 7);
}

#[test]
fn an_intermediate_is_served_and_its_root_comes_from_the_settings() {
    let site = Site::new();
    let vault = start(&site);
    vault.call(
        "sys/mounts/int",
        r#"{"type": "pki", "config": {"max_lease_ttl": "8760h"}}"#,
    );
    let request = vault.call(
        "int/intermediate/generate/internal",
        r#"{"common_name": "issuer", "key_type": "ec"}"#,
    );
    let body = json!({"csr": request["data"]["csr"], "ttl": "8760h"});
    let signed = vault.call("pki/root/sign-intermediate", &body.to_string());
    vault.call(
        "int/intermediate/set-signed",
        &json!({"certificate": signed["data"]["certificate"]}).to_string(),
    );
    vault.add_role("int");
    site.edit(
        "certwheel.yaml",
        "role: web",
        "role: web\n        mount: int",
    );
    site.once().exits(1).says("give the root with `roots`");
    assert_eq!(site.leaf(), None);

    site.write("root.pem", signed["data"]["certificate"].as_str().unwrap());
    site.edit(
        "certwheel.yaml",
        "role: web",
        "role: web\n        roots: root.pem",
    );
    site.once().exits(1).says("only intermediates");
    site.write("root.pem", vault.root());
    site.once().ok();
    let set = site.whole_set("tls");
    assert_eq!(set.pair.chain()[1].title(), "CN=issuer");
    assert_eq!(
        (set.pair.chain().len(), set.bundle),
        (2, site.certificates("root.pem"))
    );
    assert_client_connects(&site, "root.pem");
}

#[test]
fn a_new_root_is_stored_before_it_signs() {
    let site = Site::new();
    let vault = start(&site);
    site.once().ok();
    let first = site.whole_set("tls");
    vault.call(
        "pki/root/rotate/internal",
        r#"{"common_name": "next", "issuer_name": "next", "key_type": "ec", "ttl": "87600h"}"#,
    );
    site.once().ok();
    let spread = site.whole_set("tls");
    assert_eq!((spread.bundle.len(), &spread.pair), (2, &first.pair));

    site.write("client-roots.pem", site.read("tls/ca.crt"));
    vault.call("pki/root/replace", r#"{"default": "next"}"#);
    site.certwheel("renew").ok();
    site.once().ok();
    assert_eq!(site.whole_set("tls").root().unwrap().title(), "CN=next");
    assert_client_connects(&site, "client-roots.pem");
}

#[test]
fn a_usage_that_the_role_withholds_is_warned_of() {
    let site = Site::new();
    let vault = start(&site);
    vault.call(
        "pki/roles/web",
        r#"{"allow_any_name": true, "key_type": "any", "client_flag": false}"#,
    );
    let warning = "it is not good for a client";
    site.once().ok().says(warning);
    site.certwheel("status").ok().says(warning);
    site.sh("openssl verify -CAfile tls/ca.crt -purpose sslclient tls/tls.crt")
        .exits(2);

    site.edit(
        "certwheel.yaml",
        "lifetime: 12h",
        "lifetime: 12h\n    usages: [server]",
    );
    site.once().ok();
    assert!(!site.certwheel("status").ok().has(warning));
}
