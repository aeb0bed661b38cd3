//! A read-only look at a cluster's certificates: what is stored, what is trusted and what is served.

mod bundles;
mod cure;
mod finding;
pub mod page;
mod pods;
mod reach;
mod secrets;
mod served;

use std::collections::BTreeMap;

use certwheel_core::time::{Timestamp, TimestampExt};
use certwheel_core::{Problem, ProblemKind};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::finding::{Expiry, Finding, Severity};
pub use self::reach::Reach;
use crate::cluster::{Cluster, Existence, Kind, Object, Query};
use crate::trust::ca_bundle;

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
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    pub secrets: usize,
    pub ca_bundles: usize,
    pub handshakes: usize,
}

/// Is told what is being read, and how many of those are done.
pub type Progress<'a> = &'a dyn Fn(&str, usize);

struct Audit<'a> {
    cluster: &'a Cluster,
    progress: Progress<'a>,
    report: Report,
}

/// It is an error if the cluster fails, or shows no Secrets and no fault: that must not pass for a clean result.
pub async fn run(
    cluster: &Cluster,
    namespace: Option<String>,
    reach: Reach,
    progress: Progress<'_>,
) -> Result<Report, Problem> {
    let report = Report {
        ok: true,
        at: Timestamp::now().whole(),
        namespace,
        findings: Vec::new(),
        unseen: Vec::new(),
        counts: Counts::default(),
        expiries: Vec::new(),
    };
    let mut audit = Audit {
        cluster,
        progress,
        report,
    };
    if let Some(namespace) = audit
        .report
        .namespace
        .as_deref()
        .map(|name| Kind::NAMESPACE.with_id(name))
        && cluster.existence(&namespace).await == Existence::Absent
    {
        return Err(namespace.missing());
    }
    let stored = audit.read_secrets().await?;
    let closed = audit.report.unseen.first().cloned();
    let callers: Vec<bundles::Caller> = audit.read_callers().await?;
    for caller in &callers {
        caller.check(&mut audit.report);
    }
    let holders: Vec<pods::Pod> = audit.read_pods(&stored, &callers).await?;
    for pod in &holders {
        pod.check_mounts(&stored, &mut audit.report);
    }
    audit.check_served(&holders, &stored, &callers, reach).await;
    match closed.filter(|_| audit.report.findings.is_empty()) {
        Some(problem) => Err(problem.at("no Secret could be checked")),
        None => Ok(audit.finish()),
    }
}

impl Report {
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
        format!(
            "Checked {secrets} Secret(s), {ca_bundles} caBundle(s) and {handshakes} handshake(s)."
        )
    }
}

impl Audit<'_> {
    /// Whatever has a `caBundle`. In an audit of one namespace, only what calls a Service in it.
    async fn read_callers(&mut self) -> Result<Vec<bundles::Caller>, Problem> {
        let mut callers: Vec<bundles::Caller> = Vec::new();
        for kind in ca_bundle::KINDS {
            self.list(Query::whole(kind.everywhere()), |object| {
                callers.extend(bundles::callers(kind, &object))
            })
            .await?;
        }
        callers.retain(|caller| {
            self.report.namespace.as_ref().is_none_or(|only| {
                caller
                    .service
                    .as_ref()
                    .is_some_and(|(service, _)| service.namespace == *only)
            })
        });
        Ok(callers)
    }

    async fn read_pods(
        &mut self,
        stored: &secrets::Stored,
        callers: &[bundles::Caller],
    ) -> Result<Vec<pods::Pod>, Problem> {
        let mut services: BTreeMap<String, Vec<pods::Service>> = BTreeMap::new();
        self.list(self.all(&Kind::SERVICE), |service| {
            pods::note_service(&mut services, service)
        })
        .await?;
        let running = Query {
            fields: "status.phase=Running".into(),
            ..self.all(&Kind::POD)
        };
        let mut holders: Vec<pods::Pod> = Vec::new();
        self.list(running, |pod| {
            holders.extend(pods::Pod::read(&pod, stored, &services, callers))
        })
        .await?;
        Ok(holders)
    }

    fn all(&self, kind: &'static Kind) -> Query {
        Query::whole(Object::new(
            kind,
            self.report.namespace.as_deref().unwrap_or_default(),
            "",
        ))
    }

    async fn list<T: DeserializeOwned>(
        &mut self,
        query: Query,
        mut visit: impl FnMut(T),
    ) -> Result<(), Problem> {
        let mut count: usize = 0;
        let what: &str = query.all.kind.resource;
        let counting = |object: T| {
            visit(object);
            count += 1;
            (self.progress)(what, count);
        };
        match self.cluster.list(&query, counting).await {
            Ok(_) => {}
            Err(problem) if problem.kind == ProblemKind::Forbidden => {
                let fix = if query.all.namespace.is_empty() && query.all.kind.group.is_empty() {
                    ", or look at one namespace with -n"
                } else {
                    ""
                };
                self.report.unseen.push(Problem::new(
                    problem.cause,
                    format!("grant `list` on `{what}`{fix}"),
                ));
            }
            Err(problem) => return Err(problem),
        }
        Ok(())
    }

    fn finish(self) -> Report {
        let mut report = self.report;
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
        Report {
            ok: report.findings.is_empty(),
            ..report
        }
    }
}
