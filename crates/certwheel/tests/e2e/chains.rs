//! Chains with oddities, judged by certwheel and by `openssl verify`.

use std::collections::BTreeMap;

use certwheel_core::pki::{Rejection, validate};
use certwheel_core::time::Timestamp;
use serde_json::Value;

use crate::support::Site;

/// Makes `COUNT` folders from a seed, each with `chain.pem`, `roots.pem` and OpenSSL's verdict.
fn make_chains(site: &Site, arguments: &str) -> Vec<Value> {
    site.write("chains.py", include_str!("fixtures/chains.py"));
    let made = site.sh(&format!("python3 chains.py {arguments}")).ok();
    made.json().as_array().unwrap().clone()
}

#[test]
fn each_chain_is_judged_as_openssl_judges_it_or_is_called_unchecked() {
    let site = Site::new();
    let seed = std::env::var("CHAINS_SEED").unwrap_or("1".into());
    let count = std::env::var("CHAINS").unwrap_or("60".into());
    let mut tally: BTreeMap<&str, usize> = BTreeMap::new();
    let mut wrong: Vec<String> = Vec::new();
    for case in make_chains(&site, &format!("{seed} {count}")) {
        let read = |name: &str| {
            site.certificates(&format!("{}/{name}.pem", case["folder"].as_str().unwrap()))
        };
        let verdict = validate(&read("chain"), &read("roots"), Timestamp::now());
        let word = match &verdict {
            Ok(()) => "valid",
            Err(Rejection::Unchecked(_)) => "unchecked",
            Err(_) => "faulty",
        };
        *tally.entry(word).or_default() += 1;
        // Only what is known to be out of certwheel's reach may go unchecked.
        let is_right =
            word == case["verdict"] || (word == "unchecked" && case["mayBeUnchecked"] == true);
        if !is_right {
            wrong.push(format!("{case}: {verdict:?}"));
        }
    }
    println!("{tally:?}");
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(
        tally["valid"] >= 30 && tally["faulty"] >= 30 && tally["unchecked"] >= 3,
        "{tally:?}"
    );
}

/// Serves the chain with this oddity, and follows it with these keys.
fn follow(site: &Site, oddity: &str, keys: &str) -> [crate::support::Running; 2] {
    make_chains(site, &format!("1 0 {oddity}"));
    site.sh("cp 0/chain.pem 0/roots.pem 0/leaf.key .").ok();
    let server = site.serve(&format!("openssl s_server -quiet -www -accept {} -cert chain.pem -cert_chain 0/issuers.pem -key leaf.key", site.address()));
    site.config(&[
        &format!("source: {{files: {{cert: chain.pem, key: leaf.key{keys}}}}}"),
        &format!("verify: [{{address: '{}'}}]", site.address()),
        "verifyTimeout: 1s",
    ]);
    [server, site.start("certwheel run --config certwheel.yaml")]
}

fn openssl_connects(site: &Site) {
    site.sh(&format!("openssl s_client -connect {} -CAfile roots.pem -verify_return_error -verify_hostname localhost </dev/null", site.address())).ok();
}

#[test]
fn an_expired_cross_signed_root_counts_neither_in_the_proof_nor_in_the_end() {
    let site = Site::new();
    site.sh("ln -s roots.pem system-roots.pem").ok();
    let _running = follow(&site, "expired_cross_sign_sent", "");
    openssl_connects(&site);
    let status = site.wait_for_status("proof", "verified");
    assert_eq!(
        status["notAfter"],
        site.certificates("chain.pem")[0].not_after().to_string()
    );
    site.wait_until_well();
    site.certwheel("inspect chain.pem")
        .ok()
        .says("this system trusts");
}

#[test]
fn a_signature_that_cannot_be_checked_is_neither_verified_nor_a_fault_of_the_chain() {
    let site = Site::new();
    let _running = follow(&site, "ed448_root", ", ca: roots.pem");
    openssl_connects(&site);
    site.wait_for_fault("its chain is unchecked");
    assert_ne!(site.status()["proof"], "verified");
    let inspected = site
        .certwheel("inspect chain.pem --ca roots.pem --json")
        .ok()
        .json();
    assert!(
        inspected["chains"][0]["unchecked"][0]
            .as_str()
            .unwrap()
            .contains("Ed448")
    );
}

#[test]
fn a_chain_that_only_some_clients_take_is_verified_and_inspect_names_the_others() {
    for oddity in ["pss_longest_salt", "issuer_in_another_string_type"] {
        let site = Site::new();
        let _running = follow(&site, oddity, ", ca: roots.pem");
        openssl_connects(&site);
        site.wait_for_status("proof", "verified");
        site.certwheel("inspect chain.pem --ca roots.pem")
            .ok()
            .says("clients in Go or Rust do not");
    }
}

#[test]
fn a_chain_of_cas_alone_is_unchecked_until_a_key_names_its_leaf() {
    let site = Site::new();
    site.openssl_ca("root", None, 90);
    site.openssl_ca("other", None, 90);
    site.openssl_ca("issuing", Some("root"), 60);
    let unchecked = |line: &str| {
        let inspected = site.certwheel(&format!("inspect {line} --json")).ok();
        inspected.json()["chains"][0]["unchecked"].to_string()
    };
    assert!(unchecked("issuing.crt --ca other.crt").contains("--key"));
    assert_eq!(unchecked("root.crt --ca other.crt"), "[]");
    site.certwheel("inspect issuing.crt --ca other.crt --key issuing.key")
        .exits(1)
        .says("does not lead to");
}

#[test]
fn a_name_is_shown_as_text_whatever_its_string_type() {
    let site = Site::new();
    for mask in ["utf8only", "MASK:0x800", "MASK:0x4", "MASK:0x100"] {
        site.write(
            "config",
            format!("[req]\ndistinguished_name=none\nstring_mask={mask}\n[none]\n"),
        );
        site.sh("openssl req -x509 -config config -utf8 -newkey ed25519 -nodes -keyout key -out named.crt \
                 -subj '/O=Müller, Söhne/organizationIdentifier=NTRDE-1/CN=web'").ok();
        let subject = site.certificates("named.crt")[0].subject().to_string();
        assert_eq!(
            subject, "CN=web,organizationIdentifier=NTRDE-1,O=Müller\\, Söhne",
            "{mask}"
        );
    }
}
