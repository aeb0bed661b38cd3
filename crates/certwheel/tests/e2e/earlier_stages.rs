//! State that the release before format 2 of the CA wrote, in each stage of a rotation.
//!
//! It ran in `/srv/app`, with two configs and `--once`. In `spreading` only `server` has the new
//! root, and in `reissuing` only `client` has a leaf under it. The keys protect nothing.

use std::fs;

use certwheel_core::pki::{Cert, Fingerprint};
use certwheel_core::time::{DAY, Timestamp};
use serde_json::Value;

use crate::support::Site;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/fixtures/stages");
const CONSUMERS: [&str; 2] = ["server", "client"];

fn restore(stage: &str) -> Site {
    let site = Site::new();
    let here = fs::canonicalize(site.path("")).unwrap();
    let here = here.to_str().unwrap();
    let fixture = |name: &str| {
        fs::read_to_string(format!("{FIXTURES}/{stage}/{name}"))
            .unwrap()
            .replace("/srv/app", here)
    };
    site.write("state/ca.json", fixture("ca.json"));
    for name in CONSUMERS {
        site.write(
            &format!("{name}.yaml"),
            format!(
                "version: 1\ncertificates:\n  {name}:\n    names: [{name}.test]\n    lifetime: 90y\n    \
                 source: {{ca: {{lifetime: 100y, settle: 0s}}}}\n    minProof: assumed\n    \
                 store: [{{files: {{dir: {name}}}}}]\n"
            ),
        );
        // A record is named after the path of its store.
        let digest = Fingerprint::of(format!("{here}/{name}").as_bytes()).short();
        site.write(
            &format!("state/cert.{name}-{digest}.json"),
            fixture(&format!("{name}/record.json")),
        );
        site.write(
            &format!("state/.member.{name}-{digest}"),
            fixture(&format!("{name}/member.json")),
        );
        site.sh(&format!(
            "mkdir {name} && cd {name} && cp -R '{FIXTURES}/{stage}/{name}/set' ..set-1 \
             && chmod 755 . ..set-1 && find ..set-1 -type f -exec chmod 600 {{}} + \
             && chmod 644 ..set-1/*.crt ..set-1/.certwheel.json \
             && ln -s ..set-1 ..data && ln -s ..data/* ."
        ))
        .ok();
    }
    site.sh("chmod 700 state && find state -type f -exec chmod 600 {} +")
        .ok();
    site
}

fn ca_status(site: &Site) -> Value {
    site.certwheel("ca status --json").json()
}

fn run_each_once(site: &Site) {
    for name in CONSUMERS {
        let ran = site
            .certwheel(&format!("run --config {name}.yaml --once"))
            .ok();
        assert!(!ran.has("made a new CA"), "{ran:?}");
    }
}

#[track_caller]
fn assert_opens(site: &Site, stage: &str) {
    let ca = ca_status(site);
    assert_eq!(ca["stage"], stage, "{ca}");
    assert_eq!(ca["consumerCount"], 2, "{ca}");
    assert_eq!(ca["faults"], Value::Array(Vec::new()));
    let status = site.certwheel("status --json").json();
    let certificates = status["certificates"].as_array().unwrap();
    assert_eq!(certificates.len(), 2, "{status}");
    for certificate in certificates {
        let set = site.whole_set(certificate["name"].as_str().unwrap());
        let leaf = set.pair.leaf().fingerprint().to_string();
        assert_eq!(certificate["fingerprint"], leaf);
    }
}

#[track_caller]
fn assert_finishes(site: &Site, old_root: &Cert, new_root: &str) {
    // One round for each gate, and one in which the old root leaves the stores.
    for _ in 0..3 {
        run_each_once(site);
    }
    let ca = site.certwheel("ca status --json").ok().json();
    assert_eq!(ca["stage"], "Steady", "{ca}");
    assert_eq!(ca["consumerCount"], 2, "{ca}");
    assert_eq!(ca["roots"][0]["fingerprint"], new_root);
    assert_ne!(old_root.fingerprint().to_string(), new_root);
    for name in CONSUMERS {
        let set = site.whole_set(name);
        assert_eq!(set.bundle.len(), 1);
        assert_eq!(set.bundle[0].fingerprint().to_string(), new_root);
        assert!(
            set.pair.root(std::slice::from_ref(old_root)).is_some(),
            "the bridge leads to the old root"
        );
    }
    site.certwheel("status").ok();

    let stored = site.read("state/ca.json");
    assert_eq!(stored.matches("BEGIN PRIVATE KEY").count(), 1);
    let stored: Value = serde_json::from_str(&stored).unwrap();
    assert_eq!(stored["version"], 1, "that release can still read it");
}

/// The old root, and the fingerprint of the new one, from the files that `server` has.
fn roots_of_server(site: &Site) -> (Cert, String) {
    let set = site.whole_set("server");
    let old = set.root().unwrap();
    let new = set.bundle.iter().find(|root| *root != old).unwrap();
    (old.clone(), new.fingerprint().to_string())
}

#[test]
fn an_earlier_steady_ca_is_left_as_it_is_and_can_be_rotated() {
    let site = restore("steady");
    assert_opens(&site, "Steady");
    let before = CONSUMERS.map(|name| site.whole_set(name));
    run_each_once(&site);
    assert_eq!(CONSUMERS.map(|name| site.whole_set(name)), before);

    site.certwheel("ca rotate").ok();
    let ca = ca_status(&site);
    let new_root = ca["roots"][1]["fingerprint"].as_str().unwrap();
    assert_finishes(&site, &before[0].bundle[0], new_root);
}

#[test]
fn an_earlier_spreading_ca_finishes_under_the_root_that_it_was_spreading() {
    let site = restore("spreading");
    assert_opens(&site, "Spreading");
    let (old_root, new_root) = roots_of_server(&site);

    site.set_start_of_stage(Timestamp::now() - DAY * 6);
    site.certwheel("run --config server.yaml --once").ok();
    let ca = ca_status(&site);
    assert_eq!(ca["stage"], "Spreading", "{ca}");
    assert_eq!(ca["blockers"][0]["name"], "client", "{ca}");
    assert_finishes(&site, &old_root, &new_root);
}

#[test]
fn an_earlier_spreading_ca_that_is_overdue_moves_on_and_the_bridge_serves_who_lags() {
    let site = restore("spreading");
    let (old_root, new_root) = roots_of_server(&site);
    let old_leaf = site.whole_set("server").pair.leaf().clone();

    site.set_start_of_stage(Timestamp::now() - DAY * 8);
    site.certwheel("run --config server.yaml --once")
        .ok()
        .says("client: the CA moved on, by force or because time ran out");
    assert_ne!(site.whole_set("server").pair.leaf(), &old_leaf);
    assert_eq!(site.whole_set("client").bundle.len(), 1);
    site.sh("openssl verify -CAfile client/ca.crt -untrusted server/tls.crt server/tls.crt")
        .ok();
    assert_finishes(&site, &old_root, &new_root);
}

#[test]
fn an_earlier_reissuing_ca_finishes_and_keeps_the_leaf_that_it_had_reissued() {
    let site = restore("reissuing");
    assert_opens(&site, "Reissuing");
    let (old_root, new_root) = roots_of_server(&site);
    let reissued = site.whole_set("client");
    assert_finishes(&site, &old_root, &new_root);
    assert_eq!(site.whole_set("client").pair.leaf(), reissued.pair.leaf());
}
