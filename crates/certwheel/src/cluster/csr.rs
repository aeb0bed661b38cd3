//! The fields of a CertificateSigningRequest that certwheel reads.

use k8s_openapi::ByteString;
use serde::Deserialize;

use super::decode::or_default;
use super::{Conditions, Meta};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CertificateSigningRequest {
    pub metadata: Meta,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    /// In PEM.
    #[serde(deserialize_with = "or_default")]
    pub request: ByteString,
    pub signer_name: String,
    pub username: String,
    #[serde(deserialize_with = "or_default")]
    pub usages: Vec<String>,
    pub expiration_seconds: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub conditions: Conditions,
    /// The chain, in PEM.
    pub certificate: Option<ByteString>,
}
