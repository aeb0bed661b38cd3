//! `certwheel inspect`.

use crate::support::Site;

fn chain() -> Site {
    let site = Site::new();
    site.openssl_ca("root", None, 9);
    site.openssl_ca("middle", Some("root"), 9);
    site.openssl_leaf("leaf", Some("middle"));
    site
}

#[test]
fn it_explains_a_file_and_names_its_faults() {
    let site = chain();
    let inspect = |files: &str, flags: &str| {
        site.sh(&format!(
            "cat {files} >file && certwheel inspect file {flags}"
        ))
    };
    let fingerprint = site
        .sh("openssl x509 -in leaf.crt -outform DER | sha256sum | cut -c -64")
        .stdout;
    let whole = inspect("leaf.crt middle.crt leaf.key", "--ca root.crt")
        .ok()
        .says("2. CN=middle")
        .says("localhost, 127.0.0.1")
        .says(&fingerprint);
    assert!(
        !whole
            .says("key matches")
            .has(site.read("leaf.key").lines().nth(1).unwrap())
    );
    inspect("root.crt middle.crt", "").ok().says("no leaf");
    inspect("leaf.key", "").ok().says("a private key");
    inspect("leaf.crt", "")
        .ok()
        .says("does not trust CN=middle");
    inspect("leaf.crt", "--ca root.crt")
        .exits(1)
        .says("missing intermediate");
    inspect("middle.crt leaf.crt", "")
        .exits(1)
        .says("out of order");
    inspect("leaf.crt root.key", "")
        .exits(1)
        .says("does not match");
    inspect("leaf.crt", "--server-name other.test")
        .exits(1)
        .says("do not cover");
    inspect("/dev/null", "").exits(1).says("it is empty");
    site.certwheel("inspect /dev/zero")
        .exits(1)
        .says("limit of 1 MiB");
    assert_eq!(
        inspect("leaf.crt", "--json").json()["chains"][0]["certificates"][0]["keyType"],
        "ecdsa-p256"
    );
}

#[test]
fn a_subject_cannot_steer_the_terminal() {
    let site = Site::new();
    site.sh(r#"openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert -utf8 -subj "/CN=$(printf 'a\033[2J\302\233b')""#).ok();
    let shown = site.certwheel("inspect cert").ok().stdout;
    assert!(shown.contains("CN=a") && !shown.contains(['\x1b', '\u{9b}']));
}

#[test]
fn it_explains_a_live_address_even_one_that_demands_a_client_certificate() {
    let site = chain();
    site.certwheel(&format!("inspect {}", site.address()))
        .exits(1)
        .says("connection refused");
    for protocol in ["-tls1_2", "-tls1_3"] {
        let _server = site.serve(&format!(
            "openssl s_server -www -accept {} -cert leaf.crt -key leaf.key -cert_chain middle.crt -Verify 1 {protocol}",
            site.address()
        ));
        site.certwheel(&format!("inspect localhost:{} --ca root.crt", site.port))
            .ok()
            .says("1. CN=leaf")
            .says("2. CN=middle");
    }
}
