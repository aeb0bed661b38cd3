//! The objects of RFC 8555, as far as they are read here.

use std::collections::BTreeMap;

use certwheel_core::redact::first_words;
use certwheel_core::text::printable;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Directory {
    pub new_nonce: String,
    pub new_account: String,
    pub new_order: String,
    pub revoke_cert: Option<String>,
    pub renewal_info: Option<String>,
    #[serde(default)]
    pub meta: Meta,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Meta {
    pub external_account_required: bool,
    pub profiles: BTreeMap<String, IgnoredAny>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Status {
    Pending,
    Ready,
    Processing,
    Valid,
    /// Also expired, revoked or deactivated.
    #[serde(other)]
    Invalid,
}

#[derive(Deserialize)]
pub struct Order {
    pub status: Status,
    #[serde(default)]
    pub authorizations: Vec<String>,
    #[serde(default)]
    pub finalize: String,
    pub certificate: Option<String>,
    pub error: Option<ProblemDocument>,
}

#[derive(Serialize, Deserialize)]
pub struct Identifier {
    #[serde(rename = "type")]
    pub kind: String,
    pub value: String,
}

#[derive(Deserialize)]
pub struct Authorization {
    pub status: Status,
    /// Without the `*.` of a wildcard.
    pub identifier: Identifier,
    #[serde(default)]
    pub challenges: Vec<Offered>,
}

/// A challenge as the CA has it. One of an unknown type may lack any other field.
#[derive(Deserialize)]
pub struct Offered {
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default)]
    pub url: String,
    pub status: Option<Status>,
    #[serde(default)]
    pub token: String,
    pub error: Option<ProblemDocument>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct ProblemDocument {
    #[serde(rename = "type")]
    urn: String,
    detail: String,
    subproblems: Vec<ProblemDocument>,
}

impl ProblemDocument {
    pub fn saying(detail: &str) -> Self {
        Self {
            detail: detail.into(),
            ..Self::default()
        }
    }

    /// A URL with a challenge's token in it would be hidden as a secret.
    pub fn without_token(&self, token: &str) -> Self {
        let mut plain: Self = self.clone();
        if !token.is_empty() {
            plain.detail = self.detail.replace(token, "TOKEN");
        }
        plain
    }

    /// Such as `badNonce`.
    pub fn kind(&self) -> &str {
        self.urn.rsplit(':').next().unwrap_or_default()
    }

    /// To follow a cause.
    pub fn words(&self) -> String {
        let mut words: String = String::new();
        if !self.urn.is_empty() {
            words += &format!(" ({:.40})", printable(self.kind()));
        }
        words += &first_words(self.detail.as_bytes());
        for part in self.subproblems.iter().take(3) {
            words += &first_words(part.detail.as_bytes());
        }
        // Let's Encrypt pauses an account until its owner opens a link, which looks like a token.
        let mut links = self
            .detail
            .split_whitespace()
            .filter(|it| it.starts_with("https://"));
        if let Some(link) = links.find(|link| !words.contains(link))
            && matches!(self.kind(), "rateLimited" | "userActionRequired")
        {
            words += &format!(" (see {:.1500})", printable(link));
        }
        words
    }

    pub fn fix(&self) -> &'static str {
        match self.kind() {
            "rateLimited" => {
                "do what it says or wait, and try changes with `certwheel check --online`"
            }
            "rejectedIdentifier" | "unsupportedIdentifier" => {
                "ask only for names that this CA signs. Let's Encrypt signs addresses only with `profile: shortlived`"
            }
            "caa" => "add this CA to the name's CAA records",
            "badCSR" | "badPublicKey" => {
                "use a `keyType` that this CA takes, such as ecdsa-p256 or rsa-2048"
            }
            "externalAccountRequired" => "add `eab`, with the id and the key that the CA gave you",
            "invalidContact" | "unsupportedContact" => "correct `email`, or leave it out",
            "invalidProfile" => "correct `profile`, or leave it out",
            "userActionRequired" => "do what the CA asks for",
            "" => "check that `directory` is the URL of its ACME directory",
            _ => "check the names and the source's settings against what the CA says",
        }
    }
}
