//! Against a real step-ca.

use serde_json::{Value, json};

use crate::cluster::controller::authorities::{approve, request};
use crate::cluster::lab::Lab;
use crate::support::{Running, wait_for};

/// Pods reach the node there too.
const HOST: &str = "10.244.0.1";

pub struct StepCa<'a> {
    lab: &'a Lab,
    url: String,
    made: Value,
    process: Option<Running>,
}

impl<'a> StepCa<'a> {
    pub fn start(lab: &'a Lab) -> Self {
        let url = format!("https://{HOST}:{}", lab.port);
        let mut made = lab
            .sh(&format!(
                "step-ca provisioner s3cret-word {url}/1.0/sign localhost"
            ))
            .ok()
            .json();
        made["provisioner"]["claims"] = json!({"minTLSCertDuration": "5s"});
        lab.write("password", "s3cret-word\n");
        lab.openssl_ca("root", None, 9);
        let mut ca = Self {
            lab,
            url,
            made,
            process: None,
        };
        ca.serve("root", &["root.crt"]);
        ca
    }

    pub fn serve(&mut self, signing_root: &str, roots: &[&str]) {
        self.process = None;
        self.lab.openssl_ca("issuer", Some(signing_root), 5);
        let authority = json!({"provisioners": [self.made["provisioner"]]});
        let address = format!(":{}", self.lab.port);
        self.lab.write("ca.json", json!({"root": roots, "crt": "issuer.crt", "key": "issuer.key", "address": address, "dnsNames": [HOST], "authority": authority}).to_string());
        self.process = Some(self.lab.serve("step-ca serve ca.json"));
    }

    fn fingerprint(&self) -> String {
        self.lab.certificates("root.crt")[0]
            .fingerprint()
            .to_string()
    }

    pub fn fill_in_example(&self) {
        self.lab
            .edit("certwheel.yaml", "https://ca.example.test", &self.url);
        self.lab
            .edit("certwheel.yaml", &"0".repeat(64), &self.fingerprint());
    }
}

#[test]
fn a_provisioner_signs_each_refusal_is_told_and_a_new_root_is_followed() {
    let lab = Lab::with_issuer_example("step-ca");
    let mut ca = StepCa::start(&lab);
    ca.fill_in_example();
    lab.once().ok();
    let (first, config) = (lab.whole_set("tls"), lab.read("certwheel.yaml"));
    assert_eq!(
        (first.pair.chain().len(), &first.bundle),
        (2, &lab.certificates("root.crt"))
    );

    lab.certwheel("renew").ok();
    lab.write("wrong", "wrong");
    for (from, to, cause) in [
        (
            "passwordFile: password",
            "passwordFile: wrong",
            "the password does not open its key",
        ),
        (
            "provisioner: admin",
            "provisioner: nobody",
            "no JWK provisioner \"nobody\"",
        ),
        ("names:", "lifetime: 48h\n    names:", "403 Forbidden"),
    ] {
        lab.write("certwheel.yaml", config.replace(from, to));
        assert!(!lab.once().exits(1).says(cause).has("s3cret"));
    }
    lab.write(
        "certwheel.yaml",
        config.replace(&ca.fingerprint(), &"1".repeat(64)),
    );
    lab.once().exits(1).says("`fingerprint`");
    lab.write("certwheel.yaml", &config);
    ca.process = None;
    lab.once().exits(1);
    lab.certwheel("status")
        .exits(1)
        .says("cannot be reached: connection refused");
    assert_eq!(lab.whole_set("tls"), first);

    lab.openssl_ca("next", None, 9);
    ca.serve("root", &["root.crt", "next.crt"]);
    lab.once().ok();
    assert!(
        lab.whole_set("tls").bundle.len() == 2
            && lab.whole_set("tls").pair.key() != first.pair.key()
    );
    ca.serve("next", &["next.crt"]);
    lab.once().ok().says("another CA signs now");
    assert_eq!(
        lab.whole_set("tls").root(),
        lab.certificates("next.crt").first()
    );
}

#[test]
fn a_one_time_token_gets_the_first_certificate_and_that_the_next_with_a_new_key() {
    let lab = Lab::with_issuer_example("step-ca");
    let ca = StepCa::start(&lab);
    ca.fill_in_example();
    lab.edit(
        "certwheel.yaml",
        "provisioner: admin\n        passwordFile: password",
        "tokenFile: token",
    );
    lab.edit(
        "certwheel.yaml",
        "names:",
        "lifetime: 30s\n    renewAt: 10%\n    names:",
    );
    lab.write("token", ca.made["token"].as_str().unwrap());
    let (daemon, first) = (lab.daemon("--config certwheel.yaml"), lab.leaf().unwrap());
    std::fs::remove_file(lab.path("token")).unwrap();
    wait_for("two renewals", || daemon.count("is valid until") >= 3);
    assert_ne!(lab.leaf().unwrap().public_key_der(), first.public_key_der());
    assert!(!daemon.log().contains("WARN"), "{}", daemon.log());
}

#[test]
fn it_backs_an_authority_for_objects_and_pods() {
    let lab = Lab::with_injection();
    let ca = StepCa::start(&lab);
    lab.kubectl(&format!(
        "-n certwheel create secret generic {} --from-file password",
        lab.name
    ));
    let source = format!(
        "stepCa: {{url: '{}', fingerprint: '{}', provisioner: admin, passwordSecret: {{name: demo}}}}",
        ca.url,
        ca.fingerprint()
    );
    lab.renew_an_object_and_a_pod(&source, &lab.certificates("root.crt"));
    lab.ask_authority("ca status").ok().says("CN=root");
    let plain = "-subj /CN=a.demo.svc -addext subjectAltName=DNS:a.demo.svc";
    assert!(
        approve(&lab, &request(&lab, "plain", plain, "server auth"))["certificate"].is_string()
    );
    let refused = approve(
        &lab,
        &request(
            &lab,
            "ca",
            &format!("{plain} -addext basicConstraints=CA:TRUE"),
            "server auth",
        ),
    );
    assert!(
        refused["certificate"].is_null() && refused.to_string().contains("holds more than"),
        "{refused}"
    );
    lab.kubectl(&format!("delete authority {}", lab.name));
}
