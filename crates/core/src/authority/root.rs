//! One root of a CA, and who signs with it.

use serde::{Deserialize, Serialize};

use super::{SourceId, SourceRef};
use crate::Problem;
use crate::facts::Signing;
use crate::pki::{BACKDATE, Cert, Draft, Fingerprint, PrivateKey, Signer};
use crate::time::{SignedDuration, Timestamp, TimestampExt};

const MAX_ISSUER_KEYS: usize = 64;

/// It has one of `key`, `remote_key` and `source`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Root {
    pub certificate: Cert,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<PrivateKey>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remote_key: Option<RemoteKey>,
    /// Who signs under it, if the built-in CA did not make it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<SourceRef>,
    /// The other roots that this source lists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub listed: Vec<Cert>,
    /// Of the latest intermediates that have signed under it, as by [`Cert::key_fingerprint`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub issuer_keys: Vec<Fingerprint>,
    /// This root signed by its predecessor.
    pub bridge: Option<Cert>,
    /// What leads from the bridge to that root.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bridge_issuers: Vec<Cert>,
}

/// A key that a signer holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RemoteKey {
    pub name: String,
    pub signer: SourceRef,
}

impl Root {
    pub fn new(key: PrivateKey, lifetime: SignedDuration, now: Timestamp) -> Result<Self, Problem> {
        let certificate: Cert = Draft::root(&key.public_key(), lifetime, now)?.sign(&key)?;
        Ok(Self {
            key: Some(key),
            ..Self::bare(certificate)
        })
    }

    pub fn remote(certificate: Cert, key: RemoteKey) -> Self {
        Self {
            remote_key: Some(key),
            ..Self::bare(certificate)
        }
    }

    /// `roots` are all that its source lists.
    pub fn given(certificate: Cert, source: SourceRef, roots: &[Cert]) -> Self {
        let mut listed: Vec<Cert> = roots.into();
        listed.retain(|root| *root != certificate);
        listed.sort_by_key(Cert::fingerprint);
        Self {
            source: Some(source),
            listed,
            ..Self::bare(certificate)
        }
    }

    fn bare(certificate: Cert) -> Self {
        Self {
            certificate,
            key: None,
            remote_key: None,
            source: None,
            listed: Vec::new(),
            issuer_keys: Vec::new(),
            bridge: None,
            bridge_issuers: Vec::new(),
        }
    }

    /// `chain` starts with the bridge. It is empty if there is none.
    #[must_use]
    pub fn with_bridge(self, chain: &[Cert]) -> Self {
        Self {
            bridge: chain.first().cloned(),
            bridge_issuers: chain.iter().skip(1).cloned().collect(),
            ..self
        }
    }

    /// Remembers the keys of these intermediates, in case one of them leaks.
    pub(super) fn note_issuers(&mut self, issuers: &[Cert]) {
        for key in issuers.iter().map(Cert::key_fingerprint) {
            if !self.issuer_keys.contains(&key) {
                self.issuer_keys.push(key);
            }
        }
        let excess: usize = self.issuer_keys.len().saturating_sub(MAX_ISSUER_KEYS);
        self.issuer_keys.drain(..excess);
    }

    /// Whether the built-in CA made it.
    pub fn is_own(&self) -> bool {
        self.source.is_none()
    }

    pub fn source_id(&self) -> SourceId {
        self.source.as_ref().map_or(SourceId::BuiltIn, |it| it.id)
    }

    /// Stands for moving to it. Any new root of the built-in CA is as good as another.
    pub fn goal(&self) -> Fingerprint {
        match self.is_own() {
            true => SourceId::built_in_goal(),
            false => self.certificate.fingerprint(),
        }
    }

    /// `None` unless its key is here.
    pub fn signer(&self) -> Option<Signer<'_>> {
        Some(Signer {
            cert: &self.certificate,
            key: self.key.as_ref()?,
            not_after: self.certificate.not_after(),
        })
    }

    /// What one of the built-in CA's roots offers by itself.
    pub fn signing(&self) -> Signing {
        Signing {
            issuer: self.certificate.clone(),
            chain: Vec::new(),
            root: self.certificate.clone(),
            bundle: vec![self.certificate.clone()],
            not_after: self.certificate.not_after(),
            lineage: None,
            forced_at: None,
            staging: None,
        }
    }

    /// When two thirds of its life are gone. certwheel cannot replace someone else's.
    pub fn rotates_at(&self) -> Timestamp {
        if !self.is_own() {
            return Timestamp::MAX;
        }
        let made = self.certificate.not_before().plus(BACKDATE);
        made.plus(self.certificate.not_after().duration_since(made) / 3 * 2)
    }

    /// The bridge and its issuers, or nothing once it has ended.
    pub fn live_bridge(&self, now: Timestamp) -> Vec<Cert> {
        match &self.bridge {
            Some(bridge) if now < bridge.not_after() => {
                let chain = std::iter::once(bridge).chain(&self.bridge_issuers);
                chain.cloned().collect()
            }
            _ => Vec::new(),
        }
    }

    pub(super) fn is_whole(&self) -> bool {
        let has_its_key: bool = match &self.key {
            Some(key) => self.certificate.matches(key),
            None => self.remote_key.is_some(),
        };
        let is_bridged =
            |bridge: &Cert| bridge.public_key_der() == self.certificate.public_key_der();
        let is_sound: bool = !self.is_own() || (has_its_key && self.certificate.is_self_signed());
        is_sound && self.bridge.iter().all(is_bridged)
    }
}
