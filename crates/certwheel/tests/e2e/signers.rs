//! `signer`: a built-in CA whose keys are in Vault's Transit engine, or behind a command.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Client, Running, Site, Vault, wait_for, wait_to_hear};

const PKCS11_TOOL: &str = "SOFTHSM2_CONF=hsm.conf flock sign pkcs11-tool \
    --module /usr/lib/softhsm/libsofthsm2.so --token-label ca --login --pin env:PIN";

/// Its keys are files in `keys`. The files `wrong`, `garbage` and `stuck` each bring a fault.
const OPENSSL_SIGNER: &str = r#"set -eu
key=keys/$CERTWHEEL_SIGNER_KEY
make() { [ -e "$1" ] || openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out "$1"; }
case $CERTWHEEL_SIGNER_CALL in
create) make "$key"; openssl pkey -in "$key" -pubout -text_pub | sed 's/$/ /' ;;
sign)
    if [ -e garbage ]; then cat >/dev/null; echo garbage; exit; fi
    if [ -e wrong ]; then key=other.key; make $key; fi
    openssl dgst -sha256 -sign "$key" ;;
destroy)
    if [ -e stuck ]; then echo tried >>stuck; exit 1; fi
    rm -f "$key" ;;
esac
"#;

/// Gives the value of `signer`. Its token may use certwheel's own keys, and nothing else.
fn transit(site: &Site, vault: &Vault) -> String {
    vault.call("sys/mounts/transit", r#"{"type": "transit"}"#);
    let policy = r#"
        path "transit/keys/certwheel-*" {capabilities = ["read", "update", "delete"]}
        path "transit/sign/certwheel-*" {capabilities = ["update"]}"#;
    vault.call("sys/policy/signer", &json!({"policy": policy}).to_string());
    let made = vault.call("auth/token/create", r#"{"policies": ["signer"]}"#);
    site.write("token", made["auth"]["client_token"].as_str().unwrap());
    format!(
        "{{transit: {{url: '{}', ca: vault-ca.pem, login: {{tokenFile: token}}}}}}",
        vault.url
    )
}

fn transit_keys(vault: &Vault) -> Vec<String> {
    let mut listed = vault.call("transit/keys?list=true", "");
    serde_json::from_value(listed["data"]["keys"].take()).unwrap()
}

/// Adds the example with a token of its own, and gives the value of `signer`.
pub fn softhsm(site: &Site) -> String {
    site.add_example("pkcs11");
    site.write("pin", "4711\n");
    site.sh(
        "chmod +x sign && mkdir tokens && echo \"directories.tokendir = $PWD/tokens\" >hsm.conf \
         && SOFTHSM2_CONF=hsm.conf softhsm2-util --init-token --free --label ca --pin 4711 --so-pin 5678",
    )
    .ok();
    site.edit(
        "certwheel.yaml",
        "command: ",
        "command: SOFTHSM2_CONF=hsm.conf ",
    );
    let config = site.read("certwheel.yaml");
    let rest = config.split_once("command: ").unwrap().1;
    format!("{{exec: {{command: '{}'}}}}", rest.lines().next().unwrap())
}

pub fn softhsm_keys(site: &Site) -> Vec<String> {
    let listed = site
        .sh(&format!(
            "PIN=$(cat pin) {PKCS11_TOOL} --list-objects --type privkey"
        ))
        .ok();
    listed
        .stdout
        .lines()
        .filter_map(|line| line.trim().strip_prefix("label:"))
        .map(|label| label.trim().to_owned())
        .collect()
}

/// Gives the value of `signer`.
fn openssl_signer(site: &Site) -> &'static str {
    site.write("sign", OPENSSL_SIGNER);
    site.sh("mkdir keys").ok();
    "{exec: {command: sh sign}}"
}

fn openssl_keys(site: &Site) -> Vec<String> {
    let listed = site.sh("ls keys").ok();
    listed.stdout.lines().map(str::to_owned).collect()
}

fn one_certificate(site: &Site, signer: Option<&str>) {
    let signer = signer
        .map(|signer| format!(", signer: {signer}"))
        .unwrap_or_default();
    site.config(&[
        "names: [localhost]",
        &format!("source: {{ca: {{settle: 0s{signer}}}}}"),
        "minProof: assumed",
        "store: [{files: {dir: tls}}]",
    ]);
}

fn format_version(site: &Site) -> Value {
    let mut stored: Value = serde_json::from_str(&site.read("state/ca.json")).unwrap();
    stored["version"].take()
}

#[track_caller]
fn assert_no_key_in_the_state(site: &Site) {
    // A file may go while it is searched, so the exit code says little.
    assert_eq!(site.sh("grep -rls 'PRIVATE KEY' state").stdout, "");
    assert_eq!(format_version(site), 2);
}

#[track_caller]
fn assert_no_key_is_open(site: &Site, daemon: &Running) {
    let folder = format!("/proc/{}/fd", daemon.pid().as_raw_nonzero());
    let mut searched: usize = 0;
    for entry in fs::read_dir(folder).unwrap().flatten() {
        let (Ok(target), Ok(mut file)) = (fs::read_link(entry.path()), File::open(entry.path()))
        else {
            continue;
        };
        assert!(!target.starts_with(site.path("tokens")), "{target:?}");
        // The leaves' keys are its business.
        let is_in_a_store = target.to_string_lossy().contains("-tls/");
        if is_in_a_store || !file.metadata().unwrap().is_file() {
            continue;
        }
        let mut content: Vec<u8> = Vec::new();
        file.read_to_end(&mut content).ok();
        let has_key = String::from_utf8_lossy(&content).contains("PRIVATE KEY");
        assert!(!has_key, "{target:?}");
        searched += 1;
    }
    assert!(searched > 0, "not even its log is open");
}

/// `keys` lists the names that the signer has.
fn rotate_under_traffic(site: &Site, signer: &str, keys: impl Fn() -> Vec<String>) {
    site.add_example("mutual-tls");
    for config in ["server.yaml", "client.yaml"] {
        // Long enough for a slow look at the keys to fall into each stage.
        let settings = format!("settle: 6s, bridge: true, signer: {signer}");
        site.edit(config, "settle: 2s, bridge: true", &settings);
    }
    let daemons = ["server", "client"].map(|name| site.daemon(&format!("--config {name}.yaml")));
    let _nginx = site.nginx();
    site.wait_until_well();
    let assert_no_key_is_held = || {
        assert_no_key_in_the_state(site);
        for daemon in &daemons {
            assert_no_key_is_open(site, daemon);
        }
    };
    assert_no_key_is_held();
    let (old_roots, old_keys) = (site.certificates("server-tls/ca.crt"), keys());
    assert_eq!(old_keys.len(), 1, "{old_keys:?}");
    assert!(old_keys[0].starts_with("certwheel-"), "{old_keys:?}");
    let old_root = old_roots[0].fingerprint().to_string();
    let traffic = Client::new(site, "client-tls/ca.crt")
        .with_identity(site.path("client-tls/tls-combined.pem"))
        .keep_calling();

    site.certwheel("ca rotate").ok();
    let mut stages: BTreeSet<String> = BTreeSet::new();
    wait_for("the rotation to end", || {
        // The keys are listed first: a root that the CA has afterwards had not been retired then.
        let present = keys();
        let status = site.certwheel("ca status --json").json();
        assert_no_key_in_the_state(site);
        let has_old_root = status["roots"]
            .as_array()
            .unwrap()
            .iter()
            .any(|root| root["fingerprint"] == old_root);
        if has_old_root {
            assert!(present.contains(&old_keys[0]), "gone too soon: {status}");
            stages.insert(status["stage"].as_str().unwrap().to_owned());
        }
        !has_old_root
    });
    // A key that is there in the last stage was there in the first.
    assert!(stages.contains("Reissuing"), "{stages:?}");
    wait_for("the old key to go", || !keys().contains(&old_keys[0]));
    assert_eq!(keys().len(), 1, "two processes made one new key");
    wait_for("the old root to go", || {
        let roots = site.certificates("server-tls/ca.crt");
        roots.len() == 1 && roots != old_roots && roots == site.certificates("client-tls/ca.crt")
    });
    site.wait_until_well();
    assert_no_key_is_held();

    let set = site.whole_set("server-tls");
    assert!(set.pair.root(&old_roots).is_some(), "there is a bridge");
    traffic.wait_to_see(set.pair.leaf());
    traffic.wait_for_more(100);
    traffic.assert_none_failed(200);
}

#[test]
fn nginx_goes_through_a_rotation_with_the_keys_in_vault() {
    let site = Site::new();
    let vault = Vault::start(&site, "127.0.0.1");
    rotate_under_traffic(&site, &transit(&site, &vault), || transit_keys(&vault));
}

#[test]
fn nginx_goes_through_a_rotation_with_the_keys_in_softhsm() {
    let site = Site::new();
    rotate_under_traffic(&site, &softhsm(&site), || softhsm_keys(&site));
}

#[track_caller]
fn wait_for_source_fault(site: &Site, cause: &str) {
    wait_for("a fault of the source", || {
        let status = site.status();
        let mut faults = status["faults"].as_array().into_iter().flatten();
        faults.any(|fault| {
            fault["stage"] == "source" && fault["cause"].as_str().unwrap().contains(cause)
        })
    });
}

fn assert_outage_passes(site: &Site, stop: impl FnOnce(), resume: impl FnOnce()) {
    let daemon = site.daemon("--config certwheel.yaml");
    site.wait_until_well();
    let (set, ca) = (site.whole_set("tls"), site.read("state/ca.json"));

    stop();
    site.certwheel("renew").ok();
    wait_for_source_fault(site, "");
    let status = site.certwheel("status").exits(1);
    for words in ["damaged", "ca recover"] {
        assert!(!status.has(words), "{status:?}");
        assert_eq!(daemon.count(words), 0);
    }
    site.certwheel("ca recover")
        .exits(1)
        .says("nothing to recover");
    assert_eq!(site.whole_set("tls"), set);
    assert_eq!(site.read("state/ca.json"), ca);

    resume();
    wait_for("the renewal", || {
        site.leaf().is_some_and(|leaf| leaf != *set.pair.leaf())
    });
    site.wait_until_well();
    assert_eq!(site.whole_set("tls").bundle, set.bundle);
}

#[test]
fn a_sealed_vault_is_an_outage_of_the_signer_that_passes() {
    let site = Site::new();
    let vault = Vault::start(&site, "127.0.0.1");
    one_certificate(&site, Some(transit(&site, &vault).as_str()));
    assert_outage_passes(
        &site,
        || {
            vault.call("sys/seal", "{}");
        },
        || vault.unseal(),
    );
}

#[test]
fn a_softhsm_token_that_is_away_is_an_outage_of_the_signer_that_passes() {
    let site = Site::new();
    softhsm(&site);
    assert_outage_passes(
        &site,
        || {
            site.sh("mv tokens away").ok();
        },
        || {
            site.sh("mv away tokens").ok();
        },
    );
    assert_eq!(softhsm_keys(&site).len(), 1);
}

#[test]
fn a_newer_version_of_the_key_in_vault_is_not_signed_with() {
    let site = Site::new();
    let vault = Vault::start(&site, "127.0.0.1");
    one_certificate(&site, Some(transit(&site, &vault).as_str()));
    site.once().ok();
    let first = site.whole_set("tls");
    let key = transit_keys(&vault).remove(0);
    vault.call(&format!("transit/keys/{key}/rotate"), "{}");
    site.certwheel("renew").ok();
    site.once().ok();
    let second = site.whole_set("tls");
    assert_ne!(second.pair.leaf(), first.pair.leaf());
    assert_eq!(second.bundle, first.bundle);
}

#[test]
fn a_wrong_signature_is_refused_on_a_root_and_on_a_leaf() {
    for fault in ["wrong", "garbage"] {
        let site = Site::new();
        one_certificate(&site, Some(openssl_signer(&site)));
        let mend = || {
            fs::remove_file(site.path(fault)).unwrap();
            wait_for("a certificate", || site.once().code == Some(0));
        };

        site.write(fault, "");
        site.once().exits(1).says("signature");
        assert_eq!(site.leaf(), None);
        assert!(!site.read("state/ca.json").contains("BEGIN CERTIFICATE"));
        mend();
        let first = site.whole_set("tls");

        site.write(fault, "");
        site.certwheel("renew").ok();
        site.once().exits(1).says("signature");
        wait_for_source_fault(&site, "signature");
        assert_eq!(site.whole_set("tls"), first);
        mend();
        let second = site.whole_set("tls");
        assert_ne!(second.pair.leaf(), first.pair.leaf());
        assert_eq!(second.bundle, first.bundle);
        assert_eq!(openssl_keys(&site).len(), 1, "no key is left behind");
    }
}

#[test]
fn a_root_that_the_signer_cannot_make_is_a_blocker_until_it_can() {
    for order in ["ca rotate --wait", "ca rotate --emergency"] {
        let site = Site::new();
        one_certificate(&site, Some(openssl_signer(&site)));
        let _daemon = site.daemon("--config certwheel.yaml");
        site.wait_until_well();
        let old_roots = site.certificates("tls/ca.crt");

        site.sh("mv sign away").ok();
        site.certwheel(&format!("{order} --timeout 1s")).exits(1);
        for command in ["status", "ca status"] {
            wait_to_hear(&site, command, "the signer cannot create").exits(1);
        }

        site.sh("mv away sign").ok();
        wait_for("the old root to go", || {
            let roots = site.certificates("tls/ca.crt");
            roots.len() == 1 && roots != old_roots
        });
        site.wait_until_well();
    }
}

#[test]
fn a_ca_that_is_left_makes_no_root_that_was_asked_for_and_its_key_is_destroyed() {
    let site = Site::new();
    site.openssl_ca("new", None, 90);
    let signer = openssl_signer(&site);
    one_certificate(&site, Some(signer));
    site.once().ok();
    site.certwheel("ca rotate").ok();
    site.edit(
        "certwheel.yaml",
        &format!("signer: {signer}"),
        "cert: new.crt, key: new.key",
    );

    let _daemon = site.daemon("--config certwheel.yaml");
    wait_for("the move, and the key to go", || {
        assert_eq!(site.sh("grep -rls 'PRIVATE KEY' state").stdout, "");
        site.certificates("tls/ca.crt") == site.certificates("new.crt")
            && openssl_keys(&site).is_empty()
    });
    site.wait_until_well();
}

#[test]
fn a_ca_with_a_stored_key_takes_the_signer_with_its_next_root() {
    let site = Site::new();
    one_certificate(&site, None);
    let daemon = site.daemon("--config certwheel.yaml");
    let old_roots = site.certificates("tls/ca.crt");

    one_certificate(&site, Some(openssl_signer(&site)));
    daemon.signal(Signal::HUP);
    daemon.wait_for_log("read the config again");
    site.certwheel("renew --wait").ok();
    assert_eq!(site.whole_set("tls").bundle, old_roots);
    assert!(openssl_keys(&site).is_empty());
    site.certwheel("ca status").says("still in the state");
    assert!(site.read("state/ca.json").contains("PRIVATE KEY"));
    assert_eq!(format_version(&site), 1);

    site.certwheel("ca rotate --wait").ok().says("Steady");
    wait_for("the old root to go", || {
        let roots = site.certificates("tls/ca.crt");
        roots.len() == 1 && roots != old_roots
    });
    site.wait_until_well();
    assert_no_key_in_the_state(&site);
    assert!(
        site.whole_set("tls").pair.root(&old_roots).is_some(),
        "the stored key signed a bridge"
    );
    assert_eq!(openssl_keys(&site).len(), 1);
    assert_eq!(
        site.sh("openssl pkey -in keys/* -pubout").ok().stdout,
        site.sh("openssl x509 -in tls/ca.crt -noout -pubkey")
            .ok()
            .stdout
    );
}

#[test]
fn the_next_run_makes_the_new_key_and_a_failed_destruction_is_tried_again() {
    let site = Site::new();
    one_certificate(&site, Some(openssl_signer(&site)));
    site.once().ok();
    let (old_roots, old_keys) = (site.certificates("tls/ca.crt"), openssl_keys(&site));
    site.write("stuck", "");
    site.certwheel("ca rotate").ok();
    assert_eq!(openssl_keys(&site), old_keys);

    wait_for("the old root to go", || {
        site.once();
        let roots = site.certificates("tls/ca.crt");
        roots.len() == 1 && roots != old_roots
    });
    wait_for("a try to destroy its key", || {
        site.once();
        site.read("stuck").contains("tried")
    });
    assert_eq!(openssl_keys(&site).len(), 2);

    fs::remove_file(site.path("stuck")).unwrap();
    wait_for("the old key to go", || {
        site.once();
        !openssl_keys(&site).contains(&old_keys[0])
    });
    assert_eq!(openssl_keys(&site).len(), 1);
    site.certwheel("renew").ok();
    site.once().ok();
}
