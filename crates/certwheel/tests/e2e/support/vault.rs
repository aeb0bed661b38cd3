//! A real Vault with a PKI mount `pki`, its role `web`, and a policy `sign` for that role.

use super::{Ran, Running, Site, free_port, wait_for};

pub struct Vault<'a> {
    site: &'a Site,
    pub url: String,
    process: Running,
}

impl<'a> Vault<'a> {
    /// It listens on `host`. Its TLS root is in `vault-ca.pem`.
    pub fn start(site: &'a Site, host: &str) -> Self {
        // It also takes the next port.
        let pairs = std::iter::repeat_with(|| (free_port(), free_port()));
        let (port, _) = pairs
            .into_iter()
            .find(|(first, next)| first + 1 == *next)
            .unwrap();
        let process = site.start(&format!("vault server -dev-tls -dev-tls-cert-dir=. -dev-tls-san={host} -dev-root-token-id=root -dev-no-store-token -dev-listen-address={host}:{port}"));
        process.wait_for_log("Unseal Key:");
        let vault = Self {
            site,
            url: format!("https://{host}:{port}"),
            process,
        };
        wait_for("Vault", || {
            vault.try_call("sys/mounts", "").has("cubbyhole")
        });
        vault.call(
            "sys/mounts/pki",
            r#"{"type": "pki", "config": {"max_lease_ttl": "87600h"}}"#,
        );
        vault.call(
            "pki/root/generate/internal",
            r#"{"common_name": "root", "key_type": "ec", "ttl": "87600h"}"#,
        );
        vault.add_role("pki");
        vault.call(
            "sys/policy/sign",
            r#"{"policy": "path \"+/sign/web\" {capabilities = [\"update\"]}"}"#,
        );
        vault
    }

    pub fn add_role(&self, mount: &str) {
        let role = r#"{"allowed_domains": "example.test,svc", "allow_subdomains": true, "allowed_uri_sans": "spiffe://*", "key_type": "any", "max_ttl": "24h"}"#;
        self.call(&format!("{mount}/roles/web"), role);
    }

    /// As the root user: a POST, or with no body a GET.
    #[track_caller]
    pub fn call(&self, path: &str, body: &str) -> serde_json::Value {
        self.try_call(path, body).ok().json()
    }

    /// With the policy `sign`, and whatever else `more` says.
    pub fn token(&self, more: &str) -> String {
        let made = self.call(
            "auth/token/create",
            &format!(r#"{{"policies": ["sign"]{more}}}"#),
        );
        made["auth"]["client_token"].as_str().unwrap().into()
    }

    pub fn root(&self) -> String {
        let found = self.call("pki/issuer/default/json", "");
        found["data"]["certificate"].as_str().unwrap().into()
    }

    pub fn unseal(&self) {
        let log = self.process.log();
        let key = log
            .split("Unseal Key: ")
            .nth(1)
            .unwrap()
            .lines()
            .next()
            .unwrap();
        self.call("sys/unseal", &format!(r#"{{"key": "{key}"}}"#));
    }

    fn try_call(&self, path: &str, body: &str) -> Ran {
        let mut curl = self.site.command("curl");
        curl.args([
            "-sS",
            "--fail-with-body",
            "--cacert",
            "vault-ca.pem",
            "-H",
            "X-Vault-Token: root",
        ]);
        if !body.is_empty() {
            curl.args(["-d", body]);
        }
        Ran::of(curl.arg(format!("{}/v1/{path}", self.url)))
    }
}
