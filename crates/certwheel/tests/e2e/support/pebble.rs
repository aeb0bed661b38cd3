//! A real ACME CA, and the real DNS server that it asks.

use std::net::TcpStream;

use serde_json::{Value, json};

use super::{Running, Site, wait_for};

/// It has the root zone, so no question leaves it. `tsig.key` may update every zone.
pub struct Bind {
    address: String,
    _process: Running,
}

impl Bind {
    /// It listens on `listen`, and every name under `example.test` leads to `address`.
    pub fn start(site: &Site, listen: &str, address: &str) -> Self {
        site.sh("tsig-keygen acme >tsig.key").ok();
        let head = "$TTL 1\n@ SOA ns.test. admin.test. 1 60 60 600 1\n@ NS ns.test.\n";
        let mut config = format!(
            "include \"{}\";\ncontrols {{}};\noptions {{ directory \"{}\"; pid-file none; session-keyfile none; \
             listen-on {{ {listen}; }}; listen-on-v6 {{ {}; }}; dnssec-validation no; notify no; \
             allow-recursion {{ any; }}; allow-update {{ key acme; }}; }};\n",
            site.path("tsig.key").display(),
            site.path("bind").display(),
            if listen == "any" { "any" } else { "none" },
        );
        for (zone, records) in [
            (
                ".",
                format!(
                    "ns.test. A {address}\n*.api.letsencrypt.org. A 127.0.0.2\napi.cloudflare.com. A 127.0.0.2\n"
                ),
            ),
            ("example.test", format!("@ A {address}\n* A {address}\n")),
            ("other.test", String::new()),
        ] {
            site.write(&format!("bind/zone-{zone}"), format!("{head}{records}"));
            config += &format!("zone \"{zone}\" {{ type primary; file \"zone-{zone}\"; }};\n");
        }
        site.write("bind/named.conf", config);
        let process = site.start(&format!(
            "named -g -n 1 -c {}",
            site.path("bind/named.conf").display()
        ));
        process.wait_for_log("all zones loaded");
        process.wait_for_log(" running\n");
        Self {
            address: address.into(),
            _process: process,
        }
    }

    /// `change` is for `nsupdate`, such as `add a.example.test 1 A 127.0.0.1`.
    #[track_caller]
    pub fn update(&self, site: &Site, change: &str) {
        let script = format!("server {}\nupdate {change}\nsend\n", self.address);
        site.write("update", script);
        site.sh("nsupdate -k tsig.key update").ok();
    }

    /// Every TXT record of both zones, as `NAME "VALUE"`.
    pub fn texts(&self, site: &Site) -> Vec<String> {
        let zones = format!("dig @{} example.test AXFR other.test AXFR", self.address);
        let all = site.sh(&zones).ok().says("SOA").stdout;
        let text = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [name, _, _, "TXT", value] => Some(format!("{name} {value}")),
            _ => None,
        };
        all.lines().filter_map(text).collect()
    }
}

/// Its own certificate is under `pebble-tls.crt`. The roots that it signs under are in
/// `pebble-0.pem` and, for the alternate chain, `pebble-1.pem`.
pub struct Pebble {
    address: String,
    _process: Running,
}

impl Pebble {
    /// Unless `variables` say otherwise, it refuses a fifth of all nonces and reuses one
    /// authorization in a hundred, the least that it can. `more` are keys of its config.
    pub fn start(site: &Site, address: &str, variables: &str, more: &Value) -> Self {
        site.openssl_ca("pebble-tls", None, 9);
        site.sh(&format!(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=pebble -keyout pebble.key -out pebble.crt \
             -CA pebble-tls.crt -CAkey pebble-tls.key -days 2 -addext basicConstraints=CA:FALSE \
             -addext 'subjectAltName=IP:{address},DNS:*.api.letsencrypt.org,DNS:api.cloudflare.com'"
        ))
        .ok();
        let mut config = json!({
            "listenAddress": format!("{address}:14000"), "managementListenAddress": format!("{address}:15000"),
            "certificate": "pebble.crt", "privateKey": "pebble.key", "httpPort": 80, "tlsPort": 443,
            "profiles": {"default": {"validityPeriod": 90 * 86_400}},
        });
        for (key, value) in more.as_object().unwrap() {
            config[key] = value.clone();
        }
        site.write("pebble.json", json!({"pebble": config}).to_string());
        let process = site.start(&format!(
            "PEBBLE_VA_NOSLEEP=1 PEBBLE_WFE_NONCEREJECT=20 PEBBLE_AUTHZREUSE=0 PEBBLE_ALTERNATE_ROOTS=1 {variables} \
             pebble -config pebble.json -dnsserver {address}:53 -strict"
        ));
        for port in [14_000, 15_000] {
            wait_for("Pebble", || TcpStream::connect((address, port)).is_ok());
        }
        let pebble = Self {
            address: address.into(),
            _process: process,
        };
        for index in 0..2 {
            let root = pebble.manage(site, &format!("roots/{index}"), None);
            site.write(&format!("pebble-{index}.pem"), root);
        }
        pebble
    }

    pub fn directory(&self) -> String {
        format!("https://{}:14000/dir", self.address)
    }

    #[track_caller]
    pub fn manage(&self, site: &Site, path: &str, body: Option<&Value>) -> String {
        site.write("body.json", body.map(Value::to_string).unwrap_or_default());
        let data = if body.is_some() { "-d @body.json" } else { "" };
        let url = format!("https://{}:15000/{path}", self.address);
        site.sh(&format!(
            "curl -sS --fail-with-body --cacert pebble-tls.crt {data} {url}"
        ))
        .ok()
        .stdout
    }

    #[track_caller]
    pub fn has_revoked(&self, site: &Site, leaf: &certwheel_core::pki::Cert) -> bool {
        let found = self.manage(
            site,
            &format!("cert-status-by-serial/{}", leaf.serial()),
            None,
        );
        serde_json::from_str::<Value>(&found).unwrap()["Status"] == "Revoked"
    }
}
