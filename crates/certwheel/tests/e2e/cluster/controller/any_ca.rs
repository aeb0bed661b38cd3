//! One Authority goes through each kind of source under mutual TLS traffic.

use certwheel_core::pki::{Cert, pem, validate};
use certwheel_core::time::Timestamp;
use serde_json::{Value, json};

use crate::cluster::lab::{Lab, SCRIPTS};
use crate::cluster::pods::pod;
use crate::cluster::workloads::{listening, mounting, nginx};
use crate::support::{Vault, wait_for};

const SETTLE: &str = "2s";
/// Where an injected pod has its files.
const FILES: &str = "/var/run/certwheel";
const SERVERS: [&str; 2] = ["web", "etcd"];

/// Of the test's Authority.
pub(super) fn status(lab: &Lab) -> Value {
    lab.get("authority/demo")["status"].take()
}

/// Leaves the rest of the Authority's spec as it is.
pub(super) fn set_source(lab: &Lab, source: Value) {
    let replace = json!({"op": "replace", "path": "/spec/source", "value": source});
    lab.patch("authority/demo", json!([replace]));
}

/// Writes Secret `demo-SECRET` in the controller's namespace, and gives its name.
pub(super) fn supply_ca(lab: &Lab, secret: &str, ca: &str, root: &str) -> String {
    let name = format!("{}-{secret}", lab.name);
    let files = format!(
        "--from-file tls.crt={ca}.crt --from-file tls.key={ca}.key --from-file ca.crt={root}.crt"
    );
    lab.kubectl(&format!(
        "-n certwheel create secret generic {name} {files} --dry-run=client -o yaml | kubectl apply -f -"
    ));
    name
}

/// Starts a Vault, and gives the settings with which the controller reaches it and logs in.
pub(super) fn start_vault(lab: &Lab) -> (Vault<'_>, Value) {
    // Pods reach the node there too.
    let vault = Vault::start(lab, "10.244.0.1");
    let secret = format!("{}-token", lab.name);
    lab.write("token", vault.token(""));
    lab.kubectl(&format!(
        "-n certwheel create secret generic {secret} --from-file token"
    ));
    let login = json!({"tokenSecret": {"name": secret}});
    let settings = json!({"url": vault.url, "ca": lab.read("vault-ca.pem"), "login": login});
    (vault, settings)
}

pub(super) fn leads_to(chain: &[Cert], roots: &[Cert]) -> bool {
    validate(chain, roots, Timestamp::now()).is_ok()
}

/// etcd reads its leaf for each handshake, and its roots only as it starts. Gives its address.
fn add_etcd(lab: &Lab) -> String {
    lab.sh(&format!(
        "{SCRIPTS}/lab pack lab.local/etcd:1 $(command -v etcd)"
    ))
    .ok();
    lab.add_service("etcd");
    lab.certificate(
        "etcd",
        "names: [etcd.demo.svc], verify: [{service: {name: etcd}}], verifyTimeout: 3s, \
         escalate: [{restart: {kind: Deployment, name: etcd, interval: 1s}}]",
    );
    lab.wait_for_condition("rcert/etcd", "Ready", "");

    let mut server = listening(8443, mounting("etcd-tls", ""));
    // etcd would take the Service's variables for settings.
    server["spec"]["enableServiceLinks"] = false.into();
    let container = &mut server["spec"]["containers"][0];
    container["image"] = "lab.local/etcd:1".into();
    container["command"] = json!([
        "etcd",
        "--data-dir=/data",
        "--unsafe-no-fsync",
        "--enable-grpc-gateway=false",
        "--listen-client-urls=https://0.0.0.0:8443",
        "--advertise-client-urls=https://127.0.0.1:8443",
        "--listen-peer-urls=http://127.0.0.1:8444",
        "--cert-file=/tls/tls.crt",
        "--key-file=/tls/tls.key",
        "--trusted-ca-file=/tls/ca.crt",
        "--client-cert-auth",
    ]);
    lab.add_workload("Deployment", "etcd", 1, &server);
    lab.wait_for_condition("rcert/etcd", "Served", "");
    let service = lab.get("service/etcd");
    format!("{}:443", service["spec"]["clusterIP"].as_str().unwrap())
}

/// An injected nginx. Gives its address.
fn add_web(lab: &Lab) -> String {
    let demand = format!(
        "listen 8443 ssl; ssl_client_certificate {FILES}/ca.crt; ssl_verify_client on; ssl_verify_depth 2;"
    );
    let annotations = json!({"reload-process": "nginx", "verify-port": "8443"});
    let server = pod("web", annotations, &nginx("web", FILES, &demand));
    lab.apply(&listening(8443, server).to_string());
    lab.wait_for_pod("web");
    let running = lab.get("pod/web");
    format!("{}:8443", running["status"]["podIP"].as_str().unwrap())
}

/// Under TLS 1.3, curl often sees etcd's refusal only as a reset, like that of a restart.
fn curl(lab: &Lab, server: &str, address: &str) -> String {
    // A call to a pod that has just been replaced may get no answer at all.
    let patience = if server == "etcd" { 3 } else { 60 };
    format!(
        "curl -fsS -o /dev/null -m {patience} --tls-max 1.2 --connect-to ::{address} https://{server}.{}.svc/version",
        lab.name
    )
}

fn is_by_a_certificate(failure: &str) -> bool {
    failure.contains("certificate")
}

/// An injected pod that logs `SERVER EXIT_CODE MESSAGE` for each call.
fn add_client(lab: &Lab, web: &str, etcd: &str) {
    // curl opens its file twice, so it gets a copy that no swap can fall into. A call that began
    // with the leaf before is left out, since a busy machine can hold it up for longer than `settle`.
    let loops = [("web", web), ("etcd", etcd)].map(|(server, address)| {
        let call = curl(lab, server, address);
        format!(
            "while sleep 0.2; do
              cp {FILES}/tls-combined.pem /tmp/{server}
              said=$({call} --cacert {FILES}/ca.crt --cert /tmp/{server} 2>&1)
              code=$?
              busybox cmp -s {FILES}/tls-combined.pem /tmp/{server} && echo {server} $code $said
            done"
        )
    });
    let annotations =
        json!({"names": "client.demo.svc", "formats": "combined", "min-proof": "assumed"});
    lab.apply(&pod("client", annotations, &loops.join(" & ")).to_string());
    lab.wait_for_pod("client");
}

/// How many calls to each server have succeeded. Only a lost connection to etcd is allowed to fail one.
#[track_caller]
fn good_calls(lab: &Lab) -> [usize; 2] {
    let log = lab.kubectl("logs client -c app").stdout;
    let good = SERVERS.map(|server| format!("{server} 0"));
    let is_failure = |line: &&str| {
        let is_restart = line.starts_with("etcd ") && !is_by_a_certificate(line);
        !is_restart && !good.iter().any(|good| good == line)
    };
    let failures: Vec<&str> = log.lines().filter(is_failure).collect();
    assert!(failures.is_empty(), "these calls failed: {failures:#?}");
    good.map(|good| log.lines().filter(|line| *line == good).count())
}

#[track_caller]
fn wait_for_more_calls(lab: &Lab) {
    let goals = good_calls(lab).map(|count| count + 3);
    wait_for("calls to both servers", || {
        let counts = good_calls(lab);
        counts.iter().zip(&goals).all(|(count, goal)| count >= goal)
    });
}

/// One of the files of each consumer in the traffic.
fn held(lab: &Lab, file: &str) -> [Vec<Cert>; 3] {
    [
        lab.stored("etcd-tls", file),
        lab.pod_file("web", file),
        lab.pod_file("client", file),
    ]
}

/// How many Events the Authority has of each stage.
fn stage_events(lab: &Lab) -> [usize; 3] {
    let events = lab.list(
        "-n default events --field-selector involvedObject.kind=Authority,involvedObject.name=demo",
    );
    ["Spreading", "Reissuing", "Steady"]
        .map(|stage| events.iter().filter(|it| it["reason"] == stage).count())
}

/// Sees one whole rotation follow from `change`, and gives the bundle that all end with.
fn follow(lab: &Lab, change: impl FnOnce()) -> Vec<Cert> {
    let old = lab.stored("etcd-tls", "ca.crt");
    let events = stage_events(lab);
    let etcd_pods = lab.uids_of("etcd");
    change();

    let mut new = Vec::new();
    wait_for("the new root alone", || {
        new = lab.stored("etcd-tls", "ca.crt");
        new.len() == 1 && new != old
    });
    wait_for("the old root to be gone everywhere", || {
        held(lab, "ca.crt").iter().all(|roots| *roots == new)
    });
    wait_for("the Authority to rest under the new root", || {
        let status = status(lab);
        status["stage"] == "Steady"
            && status["roots"][0]["fingerprint"] == json!(new[0].fingerprint())
            && status["roots"][1].is_null()
    });
    for chain in held(lab, "tls.crt") {
        assert!(leads_to(&chain, &new), "{chain:?} is not under {new:?}");
        assert!(!leads_to(&chain, &old), "{chain:?} has a bridge");
    }
    wait_for("an Event for each stage", || {
        let counts = stage_events(lab);
        counts.iter().zip(&events).all(|(now, before)| now > before)
    });
    lab.wait_for_replacement("etcd", &etcd_pods);
    wait_for_more_calls(lab);
    new
}

fn vault_root(vault: &Vault) -> Vec<Cert> {
    pem::certificates(vault.root().as_bytes()).unwrap()
}

/// What Vault's operator does. A renewal of `spare` saves the wait for the controller's next look.
fn replace_vaults_root(lab: &Lab, vault: &Vault) {
    let have_it_look = || drop(lab.ask_namespace("renew spare").ok());
    let old = vault_root(vault);
    let old_issuer = vault.call("pki/issuer/default", "");

    vault.call(
        "pki/root/rotate/internal",
        r#"{"common_name": "next", "issuer_name": "next", "key_type": "ec", "ttl": "87600h"}"#,
    );
    have_it_look();
    wait_for("the listed root to be spread", || {
        let status = status(lab);
        status["stage"] == "Spreading"
            && status["blockerCount"] == 0
            && held(lab, "ca.crt").iter().all(|roots| roots.len() == 2)
    });
    let chains = held(lab, "tls.crt");
    assert!(chains.iter().all(|chain| leads_to(chain, &old)));

    vault.call("pki/root/replace", r#"{"default": "next"}"#);
    have_it_look();
    wait_for("the rotation to end", || status(lab)["stage"] == "Steady");
    assert!(
        lab.stored("etcd-tls", "ca.crt").contains(&old[0]),
        "a root that Vault lists was dropped"
    );

    lab.sh(&format!(
        "curl -fsS -X DELETE --cacert vault-ca.pem -H 'X-Vault-Token: root' {}/v1/pki/issuer/{}",
        vault.url,
        old_issuer["data"]["issuer_id"].as_str().unwrap()
    ))
    .ok();
    have_it_look();
}

#[test]
fn no_handshake_fails_from_the_built_in_ca_through_own_ones_and_vault_and_back() {
    let built_in = json!({"ca": {"settle": SETTLE, "bridge": false}});
    let own =
        |secret: String| json!({"ca": {"secretName": secret, "settle": SETTLE, "bridge": false}});
    let lab = Lab::with_injection_from(&format!("maxLifetime: 24h, source: {built_in}"));
    lab.certificate("spare", "names: [spare.demo.svc], minProof: assumed");
    let etcd = add_etcd(&lab);
    let web = add_web(&lab);

    // The control: etcd demands a certificate, and its refusal would not pass for a restart.
    lab.openssl_leaf("stranger", None);
    let as_stranger =
        curl(&lab, "etcd", &etcd) + " --cacert roots --cert stranger.crt --key stranger.key";
    wait_for("etcd to refuse a stranger", || {
        let ran = lab.sh(&as_stranger);
        ran.has("alert") && is_by_a_certificate(&ran.stderr)
    });

    add_client(&lab, &web, &etcd);
    wait_for_more_calls(&lab);
    let first = lab.stored("etcd-tls", "ca.crt");

    lab.openssl_ca("own", None, 400);
    let secret = supply_ca(&lab, "root", "own", "own");
    let roots = follow(&lab, || set_source(&lab, own(secret)));
    assert_eq!(roots, lab.certificates("own.crt"));

    lab.openssl_ca("other", None, 400);
    lab.openssl_ca("issuer", Some("other"), 100);
    let secret = supply_ca(&lab, "intermediate", "issuer", "other");
    let roots = follow(&lab, || set_source(&lab, own(secret)));
    assert_eq!(roots, lab.certificates("other.crt"));
    for chain in held(&lab, "tls.crt") {
        assert_eq!(chain.get(1), lab.certificates("issuer.crt").first());
    }

    let (vault, mut settings) = start_vault(&lab);
    settings["role"] = "web".into();
    settings["settle"] = SETTLE.into();
    settings["bridge"] = false.into();
    let roots = follow(&lab, || set_source(&lab, json!({"vault": settings})));
    assert_eq!(roots, vault_root(&vault));

    let roots = follow(&lab, || replace_vaults_root(&lab, &vault));
    assert_eq!(roots[0].title(), "CN=next");
    assert_eq!(roots, vault_root(&vault));

    let roots = follow(&lab, || set_source(&lab, built_in));
    assert!(roots[0].title().starts_with("CN=certwheel root"));
    assert_ne!(roots, first, "the first root's key was kept");

    wait_for("100 good calls to each server", || {
        good_calls(&lab).iter().all(|count| *count >= 100)
    });
    let counts = good_calls(&lab);
    println!("{counts:?} handshakes with {SERVERS:?}, none failed by a certificate");
}
