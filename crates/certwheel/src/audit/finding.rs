//! What an audit can find.

use certwheel_core::pki::{Cert, Fingerprint, Window};
use certwheel_core::schedule::last_tenth;
use certwheel_core::text::printable;
use certwheel_core::time::{Timestamp, relative};
use serde::Serialize;

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Fault {
    UntrustedByCaBundle,
    Expired,
    NotYetValid,
    KeyMismatch,
    Unreadable,
    BrokenChain,
    StalePod,
    StaleProcess,
    Overdue,
    OutlivesCa,
    FrozenMount,
    OpenKey,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    /// Handshakes fail now, or at the next restart.
    Failing,
    /// They will, unless something changes.
    Coming,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    #[serde(rename = "code")]
    pub fault: Fault,
    pub severity: Severity,
    pub object: String,
    /// The evidence.
    pub cause: String,
    pub fix: String,
    /// When it turns into an outage, if that is known.
    pub not_after: Option<Timestamp>,
    /// YAML that would have certwheel keep it right.
    pub cure: Option<String>,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Expiry {
    pub object: String,
    pub subject: String,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

/// A server that serves another leaf than its store holds.
pub struct Staleness<'a> {
    /// What the evidence calls it.
    pub server: &'a str,
    pub served: &'a Cert,
    pub store: &'a str,
    pub stored: Fingerprint,
    pub stored_since: Timestamp,
}

impl Staleness<'_> {
    pub fn finding(
        &self,
        fault: Fault,
        object: impl ToString,
        fix: &str,
        now: Timestamp,
    ) -> Finding {
        let end: Timestamp = self.served.not_after();
        let evidence: String = format!(
            "{} serves {}, whose end is {}, but {} holds {}, valid since {}",
            self.server,
            self.served.fingerprint().short(),
            relative(end, now),
            self.store,
            self.stored.short(),
            relative(self.stored_since, now)
        );
        let mut finding: Finding = Finding::new(fault, object, &evidence, fix).ending(end);
        if end <= now {
            finding.severity = Severity::Failing;
        }
        finding
    }
}

impl Fault {
    pub fn title(self) -> &'static str {
        match self {
            Self::UntrustedByCaBundle => "caBundle refuses what is served",
            Self::Expired => "expired",
            Self::NotYetValid => "not valid yet",
            Self::KeyMismatch => "key does not match",
            Self::Unreadable => "unreadable",
            Self::BrokenChain => "broken chain",
            Self::StalePod | Self::StaleProcess => "serves an old certificate",
            Self::Overdue => "overdue for renewal",
            Self::OutlivesCa => "outlives its CA",
            Self::FrozenMount => "mount never updates",
            Self::OpenKey => "others can read the key",
        }
    }
}

impl Finding {
    pub fn new(fault: Fault, object: impl ToString, evidence: &str, fix: &str) -> Self {
        let severity = if fault < Fault::StalePod {
            Severity::Failing
        } else {
            Severity::Coming
        };
        Self {
            fault,
            severity,
            object: object.to_string(),
            cause: printable(evidence),
            fix: fix.into(),
            not_after: None,
            cure: None,
        }
    }

    pub fn ending(self, not_after: Timestamp) -> Self {
        Self {
            not_after: Some(not_after),
            ..self
        }
    }

    /// Every common tool renews before the last tenth of a life.
    pub fn of_dates(
        object: impl ToString,
        what: &str,
        Window {
            not_before,
            not_after,
        }: Window,
        now: Timestamp,
    ) -> Option<Self> {
        let ends = format!("{} ({not_after})", relative(not_after, now));
        let (fault, evidence, fix) = match now {
            _ if now >= not_after => (
                Fault::Expired,
                format!("{what} expired {ends}"),
                "renew it, and find out why nothing did",
            ),
            _ if now < not_before => (
                Fault::NotYetValid,
                format!("{what} is valid only from {not_before}"),
                "check the clock of its issuer",
            ),
            _ if now >= last_tenth(not_before, not_after) => (
                Fault::Overdue,
                format!("{what} is in the last tenth of its life, and ends {ends}"),
                "renew it, and find out why nothing has",
            ),
            _ => return None,
        };
        Some(Self::new(fault, object, &evidence, fix).ending(not_after))
    }
}

impl Expiry {
    pub fn new(
        object: impl ToString,
        subject: String,
        Window {
            not_before,
            not_after,
        }: Window,
    ) -> Self {
        Self {
            object: object.to_string(),
            subject,
            not_before,
            not_after,
        }
    }
}

pub fn window_of(cert: &Cert) -> Window {
    Window {
        not_before: cert.not_before(),
        not_after: cert.not_after(),
    }
}
