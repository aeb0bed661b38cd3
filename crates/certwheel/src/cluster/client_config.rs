//! Where an object tells the API server whom to call, and what to trust there.

use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::ServiceReference;
use serde::Deserialize;

use super::{Kind, Meta};

/// A webhook configuration, an APIService or a CRD. A CRD's schemas can be a megabyte, and are skipped.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WithClientConfigs {
    pub metadata: Meta,
    webhooks: Vec<Webhook>,
    spec: Spec,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClientConfig {
    ca_bundle: Option<ByteString>,
    pub service: Option<ServiceReference>,
    pub url: Option<String>,
    /// Only an APIService can.
    #[serde(skip)]
    pub skips_verification: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Webhook {
    client_config: Option<ClientConfig>,
}

/// An APIService has the first three fields, and a CRD the last.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    ca_bundle: Option<ByteString>,
    service: Option<ServiceReference>,
    #[serde(rename = "insecureSkipTLSVerify")]
    insecure_skip_tls_verify: bool,
    conversion: Conversion,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Conversion {
    webhook: Webhook,
}

impl WithClientConfigs {
    /// Each with its JSON pointer, for a patch.
    pub fn client_configs(&self, kind: &Kind) -> Vec<(String, ClientConfig)> {
        let mut configs: Vec<(String, ClientConfig)> = Vec::new();
        if *kind == Kind::API_SERVICE {
            let config = ClientConfig {
                ca_bundle: self.spec.ca_bundle.clone(),
                service: self.spec.service.clone(),
                url: None,
                skips_verification: self.spec.insecure_skip_tls_verify,
            };
            configs.push(("/spec".into(), config));
        }
        if let Some(config) = &self.spec.conversion.webhook.client_config {
            configs.push((
                "/spec/conversion/webhook/clientConfig".into(),
                config.clone(),
            ));
        }
        for (index, webhook) in self.webhooks.iter().enumerate() {
            if let Some(config) = &webhook.client_config {
                configs.push((format!("/webhooks/{index}/clientConfig"), config.clone()));
            }
        }
        configs
    }
}

impl ClientConfig {
    /// Empty if there is none.
    pub fn ca_bundle(&self) -> &[u8] {
        self.ca_bundle.as_ref().map_or(&[], |bundle| &bundle.0)
    }
}
