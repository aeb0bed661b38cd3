//! Profiles, addresses, bindings, chains and roots, and the settings that are refused.

use certwheel_core::pki::validate;
use certwheel_core::time::Timestamp;
use serde_json::json;

use super::{LISTENER, NEW_ORDER, World};
use crate::support::Site;

#[test]
fn a_profile_gives_addresses_a_short_life_and_an_unknown_one_is_told() {
    let profiles = json!({"classic": {"validityPeriod": 7_776_000}, "shortlived": {"validityPeriod": 576_000}});
    let world = World::with("", &json!({"profiles": profiles}));
    let names = "127.0.0.1, '::1'";
    world.describe(names, &format!("{LISTENER}, profile: short"), &[]);
    world
        .once()
        .exits(1)
        .says("use one of: classic, shortlived");
    for (profile, hours) in [("shortlived", 159), ("classic", 2_159)] {
        world.describe(names, &format!("{LISTENER}, profile: {profile}"), &[]);
        world.once().ok();
        let leaf = world.leaf().unwrap();
        assert_eq!(
            leaf.not_after()
                .duration_since(leaf.not_before())
                .as_hours(),
            hours
        );
        assert_eq!(leaf.names().len(), 2);
    }
}

#[test]
fn an_external_account_is_bound_once() {
    let secret = "czNjcmV0LXMzY3JldC1zM2NyZXQtczNjcmV0LXMzY3JldA";
    let world = World::with(
        "",
        &json!({"externalAccountBindingRequired": true, "externalAccountMACKeys": {"kid-1": secret}}),
    );
    world.describe("example.test", LISTENER, &[]);
    world.once().exits(1).says("add `eab`");
    let keys = "email: ops@example.test, eab: {keyId: kid-1, keyFile: eab}";
    world.describe(
        "example.test",
        &format!("{LISTENER}, {keys}"),
        &["keyType: rsa-2048"],
    );
    world.write("eab", secret.replace('c', "d"));
    world
        .once()
        .exits(1)
        .says("check the id and the key in `eab`");
    world.write("eab", format!("{secret}==\n"));
    assert!(!world.once().ok().has(secret));
    world.sh("rm eab && certwheel renew").ok();
    world.once().ok();
    assert_eq!((world.count("/sign-me-up"), world.count(NEW_ORDER)), (1, 2));
    assert_eq!(world.leaf().unwrap().key_kind(), "rsa-2048");
}

#[test]
fn a_preferred_chain_is_taken_unless_clients_would_refuse_it() {
    let world = World::new();
    let leads_to = |root: &str| {
        validate(
            &world.certificates("tls/tls.crt"),
            &world.certificates(root),
            Timestamp::now(),
        )
        .is_ok()
    };
    world.describe(
        "example.test",
        &format!("{LISTENER}, preferredChain: Gone"),
        &[],
    );
    world.once().ok().says("has no chain to \"Gone\"");
    assert!(leads_to("pebble-0.pem"));

    let other = world.certificates("pebble-1.pem")[0]
        .subject()
        .common_name()
        .unwrap();
    world.edit("certwheel.yaml", "Gone", &other);
    world.once().ok().says("so the usual one is taken");
    assert!(leads_to("pebble-0.pem"));

    world
        .sh("cat pebble-1.pem >>system-roots.pem && certwheel renew")
        .ok();
    world.once().ok();
    assert!(leads_to("pebble-1.pem") && !leads_to("pebble-0.pem"));

    // Now the usual chain is what a staging CA's would be.
    world
        .sh("cat pebble-tls.crt pebble-1.pem >system-roots.pem")
        .ok();
    world.describe("example.test", LISTENER, &[]);
    world
        .once()
        .exits(1)
        .says("so the trusted certificate stays");
    assert!(leads_to("pebble-1.pem"));
}

#[test]
fn a_private_ca_with_roots_is_moved_to_in_stages() {
    let world = World::new();
    world.sh("rm system-roots.pem").ok();
    let store = "store: [{files: {dir: tls}}]";
    world.config(&[
        "names: [example.test]",
        "source: {ca: {settle: 0s}}",
        store,
        "minProof: assumed",
    ]);
    let daemon = world.daemon("--config certwheel.yaml");
    let keys = "ca: pebble-tls.crt, roots: pebble-0.pem, settle: 0s";
    world.describe(
        "example.test",
        &format!("{LISTENER}, {keys}"),
        &["minProof: assumed"],
    );
    daemon.signal(rustix::process::Signal::HUP);
    let root = world.certificates("pebble-0.pem");
    crate::support::wait_for("the new root alone", || {
        world.certificates("tls/ca.crt") == root
    });
    world.wait_until_well();
    assert_eq!(world.whole_set("tls").root(), root.first());
    daemon.wait_for_log("Reissuing");
}

#[test]
fn what_no_order_could_give_is_refused_in_the_config() {
    let site = Site::new();
    let dns = "solver: {dns: {exec: {command: 'true'}}}";
    for (names, keys, more, cause) in [
        ("'*.a.test'", LISTENER, "", "only DNS can prove"),
        ("10.0.0.1", dns, "", "which DNS cannot prove"),
        ("'spiffe://a/b'", dns, "", "is no DNS name or address"),
        ("a.test", dns, "lifetime: 1d", "decides the lifetime itself"),
        ("a.test", dns, "subject: CN=a", "decides this itself"),
        ("a.test", "email: a@b.test", "", "`solver` is missing"),
        (
            "a.test",
            "solver: {http: {}, tlsAlpn: {}}",
            "",
            "keep one of them",
        ),
        (
            "a.test",
            "solver: {http: {listen: '80'}}",
            "",
            "is no address to listen on",
        ),
        (
            "a.test",
            "solver: {http: {ingressClass: a}}",
            "",
            "only an Authority",
        ),
        (
            "a.test",
            "solver: {http: {webroot: {b.test: www}}}",
            "",
            "has no folder for a.test",
        ),
        (
            "a.test",
            "solver: {http: {}}, wait: 100y",
            "",
            "limit of 6h",
        ),
    ] {
        let source =
            format!("source: {{acme: {{directory: letsencrypt, agreeToTerms: true, {keys}}}}}");
        site.config(&[
            &format!("names: [{names}]"),
            &source,
            "store: [{files: {dir: tls}}]",
            more,
        ]);
        site.certwheel("check certwheel.yaml").exits(2).says(cause);
    }
    site.certwheel("run a.test --acme letsencrypt")
        .exits(2)
        .says("--agree-to-terms");
    site.certwheel("run a.test --acme lets-encrypt --agree-to-terms")
        .exits(2)
        .says("write letsencrypt");
}
