//! `ca rotate` with `--plan`, `--emergency` and `--abort`; `ca waive`; the counts of `ca status`.

use certwheel_core::pki::Cert;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Client, Ran, Running, Site, free_port, wait_for, wait_to_hear};

/// A rotation that waits for this does not end within a test.
const SLOW_CA: &str = "{ca: {settle: 1h}}";
const HASTY_CA: &str = "{ca: {settle: 0s}}";
const OLD_OWN_CA: &str = "{ca: {cert: old.crt, key: old.key, settle: 1h}}";
const NEW_OWN_CA: &str = "{ca: {cert: new.crt, key: new.key, settle: 1h}}";
const ASSUMED: &str = "minProof: assumed";

/// Writes `NAME.yaml`, for a certificate of that name in the folder `NAME-tls`.
fn consumer(site: &Site, name: &str, source: &str, lines: &[&str]) {
    let more: String = lines
        .iter()
        .flat_map(|line| ["    ", *line, "\n"])
        .collect();
    site.write(
        &format!("{name}.yaml"),
        format!(
            "version: 1\ncertificates:\n  {name}:\n    names: [localhost, 127.0.0.1]\n    source: {source}\n    \
             store: [{{files: {{dir: {name}-tls, formats: {{combined: {{}}}}}}}}]\n{more}"
        ),
    );
}

fn keep(site: &Site, name: &str) -> Running {
    site.daemon(&format!("--config {name}.yaml"))
}

struct MutualTls {
    server: Running,
    client: Running,
    _nginx: Running,
}

impl MutualTls {
    fn start(site: &Site, source: &str) -> Self {
        site.add_example("mutual-tls");
        for config in ["server.yaml", "client.yaml"] {
            site.edit(config, "{ca: {settle: 2s, bridge: true}}", source);
        }
        let setup = Self {
            server: keep(site, "server"),
            client: keep(site, "client"),
            _nginx: site.nginx(),
        };
        wait_until_at_rest(site, "server");
        setup
    }

    fn change_source(&self, site: &Site, from: &str, to: &str) {
        for (config, daemon) in [("server.yaml", &self.server), ("client.yaml", &self.client)] {
            site.edit(config, from, to);
            daemon.signal(Signal::HUP);
        }
    }
}

/// It trusts the present roots, and presents the chain and key in `identity`.
fn client_with(site: &Site, identity: &str) -> Client {
    Client::new(site, "client-tls/ca.crt").with_identity(site.path(identity))
}

fn client(site: &Site) -> Client {
    client_with(site, "client-tls/tls-combined.pem")
}

fn ca_status(site: &Site) -> Value {
    site.certwheel("ca status --json").json()
}

fn roots(site: &Site, name: &str) -> Vec<Cert> {
    site.certificates(&format!("{name}-tls/ca.crt"))
}

/// The sorted names of the entries that pass `filter`.
fn names_where(list: &Value, filter: impl Fn(&Value) -> bool) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for entry in list.as_array().into_iter().flatten() {
        if filter(entry) {
            names.push(entry["name"].as_str().unwrap().to_owned());
        }
    }
    names.sort();
    names
}

fn names(list: &Value) -> Vec<String> {
    names_where(list, |_| true)
}

#[track_caller]
fn wait_for_blockers(site: &Site, stage: &str, expected: &[&str]) {
    wait_for(&format!("{expected:?} to hold {stage}"), || {
        let status = ca_status(site);
        status["stage"] == stage && names(&status["blockers"]) == expected
    });
}

/// All is well, and `server` has shown its leaf and roots and has no reload to come.
#[track_caller]
fn wait_until_at_rest(site: &Site, server: &str) {
    wait_for(&format!("{server} to be at rest"), || {
        let status = site.certwheel("status --json").json();
        let at_rest = names_where(&status["certificates"], |it| {
            it["proof"] == "verified"
                && it["rootsProof"] == "verified"
                && it["waitingFor"].is_null()
        });
        status["ok"] == true && at_rest.iter().any(|name| name == server)
    });
}

/// The name and digest of each file. The `run` of `server` notes what it sees at any time, so its
/// record is left out.
fn state_digests(site: &Site, server: &str) -> String {
    site.sh(&format!(
        "find state ! -name '.draft-*' ! -name 'cert.{server}-*' -type f -exec sha256sum {{}} + | sort -k 2"
    ))
    .ok()
    .stdout
}

/// As a table and as JSON. Each exits with `code`, and leaves the state as it was.
#[track_caller]
fn plan(site: &Site, server: &str, code: i32) -> (Ran, Value) {
    let before = state_digests(site, server);
    assert!(before.contains("state/ca.json"), "{before}");
    assert!(before.contains("state/cert."), "{before}");
    let table = site.certwheel("ca rotate --plan").exits(code);
    let planned = site.certwheel("ca rotate --plan --json").exits(code).json();
    assert_eq!(state_digests(site, server), before);
    assert_eq!(planned["ok"], code == 0, "{planned}");
    (table, planned)
}

/// etcd comes with the cluster's programs.
#[test]
fn a_plan_predicts_the_blockers_of_a_rotation_with_the_clusters_etcd() {
    let site = Site::from_example("etcd-server");
    site.sh("mv etcd.yaml member.yaml").ok();
    site.edit("member.yaml", ":8444", &format!(":{}", free_port()));
    site.edit("member.yaml", " tls/", " etcd-tls/");
    let verify = format!("verify: [{{address: '{}'}}]", site.address());
    consumer(&site, "etcd", HASTY_CA, &[verify.as_str()]);
    consumer(&site, "asleep", HASTY_CA, &[ASSUMED]);
    consumer(&site, "sound", HASTY_CA, &[ASSUMED]);
    consumer(&site, "blind", HASTY_CA, &["usages: [client]"]);
    let _daemons = ["etcd", "sound", "blind"].map(|name| keep(&site, name));
    let mut asleep = keep(&site, "asleep");
    let serve = || site.serve("etcd --config-file member.yaml");
    let etcd = serve();
    wait_until_at_rest(&site, "etcd");
    asleep.stop();

    let (table, planned) = plan(&site, "etcd", 1);
    assert_eq!(planned["stage"], "Steady");
    assert_eq!(planned["consumerCount"], 4);
    assert!(planned["refusal"].is_null(), "{planned}");
    let holding = |stage: &str| names_where(&planned["blockers"], |it| it["stage"] == stage);
    assert_eq!(holding("Spreading"), ["asleep", "etcd"], "{planned}");
    assert_eq!(holding("Reissuing"), ["blind"], "{planned}");
    let unproven = names(&planned["unproven"]);
    assert!(unproven.iter().any(|name| name == "blind"), "{planned}");
    for blocker in planned["blockers"].as_array().unwrap() {
        for key in ["id", "lacks", "cure"] {
            assert_ne!(blocker[key].as_str().unwrap(), "", "{blocker}");
        }
        assert!(blocker["seconds"].as_f64().unwrap() > 0.0, "{blocker}");
        assert!(table.has(blocker["name"].as_str().unwrap()), "{table:?}");
    }
    table.says("Spreading").says("Reissuing").says("escalate");

    site.certwheel("ca rotate").ok();
    wait_to_hear(&site, "ca status", "etcd lacks trust in the new root");
    wait_for_blockers(&site, "Spreading", &["asleep", "etcd"]);

    let _awake = site.start("certwheel run --config asleep.yaml");
    wait_for_blockers(&site, "Spreading", &["etcd"]);
    drop(etcd);
    let _etcd = serve();
    wait_for_blockers(&site, "Reissuing", &["blind"]);
    site.certwheel("ca rotate --wait --timeout 2s")
        .exits(1)
        .says("Reissuing: ")
        .says("still Reissuing");
    assert_eq!(names(&ca_status(&site)["blockers"]), ["blind"]);
}

#[test]
fn a_plan_with_no_blocker_exits_0_and_nginx_then_goes_through() {
    let site = Site::new();
    let _setup = MutualTls::start(&site, "{ca: {settle: 1s}}");
    let (table, planned) = plan(&site, "server", 0);
    table.says("\nNo consumer would hold");
    assert_eq!(planned["blockers"], json!([]));
    assert_eq!(planned["restarts"], json!([]));
    assert_eq!(planned["consumerCount"], 2);
    assert_eq!(planned["settleSeconds"].as_f64(), Some(1.0));
    assert_eq!(ca_status(&site)["stage"], "Steady");
    site.certwheel("ca rotate --wait --timeout 1m").ok();
}

/// Whom an emergency names in the end. Its progress before that may name anyone for a moment.
#[track_caller]
fn at_risk(ran: &Ran) -> Vec<&str> {
    let Some((_, list)) = ran.stdout.split_once("not known to be rid of it:\n") else {
        panic!("it names nobody: {ran:?}");
    };
    list.lines()
        .map_while(|line| line.strip_prefix("  ")?.split(' ').next())
        .collect()
}

/// Each has only a new root, and a leaf that no bridge ties to the old one.
#[track_caller]
fn assert_root_is_gone(site: &Site, old_roots: &[Cert], consumers: &[&str]) {
    let status = ca_status(site);
    assert_eq!(status["stage"], "Steady", "{status}");
    assert!(status["roots"][1].is_null(), "{status}");
    assert!(status["roots"][0]["bridgedUntil"].is_null(), "{status}");
    for name in consumers {
        let set = site.whole_set(&format!("{name}-tls"));
        assert_eq!((set.bundle.len(), set.pair.chain().len()), (1, 1), "{name}");
        let root = set.bundle[0].fingerprint().to_string();
        assert_eq!(status["roots"][0]["fingerprint"], root, "{name}");
        assert!(set.pair.root(old_roots).is_none(), "{name}");
    }
}

/// `leaked.pem` holds a leaf under the old root, and its key.
#[track_caller]
fn assert_only_the_old_leaf_is_refused(site: &Site, address: &str) {
    let leaked = client_with(site, "leaked.pem").to(address, "localhost");
    let present = client(site).to(address, "localhost");
    present.call().unwrap();
    for _ in 0..10 {
        assert!(leaked.call().is_err(), "{address} takes the old leaf");
    }
    present.call().unwrap();
}

#[test]
fn after_an_emergency_nginx_and_a_server_that_needs_a_restart_refuse_the_old_key() {
    let site = Site::new();
    let _setup = MutualTls::start(&site, SLOW_CA);
    let port = free_port();
    let address = format!("127.0.0.1:{port}");
    consumer(
        &site,
        "stubborn",
        SLOW_CA,
        &[
            format!("verify: [{{address: '{address}'}}]").as_str(),
            // So only an emergency escalates in time.
            "verifyTimeout: 1h",
            "escalate: [{signal: {pidFile: server.pid, signal: TERM}}]",
        ],
    );
    let _daemon = keep(&site, "stubborn");
    site.write("server.py", include_str!("fixtures/servers/server.py"));
    let stubborn = site.start(&format!(
        "sh -c 'while python3 server.py {port} stubborn-tls/tls-combined.pem --roots stubborn-tls/ca.crt; do :; done'"
    ));
    stubborn.wait_for_log("listening");
    wait_until_at_rest(&site, "stubborn");

    let old_roots = roots(&site, "client");
    site.write("leaked.pem", site.read("client-tls/tls-combined.pem"));
    let addresses = [site.address(), address];
    for address in &addresses {
        let leaked = client_with(&site, "leaked.pem").to(address, "localhost");
        leaked.call().unwrap();
    }

    site.certwheel("ca rotate --emergency").ok();
    for address in &addresses {
        assert_only_the_old_leaf_is_refused(&site, address);
    }
    assert_root_is_gone(&site, &old_roots, &["server", "client", "stubborn"]);
    assert_eq!(
        stubborn.count("listening"),
        3,
        "one restart brings the new root, and one drops the old"
    );
    site.wait_until_well();
}

#[test]
fn an_emergency_goes_on_without_a_server_that_cannot_be_reached_and_names_it() {
    let site = Site::new();
    let verify = format!("verify: [{{address: '{}'}}]", site.address());
    consumer(&site, "faraway", SLOW_CA, &[verify.as_str()]);
    consumer(&site, "nearby", SLOW_CA, &[ASSUMED]);
    let _daemons = ["faraway", "nearby"].map(|name| keep(&site, name));
    let server = site.python_server("faraway-tls/tls-combined.pem --roots faraway-tls/ca.crt");
    wait_until_at_rest(&site, "faraway");
    let old_roots = roots(&site, "nearby");
    drop(server);

    let ran = site
        .certwheel("ca rotate --emergency --timeout 4s")
        .exits(1);
    assert_eq!(at_risk(&ran), ["faraway"], "{ran:?}");
    assert_root_is_gone(&site, &old_roots, &["faraway", "nearby"]);
}

/// `rotate` takes the consumers from the CA `old` to the CA `new`.
fn emergency_of_an_own_ca(rotate: impl FnOnce(&Site, &MutualTls)) {
    let site = Site::new();
    site.openssl_ca("old", None, 90);
    site.openssl_ca("new", None, 90);
    let setup = MutualTls::start(&site, OLD_OWN_CA);
    let old_roots = site.certificates("old.crt");
    site.openssl_leaf("leaked", Some("old"));
    site.sh("cat leaked.crt leaked.key >leaked.pem").ok();
    client_with(&site, "leaked.pem").call().unwrap();

    rotate(&site, &setup);
    assert_only_the_old_leaf_is_refused(&site, &site.address());
    assert_root_is_gone(&site, &old_roots, &["server", "client"]);
    assert_eq!(roots(&site, "server"), site.certificates("new.crt"));
    site.wait_until_well();
}

#[test]
fn an_emergency_hurries_nginx_through_a_change_of_an_own_ca_that_has_begun() {
    emergency_of_an_own_ca(|site, setup| {
        setup.change_source(site, OLD_OWN_CA, NEW_OWN_CA);
        wait_for_blockers(site, "Spreading", &[]);
        site.certwheel("ca rotate --emergency").ok();
    });
}

#[test]
fn an_emergency_waits_for_the_own_ca_of_nginx_to_be_changed() {
    emergency_of_an_own_ca(|site, setup| {
        let mut emergency = site.start("certwheel ca rotate --emergency");
        wait_for("it to say what it waits for", || {
            !emergency.log().is_empty()
        });
        setup.change_source(site, OLD_OWN_CA, NEW_OWN_CA);
        assert!(emergency.wait().success());
    });
}

#[test]
fn an_own_ca_that_is_not_changed_cannot_be_rotated() {
    let site = Site::new();
    site.openssl_ca("old", None, 90);
    consumer(&site, "web", OLD_OWN_CA, &[ASSUMED]);
    let _daemon = keep(&site, "web");
    site.wait_until_well();
    for flags in ["--wait", "--emergency --timeout 1s"] {
        site.certwheel(&format!("ca rotate {flags}"))
            .exits(1)
            .says("source");
        assert_eq!(
            site.whole_set("web-tls").bundle,
            site.certificates("old.crt")
        );
    }
}

#[track_caller]
fn wait_for_both_roots(site: &Site) {
    wait_for("both roots to be stored", || {
        roots(site, "server").len() == 2 && roots(site, "client").len() == 2
    });
    wait_for_blockers(site, "Spreading", &[]);
}

#[track_caller]
fn abort(site: &Site, old_roots: &[Cert]) {
    site.certwheel("ca rotate --abort").ok();
    wait_for("the new root to go", || {
        roots(site, "server") == old_roots && roots(site, "client") == old_roots
    });
    let status = ca_status(site);
    assert_eq!(status["stage"], "Steady", "{status}");
    let old_root = old_roots[0].fingerprint().to_string();
    assert_eq!(status["roots"][0]["fingerprint"], old_root);
    assert!(status["roots"][1].is_null(), "{status}");
}

#[test]
fn an_abort_takes_nginx_back_to_the_old_root_and_only_from_spreading() {
    let site = Site::new();
    let _setup = MutualTls::start(&site, SLOW_CA);
    let old_roots = roots(&site, "server");
    let traffic = client(&site).keep_calling();
    site.certwheel("ca rotate --abort").exits(1);
    assert_eq!(ca_status(&site)["stage"], "Steady");

    site.certwheel("ca rotate").ok();
    wait_for_both_roots(&site);
    abort(&site, &old_roots);
    site.wait_until_well();
    let keys = site.read("state/ca.json").matches("BEGIN PRIVATE").count();
    assert_eq!(keys, 1, "the new key is destroyed");
    traffic.wait_for_more(100);

    site.certwheel("ca rotate").ok();
    wait_for_both_roots(&site);
    site.certwheel("ca rotate --force").ok();
    site.certwheel("ca rotate --abort").exits(1);
    wait_for_blockers(&site, "Reissuing", &[]);
    traffic.assert_none_failed(100);
}

#[test]
fn an_aborted_change_of_source_leaves_nginx_with_the_old_one_and_a_fault() {
    let site = Site::new();
    site.openssl_ca("new", None, 90);
    let setup = MutualTls::start(&site, SLOW_CA);
    let old_roots = roots(&site, "server");
    let traffic = client(&site).keep_calling();

    setup.change_source(&site, SLOW_CA, NEW_OWN_CA);
    wait_for_both_roots(&site);
    abort(&site, &old_roots);
    wait_to_hear(&site, "status", "aborted").exits(1);

    let leaf = || site.certificates("server-tls/tls.crt").remove(0);
    let before = leaf();
    site.certwheel("renew server").ok();
    wait_for("the renewal", || leaf() != before);
    assert!(leaf().is_issued_by(&old_roots[0]));
    traffic.wait_to_see(&leaf());
    assert_eq!(ca_status(&site)["stage"], "Steady");
    site.certwheel("status").exits(1).says("aborted");

    site.certwheel("ca rotate").ok();
    wait_for_both_roots(&site);
    assert!(roots(&site, "server").contains(&site.certificates("new.crt")[0]));
    abort(&site, &old_roots);

    setup.change_source(&site, NEW_OWN_CA, SLOW_CA);
    site.wait_until_well();
    assert_eq!(roots(&site, "server"), old_roots);
    traffic.wait_for_more(100);
    traffic.assert_none_failed(100);
}

#[test]
fn a_waived_consumer_holds_neither_stage_and_the_next_rotation_waits_for_it_again() {
    let site = Site::new();
    consumer(&site, "web", HASTY_CA, &[ASSUMED]);
    consumer(&site, "away", HASTY_CA, &[ASSUMED]);
    let _daemon = keep(&site, "web");
    for key in ["name", "id"] {
        site.certwheel("run --config away.yaml --once").ok();
        let old_roots = roots(&site, "web");
        assert_eq!(roots(&site, "away"), old_roots);
        site.certwheel("ca rotate").ok();
        wait_for_blockers(&site, "Spreading", &["away"]);
        let unknown = site.certwheel("ca waive nobody").says("nobody");
        assert_ne!(unknown.code, Some(0));

        let status = ca_status(&site);
        assert_eq!(status["stage"], "Spreading");
        let away = status["blockers"][0][key].as_str().unwrap();
        site.certwheel(&format!("ca waive {away}")).ok();
        wait_for("the old root to go", || {
            let present = roots(&site, "web");
            present.len() == 1 && present != old_roots
        });
        assert_eq!(ca_status(&site)["stage"], "Steady");
        assert_eq!(roots(&site, "away"), old_roots);
    }
}

#[test]
fn ca_status_counts_who_has_each_root_and_nginx_proves_it() {
    let site = Site::new();
    let mut setup = MutualTls::start(&site, SLOW_CA);
    let wait_for_counts = |signs: bool, consumers: usize, proofs: Value| {
        wait_for(&format!("{consumers} consumers with {proofs}"), || {
            let status = ca_status(&site);
            assert_eq!(status["consumerCount"], 2, "{status}");
            status["roots"].as_array().unwrap().iter().any(|root| {
                let mut counts = root["proofs"].as_object().unwrap().clone();
                counts.retain(|_, count| *count != 0);
                root["signs"] == signs && root["consumers"] == consumers && json!(counts) == proofs
            })
        });
    };
    let of_both = || json!({"assumed": 1, "verified": 1});
    wait_for_counts(true, 2, of_both());

    setup.client.stop();
    site.certwheel("ca rotate").ok();
    wait_for_counts(false, 1, json!({"verified": 1}));
    wait_for_counts(true, 2, of_both());
    wait_for_blockers(&site, "Spreading", &["client"]);
    assert!(ca_status(&site)["movesAt"].is_null());
    site.certwheel("ca status")
        .exits(1)
        .says("client lacks the new root");

    let _back = site.start("certwheel run --config client.yaml");
    wait_for_counts(false, 2, of_both());
    wait_for_blockers(&site, "Spreading", &[]);
    assert!(ca_status(&site)["movesAt"].is_string());
}
