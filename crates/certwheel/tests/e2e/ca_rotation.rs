//! Replacing the built-in CA, with a server's and a client's certificate kept by separate processes.

use serde_json::Value;

use crate::support::{Client, Running, Site, wait_for};

struct MutualTls {
    server: Running,
    client: Running,
    _nginx: Running,
    site: Site,
}

impl MutualTls {
    fn new(bridge: bool) -> Self {
        let site = Site::from_example("mutual-tls");
        for config in ["server.yaml", "client.yaml"] {
            site.edit(config, "bridge: true", &format!("bridge: {bridge}"));
        }
        let (server, client) = (
            site.daemon("--config server.yaml"),
            site.daemon("--config client.yaml"),
        );
        let nginx = site.nginx();
        site.wait_until_well();
        Self {
            site,
            server,
            client,
            _nginx: nginx,
        }
    }

    fn client(&self) -> Client {
        Client::new(&self.site, "client-tls/ca.crt")
            .with_identity(self.site.path("client-tls/tls-combined.pem"))
    }

    fn rotate(&self) {
        let before = self.site.certificates("server-tls/ca.crt");
        self.site
            .certwheel("ca rotate --wait --timeout 2m")
            .ok()
            .says("Spreading")
            .says("Steady");
        wait_for("the old root to go", || {
            let roots = self.site.certificates("server-tls/ca.crt");
            roots.len() == 1
                && roots != before
                && roots == self.site.certificates("client-tls/ca.crt")
        });
        self.site.wait_until_well();
    }
}

fn ca_status(site: &Site) -> Value {
    site.certwheel("ca status --json").json()
}

/// Waits until only `name` holds `stage`, for a reason that mentions `cause`.
fn wait_for_blocker(site: &Site, stage: &str, name: &str, cause: &str) {
    wait_for(&format!("{name} to hold {stage}"), || {
        let status = ca_status(site);
        status["stage"] == stage
            && status["blockers"][0]["name"] == name
            && status["blockers"][1].is_null()
            && status["blockers"].to_string().contains(cause)
    });
}

fn three_rotations(bridge: bool) {
    let setup = MutualTls::new(bridge);
    let traffic = setup.client().keep_calling();
    for _ in 0..3 {
        setup.rotate();
        assert_eq!(
            setup.site.certificates("server-tls/tls.crt").len(),
            1 + usize::from(bridge)
        );
        traffic.wait_to_see(&setup.site.certificates("server-tls/tls.crt")[0]);
        traffic.wait_for_more(100);
    }
    traffic.assert_none_failed(300);
    assert_eq!(
        setup
            .site
            .read("state/ca.json")
            .matches("BEGIN PRIVATE KEY")
            .count(),
        1,
        "old keys are destroyed"
    );
}

#[test]
fn nginx_goes_through_three_ca_rotations_with_the_bridge() {
    three_rotations(true);
}

#[test]
fn nginx_goes_through_three_ca_rotations_without_the_bridge() {
    three_rotations(false);
}

#[test]
fn control_a_plain_swap_of_the_ca_fails_nginx_handshakes() {
    let mut setup = MutualTls::new(false);
    let traffic = setup.client().keep_calling();
    setup.server.stop();
    setup.client.stop();
    assert!(traffic.tally().failures.is_empty());
    setup
        .site
        .sh("rm -r state server-tls && certwheel run --config server.yaml --once")
        .ok();
    traffic.wait_for_more(10);
    assert!(
        traffic
            .tally()
            .failures
            .iter()
            .any(|failure| failure.contains("UnknownIssuer"))
    );
    // The new CA knows nothing of the client, so all seems well.
    wait_for("the oracle to object", || {
        !traffic.tally().oracle.violations.is_empty()
    });
}

#[test]
fn java_openssl_curl_and_python_with_the_first_root_still_reach_nginx_through_the_bridge() {
    let setup = MutualTls::new(true);
    let site = &setup.site;
    site.write(
        "Client.java",
        include_str!("../../../../examples/java/Client.java"),
    );
    site.edit(
        "nginx.conf",
        "ssl_verify_client on",
        "ssl_verify_client optional",
    );
    site.sh("cp server-tls/ca.crt first.crt && keytool -importcert -noprompt -file first.crt -keystore first.p12 -storepass changeit").ok();
    let url = format!("https://localhost:{}/", site.port);
    let clients = [
        format!(
            "openssl s_client -connect {} -CAfile first.crt -x509_strict -verify_return_error -verify_hostname localhost",
            site.address()
        ),
        format!("curl -fsS --cacert first.crt --cert client-tls/tls-combined.pem {url}"),
        format!(
            "python3 -c 'import ssl, urllib.request as r; r.urlopen(\"{url}\", context=ssl.create_default_context(cafile=\"first.crt\"))'"
        ),
        format!(
            "java -Djavax.net.ssl.trustStore=first.p12 -Djavax.net.ssl.trustStorePassword=changeit Client.java {url}"
        ),
    ];
    setup.rotate();
    clients.iter().for_each(|client| drop(site.sh(client).ok()));

    // It covers one rotation, and `ca rotate` says so.
    site.certwheel("ca rotate --wait")
        .ok()
        .says("have worked through the bridge");
    clients
        .iter()
        .for_each(|client| assert_ne!(site.sh(client).code, Some(0), "{client}"));
}

#[test]
fn a_stopped_consumer_of_nginx_holds_each_stage_and_releases_it_on_return() {
    let mut setup = MutualTls::new(false);
    let (site, traffic) = (&setup.site, setup.client().keep_calling());
    setup.client.stop();
    site.certwheel("ca rotate").ok();
    wait_for_blocker(site, "Spreading", "client", "the new root");
    setup
        .server
        .wait_for_log("client: holds the CA in Spreading");
    site.certwheel("ca status")
        .exits(1)
        .says("client lacks the new root")
        .says("stops mattering at");
    site.certwheel("ca rotate --wait --timeout 3s")
        .exits(1)
        .says("Joined")
        .says("still Spreading");

    // With the server's daemon away, the client's one run cannot take the rotation past Reissuing.
    setup.server.stop();
    site.certwheel("run --config client.yaml --once").ok();
    wait_for_blocker(site, "Reissuing", "server", "a leaf under the new root");
    let _back = (
        site.start("certwheel run --config server.yaml"),
        site.start("certwheel run --config client.yaml"),
    );
    wait_for("the end", || ca_status(site)["stage"] == "Steady");
    traffic.assert_none_failed(100);
}

#[test]
fn nginx_that_could_not_reload_holds_the_stage() {
    let setup = MutualTls::new(false);
    let (site, traffic) = (&setup.site, setup.client().keep_calling());
    site.edit("nginx.conf", "events {}", "events {} broken;");
    site.certwheel("ca rotate").ok();
    // What it says before a handshake has shown the refusal lasts only a moment.
    wait_for_blocker(site, "Spreading", "server", "does not trust");
    site.certwheel("ca status").says("unknown directive");
    for command in ["ca status", "status"] {
        let output = site.certwheel(command).says("mend what its preflight");
        assert!(!output.stdout.contains("restart it"), "{}", output.stdout);
    }
    site.certwheel("ca rotate --wait --timeout 4s")
        .exits(1)
        .says("still Spreading");
    site.certwheel("drill --ca --timeout 2s")
        .exits(1)
        .says("Spreading: server lacks");
    site.edit("nginx.conf", " broken;", "");
    site.certwheel("ca rotate --wait").ok().says("Joined");
    traffic.assert_none_failed(100);
}

#[test]
fn five_racing_processes_end_with_one_ca() {
    let site = Site::new();
    let mut racers: Vec<Running> = (0..10)
        .map(|n| {
            site.start(&format!(
                "certwheel run localhost --out tls{} --once",
                n.min(5)
            ))
        })
        .collect();
    assert!(racers.iter_mut().all(|racer| racer.wait().success()));
    assert_eq!(
        racers
            .iter()
            .map(|racer| racer.count("made a new CA"))
            .sum::<usize>(),
        1
    );
    assert!(
        (0..=5).all(|n| site.whole_set(&format!("tls{n}")).bundle == site.whole_set("tls0").bundle)
    );
}

#[test]
fn once_from_cron_moves_a_rotation_as_far_as_the_evidence_allows() {
    let site = Site::new();
    for name in ["a", "b"] {
        site.config(&[
            "names: [localhost]",
            "source: {ca: {settle: 0s}}",
            "minProof: assumed",
            &format!("store: [{{files: {{dir: {name}}}}}]"),
        ]);
        site.sh(&format!(
            "mv certwheel.yaml {name}.yaml && certwheel run --config {name}.yaml --once"
        ))
        .ok();
    }
    site.certwheel("ca rotate").ok();
    for (name, stage, roots) in [
        ("a", "Spreading", 2),
        ("a", "Spreading", 2),
        ("b", "Reissuing", 2),
        ("a", "Steady", 1),
        ("b", "Steady", 1),
    ] {
        site.certwheel(&format!("run --config {name}.yaml --once"))
            .ok();
        assert_eq!(
            (
                &ca_status(&site)["stage"],
                site.whole_set(name).bundle.len()
            ),
            (&stage.into(), roots)
        );
    }
}

#[test]
fn force_passes_one_gate_and_says_whom_that_may_break() {
    let site = Site::new();
    site.certwheel("run localhost --once").ok();
    site.certwheel("ca rotate --force")
        .ok()
        .says("No gate was forced");
    site.certwheel("ca rotate --force")
        .ok()
        .says("This may break localhost, which lacks the new root");
    assert_eq!(ca_status(&site)["stage"], "Reissuing");
    site.certwheel("ca rotate --force")
        .ok()
        .says("This may break localhost");
    site.certwheel("run localhost --once").ok();
    assert_eq!(
        site.whole_set("tls").bundle[0].fingerprint().to_string(),
        ca_status(&site)["roots"][0]["fingerprint"]
    );
}

#[test]
fn a_forgotten_consumer_no_longer_holds_spreading_but_its_leaf_is_waited_out() {
    let site = Site::new();
    site.config(&[
        "names: [localhost]",
        "source: {ca: {settle: 0s}}",
        "minProof: assumed",
        "store: [{files: {dir: tls}}]",
    ]);
    site.certwheel("run gone.test --out gone --once").ok();
    let _daemon = site.daemon("--config certwheel.yaml");
    site.certwheel("ca rotate").ok();
    wait_for_blocker(&site, "Spreading", "gone.test", "the new root");
    site.certwheel("forget web")
        .exits(1)
        .says("kept by a running certwheel");
    site.certwheel("forget gone.test").ok();
    wait_for_blocker(&site, "Reissuing", "gone.test", "waited out");
}
