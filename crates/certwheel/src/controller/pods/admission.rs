//! The admission webhook. It writes nothing, so a dry run is the same as a real one.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certwheel_core::Problem;
use serde_json::{Value, json};

use super::caller::{Identity, Reading, wish};
use super::{Refusal, Server, malformed};
use crate::cluster::owner_of;
use crate::inject::mutation::{Template, inject};
use crate::inject::sidecar::Orders;
use crate::json::{items, text};

/// All that injection can change.
const CHANGED: [&str; 6] = [
    "/metadata/labels",
    "/metadata/annotations",
    "/spec/initContainers",
    "/spec/containers",
    "/spec/volumes",
    "/spec/shareProcessNamespace",
];

/// Stands for the address that the pod will get.
const SOME_ADDRESS: &str = "192.0.2.1";

impl Server {
    pub(super) async fn review(&self, review: &Value) -> Result<Value, Refusal> {
        let request = &review["request"];
        if !is_pod(&request["object"]) {
            return Err(malformed("AdmissionReview of a pod"));
        }
        let (namespace, pod) = (text(&request["namespace"]), &request["object"]);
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
        response["uid"] = request["uid"].clone();
        Ok(
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
        )
    }

    async fn patch(
        &self,
        namespace: &str,
        pod: &Value,
        reading: Reading,
    ) -> Result<Vec<Value>, Problem> {
        let Some((settings, authority)) = self.settings(namespace, pod, reading).await? else {
            return Ok(Vec::new());
        };
        // Neither may be known yet. Signing checks the real ones.
        let name = pod["metadata"]["name"].as_str().map_or_else(
            || format!("{:.58}xxxxx", text(&pod["metadata"]["generateName"])),
            str::to_owned,
        );
        let identity = Identity::of(pod, &name, SOME_ADDRESS);
        let holder = identity.holder(&self.cache, namespace);
        let (names, common_name) = settings.names(&holder)?;
        let granted = authority.grant(&holder, wish(&settings, names, common_name));
        let granted = granted.map_err(|Problem { cause, fix, .. }| {
            Problem::new(cause, fix.replace(SOME_ADDRESS, "{podIP}"))
        })?;
        let orders = Orders {
            version: Orders::VERSION,
            annotations: settings.given.clone(),
            controller: self.address.clone(),
            lifetime: granted.lifetime,
            namespace: namespace.into(),
            service_account: identity.service_account.into(),
            cluster_domain: holder.cluster_domain.into(),
            has_owner: owner_of(pod).is_some(),
        };
        let (options, mut changed) = (&self.cache.options.pods, pod.clone());
        let template = Template {
            image: options.sidecar_image.as_deref().unwrap_or_default(),
            resources: &options.sidecar_resources,
        };
        inject(&mut changed, &settings, &orders, &template)?;
        let change = |path: &&str| {
            let value = changed
                .pointer(path)
                .filter(|value| pod.pointer(path) != Some(value))?;
            Some(json!({"op": "add", "path": path, "value": value}))
        };
        Ok(CHANGED.iter().filter_map(change).collect())
    }
}

/// Anyone may call, so whatever injection writes into must have the type that it expects.
fn is_pod(pod: &Value) -> bool {
    let is_map = |value: &Value| value.is_object() || value.is_null();
    let has_maps =
        |container: &Value| container.is_object() && is_map(&container["securityContext"]);
    let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
    metadata.is_object()
        && is_map(&metadata["labels"])
        && is_map(&metadata["annotations"])
        && spec.is_object()
        && items(&spec["containers"])
            .chain(items(&spec["initContainers"]))
            .all(has_maps)
}
