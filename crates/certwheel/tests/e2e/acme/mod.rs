//! Source `acme`, against Pebble and BIND. Each test has a network of its own, with no way out, in
//! which the names of Let's Encrypt and Cloudflare lead to `acme_front.py`.

mod challenges;
mod dns;
mod import;
mod kills;
mod limits;
mod online;
mod options;
mod renewal_info;
mod revocation;
mod rollback;

use std::ops::Deref;

use serde_json::{Value, json};

use crate::support::{Bind, Client, Network, Pebble, Ran, Running, Site, Traffic, wait_for};

const ACCOUNT: &str = "state/acme.????????????.json";
const NEW_ORDER: &str = "/order-plz";
const CHALLENGE: &str = "/chalZ/";
const FINALIZE: &str = "/finalize-order/";
const LISTENER: &str = "solver: {http: {}}";
const WEBROOT: &str = "solver: {http: {webroot: www}}";
const RFC_2136: &str = "solver: {dns: {rfc2136: {server: ns.test, keyFile: tsig.key}}}";

pub struct World {
    _front: Running,
    pub pebble: Pebble,
    pub bind: Bind,
    site: Site,
    _network: Network,
}

impl World {
    /// Each order needs its challenge.
    pub fn new() -> Self {
        Self::with("", &json!({}))
    }

    /// As [`Pebble::start`]. The site has the example, with nginx kept off the front's address.
    fn with(variables: &str, more: &Value) -> Self {
        let mut site = Site::new();
        let network = Network::enter(&site);
        site.port = 443;
        site.add_example("acme");
        for file in ["nginx.conf", "tls-alpn.conf"] {
            site.edit(file, "listen 443", "listen 127.0.0.1:443");
        }
        let bind = Bind::start(&site, "any", "127.0.0.1");
        let pebble = Pebble::start(&site, "127.0.0.1", variables, more);
        site.sh("mkdir www && cat pebble-tls.crt pebble-0.pem >system-roots.pem")
            .ok();
        site.write("rules.json", "[]");
        site.write(
            "front.py",
            include_str!("../fixtures/servers/acme_front.py"),
        );
        let front = site.start(&format!("{variables} python3 front.py"));
        front.wait_for_log("listening");
        Self {
            _front: front,
            pebble,
            bind,
            site,
            _network: network,
        }
    }

    /// A config for `names`, with these keys of the source, and `more` keys of the certificate.
    pub fn describe(&self, names: &str, keys: &str, more: &[&str]) {
        let names = format!("names: [{names}]");
        let source =
            format!("source: {{acme: {{directory: letsencrypt, agreeToTerms: true, {keys}}}}}");
        self.config(&[&[&*names, &source, "store: [{files: {dir: tls}}]"], more].concat());
    }

    fn set_rules(&self, rules: Value) {
        self.write("next-rules", rules.to_string());
        std::fs::rename(self.path("next-rules"), self.path("rules.json")).unwrap();
    }

    /// Those to a path with this in it.
    fn requests(&self, path: &str) -> Vec<Value> {
        let log = self.read("requests.jsonl");
        let all = log
            .lines()
            .filter_map(|it| serde_json::from_str::<Value>(it).ok());
        all.filter(|it| it["path"].as_str().unwrap().contains(path))
            .collect()
    }

    /// How many of them the CA took.
    fn count(&self, path: &str) -> usize {
        let is_taken = |it: &&Value| it["status"].as_u64().unwrap() < 400;
        self.requests(path).iter().filter(is_taken).count()
    }

    /// The fault that a run has, whatever pause an earlier one has left.
    fn fault_of_a_fresh_run(&self, cause: &str) -> Ran {
        self.sh("rm -f state/cert.*");
        self.once().exits(1).says(cause)
    }

    fn traffic(&self, name: &str) -> Traffic {
        let client = Client::new(self, "system-roots.pem");
        client.by_name("127.0.0.1:443", name).keep_calling()
    }

    /// certwheel first, since nginx cannot start without a certificate.
    fn daemon_and_nginx(&self) -> (Running, Running) {
        let running = (self.daemon("--config certwheel.yaml"), self.nginx());
        self.wait_until_well();
        running
    }

    fn journal(&self) -> Value {
        self.sh(&format!("cat {ACCOUNT}")).json()
    }

    #[track_caller]
    fn assert_nothing_left(&self) {
        wait_for("the order to be closed", || {
            self.sh("ls state/order.*").code != Some(0)
        });
        assert_eq!(self.sh("find www -type f").ok().stdout, "");
        assert_eq!(self.bind.texts(self), [""; 0]);
        assert!(!self.read("state/acme.challenges.json").contains("token"));
    }
}

impl Deref for World {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

fn refusal(kind: &str, detail: &str) -> Value {
    json!({"type": format!("urn:ietf:params:acme:error:{kind}"), "detail": detail})
}
