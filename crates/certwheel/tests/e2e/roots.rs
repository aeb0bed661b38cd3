//! `rootsProof`: under which roots a server takes its clients, and what a missing one holds up.

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Client, Ran, Running, Site, free_port, wait_for, wait_to_hear};

const EC: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
const COMBINED: &str = "store: [{files: {dir: tls, formats: {combined: {}}}}]";
/// With no pause before a gate, only evidence holds a rotation.
const HASTY_CA: &str = "source: {ca: {settle: 0s}}";
const RESTART: &str = "escalate: [{signal: {pidFile: server.pid, signal: TERM}}]";

fn verify(site: &Site) -> String {
    format!("verify: [{{address: '{}'}}]", site.address())
}

/// The supplied roots `old` and `new`, both in `both.crt`, and a client under each. The server's
/// leaf is under `old`. `key` and `subject` are those of `new`.
fn two_supplied_roots(key: &str, subject: &str) -> Site {
    let site = Site::new();
    site.openssl_ca("old", None, 9);
    site.sh(&format!(
        "openssl req -x509 -newkey {key} -nodes -subj /CN={subject} -keyout new.key -out new.crt \
         && cat old.crt new.crt >both.crt"
    ))
    .ok();
    site.openssl_leaf("leaf", Some("old"));
    site.openssl_leaf("old-client", Some("old"));
    site.openssl_leaf("new-client", Some("new"));
    site.config(&[
        "source: {files: {cert: leaf.crt, key: leaf.key, ca: both.crt}}",
        &verify(&site),
    ]);
    site
}

fn s_server(site: &Site, flags: &str) -> Running {
    site.serve(&format!(
        "openssl s_server -www -accept {} -cert leaf.crt -key leaf.key -Verify 2 {flags}",
        site.address()
    ))
}

/// `client` names a certificate and its key.
fn curl(site: &Site, roots: &str, client: &str) -> Ran {
    site.sh(&format!(
        "curl -fsS --cacert {roots} --cert {client}.crt --key {client}.key https://{}",
        site.address()
    ))
}

#[track_caller]
fn assert_refused(site: &Site, root: &str) {
    let status = site.wait_for_status("rootsProof", "refused");
    assert_eq!(status["state"], "stale");
    let cause = format!(
        "{} asks for client certificates, and does not trust the stored root {root}",
        site.address()
    );
    wait_to_hear(site, "status", &cause)
        .exits(1)
        .says("`escalate`");
}

#[track_caller]
fn assert_shown(site: &Site) {
    site.wait_for_status("rootsProof", "verified");
    site.wait_until_well();
    assert_eq!(site.status()["warnings"], Value::Array(Vec::new()));
}

/// `serve` starts the server: without the root `new` when given `false`, and with it when `true`.
fn assert_refused_until_it_has_the_new_root(
    site: &Site,
    subject: &str,
    serve: impl Fn(bool) -> Running,
) {
    let server = serve(false);
    curl(site, "old.crt", "old-client").ok();
    assert_ne!(curl(site, "old.crt", "new-client").code, Some(0));
    let _daemon = site.daemon("--config certwheel.yaml");
    assert_refused(site, &format!("CN={subject}"));

    drop(server);
    let _server = serve(true);
    curl(site, "old.crt", "new-client").ok();
    assert_shown(site);
}

/// `flag` gives `s_server` its roots.
fn each_kind_of_root_is_told_apart(flag: &str, names_shown: &str) {
    for (key, subject, version) in [
        (EC, "new", "-tls1_3"),
        (EC, "new", "-tls1_2"),
        ("rsa:2048", "new", "-tls1_3"),
        ("ed25519", "new", "-tls1_3"),
        (EC, "old", "-tls1_3"),
        ("rsa:2048", "old", "-tls1_2"),
    ] {
        println!("a root CN={subject} with the key {key}, {version}");
        let site = two_supplied_roots(key, subject);
        assert_refused_until_it_has_the_new_root(&site, subject, |has_new| {
            let roots = if has_new { "both.crt" } else { "old.crt" };
            let flags = format!("-verify_return_error {version} {flag} {roots}");
            let server = s_server(&site, &flags);
            site.sh(&format!("openssl s_client -connect {}", site.address()))
                .says(names_shown);
            server
        });
    }
}

#[test]
fn a_server_that_names_its_cas_is_refused_until_it_has_every_root() {
    each_kind_of_root_is_told_apart("-CAfile", "Acceptable client certificate CA names");
}

#[test]
fn a_server_that_names_no_ca_is_refused_until_it_has_every_root() {
    each_kind_of_root_is_told_apart("-verifyCAfile", "No client certificate CA names sent");
}

#[test]
fn haproxy_is_judged_by_the_roots_that_it_trusts_and_not_by_those_that_it_names() {
    for (without_new, with_new) in [
        ("ca-file old.crt", "ca-file old.crt ca-verify-file new.crt"),
        (
            "ca-file old.crt no-ca-names",
            "ca-file both.crt no-ca-names",
        ),
    ] {
        let site = two_supplied_roots(EC, "new");
        site.sh("cat leaf.crt leaf.key >leaf.pem").ok();
        assert_refused_until_it_has_the_new_root(&site, "new", |has_new| {
            let roots = if has_new { with_new } else { without_new };
            site.write(
                "haproxy.cfg",
                format!(
                    "global\n  maxconn 100\nfrontend web\n  mode http\n  timeout client 1m\n  \
                     bind {} ssl crt leaf.pem verify required {roots}\n  \
                     http-request return status 200\n",
                    site.address()
                ),
            );
            site.serve("haproxy -db -f haproxy.cfg")
        });
    }
}

#[test]
fn a_server_that_asks_for_a_certificate_and_takes_any_shows_nothing_of_its_roots() {
    let site = two_supplied_roots(EC, "new");
    let _server = s_server(&site, "-verifyCAfile old.crt");
    curl(&site, "old.crt", "new-client").ok();
    let _daemon = site.daemon("--config certwheel.yaml");
    site.wait_until_well();
    assert_eq!(site.status()["rootsProof"], "acknowledged");
}

#[test]
fn a_server_whose_clients_are_under_another_ca_gets_a_warning_unless_more_is_asked() {
    for flag in ["-CAfile", "-verifyCAfile"] {
        let site = two_supplied_roots(EC, "new");
        site.edit("certwheel.yaml", "both.crt", "old.crt");
        let _server = s_server(&site, &format!("-verify_return_error {flag} new.crt"));
        curl(&site, "old.crt", "new-client").ok();
        assert_ne!(curl(&site, "old.crt", "old-client").code, Some(0));
        let daemon = site.daemon("--config certwheel.yaml");
        site.wait_until_well();
        wait_to_hear(&site, "status", "trusts none of the stored roots").ok();
        assert_eq!(site.status()["rootsProof"], "acknowledged");

        add_setting(&site, &daemon, "minRootsProof: verified");
        assert_refused(&site, "CN=old");
    }
}

fn add_setting(site: &Site, daemon: &Running, line: &str) {
    let config = site.read("certwheel.yaml");
    site.write("certwheel.yaml", format!("{config}    {line}\n"));
    daemon.signal(Signal::HUP);
}

/// It reads its roots only as it starts, and a supervisor starts it again whenever it ends.
fn supervised_server(site: &Site) -> Running {
    site.write("server.py", include_str!("fixtures/servers/server.py"));
    let server = site.start(&format!(
        "sh -c 'while python3 server.py {} tls/tls-combined.pem --roots tls/ca.crt; do :; done'",
        site.port
    ));
    server.wait_for_log("listening");
    server
}

fn restart(site: &Site, server: &Running) {
    let starts = server.count("listening");
    site.sh("kill $(cat server.pid)").ok();
    wait_for("the restart", || server.count("listening") > starts);
}

/// It presents the server's own certificate.
fn client(site: &Site) -> Client {
    Client::new(site, "tls/ca.crt").with_identity(site.path("tls/tls-combined.pem"))
}

#[track_caller]
fn assert_spreading_is_held(site: &Site, cause: &str) {
    wait_to_hear(site, "ca status", cause);
    site.certwheel("ca rotate --wait --timeout 2s")
        .exits(1)
        .says("still Spreading");
}

/// Also sees that the server takes a leaf under the new root with no bridge to help it.
#[track_caller]
fn assert_rotation_ends(site: &Site, old_root: &str) {
    wait_for("the old root to go", || {
        !site.read("tls/ca.crt").contains(old_root)
    });
    site.wait_until_well();
    site.sh("openssl x509 -in tls/tls.crt -out bare.crt && cp tls/tls.key bare.key")
        .ok();
    wait_for("the server to take the new leaf", || {
        curl(site, "tls/ca.crt", "bare").code == Some(0)
    });
}

#[test]
fn a_refusal_holds_spreading_whatever_min_proof_says_until_escalate_cures_it() {
    for min_proof in ["verified", "assumed"] {
        let site = Site::new();
        site.config(&[
            "names: [localhost, 127.0.0.1]",
            HASTY_CA,
            COMBINED,
            &verify(&site),
            "verifyTimeout: 1s",
            &format!("minProof: {min_proof}"),
        ]);
        let daemon = site.daemon("--config certwheel.yaml");
        let server = supervised_server(&site);
        site.wait_until_well();
        let old_root = site.read("tls/ca.crt");
        let traffic = client(&site).keep_calling();

        site.certwheel("ca rotate").ok();
        assert_refused(&site, "CN=certwheel root");
        assert_spreading_is_held(&site, &site.address());
        traffic.assert_none_failed(20);
        drop(traffic);

        add_setting(&site, &daemon, RESTART);
        assert_rotation_ends(&site, &old_root);
        site.wait_for_status("rootsProof", "verified");
        assert_eq!(server.count("listening"), 2);
    }
}

#[test]
fn a_refusal_stands_while_the_server_is_too_busy_to_answer_a_probe() {
    let site = Site::new();
    site.config(&["names: [localhost]", HASTY_CA, COMBINED, &verify(&site)]);
    let _daemon = site.daemon("--config certwheel.yaml");
    let server = supervised_server(&site);
    site.wait_until_well();
    site.certwheel("ca rotate").ok();
    assert_refused(&site, "CN=certwheel root");
    site.wait_for_status("proof", "verified");

    site.write("overloaded", "");
    // Such a look makes two connections, so a whole one has been recorded by the fourth.
    wait_for("looks that get no answer", || server.count("stalled") >= 4);
    assert_eq!(
        site.certwheel("ca status --json").json()["stage"],
        "Spreading"
    );
    assert_eq!(site.status()["rootsProof"], "refused");
}

#[test]
fn status_and_metrics_follow_the_roots_and_a_retired_one_is_warned_of() {
    let (site, metrics_port) = (Site::new(), free_port());
    let assert_reported = |expected: &str| {
        site.wait_for_status("rootsProof", expected);
        wait_for(&format!("the metrics to say {expected}"), || {
            let metrics = site.sh(&format!("curl -fsS 127.0.0.1:{metrics_port}/metrics"));
            let proofs = [
                "refused",
                "assumed",
                "acknowledged",
                "restarted",
                "verified",
            ];
            proofs.iter().all(|proof| {
                metrics.has(&format!(
                    "\ncertwheel_certificate_roots_proof{{name=\"web\",proof=\"{proof}\"}} {}\n",
                    u8::from(*proof == expected)
                ))
            })
        });
    };
    site.config(&[
        "names: [localhost, 127.0.0.1]",
        HASTY_CA,
        COMBINED,
        &verify(&site),
    ]);
    let _daemon = site.daemon(&format!(
        "--config certwheel.yaml --metrics 127.0.0.1:{metrics_port}"
    ));
    assert_reported("assumed");
    let server = supervised_server(&site);
    assert_reported("verified");
    let old_root = site.read("tls/ca.crt");
    site.sh("cp tls/tls.crt former.crt && cp tls/tls.key former.key")
        .ok();

    site.certwheel("ca rotate").ok();
    assert_reported("refused");
    restart(&site, &server);
    assert_rotation_ends(&site, &old_root);
    assert_reported("verified");

    let warning = format!(
        "{} still trusts a root that has been retired",
        site.address()
    );
    let is_warned = || site.status()["warnings"].to_string().contains(&warning);
    curl(&site, "tls/ca.crt", "former").ok();
    wait_for("the warning", is_warned);
    site.wait_until_well();
    wait_to_hear(&site, "status", &warning);

    restart(&site, &server);
    assert_ne!(curl(&site, "tls/ca.crt", "former").code, Some(0));
    wait_for("the warning to go", || !is_warned());
    assert_shown(&site);
}

/// With no `verify`, so that only a restart can vouch for the roots.
fn asking_for_a_restart(lines: &[&str]) -> (Site, Running, Running) {
    let site = Site::new();
    let common = [
        "names: [localhost, 127.0.0.1]",
        HASTY_CA,
        COMBINED,
        "minProof: assumed",
        "minRootsProof: restarted",
    ];
    site.config(&[&common, lines].concat());
    let daemon = site.daemon("--config certwheel.yaml");
    let server = supervised_server(&site);
    (site, daemon, server)
}

#[test]
fn min_roots_proof_restarted_has_escalate_restart_the_application_for_a_new_root_only() {
    for escalate in [
        RESTART,
        "escalate: [{exec: {command: 'kill $(cat server.pid)'}}]",
    ] {
        let (site, _daemon, server) = asking_for_a_restart(&[escalate]);
        site.wait_for_status("rootsProof", "restarted");
        site.wait_until_well();
        wait_for("the server", || client(&site).call().is_ok());
        let (old_root, starts) = (site.read("tls/ca.crt"), server.count("listening"));

        site.certwheel("renew --wait").ok();
        assert_eq!(site.status()["rootsProof"], "restarted");
        site.certwheel("ca rotate").ok();
        assert_rotation_ends(&site, &old_root);
        assert_eq!(site.status()["rootsProof"], "restarted");
        assert_eq!(server.count("listening"), starts + 1, "{escalate}");
    }
}

#[test]
fn an_escalation_that_leaves_the_signalled_process_running_is_no_restart() {
    let (site, _daemon, server) = asking_for_a_restart(&[
        "reload: [{signal: {pidFile: server.pid, signal: HUP}}]",
        "escalate: [{exec: {command: touch escalated}}]",
    ]);
    // The kernel gives a start to 10 ms, and the first may lie that close to the first roots.
    restart(&site, &server);
    site.wait_for_status("rootsProof", "restarted");
    site.wait_until_well();
    let old_root = site.read("tls/ca.crt");

    site.sh("rm -f escalated && certwheel ca rotate").ok();
    wait_for("the escalation", || site.path("escalated").exists());
    assert_spreading_is_held(&site, "`minRootsProof` asks for restarted");
    assert_eq!(site.status()["rootsProof"], "acknowledged");
    site.certwheel("status").exits(1);

    restart(&site, &server);
    assert_rotation_ends(&site, &old_root);
    assert_eq!(site.status()["rootsProof"], "restarted");
}

#[test]
fn a_server_that_comes_to_trust_no_root_is_refused_until_that_is_said_to_be_meant() {
    let site = two_supplied_roots(EC, "new");
    site.edit("certwheel.yaml", "both.crt", "old.crt");
    let server = s_server(&site, "-verify_return_error -CAfile old.crt");
    let daemon = site.daemon("--config certwheel.yaml");
    assert_shown(&site);

    drop(server);
    let _server = s_server(&site, "-verify_return_error -CAfile new.crt");
    assert_ne!(curl(&site, "old.crt", "old-client").code, Some(0));
    daemon.signal(Signal::HUP);
    assert_refused(&site, "CN=old");
    wait_to_hear(&site, "status", "`checkRoots: false`");

    site.edit("certwheel.yaml", "'}]", "', checkRoots: false}]");
    daemon.signal(Signal::HUP);
    site.wait_until_well();
    assert_eq!(site.status()["warnings"], Value::Array(Vec::new()));
}

#[test]
fn a_server_that_is_several_rotations_behind_is_refused_at_its_first_look() {
    let site = Site::new();
    site.config(&[
        "names: [localhost]",
        HASTY_CA,
        COMBINED,
        "minProof: assumed",
    ]);
    let daemon = site.daemon("--config certwheel.yaml");
    site.sh("cp tls/ca.crt first.crt").ok();
    for _ in 0..2 {
        site.certwheel("ca rotate --wait").ok();
    }
    site.sh("cp tls/tls.crt leaf.crt && cp tls/tls.key leaf.key")
        .ok();
    let _server = s_server(&site, "-verify_return_error -CAfile first.crt");
    assert_ne!(curl(&site, "tls/ca.crt", "leaf").code, Some(0));

    add_setting(&site, &daemon, &verify(&site));
    assert_refused(&site, "CN=certwheel root");
}

#[test]
fn a_refusal_stands_while_one_of_the_processes_on_a_port_lacks_the_root() {
    let site = Site::new();
    site.config(&["names: [127.0.0.1]", HASTY_CA, COMBINED, &verify(&site)]);
    let _daemon = site.daemon("--config certwheel.yaml");
    let [mut stray, _sound] = ["", "--reread-roots"].map(|flag| {
        site.python_server(&format!(
            "tls/tls-combined.pem --roots tls/ca.crt --share-port {flag}"
        ))
    });
    site.wait_until_well();
    let (old_root, met) = (site.read("tls/ca.crt"), stray.count("connected"));

    site.certwheel("ca rotate").ok();
    wait_for("the stray process to be met often", || {
        let stage = site.certwheel("ca status --json").json()["stage"].take();
        assert_eq!(stage, "Spreading");
        stray.count("connected") >= met + 60
    });
    assert_refused(&site, "CN=certwheel root");

    stray.stop();
    site.certwheel("renew").ok();
    assert_rotation_ends(&site, &old_root);
}

/// Each of them is one more chance for a lucky probe.
const CERTIFICATES: usize = 6;

/// A config in which each follows a copy of `leaf.pem`, and verifies the same port.
fn follow_several(site: &Site) {
    let mut config = String::from("version: 1\ncertificates:\n");
    for n in 0..CERTIFICATES {
        site.write(&format!("{n}.pem"), site.read("leaf.pem"));
        config += &format!(
            "  web{n}:\n    source: {{files: {{cert: {n}.pem, key: {n}.pem, ca: both.crt}}}}\n    \
             minRootsProof: verified\n    {}\n",
            verify(site)
        );
    }
    site.write("certwheel.yaml", config);
}

/// `serve` adds a process to the port, which reads `both.crt` only as it starts.
fn assert_a_stray_with_a_retired_root_is_named(serve: impl Fn(&Site, &str) -> Running) {
    let site = two_supplied_roots(EC, "new");
    site.sh("cat leaf.crt leaf.key >leaf.pem").ok();
    follow_several(&site);
    let mut stray = serve(&site, "stray");
    let mut daemon = site.daemon("--config certwheel.yaml");
    site.wait_until_well();
    daemon.stop();

    site.write("both.crt", site.read("old.crt"));
    let _sound = serve(&site, "sound");
    let _daemon = site.start("certwheel run --config certwheel.yaml");
    let warned = || {
        let status = site.certwheel("status --json").stdout;
        status.matches("a root that has been retired").count()
    };
    wait_for("each to warn", || warned() == CERTIFICATES);
    wait_for("a client under it to get in", || {
        curl(&site, "old.crt", "new-client").code == Some(0)
    });

    stray.stop();
    wait_for("the warnings to go", || warned() == 0);
    assert_ne!(curl(&site, "old.crt", "new-client").code, Some(0));
}

#[test]
fn a_process_that_keeps_a_retired_root_and_names_none_is_found_beside_a_sound_one() {
    assert_a_stray_with_a_retired_root_is_named(|site, _| {
        site.python_server("leaf.pem --roots both.crt --share-port")
    });
}

#[test]
fn an_nginx_that_keeps_a_retired_root_is_found_beside_a_sound_one() {
    assert_a_stray_with_a_retired_root_is_named(|site, name| {
        site.add_example("mutual-tls");
        let config = site
            .read("nginx.conf")
            .replace("nginx.pid", &format!("{name}.pid"))
            .replace(" ssl;", " ssl reuseport;")
            .replace("server-tls/tls.", "leaf.")
            .replace("server-tls/ca.crt", "both.crt");
        site.write(&format!("{name}.conf"), config);
        let nginx = site.start(&format!("nginx -p . -c {name}.conf -e stderr"));
        // It writes that once it listens.
        wait_for("its pid file", || {
            !site.read(&format!("{name}.pid")).is_empty()
        });
        nginx
    });
}

#[test]
fn a_process_that_lacks_a_supplied_root_is_found_wherever_the_bundle_has_that_root() {
    for (bundle, strays_root) in [
        ("old.crt new.crt", "old.crt"),
        ("new.crt old.crt", "old.crt"),
        ("old.crt", "new.crt"),
    ] {
        let site = two_supplied_roots(EC, "new");
        site.sh(&format!(
            "cat {bundle} >both.crt && cat leaf.crt leaf.key >leaf.pem"
        ))
        .ok();
        let _servers = [strays_root, "both.crt", "both.crt"]
            .map(|roots| site.python_server(&format!("leaf.pem --roots {roots} --share-port")));
        follow_several(&site);
        let daemon = site.daemon("--config certwheel.yaml");
        wait_for("every leaf to be verified", || {
            daemon.count("verified: ") >= CERTIFICATES
        });
        let status = site.certwheel("status --json").exits(1).json();
        for n in 0..CERTIFICATES {
            let proof = &status["certificates"][n]["rootsProof"];
            assert_eq!(proof, "refused", "{bundle}");
        }
    }
}

#[test]
fn a_command_alone_keeps_the_old_root_while_the_old_leaf_is_served() {
    let site = Site::new();
    let client = format!(
        "curl -fsS --cacert $CERTWHEEL_CA https://{}",
        site.address()
    );
    site.config(&[
        "names: [127.0.0.1]",
        HASTY_CA,
        COMBINED,
        &format!("verify: [{{exec: {{command: '{client}'}}}}]"),
    ]);
    let _daemon = site.daemon("--config certwheel.yaml");
    let serve = || {
        site.serve(&format!(
            "openssl s_server -www -accept {} -cert tls/tls-combined.pem",
            site.address()
        ))
    };
    let server = serve();
    site.wait_until_well();

    site.certwheel("ca rotate").ok();
    wait_to_hear(&site, "ca status", "passes with its new leaf").says("Reissuing");
    site.sh(&format!("CERTWHEEL_CA=tls/ca.crt; {client}")).ok();

    drop(server);
    let _server = serve();
    wait_to_hear(&site, "ca status", "Steady");
    site.wait_until_well();
}
