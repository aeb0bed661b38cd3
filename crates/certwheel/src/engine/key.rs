//! All that the scheduler knows of a piece of work: its name, its owner and its urgency.

use std::sync::Arc;

use certwheel_core::time::{SignedDuration, Timestamp};

const LONG_LOOK: SignedDuration = SignedDuration::from_millis(250);
const AFTER_LONG_LOOK: SignedDuration = SignedDuration::from_secs(8);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    /// By the id of its record.
    Certificate(Arc<str>),
    /// By the name of its state store.
    Authority(Arc<str>),
    /// The ConfigMap of roots with this id.
    Bundle(Arc<str>),
    /// The CertificateSigningRequest of this name.
    Request(Arc<str>),
    /// The injected pods in the namespace of this name.
    Turns(Arc<str>),
    /// cert-manager's Certificate with this id.
    Declared(Arc<str>),
    /// cert-manager's Issuers in the namespace of this name, or with none its ClusterIssuers.
    Issuers(Arc<str>),
    /// The Ingresses and Gateways in the namespace of this name.
    Routes(Arc<str>),
    /// The caBundles that take the roots of the Secret with this id, or with none the API server's.
    Injections(Arc<str>),
}

impl Key {
    /// Owners take turns. In a cluster each namespace is one, and a host's certificates share one.
    pub(super) fn owner(&self) -> &str {
        match self {
            Self::Certificate(id)
            | Self::Bundle(id)
            | Self::Declared(id)
            | Self::Injections(id) => id.split_once('/').map_or("", |(namespace, _)| namespace),
            Self::Turns(namespace) | Self::Issuers(namespace) | Self::Routes(namespace) => {
                namespace
            }
            // No namespace has a slash in its name.
            Self::Authority(_) => "/authorities",
            Self::Request(_) => "/requests",
        }
    }

    /// Work that reads every record, or every pod of a namespace, is followed by a rest. It gets
    /// at most a fifth of the time.
    pub(super) fn rest_after(&self, took: SignedDuration) -> Option<SignedDuration> {
        match self {
            // With thousands of consumers, nearly every look at a gate finds it closed.
            Self::Authority(_) if took > LONG_LOOK => Some((took * 4).max(AFTER_LONG_LOOK)),
            Self::Authority(_) | Self::Turns(_) | Self::Issuers(_) | Self::Routes(_) => {
                Some(took * 4)
            }
            Self::Certificate(_)
            | Self::Bundle(_)
            | Self::Request(_)
            | Self::Declared(_)
            | Self::Injections(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Urgency {
    /// It is one of very many, and nobody waits for it in particular.
    pub is_routine: bool,
    /// From then on it goes before all else. [`Timestamp::MAX`] if it has no renewal ahead.
    pub renews_at: Timestamp,
    /// Of two that are alike, the one that expires first goes first.
    pub expires: Timestamp,
}

impl Urgency {
    /// Something changed, and someone may be waiting.
    pub const CHANGED: Self = Self {
        is_routine: false,
        renews_at: Timestamp::MAX,
        expires: Timestamp::MAX,
    };
    pub const ROUTINE: Self = Self {
        is_routine: true,
        ..Self::CHANGED
    };

    /// As urgent as either.
    pub(super) fn merge(self, other: Self) -> Self {
        Self {
            is_routine: self.is_routine && other.is_routine,
            renews_at: self.renews_at.min(other.renews_at),
            expires: self.expires.min(other.expires),
        }
    }
}
