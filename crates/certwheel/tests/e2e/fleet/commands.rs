//! The commands, across a fleet.

use serde_json::json;

use super::{Hub, IDLE, Pair};
use crate::support::{Site, assert_pinned, shape, wait_for};

#[test]
fn five_commands_lead_from_nothing_to_mutual_tls_and_no_key_leaves_its_host() {
    let (hub, db1) = (Site::new(), Site::new());
    let serve = hub.start(&format!("certwheel serve --listen {}", hub.address()));
    let string = hub
        .certwheel("invite db1 --names db1.example.test,'*.db1.example.test'")
        .ok()
        .stdout;
    db1.certwheel(&format!("join {string}")).ok().says("as db1");
    let _server = db1.daemon("db1.example.test a.db1.example.test --out tls");
    let _client = hub.daemon("client.example.test --out tls");

    let files = "-cert tls/tls.crt -key tls/tls.key -CAfile tls/ca.crt -verify_return_error";
    let _openssl = db1.serve(&format!(
        "openssl s_server -www -Verify 2 {files} -accept {}",
        db1.address()
    ));
    let curl = format!(
        "curl -fsS --cacert tls/ca.crt --resolve db1.example.test:{0}:127.0.0.1 https://db1.example.test:{0}",
        db1.port
    );
    hub.sh(&format!("{curl} --cert tls/tls.crt --key tls/tls.key"))
        .ok()
        .says("client.example.test");
    assert_ne!(hub.sh(&curl).code, Some(0));

    wait_for("the report", || {
        let status = hub.certwheel("status");
        status.code == Some(0) && status.has("db1/db1.example.test")
    });
    let on_hub = hub.sh("find state -type f -exec cat {} +").ok().stdout + &serve.log();
    let identity: serde_json::Value = serde_json::from_str(&db1.read("state/joined.json")).unwrap();
    for key in [identity["key"].as_str().unwrap(), &db1.read("tls/tls.key")] {
        assert!(!on_hub.contains(key.lines().nth(2).unwrap()));
    }
    assert!(!db1.path("state/ca.json").exists());
    db1.certwheel("status").ok();
    db1.certwheel("ca rotate")
        .exits(2)
        .says("run this on the hub");
}

#[test]
fn nginx_and_its_client_on_two_hosts_go_through_renewals_drills_and_rotations() {
    let hub = Hub::new();
    let (traffic, pair) = Pair::under_traffic(&hub);
    let first_root = pair.web.certificates("server-tls/ca.crt");
    hub.certwheel("renew web/server --wait")
        .ok()
        .says("(verified)");
    hub.certwheel("renew host/app --wait")
        .ok()
        .says("app/client: renewed");
    hub.certwheel("ca rotate --plan")
        .ok()
        .says("with 2 consumer(s)");
    hub.certwheel("ca rotate --wait").ok();
    hub.certwheel("drill").ok().says(" 0 failed");
    hub.certwheel("drill --ca").ok().says(" 0 failed");
    hub.certwheel("ca rotate --emergency")
        .ok()
        .says("The old root is retired");
    hub.wait_until_well();
    traffic.assert_none_failed(200);
    let roots = pair.app.certificates("client-tls/ca.crt");
    assert!(roots.len() == 1 && roots != first_root);
    assert_eq!(hub.entry("web/server")["rootsProof"], "verified");
    hub.certwheel("rollback web/server")
        .exits(1)
        .says("only host/web has");

    let signed = hub.signed();
    for leaf in traffic.tally().leaves {
        let fingerprint = json!(certwheel_core::pki::Fingerprint::of(&leaf));
        let line = signed
            .iter()
            .find(|it| it["fingerprint"] == fingerprint)
            .unwrap();
        assert_eq!(
            (&line["for"], &line["names"]),
            (&json!("host/web"), &json!(["localhost"]))
        );
    }
    let mut surface = shape("signed.log ", &signed[0]);
    surface.extend(shape(
        "status ",
        &json!({"hosts": hub.certwheel("status --json").json()["hosts"]}),
    ));
    assert_pinned("fleet", surface);
}

#[test]
fn a_server_that_does_not_reload_its_roots_holds_the_gate_of_another_host() {
    let hub = Hub::new();
    let (web, (_daemon, app)) = (hub.host("web", "localhost"), hub.idle_host("app"));
    web.config(&[
        "names: [localhost]",
        "store: [{files: {dir: tls, formats: {combined: {}}}}]",
        &format!("verify: [{{address: '{}'}}]", web.address()),
        "verifyTimeout: 1s",
    ]);
    let _daemon = web.daemon("--config certwheel.yaml");
    let arguments = "tls/tls-combined.pem --roots tls/ca.crt";
    let server = web.python_server(arguments);
    wait_for("proof", || hub.entry("web/web")["rootsProof"] == "verified");
    let (old_leaf, old_root) = (app.leaf(), app.certificates("tls/ca.crt"));

    hub.certwheel("ca rotate").ok();
    hub.wait_for_blockers("Spreading", &["web/web"]);
    assert_eq!(
        hub.wait_for_state("web/web", "stale")["rootsProof"],
        "refused"
    );
    hub.certwheel("status").exits(1);
    hub.wait_for_metric(
        r#"certwheel_certificate_state{name="web/web",host="web",state="stale"} 1"#,
    );
    hub.inbox("told").wait_for("problems", "web/web", "verify");
    assert_eq!(app.leaf(), old_leaf);

    hub.certwheel("ca rotate --abort").ok();
    wait_for("the old root alone", || {
        app.certificates("tls/ca.crt") == old_root
    });
    hub.certwheel("ca rotate").ok();
    wait_for("the new root", || {
        web.certificates("tls/ca.crt").len() == 2
            && app.certificates("tls/ca.crt") == web.certificates("tls/ca.crt")
    });
    drop(server);
    let _server = web.python_server(arguments);
    wait_for("a leaf under the new root", || {
        !app.leaf().unwrap().is_issued_by(&old_root[0])
    });
}

#[test]
fn a_forgotten_host_is_shut_out_at_once_and_its_leaves_hold_until_they_are_waived() {
    let hub = Hub::new();
    let db1 = Site::new();
    let string = hub.invite("db1");
    db1.certwheel(&format!("join {string}")).ok();
    let _daemon = db1.daemon(&format!("db1 {IDLE}"));
    let leaf = db1.leaf().unwrap();
    hub.wait_for_state("db1/db1", "ok");
    hub.certwheel("forget db1/db1")
        .exits(1)
        .says("kept by a running certwheel on host/db1");

    hub.certwheel("forget host/db1")
        .ok()
        .says(&format!("stay valid until {}", leaf.not_after()));
    db1.wait_for_fault("the hub does not know this key");
    db1.certwheel("renew --wait --timeout 1s").exits(1);
    db1.certwheel(&format!("join {string}"))
        .exits(1)
        .says("has been forgotten or replaced");
    assert_eq!((db1.leaf().unwrap(), hub.signed().len()), (leaf.clone(), 1));
    hub.certwheel("status").ok();

    hub.certwheel("ca rotate").ok();
    hub.wait_for_blockers("Reissuing", &["host/db1"]);
    hub.certwheel("ca waive host/db1").ok();
    hub.wait_for_stage("Steady");

    // Its `run` goes on with the new key, and needs no restart.
    db1.certwheel(&format!("join {}", hub.invite("db1"))).ok();
    hub.wait_for_state("db1/db1", "ok");
    assert_ne!(db1.leaf().unwrap(), leaf);
}

#[test]
fn a_certificate_that_leaves_its_hosts_config_leaves_the_hub_and_force_passes_its_leaf() {
    let hub = Hub::new();
    let db1 = hub.host("db1", "*.test");
    let entry = |name: &str| {
        format!(
            "  {name}: {{names: [{name}.test], store: [{{files: {{dir: {name}}}}}], trust: [{{file: {{path: roots.pem}}}}], minProof: assumed}}\n"
        )
    };
    db1.write(
        "certwheel.yaml",
        format!("version: 1\ncertificates:\n{}{}", entry("a"), entry("b")),
    );
    let daemon = db1.daemon("--config certwheel.yaml");
    hub.wait_for_state("db1/b", "ok");
    db1.edit("certwheel.yaml", &entry("b"), "");
    daemon.signal(rustix::process::Signal::HUP);
    wait_for("it to leave", || hub.entry("db1/b").is_null());
    hub.certwheel("ca rotate").ok();
    hub.wait_for_blockers("Reissuing", &["db1/b"]);
    hub.certwheel("ca rotate --force --wait")
        .ok()
        .says("This may break db1/b");
}

#[test]
fn what_cannot_be_a_hub_or_a_host_is_refused_with_its_fix() {
    let hub = Hub::new();
    hub.certwheel("status").ok();
    hub.certwheel("serve --listen 127.0.0.1:0")
        .exits(2)
        .says("another `certwheel serve`");
    hub.certwheel(&format!("join {}", hub.invite("a")))
        .exits(2)
        .says("is a hub's");
    hub.certwheel("check hub.yaml")
        .ok()
        .says("a hub with source ca");
    hub.certwheel("run --config hub.yaml")
        .exits(2)
        .says("only `certwheel serve`");

    let plain = Site::new();
    plain.certwheel("invite a").exits(1).says("there is no hub");
    for (lines, cause) in [
        (
            "source: {files: {cert: a, key: b}}",
            "cannot sign for a hub's hosts",
        ),
        ("source: {hub: {}}", "cannot sign for a hub's hosts"),
        ("certificates: {}", "keeps no certificates"),
    ] {
        plain.write("hub.yaml", format!("version: 1\n{lines}\n"));
        plain
            .certwheel("serve --listen 127.0.0.1:0 --config hub.yaml")
            .exits(2)
            .says(cause);
    }
    let own = ["names: [a]", "store: [{files: {dir: tls}}]"];
    plain.config(&[&own[..], &["source: {hub: {}}"]].concat());
    plain.once().exits(2).says("has not joined a hub");
    plain.config(&[&own[..], &["turns: a"]].concat());
    plain.once().exits(2).says("only a hub grants turns");
    plain.config(&own);
    plain.once().ok();
    plain
        .certwheel(&format!("join {}", hub.invite("b")))
        .exits(2)
        .says("under this machine's own CA");

    let joined = hub.host("c", "a");
    joined
        .certwheel("serve --listen 127.0.0.1:0")
        .exits(2)
        .says("has joined a hub");
    joined.config(&[&own[..], &["turns: a"]].concat());
    joined.once().exits(2).says("add `verify`");
}
