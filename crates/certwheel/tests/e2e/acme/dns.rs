//! dns-01 against BIND: by RFC 2136, by a command, and by a mock of Cloudflare.

use rustix::process::Signal;

use super::{CHALLENGE, RFC_2136, World};
use crate::support::wait_for;

const BOTH: &str = "example.test, '*.example.test'";
const FOREIGN: &str = "_acme-challenge.example.test. \"someone-else\"";
pub const HOOK: &str = "solver: {dns: {exec: {command: [sh, dns-hook]}}}";

/// Field case R75.
fn a_wildcard_stands_beside_its_base_name(world: &World, solver: &str) {
    world.describe(BOTH, solver, &[]);
    world.once().ok();
    assert_eq!(
        (world.leaf().unwrap().names().len(), world.count(CHALLENGE)),
        (2, 2)
    );
    assert_eq!(world.bind.texts(world), [FOREIGN]);
}

#[test]
fn rfc_2136_keeps_two_values_and_removes_only_its_own() {
    let world = World::new();
    world.bind.update(
        &world,
        "add _acme-challenge.example.test 1 TXT someone-else",
    );
    a_wildcard_stands_beside_its_base_name(&world, RFC_2136);
}

#[test]
fn the_example_command_keeps_two_values_and_removes_only_its_own() {
    let world = World::new();
    world.bind.update(
        &world,
        "add _acme-challenge.example.test 1 TXT someone-else",
    );
    a_wildcard_stands_beside_its_base_name(&world, HOOK);
}

#[test]
fn cloudflare_keeps_two_values_and_removes_only_its_own() {
    let world = World::new();
    let record = r#"{"type": "TXT", "name": "_acme-challenge.example.test", "content": "someone-else", "ttl": 1}"#;
    let url = "https://api.cloudflare.com/client/v4/zones/z1/dns_records";
    world
        .sh(&format!(
            "curl -fsS -H 'authorization: Bearer cloudflare-s3cret' -d '{record}' {url}"
        ))
        .ok();
    let solver = "solver: {dns: {cloudflare: {tokenFile: token}}}, wait: 0s";
    world.write("token", "wrong-s3cret\n");
    world.describe(BOTH, solver, &[]);
    assert!(
        !world
            .once()
            .exits(1)
            .says("Cloudflare answered 403")
            .has("s3cret")
    );
    world.write("token", "cloudflare-s3cret\r\n");
    a_wildcard_stands_beside_its_base_name(&world, solver);
}

#[test]
fn a_cname_is_followed_unless_only_a_wildcard_makes_it_up() {
    let world = World::new();
    world.bind.update(
        &world,
        "add _acme-challenge.a.example.test 1 CNAME hop.example.test",
    );
    world
        .bind
        .update(&world, "add hop.example.test 1 CNAME target.other.test");
    world
        .bind
        .update(&world, "add *.b.example.test 1 CNAME balancer.nowhere.test");
    world.describe("a.example.test, b.example.test", RFC_2136, &[]);
    world.once().ok();
    world.assert_nothing_left();

    world.bind.update(
        &world,
        "add _acme-challenge.c.example.test 1 CNAME _acme-challenge.c.example.test",
    );
    world.describe("c.example.test", RFC_2136, &[]);
    world.once().exits(1).says("more than 10 CNAMEs");
}

#[test]
fn the_ca_is_not_asked_while_one_name_server_lacks_the_value() {
    let world = World::new();
    world.describe(
        "example.test",
        "solver: {dns: {exec: {command: 'true'}}}, checkTimeout: 0s",
        &[],
    );
    world
        .once()
        .exits(1)
        .says("lacks its value at the name server ns.test. (127.0.0.1)");

    world
        .bind
        .update(&world, "add second.other.test 1 A 127.0.0.9");
    world
        .bind
        .update(&world, "add example.test 1 NS second.other.test");
    world.describe(
        "example.test",
        &format!("{RFC_2136}, checkTimeout: 0s"),
        &[],
    );
    world
        .once()
        .exits(1)
        .says("the DNS server 127.0.0.9:53 cannot be reached");
    assert_eq!(world.count(CHALLENGE), 0);
    world.assert_nothing_left();
}

#[test]
fn a_key_may_be_its_secret_alone_and_a_wrong_one_is_told_without_being_shown() {
    let world = World::new();
    world
        .sh("tsig-keygen acme >wrong.key && cut -s -d'\"' -f2 tsig.key | tail -1 >secret")
        .ok();
    world.describe(
        "example.test",
        &RFC_2136.replace("tsig.key", "wrong.key"),
        &[],
    );
    let ran = world
        .once()
        .exits(1)
        .says("check the key's name, secret and algorithm");
    assert!(!ran.has(world.read("wrong.key").split('"').nth(3).unwrap()));
    world.describe("example.test", &RFC_2136.replace("tsig.key", "secret"), &[]);
    world.once().exits(1).says("the TSIG key has no name");
    world.edit("certwheel.yaml", "keyFile", "keyName: acme, keyFile");
    world.once().ok();
}

#[test]
fn a_record_that_cannot_be_removed_now_is_removed_later() {
    let world = World::new();
    world.edit("dns-hook", "remove)", "remove) test ! -e stuck;");
    world.write("stuck", "");
    world.describe("example.test", HOOK, &[]);
    world.once().ok().says("is not removed yet");
    assert_eq!(world.bind.texts(&world).len(), 1);
    world.sh("rm stuck").ok();
    world.once().ok();
    world.assert_nothing_left();
}

#[test]
fn a_certificate_that_leaves_the_config_in_the_middle_of_an_order_leaves_no_record() {
    let world = World::new();
    world.describe("example.test", &format!("{RFC_2136}, wait: 1h"), &[]);
    let daemon = world.start("certwheel run --config certwheel.yaml");
    wait_for("the record", || world.bind.texts(&world).len() == 1);
    let own =
        "{version: 1, certificates: {own: {names: [own.test], store: [{files: {dir: own}}]}}}";
    world.write("certwheel.yaml", own);
    daemon.signal(Signal::HUP);
    wait_for("its removal", || world.bind.texts(&world).is_empty());
}
