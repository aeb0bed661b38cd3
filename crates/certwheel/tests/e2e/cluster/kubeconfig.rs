//! Kubeconfigs that lead to a second control plane, renewed by its real signer.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certwheel_core::pki::{Cert, Csr, KeyType, PrivateKey, Request, Signer, Usages, pem};
use certwheel_core::time::{DAY, SECOND, SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::lab::{Lab, home};
use crate::support::{Ran, wait_for};

const SERVER: &str = "https://127.0.0.1:16443";

fn remote_key_file(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}-remote/pki/{name}", home().display())).unwrap()
}

impl Lab {
    fn remote(&self, arguments: &str) -> Ran {
        self.sh(&format!(
            "kubectl --kubeconfig {}/remote.kubeconfig {}",
            home().display(),
            arguments.replace("demo", &self.name)
        ))
    }

    /// Lets the groups and users with the test's name ask for certificates.
    fn allow_requests(&self, subjects: &str, verbs: &str) {
        self.remote(&format!(
            "create clusterrole demo --verb {verbs} --resource csr,events"
        ))
        .ok();
        self.remote(&format!(
            "create clusterrolebinding demo --clusterrole demo {subjects}"
        ))
        .ok();
    }

    /// With comments, another context and a key in SEC1, all of which a rotation must cope with.
    fn kubeconfig(&self, subject: &str, lifetime: SignedDuration) -> String {
        let (ca, ca_key) = (
            pem::certificates(&remote_key_file("ca.crt"))
                .unwrap()
                .remove(0),
            pem::private_key(&remote_key_file("ca.key")).unwrap(),
        );
        let (key, subject) = (
            PrivateKey::generate(KeyType::default()).unwrap(),
            subject.replace("demo", &self.name).parse().unwrap(),
        );
        let request = Request {
            names: Vec::new(),
            subject,
            usages: Usages::default(),
            key_type: KeyType::default(),
            lifetime,
        };
        let leaf = Signer {
            cert: &ca,
            key: &ca_key,
            not_after: ca.not_after(),
        }
        .sign(
            &Csr::new(&request, &key).unwrap(),
            &request,
            Timestamp::now(),
        );
        self.write("pkcs8", key.to_pem());
        let [ca, leaf, key] = [
            ca.to_pem(),
            leaf.unwrap().to_pem(),
            self.sh("openssl ec -in pkcs8").stdout,
        ]
        .map(|text| STANDARD.encode(text));
        format!(
            "# Keep me.\napiVersion: v1\nkind: Config\ncurrent-context: robot\n\
             clusters:\n- name: far\n  cluster: {{server: '{SERVER}', certificate-authority-data: {ca}}}\n\
             contexts:\n- {{name: robot, context: {{cluster: far, user: robot, namespace: team}}}}\n- {{name: other, context: {{cluster: far, user: other}}}}\n\
             users:\n- {{name: other, user: {{token: keep-me}}}}\n- name: robot\n  user:\n    client-certificate-data: {leaf}\n    client-key-data: {key}\n"
        )
    }

    /// A bootstrap token in the group `system:bootstrappers:NAME`. Gives its kubeconfig and its Secret.
    fn bootstrap_token(&self) -> (String, String) {
        let (id, word) = (format!("t{}", self.port), "0123456789abcdef");
        let fields = format!(
            "token-id={id} token-secret={word} usage-bootstrap-authentication=true auth-extra-groups=system:bootstrappers:demo"
        );
        let fields: String = fields
            .split(' ')
            .map(|field| format!(" --from-literal {field}"))
            .collect();
        self.remote(&format!(
            "-n kube-system create secret generic bootstrap-token-{id} --type bootstrap.kubernetes.io/token{fields}"
        ))
        .ok();
        let kubeconfig = self
            .kubeconfig("CN=unused", DAY)
            .replace("keep-me", &format!("{id}.{word}"));
        (
            kubeconfig.replace("current-context: robot", "current-context: other"),
            format!("-n kube-system secret bootstrap-token-{id}"),
        )
    }

    /// The test's requests that nobody has answered.
    fn open_requests(&self) -> Vec<Value> {
        let is_own = |request: &&Value| {
            request["spec"].to_string().contains(&self.name) && request["status"] == json!({})
        };
        self.remote("get csr -o json").json()["items"]
            .as_array()
            .unwrap()
            .iter()
            .filter(is_own)
            .cloned()
            .collect()
    }

    #[track_caller]
    fn decide(&self, verb: &str) -> Value {
        wait_for("a request", || !self.open_requests().is_empty());
        let request = self.open_requests().remove(0);
        self.remote(&format!(
            "certificate {verb} {}",
            request["metadata"]["name"].as_str().unwrap()
        ))
        .ok();
        request
    }

    fn certificate_in(&self, file: &str) -> Option<Cert> {
        let user = self
            .sh(&format!(
                "kubectl --kubeconfig {file} config view --raw --minify -o json"
            ))
            .json()["users"][0]["user"]
            .take();
        pem::certificates(
            &STANDARD
                .decode(user["client-certificate-data"].as_str()?)
                .ok()?,
        )
        .ok()?
        .pop()
    }

    fn whoami(&self, file: &str) -> Ran {
        self.sh(&format!("kubectl --kubeconfig {file} auth whoami"))
    }

    fn with_kubeconfig_file(lifetime: SignedDuration) -> Self {
        let lab = Self::new();
        lab.add_example("kubeconfig");
        lab.write("certwheel.yaml", lab.read("file.yaml"));
        lab.write(
            "robot.kubeconfig",
            lab.kubeconfig("CN=demo,O=team", lifetime),
        );
        lab
    }
}

#[test]
fn a_file_is_renewed_once_approved_and_the_rest_of_it_survives() {
    let lab = Lab::with_kubeconfig_file(DAY);
    lab.allow_requests("--user demo", "create,get,delete");
    let (before, first) = (
        lab.read("robot.kubeconfig"),
        lab.certificate_in("robot.kubeconfig").unwrap(),
    );
    let daemon = lab.daemon("--config certwheel.yaml");
    assert_eq!(
        (lab.read("robot.kubeconfig"), lab.open_requests().len()),
        (before.clone(), 0)
    );

    lab.certwheel("renew").ok();
    lab.wait_for_fault("waiting for the approval of CertificateSigningRequest");
    assert_eq!(lab.decide("approve")["spec"]["username"], lab.name);
    lab.wait_for_status("proof", "verified");
    let rest = |text: &str| {
        text.lines()
            .filter(|line| !line.contains("client-"))
            .collect::<String>()
    };
    assert_eq!(rest(&lab.read("robot.kubeconfig")), rest(&before));
    let second = lab.certificate_in("robot.kubeconfig").unwrap();
    assert!(
        second.subject().to_string() == first.subject().to_string()
            && second.public_key_der() != first.public_key_der()
    );
    lab.whoami("robot.kubeconfig").ok().says("team");

    lab.certwheel("renew").ok();
    let rival = "for n in $(seq 40); do until kubectl --kubeconfig robot.kubeconfig config set-credentials u$n --token t; do :; done; done";
    let mut rival = lab.start(&format!("sh -c '{rival}'"));
    lab.decide("approve");
    rival.wait();
    wait_for("the write", || daemon.count(": stored ") >= 2);
    // kubectl reads the file before it takes the lock, so it may have put the second back.
    if lab.certificate_in("robot.kubeconfig").as_ref() == Some(&second) {
        lab.wait_for_status("fingerprint", &second.fingerprint().to_string());
        lab.certwheel("renew").ok();
        lab.decide("approve");
    }
    wait_for("the third", || {
        lab.certificate_in("robot.kubeconfig")
            .is_some_and(|leaf| leaf != second)
    });
    assert_eq!(lab.read("robot.kubeconfig").matches("name: u").count(), 40);

    lab.write(
        "robot.kubeconfig",
        lab.kubeconfig("CN=demo,O=team", DAY * 3),
    );
    let replaced = lab.certificate_in("robot.kubeconfig").unwrap();
    let status = lab.wait_for_status("fingerprint", &replaced.fingerprint().to_string());
    assert!(
        status["renewalTime"]
            .as_str()
            .unwrap()
            .parse::<Timestamp>()
            .unwrap()
            > Timestamp::now() + DAY
    );
}

#[test]
fn a_denied_a_failed_and_an_ignored_request_each_leave_the_file_and_no_pile() {
    let lab = Lab::with_kubeconfig_file(DAY);
    lab.allow_requests("--user demo", "create,get,delete");
    let (before, daemon) = (
        lab.read("robot.kubeconfig"),
        lab.daemon("--config certwheel.yaml"),
    );
    lab.certwheel("renew").ok();
    lab.wait_for_fault("waiting for the approval");
    let waiting = lab.open_requests();
    drop(daemon);
    let daemon = lab.start("certwheel run --config certwheel.yaml");
    // The new process goes on with the request of the one that was killed.
    assert_eq!([lab.decide("deny")], waiting[..]);
    daemon.wait_for_log("was denied");
    drop(daemon);

    lab.edit(
        "certwheel.yaml",
        "source: {csr: {}}",
        "source: {csr: {timeout: 1s}}",
    );
    lab.once()
        .exits(1)
        .says("gave up after")
        .says("waiting for the approval");
    assert_eq!(lab.open_requests().len(), 0);
    lab.edit(
        "certwheel.yaml",
        "source: {csr: {timeout: 1s}}",
        "usages: [server]\n    source: {csr: {}}",
    );
    let daemon = lab.start("certwheel run --config certwheel.yaml");
    lab.decide("approve");
    daemon.wait_for_log("failed: SignerValidationFailure");
    assert_eq!(lab.read("robot.kubeconfig"), before);
}

#[test]
fn its_own_credential_is_renewed_by_itself_and_works_after_the_old_one_has_ended() {
    let lab = Lab::with_kubeconfig_file(SECOND * 25);
    lab.remote("create clusterrolebinding demo --clusterrole cluster-admin --user demo")
        .ok();
    lab.remote("create namespace demo").ok();
    let other = "  other:\n    names: [a.test]\n    source: {ca: {}}\n    store: [{secret: {name: other, touchPods: false}}]\n";
    lab.write(
        "certwheel.yaml",
        lab.read("certwheel.yaml")
            .replace("csr: {}", "csr: {approve: true}")
            .replace("    source", "    renewAt: 10%\n    source")
            + other,
    );
    let first = lab.certificate_in("robot.kubeconfig").unwrap();
    let daemon = lab.daemon(&format!(
        "--config certwheel.yaml --kubeconfig robot.kubeconfig -n {}",
        lab.name
    ));
    wait_for("the old one's end", || {
        Timestamp::now() > first.not_after() + SECOND
    });
    lab.certwheel("renew other --wait --timeout 1m").ok();
    assert!(
        !daemon.log().contains("refuses these credentials"),
        "{}",
        daemon.log()
    );
}

#[test]
fn an_expired_certificate_under_an_old_ca_is_replaced_by_the_bootstrap_token() {
    let lab = Lab::with_kubeconfig_file(-SECOND);
    let (own_ca, other_ca) = (
        STANDARD.encode(remote_key_file("ca.crt")),
        STANDARD.encode(std::fs::read(home().join("pki/ca.crt")).unwrap()),
    );
    lab.edit("robot.kubeconfig", &own_ca, &other_ca);
    lab.once().exits(1).says("expired at").says("`bootstrap`");

    lab.allow_requests(
        "--user demo --group system:bootstrappers:demo",
        "create,get",
    );
    lab.write("bootstrap", lab.bootstrap_token().0);
    lab.edit(
        "certwheel.yaml",
        "csr: {}",
        "csr: {bootstrap: {path: bootstrap}}",
    );
    let mut daemon = lab.start("certwheel run --config certwheel.yaml --once");
    assert!(
        lab.decide("approve")["spec"]["username"]
            .as_str()
            .unwrap()
            .starts_with("system:bootstrap:")
    );
    assert!(daemon.wait().success() && daemon.log().contains("the bootstrap credential stays"));
    lab.whoami("robot.kubeconfig")
        .ok()
        .says(&lab.name)
        .says("team");
    assert!(
        ["keep-me", "namespace: team"]
            .iter()
            .all(|kept| lab.read("robot.kubeconfig").contains(kept))
    );
}

#[test]
fn a_fallback_is_used_while_nothing_is_stored_and_a_certificate_that_does_not_work_is_not() {
    let lab = Lab::with_kubeconfig_file(DAY);
    lab.allow_requests("--user demo", "create,get,delete");
    let store = "store: [{kubeconfig: {path: new/kubeconfig}}]";
    lab.config(&["source: {csr: {fallback: {path: robot.kubeconfig}}}", store]);
    let mut daemon = lab.start("certwheel run --config certwheel.yaml --once");
    lab.decide("approve");
    assert!(daemon.wait().success());
    lab.whoami("new/kubeconfig").ok().says(&lab.name);
    lab.sh("stat -c %a new/kubeconfig").says("600");

    let before = lab.read("new/kubeconfig");
    lab.config(&["source: {csr: {signerName: example.test/own}}", store]);
    let daemon = lab.start("certwheel run --config certwheel.yaml");
    let request = lab.decide("approve");
    lab.write(
        "csr",
        STANDARD
            .decode(request["spec"]["request"].as_str().unwrap())
            .unwrap(),
    );
    lab.openssl_ca("stranger", None, 2);
    let chain = lab
        .sh("openssl x509 -req -in csr -CA stranger.crt -CAkey stranger.key")
        .ok()
        .stdout;
    lab.write(
        "patch",
        json!({"status": {"certificate": STANDARD.encode(chain)}}).to_string(),
    );
    lab.remote(&format!(
        "patch csr {} --subresource status --type merge --patch-file patch",
        request["metadata"]["name"].as_str().unwrap()
    ))
    .ok();
    daemon.wait_for_log("is not stored, since it does not work");
    assert_eq!(lab.read("new/kubeconfig"), before);
}

#[test]
fn what_cannot_be_renewed_is_named() {
    let lab = Lab::with_kubeconfig_file(DAY);
    let good = lab.read("robot.kubeconfig");
    for (text, cause) in [
        (String::new(), "give a `subject`"),
        ("users: 1".into(), "no valid kubeconfig"),
        (
            good.replace(
                "client-certificate-data: ",
                "client-certificate-data: AAAA # ",
            ),
            "client-certificate: ",
        ),
        (
            good.replace(
                "    client-key-data",
                "    exec: {command: id}\n    client-key-data",
            ),
            "its user has `exec`",
        ),
        (lab.kubeconfig("O=nameless", -SECOND), "common name"),
    ] {
        lab.write("robot.kubeconfig", &text);
        let ran = lab.once().exits(1).says(cause);
        assert!(lab.read("robot.kubeconfig") == text && !ran.has("LS0t"));
    }
    for (lines, cause) in [
        (
            [
                "source: {csr: {}}",
                "lifetime: 5m",
                "store: [{kubeconfig: {path: a}}]",
            ],
            "less than 10m",
        ),
        (
            [
                "source: {ca: {}}",
                "names: [a]",
                "store: [{kubeconfig: {path: a}}]",
            ],
            "needs source `csr`",
        ),
        (
            [
                "source: {csr: {profile: gardener}}",
                "names: [a]",
                "store: [{files: {dir: a}}]",
            ],
            "signerName",
        ),
    ] {
        lab.config(&lines);
        lab.certwheel("check certwheel.yaml").exits(2).says(cause);
    }
}

#[test]
fn the_gardener_example_bootstraps_across_clusters_cleans_up_and_renews_on_its_annotation() {
    let lab = Lab::new();
    lab.add_example("kubeconfig");
    lab.write(
        "certwheel.yaml",
        lab.read("gardener.yaml")
            .replace("my-seed", &lab.name)
            .replace("interval: 1m", "interval: 0s"),
    );
    let ((bootstrap, token), user) = (lab.bootstrap_token(), "gardener.cloud:system:seed:demo");
    lab.allow_requests(
        &format!("--user {user} --group system:bootstrappers:demo"),
        "create,get",
    );
    lab.remote("-n kube-system create role demo --verb delete --resource secrets")
        .ok();
    lab.remote(&format!(
        "-n kube-system create rolebinding demo --role demo --user {user}"
    ))
    .ok();
    lab.kubectl("create deployment gardenlet --image none --replicas 0");
    lab.grant();
    let _daemon = lab.keep();
    lab.wait_for_fault("holds no kubeconfig yet");
    lab.write("bootstrap", bootstrap);
    lab.kubectl(
        "create secret generic gardenlet-kubeconfig-bootstrap --from-file kubeconfig=bootstrap",
    );

    let request = lab.decide("approve");
    let spec = &request["spec"];
    assert_eq!(
        (&spec["usages"], &spec["expirationSeconds"]),
        (
            &json!(["digital signature", "key encipherment", "client auth"]),
            &json!(86_400)
        )
    );
    lab.write(
        "csr",
        STANDARD.decode(spec["request"].as_str().unwrap()).unwrap(),
    );
    let digest = "item() { basenc -w0 --base64url | tr -d =; printf '|'; }; { openssl req -in csr -pubkey -noout | openssl pkey -pubin -outform der | item; \
         for word in gardener.cloud:system:seed:demo gardener.cloud:system:seeds 'digital signature' 'key encipherment' 'client auth'; do printf %s \"$word\" | item; done; } \
         | openssl dgst -sha512-256 -binary | basenc --base64url | tr -d '=\\n'";
    assert_eq!(
        request["metadata"]["name"],
        format!(
            "seed-csr-{}",
            lab.sh(&digest.replace("demo", &lab.name)).ok().stdout
        )
    );
    let stored = || lab.get("secret/gardenlet-kubeconfig");
    wait_for("the clean-up", || {
        lab.get("secret/gardenlet-kubeconfig-bootstrap").is_null()
            && lab.remote(&format!("get {token}")).has("NotFound")
    });
    lab.write(
        "stored",
        STANDARD
            .decode(stored()["data"]["kubeconfig"].as_str().unwrap())
            .unwrap(),
    );
    lab.whoami("stored")
        .ok()
        .says("gardener.cloud:system:seeds");
    assert!(
        lab.read("stored").contains("current-context: gardenlet")
            && !lab.read("stored").contains("token")
    );
    wait_for("the restart", || {
        lab.get("deployment/gardenlet")["metadata"]["generation"] == 2
    });

    for (annotation, generation) in [
        ("gardener.cloud/operation=renew", 3),
        ("certwheel.dev/renew=1", 4),
    ] {
        lab.kubectl(&format!(
            "annotate secret gardenlet-kubeconfig {annotation}"
        ));
        if generation == 3 {
            lab.decide("deny");
            wait_for("the Event", || {
                lab.remote("get events --field-selector involvedObject.kind=Seed,type=Warning")
                    .has("the certificate's end is in 23h")
            });
        }
        assert_eq!(
            lab.decide("approve")["spec"]["username"],
            user.replace("demo", &lab.name)
        );
        wait_for("the restart", || {
            lab.get("deployment/gardenlet")["metadata"]["generation"] == generation
        });
    }
    lab.wait_until_well();
    assert_eq!(
        (
            stored()["metadata"]["annotations"].take(),
            lab.open_requests().len()
        ),
        (json!({"certwheel.dev/renew": "1"}), 0)
    );
}

#[test]
fn a_service_account_that_bootstraps_is_deleted_only_under_gardeners_profile() {
    let lab = Lab::new();
    let binding = "clusterrolebinding gardener.cloud:system:seed-bootstrapper:default:demo";
    lab.remote("create serviceaccount demo").ok();
    lab.allow_requests("--user nobody", "create,get");
    lab.remote(&format!(
        "create {binding} --clusterrole demo --serviceaccount default:demo"
    ))
    .ok();
    lab.remote("create clusterrolebinding demo-own --clusterrole cluster-admin --user demo")
        .ok();
    let kubeconfig = lab
        .kubeconfig("CN=unused", DAY)
        .replace("current-context: robot", "current-context: other");
    lab.write(
        "bootstrap",
        kubeconfig.replace(
            "keep-me",
            lab.remote("create token demo").ok().stdout.trim(),
        ),
    );
    for (profile, is_deleted) in [("", false), (", profile: gardener", true)] {
        let (source, store) = (
            format!("source: {{csr: {{bootstrap: {{path: bootstrap}}{profile}}}}}"),
            format!("store: [{{kubeconfig: {{path: {is_deleted}.kubeconfig}}}}]"),
        );
        lab.config(&[&format!("subject: CN={}", lab.name), &source, &store]);
        let mut daemon = lab.start("certwheel run --config certwheel.yaml --once");
        lab.decide("approve");
        assert!(daemon.wait().success());
        assert_eq!(
            ["serviceaccount demo", binding]
                .map(|object| lab.remote(&format!("get {object}")).has("NotFound")),
            [is_deleted; 2]
        );
    }
}

#[test]
fn a_request_outlasts_a_reread_of_the_config_and_a_lock_from_the_future_goes_stale() {
    let lab = Lab::with_kubeconfig_file(DAY);
    lab.allow_requests("--user demo", "create,get,delete");
    let daemon = lab.daemon("--config certwheel.yaml");
    lab.sh("touch -d tomorrow robot.kubeconfig.lock && certwheel renew")
        .ok();
    lab.wait_for_fault("waiting for the approval");
    let request = lab.open_requests().remove(0)["metadata"]["name"].take();
    daemon.signal(rustix::process::Signal::HUP);
    daemon.wait_for_log("read the config again");
    lab.remote(&format!("certificate approve {request}")).ok();
    lab.wait_for_status("proof", "verified");
}
