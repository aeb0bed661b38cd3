//! What a source offers.

use serde::{Deserialize, Serialize};

use crate::authority::{CaVersion, Lineage, Staging};
use crate::pki::{Cert, CertSet, Fingerprint, Request};
use crate::time::Timestamp;

/// What the source has.
#[derive(Clone, Debug, PartialEq)]
pub enum Offer {
    /// A CA that signs on request.
    Signer(Box<Signing>),
    /// A finished pair. If `renewable`, the source can be asked for a newer one.
    Supplied { set: CertSet, renewable: bool },
    /// An outside issuer, which takes a request and may answer later.
    Issuer(Issuing),
    /// Nothing until it is asked.
    OnRequest,
    /// The built-in CA has not been made yet.
    NoAuthority,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Issuing {
    /// Differs for another issuer.
    pub id: Fingerprint,
    /// Empty if they come only with a leaf, or not at all.
    pub roots: Vec<Cert>,
    /// The root that the config pins, through which these were learnt.
    pub pin: Option<Fingerprint>,
    /// Differs after its password or token was written anew. It says nothing of their content.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials: Option<Fingerprint>,
    /// Differs when it may have begun to sign under another of its roots.
    #[serde(skip)]
    pub signer: Option<Fingerprint>,
    /// Such a CA rations its leaves, suggests when to renew them, and revokes them.
    #[serde(skip)]
    pub is_acme: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub staging: Option<Box<Staging>>,
}

impl Offer {
    /// As far as they are known before a leaf is asked for.
    pub fn roots(&self) -> &[Cert] {
        match self {
            Self::Signer(signing) => &signing.bundle,
            Self::Supplied { set, .. } => &set.bundle,
            Self::Issuer(issuing) => &issuing.roots,
            Self::OnRequest | Self::NoAuthority => &[],
        }
    }

    pub fn staging(&self) -> Option<&Staging> {
        match self {
            Self::Signer(signing) => signing.staging.as_deref(),
            Self::Issuer(issuing) => issuing.staging.as_deref(),
            Self::Supplied { .. } | Self::OnRequest | Self::NoAuthority => None,
        }
    }

    /// Only the built-in CA has one.
    pub(crate) fn ca_version(&self) -> Option<&CaVersion> {
        match self {
            Self::Signer(signing) => signing.lineage.as_ref().map(|lineage| &lineage.ca_version),
            _ => None,
        }
    }
}

impl Issuing {
    /// With no more than an outside issuer must tell.
    pub fn new(id: Fingerprint, roots: Vec<Cert>) -> Self {
        Self {
            id,
            roots,
            pin: None,
            credentials: None,
            signer: None,
            is_acme: false,
            staging: None,
        }
    }

    /// A granted set with the roots of the present stage, unless its own root is out of turn.
    pub(super) fn admit(&self, granted: &CertSet) -> Option<CertSet> {
        let Some(staging) = &self.staging else {
            return Some(granted.clone());
        };
        let root: &Cert = granted.pair.root(&self.roots)?;
        staging.takes(root.fingerprint()).then(|| CertSet {
            pair: granted.pair.clone(),
            bundle: self.roots.clone(),
        })
    }

    /// Stands for asking this issuer for this.
    pub fn order(&self, request: &Request) -> Fingerprint {
        request.digest(&self.id.to_string())
    }
}

/// Sidecars of earlier releases read this, so fields may only be added.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Signing {
    pub issuer: Cert,
    /// What follows a leaf in its chain.
    pub chain: Vec<Cert>,
    /// The member of `bundle` that new leaves lead to.
    pub root: Cert,
    pub bundle: Vec<Cert>,
    pub not_after: Timestamp,
    /// Present for the built-in CA.
    pub lineage: Option<Lineage>,
    /// When an operator forced the CA into its present stage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forced_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub staging: Option<Box<Staging>>,
}
