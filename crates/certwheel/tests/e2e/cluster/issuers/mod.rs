//! Outside issuers, for `run` and behind an Authority.

pub mod acme;
mod cert_manager;
mod new_root;
mod step_ca;
mod vault;

use certwheel_core::pki::{Cert, validate};
use certwheel_core::time::Timestamp;
use serde_json::json;

use super::lab::Lab;
use super::pods::{IDLE, pod};

impl Lab {
    fn with_issuer_example(name: &str) -> Self {
        let lab = Self::new();
        lab.add_example("issuers");
        lab.write(
            "certwheel.yaml",
            lab.read(&format!("{name}.yaml")).replace("demo", &lab.name),
        );
        lab
    }

    /// Makes the test's Authority one of this source, and renews an object and a pod under it.
    fn renew_an_object_and_a_pod(&self, source: &str, roots: &[Cert]) {
        // Its ConfigMaps have the built-in root, so this is a rotation. The object and the pod
        // may get their first leaves under that root, and must not hold it for lack of proof.
        let source = source.replacen('{', "{settle: 0s, ", 1);
        self.authority("demo", &format!("maxLifetime: 24h, source: {{{source}}}"));
        self.certificate("web", "names: [web.demo.svc], minProof: assumed");
        self.apply(&pod("app", json!({"min-proof": "assumed"}), IDLE).to_string());
        self.wait_for_condition("rcert/web", "Ready", "");
        self.wait_for_pod("app");
        let chains = || {
            [
                self.stored("web-tls", "tls.crt"),
                self.pod_file("app", "tls.crt"),
            ]
        };
        let bundles = || {
            [
                self.stored("web-tls", "ca.crt"),
                self.pod_file("app", "ca.crt"),
            ]
        };
        crate::support::wait_for("both to be well", || {
            bundles() == [roots, roots] && self.ask_namespace("status").code == Some(0)
        });
        let before = chains();
        self.ask_namespace("renew --wait --timeout 2m").ok();
        for (chain, old) in chains().iter().zip(before) {
            validate(chain, roots, Timestamp::now()).unwrap();
            assert_ne!(chain[0].public_key_der(), old[0].public_key_der());
        }
        assert_eq!(bundles(), [roots, roots]);
    }
}

#[test]
fn csr_approves_itself_within_the_printed_rights_and_leaves_no_request() {
    let lab = Lab::with_issuer_example("csr");
    lab.grant();
    lab.keep_once().ok().says("is valid until");
    let first = lab.stored("robot-tls", "tls.crt");
    assert!(first[0].title() == "CN=robot" && first[0].issuer().to_string().ends_with("-ca"));
    lab.keep_once().ok();
    assert_eq!(lab.stored("robot-tls", "tls.crt"), first);

    lab.edit(
        "certwheel.yaml",
        "lifetime: 1h",
        "lifetime: 60d\n    renewBefore: 40d",
    );
    lab.keep_once()
        .ok()
        .says("the request or the issuer changed")
        .says("of the 60d asked");
    let second = lab.stored("robot-tls", "tls.crt");
    lab.keep_once().ok();
    assert!(second != first && lab.stored("robot-tls", "tls.crt") == second);
    assert!(
        !lab.kubectl("get csr")
            .has(&format!("{}:certwheel", lab.name))
    );
}
