//! What an audit has found, of a cluster or of a host.

use std::fmt::Display;

use certwheel_core::Problem;
use certwheel_core::pki::{Cert, Window};
use certwheel_core::time::{Timestamp, TimestampExt, relative};
use serde::Serialize;

use super::finding::{Expiry, Fault, Finding, window_of};
use super::host::Host;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub ok: bool,
    pub at: Timestamp,
    /// `None` for all.
    pub namespace: Option<String>,
    /// Worst first.
    pub findings: Vec<Finding>,
    /// What could not be looked at.
    pub unseen: Vec<Problem>,
    pub counts: Counts,
    /// Soonest first.
    pub expiries: Vec<Expiry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<Host>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    pub secrets: usize,
    pub ca_bundles: usize,
    pub handshakes: usize,
}

impl Report {
    pub(super) fn new(namespace: Option<String>) -> Self {
        Self {
            ok: true,
            at: Timestamp::now().whole(),
            namespace,
            findings: Vec::new(),
            unseen: Vec::new(),
            counts: Counts::default(),
            expiries: Vec::new(),
            host: None,
        }
    }

    pub(super) fn note_dates(&mut self, object: impl Display, cert: &Cert) {
        let window: Window = window_of(cert);
        let title: String = cert.title();
        self.findings
            .extend(Finding::of_dates(&object, &title, window, self.at));
        self.expiries.push(Expiry::new(object, title, window));
    }

    /// `window` is that of the whole chain, with its root.
    pub(super) fn note_ca_end(&mut self, object: impl Display, leaf: &Cert, window: Window) {
        let (end, now): (Timestamp, Timestamp) = (window.not_after, self.at);
        if end >= leaf.not_after() || now >= leaf.not_after() {
            return;
        }
        let evidence: String = format!(
            "{} lasts until {}, but the end of its CA is {} ({end})",
            leaf.title(),
            leaf.not_after(),
            relative(end, now)
        );
        let fault: Fault = if end <= now {
            Fault::Expired
        } else {
            Fault::OutlivesCa
        };
        let finding = Finding::new(fault, &object, &evidence, "renew the CA, and then the leaf");
        self.findings.push(finding.ending(end));
        self.expiries
            .push(Expiry::new(object, "its CA".into(), window));
    }

    pub(super) fn note_unchecked(&mut self, object: impl Display, cause: String) {
        let problem = Problem::new(cause, "ask `openssl verify`");
        self.unseen
            .push(problem.at(format!("the chain of {object} is unchecked")));
    }

    pub(super) fn absorb(&mut self, mut other: Self) {
        self.findings.append(&mut other.findings);
        self.expiries.append(&mut other.expiries);
        self.unseen.append(&mut other.unseen);
        self.counts.secrets += other.counts.secrets;
    }

    pub(super) fn finish(self) -> Self {
        let mut report: Self = self;
        report.findings.sort_by_cached_key(|one| {
            (
                one.severity,
                one.fault,
                one.not_after,
                one.object.clone(),
                one.cause.clone(),
            )
        });
        report.findings.dedup();
        report
            .expiries
            .sort_by(|a, b| (a.not_after, &a.object).cmp(&(b.not_after, &b.object)));
        report.expiries.dedup();
        report.unseen.sort_by(|a, b| a.cause.cmp(&b.cause));
        report.unseen.dedup();
        Self {
            ok: report.findings.is_empty(),
            ..report
        }
    }

    pub fn verdict(&self) -> String {
        match self.findings.len() {
            0 => "no fault found".into(),
            1 => "1 fault".into(),
            count => format!("{count} faults"),
        }
    }

    pub fn extent(&self) -> String {
        let Counts {
            secrets,
            ca_bundles,
            handshakes,
        } = self.counts;
        if let Some(Host { files, .. }) = self.host {
            return format!("Checked {files} file(s) and {handshakes} handshake(s).");
        }
        format!(
            "Checked {secrets} Secret(s), {ca_bundles} caBundle(s) and {handshakes} handshake(s)."
        )
    }
}
