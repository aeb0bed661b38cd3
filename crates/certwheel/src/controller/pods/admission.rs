//! The admission webhook. It writes nothing, so a dry run is the same as a real one.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certwheel_core::Problem;
use certwheel_core::grant::Holder;
use certwheel_core::pki::Request;
use certwheel_core::time::SignedDuration;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Server;
use super::caller::{Identity, Reading, wish};
use crate::cluster::pod::PodSpec;
use crate::cluster::{Meta, WithJson};
use crate::controller::authority::{ResolvedAuthority, Wish};
use crate::enroll::http::{Refusal, malformed};
use crate::inject::mutation::{Template, inject};
use crate::inject::sidecar::Orders;

/// All that injection can change.
const CHANGED: [&str; 7] = [
    "/metadata/labels",
    "/metadata/annotations",
    "/spec/initContainers",
    "/spec/containers",
    "/spec/volumes",
    "/spec/imagePullSecrets",
    "/spec/shareProcessNamespace",
];

/// Stands for the address that the pod will get.
const SOME_ADDRESS: &str = "192.0.2.1";

#[derive(Deserialize)]
struct Review {
    request: ReviewRequest,
}

#[derive(Deserialize)]
struct ReviewRequest {
    uid: Option<String>,
    #[serde(default)]
    namespace: String,
    object: WithJson<NewPod>,
}

/// Anyone may call, so without these two it is no pod.
#[derive(Deserialize)]
struct NewPod {
    metadata: Meta,
    spec: PodSpec,
}

impl Server {
    pub(super) async fn review(&self, body: &[u8]) -> Result<Value, Refusal> {
        let Ok(Review { request }) = serde_json::from_slice(body) else {
            return Err(malformed("AdmissionReview of a pod"));
        };
        let namespace: &str = &request.namespace;
        let pod: &WithJson<NewPod> = &request.object;
        let mut patch = self.patch(namespace, pod, Reading::Watched).await;
        if patch.is_err() {
            // A refusal is final for a bare pod, and this replica's watches may be behind.
            patch = self.patch(namespace, pod, Reading::Afresh).await;
        }
        let mut response = match patch {
            Ok(patch) if patch.is_empty() => json!({"allowed": true}),
            Ok(patch) => {
                json!({"allowed": true, "patchType": "JSONPatch", "patch": STANDARD.encode(json!(patch).to_string())})
            }
            Err(problem) => {
                json!({"allowed": false, "status": {"code": 403, "message": problem.to_string()}})
            }
        };
        response["uid"] = request.uid.into();
        Ok(
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
        )
    }

    async fn patch(
        &self,
        namespace: &str,
        pod: &WithJson<NewPod>,
        reading: Reading,
    ) -> Result<Vec<Value>, Problem> {
        let Some((settings, authority)) = self.settings(namespace, &pod.metadata, reading).await?
        else {
            return Ok(Vec::new());
        };
        // Neither may be known yet. Signing checks the real ones.
        let name: String = match pod.metadata.name.as_str() {
            "" => format!("{:.58}xxxxx", pod.metadata.generate_name),
            name => name.into(),
        };
        let identity = Identity::of(&pod.spec, &name, SOME_ADDRESS);
        let holder = identity.holder(&self.cache, namespace);
        let (names, common_name) = settings.names(&holder)?;
        let lifetime: SignedDuration = if settings.contents.is_trust_only {
            SignedDuration::ZERO
        } else {
            grant(&authority, &holder, wish(&settings, names, common_name))?.lifetime
        };
        let orders = Orders {
            version: Orders::VERSION,
            annotations: settings.given.clone(),
            controller: self.address.clone(),
            lifetime,
            namespace: namespace.into(),
            service_account: identity.service_account.into(),
            cluster_domain: holder.cluster_domain.into(),
            has_owner: pod.metadata.controller().is_some(),
            warn_before: authority.warn_before(),
            controller_namespace: Some(self.cache.cluster.default_namespace().into()),
        };
        let options = &self.cache.options.pods;
        let before: Value = pod.json()?;
        let mut changed: Value = before.clone();
        let template = Template {
            image: options.sidecar_image.as_deref().unwrap_or_default(),
            resources: &options.sidecar_resources,
            pull_secrets: &options.sidecar_pull_secret,
        };
        inject(&mut changed, &settings, &orders, &template)?;
        let change = |path: &&str| {
            let value = changed
                .pointer(path)
                .filter(|value| before.pointer(path) != Some(value))?;
            Some(json!({"op": "add", "path": path, "value": value}))
        };
        Ok(CHANGED.iter().filter_map(change).collect())
    }
}

/// A refusal lists the names that are allowed. It shows the placeholder for the address, which
/// the user can write, and not the stand-in.
fn grant(
    authority: &ResolvedAuthority,
    holder: &Holder<'_>,
    wish: Wish,
) -> Result<Request, Problem> {
    let as_shown = Holder {
        pod_ip: holder.pod_ip.and(Some("{podIP}")),
        ..*holder
    };
    for name in wish.names.iter().chain(&wish.common_name) {
        if authority.check_name(holder, name).is_err() {
            authority.check_name(&as_shown, name)?;
        }
    }
    authority.grant(holder, wish)
}
