//! The modes `follow` and `replace`. The lab's controller runs in `replace`.
//!
//! cert-manager cannot be installed here. Its stand-in writes Secrets and caBundles with OpenSSL
//! and kubectl, in the form that its source gives them.

mod conditions;
mod follow;
mod import;
mod install;
mod tenants;
mod webhooks;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certwheel_core::pki::Cert;
use serde_json::{Value, json};

use super::lab::Lab;
use crate::support::{Traffic, wait_for};

pub const FROM_HOOK: &str = "cert-manager.io/inject-ca-from: demo/hook";
pub const TARGETS: [&str; 2] = ["mutatingwebhookconfiguration/demo", "crd/widgets.demo.test"];

pub fn declared(kind: &str, name: &str, spec: &str) -> String {
    format!(
        "---\napiVersion: cert-manager.io/v1\nkind: {kind}\nmetadata: {{name: {name}}}\nspec: {{{spec}}}\n"
    )
}

/// As kubebuilder has them.
pub fn self_signed_hook() -> String {
    let spec = "secretName: hook-tls, dnsNames: [hook.demo.svc, hook.demo.svc.cluster.local], issuerRef: {kind: Issuer, name: selfsigned}";
    declared("Issuer", "selfsigned", "selfSigned: {}") + &declared("Certificate", "hook", spec)
}

impl Lab {
    pub fn in_replace_mode() -> Self {
        let lab = Self::new();
        lab.install_once();
        lab
    }

    /// `annotations` are those of its admission webhook and of its CRD.
    pub fn add_converting_webhook(&self, port: u16, is_declared: bool, annotations: [&str; 2]) {
        let ports = if is_declared {
            "[{name: webhook-server, containerPort: PORT}]"
        } else {
            "[]"
        };
        let manifest = include_str!("server.yaml")
            .replace("DECLARED", ports)
            .replace("PORT", &port.to_string())
            .replace("ADMISSION", annotations[0])
            .replace("CONVERSION", annotations[1]);
        self.apply(&manifest);
    }

    /// Admission calls, and conversion calls.
    pub fn webhook_traffic(&self) -> [Traffic; 2] {
        let admission = self.admission_traffic();
        let name = &self.name;
        let widget = json!({"apiVersion": format!("{name}.test/v2"), "kind": "Widget", "metadata": {"name": "a"}});
        let path = format!("/apis/{name}.test/v2/namespaces/{name}/widgets?dryRun=All");
        let client = self.api_client(&path, &widget.to_string());
        wait_for("conversion", || (0..5).all(|_| client.call().is_ok()));
        [admission, client.keep_calling()]
    }

    /// Waits until the Secret and both caBundles have one root, and gives that.
    #[track_caller]
    pub fn wait_for_one_root(&self, is_it: impl Fn(&Cert) -> bool) -> Cert {
        let mut roots = Vec::new();
        wait_for("one root everywhere", || {
            roots = self.stored("hook-tls", "ca.crt");
            let has_it = |target: &&str| self.bundles(target) == [roots.clone()];
            roots.len() == 1 && is_it(&roots[0]) && TARGETS.iter().all(has_it)
        });
        self.wait_for_condition("certificate/hook", "Served", "");
        roots.remove(0)
    }

    /// The stand-in's `selfSigned` issuer, or with `ca` its `ca` issuer. It leaves `SECRET.crt`.
    pub fn issue_as_cert_manager(
        &self,
        certificate: &str,
        secret: &str,
        ca: Option<&str>,
        options: &str,
    ) {
        let signer = ca.map_or(String::new(), |ca| format!("-CA {ca}.crt -CAkey {ca}.key"));
        let options = options.replace("demo", &self.name);
        self.sh(&format!(
            "openssl genrsa -traditional -out {secret}.key 2048 && \
             openssl req -config /dev/null -x509 -key {secret}.key -out {secret}.crt -days 90 {signer} {options}"
        ))
        .ok();
        let encoded = |file: String| STANDARD.encode(self.read(&file));
        let data = json!({
            "tls.crt": encoded(format!("{secret}.crt")),
            "tls.key": encoded(format!("{secret}.key")),
            "ca.crt": encoded(format!("{}.crt", ca.unwrap_or(secret))),
        });
        let metadata = json!({
            "name": secret,
            "labels": {"controller.cert-manager.io/fao": "true"},
            "annotations": {"cert-manager.io/certificate-name": certificate, "cert-manager.io/issuer-kind": "Issuer"},
        });
        let secret: Value = json!({"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls", "metadata": metadata, "data": data});
        self.write("issued", secret.to_string());
        self.kubectl("apply --server-side --force-conflicts --field-manager cert-manager-certificates-issuing -f issued");
    }

    /// The stand-in's injector.
    pub fn inject_as_cert_manager(&self, file: &str) {
        self.set_bundle(TARGETS[0], 1, &self.read(file));
        let config = json!({"clientConfig": {"caBundle": STANDARD.encode(self.read(file))}});
        self.patch(
            TARGETS[1],
            json!({"spec": {"conversion": {"webhook": config}}}),
        );
    }
}

/// cert-manager's default: no subject, and no extended key usage.
pub fn leaf_options(name: &str) -> String {
    format!(
        "-subj / -addext subjectAltName=critical,DNS:{name} -addext basicConstraints=critical,CA:FALSE -addext keyUsage=critical,digitalSignature,keyEncipherment"
    )
}
