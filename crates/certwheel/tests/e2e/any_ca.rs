//! Moving from one CA to another under mutual TLS traffic, by changing the source.

use certwheel_core::pki::Cert;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Client, Running, Site, Traffic, Vault, free_port, wait_for};

/// With no bridge to hide a missing root.
pub const QUICK: &str = "settle: 1s, bridge: false";
/// What [`roots`] calls any root of the built-in CA.
pub const BUILT_IN: &str = "certwheel";

pub fn built_in(options: &str) -> String {
    format!("{{ca: {{{options}}}}}")
}

/// The CA in `NAME.crt` and `NAME.key`.
pub fn own(name: &str, options: &str) -> String {
    format!("{{ca: {{cert: {name}.crt, key: {name}.key, {options}}}}}")
}

/// It reads the files `vault-ca.pem` and `token`.
pub fn vault_at(url: &str) -> String {
    format!(
        "{{vault: {{url: '{url}', ca: vault-ca.pem, role: web, login: {{tokenFile: token}}, {QUICK}}}}}"
    )
}

/// Has Vault list the root `next`, which does not sign yet. Gives the id of the one that does.
pub fn list_next_root(vault: &Vault) -> String {
    let present = vault.call("pki/issuer/default/json", "");
    vault.call(
        "pki/root/rotate/internal",
        r#"{"common_name": "next", "issuer_name": "next", "key_type": "ec", "ttl": "87600h"}"#,
    );
    present["data"]["issuer_id"].as_str().unwrap().into()
}

pub fn delete_issuer(site: &Site, vault: &Vault, id: &str) {
    site.sh(&format!(
        "curl -fsS --cacert vault-ca.pem -H 'X-Vault-Token: root' -X DELETE {}/v1/pki/issuer/{id}",
        vault.url
    ))
    .ok();
}

/// The first word of its common name.
fn name_of(root: &Cert) -> String {
    let title = root.title();
    let mut words = title.trim_start_matches("CN=").split(' ');
    words.next().unwrap().into()
}

/// The names of the roots in a file, sorted.
pub fn roots(site: &Site, file: &str) -> Vec<String> {
    let mut names: Vec<String> = site.certificates(file).iter().map(name_of).collect();
    names.sort();
    names
}

pub fn leaf(site: &Site, folder: &str) -> Option<Cert> {
    let chain = site.certificates(&format!("{folder}/tls.crt"));
    chain.into_iter().next()
}

/// Whether `root` is the first of a folder's roots that its chain reaches.
pub fn leads_to(site: &Site, folder: &str, root: &str) -> bool {
    let bundle = site.certificates(&format!("{folder}/ca.crt"));
    let chain = site.certificates(&format!("{folder}/tls.crt"));
    let reached = chain
        .iter()
        .find_map(|cert| bundle.iter().find(|it| cert.is_issued_by(it)));
    reached.is_some_and(|it| name_of(it) == root)
}

/// Whether each folder has a leaf under `root`, and no other root.
pub fn are_under(site: &Site, folders: &[&str], root: &str) -> bool {
    folders.iter().all(|folder| {
        leads_to(site, folder, root) && roots(site, &format!("{folder}/ca.crt")) == [root]
    })
}

/// Of the CA of the certificate `of`.
pub fn ca_status(site: &Site, of: &str) -> Value {
    site.certwheel(&format!("ca status --json --of {of}"))
        .json()
}

/// Waits until only `name` holds `stage`, for want of something that mentions `lacks`.
#[track_caller]
pub fn wait_for_blocker(site: &Site, of: &str, stage: &str, name: &str, lacks: &str) {
    wait_for(&format!("{name} to hold {stage}"), || {
        let status = ca_status(site, of);
        let blockers = &status["blockers"];
        status["stage"] == stage
            && blockers[0]["name"] == name
            && blockers[0]["lacks"].to_string().contains(lacks)
            && blockers[1].is_null()
    });
}

/// Waits until every consumer has a root that the source lists and does not sign with.
#[track_caller]
pub fn wait_until_spread(site: &Site, of: &str) {
    wait_for("the listed root to be spread", || {
        let status = ca_status(site, of);
        status["stage"] == "Spreading" && status["blockers"] == json!([])
    });
}

#[track_caller]
pub fn hang_up(daemon: &Running) {
    let before = daemon.count("read the config again");
    daemon.signal(Signal::HUP);
    wait_for("the config to be read", || {
        daemon.count("read the config again") > before
    });
}

/// Has the daemon look at Vault now, and not within a minute and a half.
#[track_caller]
pub fn look_at_vault(site: &Site, daemon: &Running) {
    hang_up(daemon);
    site.certwheel("renew").ok();
}

/// The client's reload. The client works from its own copy of the files, and what a test writes
/// into `before-load` makes it late or refuse them.
const LOAD: &str = "set -e
cp client-tls/ca.crt offered.crt
cp client-tls/tls-combined.pem offered.pem
. ./before-load
mv offered.crt loaded.crt
mv offered.pem loaded.pem
";

/// One daemon keeps the certificates `server` for nginx, `client`, and perhaps `etcd`.
pub struct MutualTls<'a> {
    site: &'a Site,
    daemon: Running,
    nginx: Running,
    etcd_address: Option<String>,
}

impl<'a> MutualTls<'a> {
    pub fn start(site: &'a Site, source: &str) -> Self {
        let setup = Self::launch(site, source, None);
        site.wait_until_well();
        setup
    }

    /// Also gives the script that keeps etcd running.
    fn start_with_etcd(site: &'a Site, source: &str) -> (Self, Running) {
        let address = format!("127.0.0.1:{}", free_port());
        site.add_example("etcd-server");
        site.edit("etcd.yaml", &site.address(), &address);
        site.edit("etcd.yaml", ":8444", &format!(":{}", free_port()));
        let setup = Self::launch(site, source, Some(address));
        let etcd = site.start("sh serve");
        site.wait_until_well();
        (setup, etcd)
    }

    fn launch(site: &'a Site, source: &str, etcd_address: Option<String>) -> Self {
        site.add_example("mutual-tls");
        site.write("load", LOAD);
        site.write("before-load", "");
        Self::configure(site, source, etcd_address.as_deref());
        let daemon = site.daemon("--config certwheel.yaml");
        wait_for("the first files", || {
            leaf(site, "server-tls").is_some()
                && site.path("loaded.pem").exists()
                && (etcd_address.is_none() || site.leaf().is_some())
        });
        Self {
            site,
            daemon,
            nginx: site.nginx(),
            etcd_address,
        }
    }

    fn configure(site: &Site, source: &str, etcd_address: Option<&str>) {
        let nginx_address = site.address();
        let mut config = format!(
            "version: 1
certificates:
  server:
    names: [localhost, 127.0.0.1]
    lifetime: 12h
    source: {source}
    store: [{{files: {{dir: server-tls}}}}]
    reload: [{{signal: {{pidFile: nginx.pid}}}}]
    verify: [{{address: '{nginx_address}'}}]
  client:
    names: [client.example.test]
    lifetime: 12h
    source: {source}
    store: [{{files: {{dir: client-tls, formats: {{combined: {{}}}}}}}}]
    reload: [{{exec: {{command: sh load}}}}]
    minProof: acknowledged
"
        );
        if let Some(address) = etcd_address {
            config += &format!(
                "  etcd:
    names: [localhost, 127.0.0.1]
    lifetime: 12h
    source: {source}
    store: [{{files: {{dir: tls}}}}]
    verify: [{{address: '{address}'}}]
    verifyTimeout: 1s
    escalate: [{{signal: {{pidFile: etcd.pid, signal: TERM}}}}]
"
            );
        }
        site.write("certwheel.yaml", config);
    }

    pub fn change_source(&self, source: &str) {
        Self::configure(self.site, source, self.etcd_address.as_deref());
        hang_up(&self.daemon);
    }

    pub fn client(&self) -> Client {
        Client::new(self.site, "loaded.crt").with_identity(self.site.path("loaded.pem"))
    }

    fn etcd_client(&self) -> Client {
        self.client()
            .to(self.etcd_address.as_deref().unwrap(), "localhost")
    }

    fn folders(&self) -> &'static [&'static str] {
        if self.etcd_address.is_some() {
            &["server-tls", "client-tls", "tls"]
        } else {
            &["server-tls", "client-tls"]
        }
    }

    /// Waits until only `root` is left, and `traffic` has gone on under it for a while.
    #[track_caller]
    pub fn wait_until_under(&self, root: &str, traffic: &Traffic) {
        let site = self.site;
        wait_for(&format!("all to be under {root} alone"), || {
            are_under(site, self.folders(), root)
                && roots(site, "loaded.crt") == [root]
                && ca_status(site, "server")["stage"] == "Steady"
        });
        site.wait_until_well();
        for folder in self.folders() {
            site.sh(&format!(
                "openssl verify -CAfile loaded.crt -untrusted {folder}/tls.crt {folder}/tls.crt"
            ))
            .ok();
        }
        wait_for("the stored leaf to be served", || {
            leaf(site, "server-tls").is_some_and(|it| traffic.tally().leaves.contains(it.der()))
        });
        traffic.wait_for_more(100);
    }
}

/// How etcd logs a client whose root it lacks.
const UNKNOWN_ROOT: &str = "certificate signed by unknown authority";

/// etcd has no page at `/`, so the client counts every call as failed. But a call that gets an
/// answer has finished its handshake.
fn is_answer(failure: &str) -> bool {
    failure.starts_with("HTTP/1.1 ")
}

fn answers(traffic: &Traffic) -> usize {
    let failures = traffic.tally().failures;
    failures.iter().filter(|it| is_answer(it)).count()
}

#[track_caller]
fn wait_for_answers(traffic: &Traffic, count: usize) {
    let goal = answers(traffic) + count;
    wait_for("etcd to answer", || answers(traffic) >= goal);
}

/// The calls to etcd that failed by anything but its being down.
fn tls_failures(traffic: &Traffic) -> Vec<String> {
    const DOWN: [&str; 7] = [
        "Connection refused",
        "Connection reset",
        "Broken pipe",
        "not connected",
        "without sending TLS close_notify",
        "unexpected end of file",
        "failed to fill whole buffer",
    ];
    let mut failures = traffic.tally().failures;
    failures.retain(|it| !is_answer(it) && !DOWN.iter().any(|text| it.contains(text)));
    failures
}

/// etcd comes with the cluster's programs.
#[test]
fn nginx_and_the_clusters_etcd_go_from_the_built_in_ca_through_own_ones_and_vault_and_back() {
    let site = Site::new();
    site.openssl_ca("own", None, 90);
    site.openssl_ca("other", None, 90);
    site.openssl_ca("middle", Some("other"), 30);
    let vault = Vault::start(&site, "127.0.0.1");
    site.write("token", vault.token(""));
    let (setup, etcd) = MutualTls::start_with_etcd(&site, &built_in(QUICK));
    let first_root = site.certificates("tls/ca.crt");
    let state = site.read("state/ca.json");
    let first_key = &state.split_once(r"BEGIN PRIVATE KEY-----\n").unwrap().1[..64];

    let to_nginx = setup.client().keep_calling();
    let to_etcd = setup.etcd_client().keep_calling();
    wait_for_answers(&to_etcd, 20);
    let mut etcd_pid = site.read("etcd.pid");
    let mut arrive_at = |root: &str| {
        setup.wait_until_under(root, &to_nginx);
        wait_for_answers(&to_etcd, 20);
        let pid = site.read("etcd.pid");
        assert_ne!(pid, etcd_pid, "etcd was not restarted for {root}");
        etcd_pid = pid;

        to_nginx.assert_none_failed(100);
        assert_eq!(etcd.count(UNKNOWN_ROOT), 0, "on the way to {root}");
        // etcd opens its leaf and then its key for each handshake. Any swap can fall between the
        // two, that of a plain renewal too.
        let (torn, others): (Vec<String>, Vec<String>) = tls_failures(&to_etcd)
            .into_iter()
            .partition(|it| it.contains("InternalError"));
        assert_eq!(others, [""; 0], "on the way to {root}");
        assert!(
            torn.len() <= etcd.count("private key does not match").min(2),
            "on the way to {root}: {torn:?}"
        );
    };

    setup.change_source(&own("own", QUICK));
    arrive_at("own");
    wait_for("the built-in CA's key to go", || {
        site.sh(&format!("grep -rqF '{first_key}' state")).code == Some(1)
    });

    setup.change_source(&own("middle", &format!("ca: other.crt, {QUICK}")));
    arrive_at("other");
    assert_eq!(
        site.certificates("tls/tls.crt")[1..],
        site.certificates("middle.crt")[..]
    );

    setup.change_source(&vault_at(&vault.url));
    arrive_at("root");

    let former = list_next_root(&vault);
    look_at_vault(&site, &setup.daemon);
    wait_until_spread(&site, "server");
    vault.call("pki/root/replace", r#"{"default": "next"}"#);
    look_at_vault(&site, &setup.daemon);
    wait_for("Vault's next root to sign", || {
        setup.folders().iter().all(|it| leads_to(&site, it, "next"))
            && ca_status(&site, "server")["stage"] == "Steady"
    });
    delete_issuer(&site, &vault, &former);
    look_at_vault(&site, &setup.daemon);
    arrive_at("next");

    setup.change_source(&built_in(QUICK));
    arrive_at(BUILT_IN);
    assert_ne!(site.certificates("tls/ca.crt"), first_root);
    to_nginx.assert_none_failed(500);
    assert!(answers(&to_etcd) >= 120);
    println!("etcd answered {} calls", answers(&to_etcd));
}

#[test]
fn control_a_swap_of_the_files_by_hand_fails_handshakes_with_nginx_and_the_clusters_etcd() {
    let site = Site::new();
    site.openssl_ca("own", None, 90);
    site.openssl_leaf("leaf", Some("own"));
    let (mut setup, etcd) = MutualTls::start_with_etcd(&site, &built_in(QUICK));
    let to_nginx = setup.client().keep_calling();
    let to_etcd = setup.etcd_client().keep_calling();
    wait_for_answers(&to_etcd, 20);
    setup.daemon.stop();
    to_nginx.assert_none_failed(20);
    assert_eq!(tls_failures(&to_etcd), [""; 0]);
    assert_eq!(etcd.count(UNKNOWN_ROOT), 0);

    for folder in setup.folders() {
        site.sh(&format!(
            "cp own.crt {folder}/ca.crt && cp leaf.crt {folder}/tls.crt && cp leaf.key {folder}/tls.key"
        ))
        .ok();
    }
    site.sh("cat leaf.crt leaf.key >client-tls/tls-combined.pem && sh load")
        .ok();
    wait_for("the client to refuse nginx", || {
        let failures = to_nginx.tally().failures;
        failures.iter().any(|it| it.contains("UnknownIssuer"))
    });
    wait_for("etcd to refuse the client", || {
        etcd.count(UNKNOWN_ROOT) > 0 && tls_failures(&to_etcd).iter().any(|it| it.contains("alert"))
    });

    // The files are good, so only the order was wrong.
    setup.nginx.signal(Signal::HUP);
    site.sh("kill $(cat etcd.pid)").ok();
    to_nginx.wait_to_see(&site.certificates("leaf.crt")[0]);
    wait_for_answers(&to_etcd, 20);
}

#[test]
fn a_client_of_nginx_that_is_slow_to_load_its_files_fails_no_call_when_the_source_changes() {
    for options in ["settle: 1s", QUICK] {
        let site = Site::new();
        site.openssl_ca("old", None, 90);
        site.openssl_ca("new", None, 90);
        let setup = MutualTls::start(&site, &own("old", options));
        let traffic = setup.client().keep_calling();
        // Later than `settle`, so that only the gates can cover it.
        site.write("before-load", "sleep 2\n");
        setup.change_source(&own("new", options));
        setup.wait_until_under("new", &traffic);
        traffic.assert_none_failed(200);
    }
}

#[test]
fn a_new_signer_of_nginx_is_held_back_until_a_client_that_cron_keeps_has_its_root() {
    let site = Site::from_example("mutual-tls");
    site.openssl_ca("old", None, 90);
    site.openssl_ca("new", None, 90);
    let replace = |file: &str, parts: &str| {
        site.sh(&format!("cat {parts} >draft && mv draft {file}"))
            .ok();
    };
    replace("signer.pem", "old.crt old.key");
    replace("roots.crt", "old.crt");
    for config in ["server.yaml", "client.yaml"] {
        site.edit(
            config,
            "settle: 2s, bridge: true",
            &format!("cert: signer.pem, key: signer.pem, ca: roots.crt, {QUICK}"),
        );
    }
    let cron = || site.certwheel("run --config client.yaml --once");
    cron().ok();
    let _daemon = site.daemon("--config server.yaml");
    let _nginx = site.nginx();
    site.wait_until_well();
    let traffic = Client::new(&site, "client-tls/ca.crt")
        .with_identity(site.path("client-tls/tls-combined.pem"))
        .keep_calling();

    replace("roots.crt", "old.crt new.crt");
    wait_for_blocker(&site, "server", "Spreading", "client", "the new root");
    assert_eq!(roots(&site, "server-tls/ca.crt"), ["new", "old"]);
    site.certwheel("status").exits(1).says("client");

    // The user goes ahead all the same.
    replace("signer.pem", "new.crt new.key");
    site.certwheel("ca rotate --wait --timeout 4s")
        .exits(1)
        .says("still Spreading");
    assert!(leads_to(&site, "server-tls", "old"));
    assert_eq!(roots(&site, "client-tls/ca.crt"), ["old"]);
    traffic.assert_none_failed(100);

    let folders = ["server-tls", "client-tls"];
    wait_for("the new root to sign", || {
        cron();
        folders.iter().all(|it| leads_to(&site, it, "new"))
            && ca_status(&site, "server")["stage"] == "Steady"
    });
    assert_eq!(roots(&site, "server-tls/ca.crt"), ["new", "old"]);
    replace("roots.crt", "new.crt");
    wait_for("the old root to go", || {
        cron();
        are_under(&site, &folders, "new")
    });
    site.wait_until_well();
    traffic.wait_to_see(&leaf(&site, "server-tls").unwrap());
    traffic.wait_for_more(100);
    traffic.assert_none_failed(200);
}
