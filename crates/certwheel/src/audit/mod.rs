//! A read-only look at a cluster's certificates: what is stored, what is trusted and what is served.
//! [`host`] does the same for this machine.

mod bundles;
mod cure;
mod finding;
pub mod host;
mod owner;
pub mod page;
mod pods;
mod reach;
mod report;
mod secrets;
mod served;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use certwheel_core::pki::Cert;
use certwheel_core::{Problem, ProblemKind};
use serde::de::DeserializeOwned;

pub use self::finding::{Expiry, Finding, Severity};
pub use self::reach::Reach;
pub use self::report::Report;
use crate::cluster::{Cluster, Existence, Kind, Object, Query};
use crate::net;
use crate::trust::ca_bundle;

static SYSTEM_ROOTS: LazyLock<Vec<Cert>> = LazyLock::new(|| net::system_roots().to_vec());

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
    let mut audit = Audit {
        cluster,
        progress,
        report: Report::new(namespace),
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
    let is_refusal = |problem: &&Problem| problem.kind == ProblemKind::Forbidden;
    let closed: Option<Problem> = audit.report.unseen.iter().find(is_refusal).cloned();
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
        None => Ok(audit.report.finish()),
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
                let fix: String = format!("grant `list` on `{what}`{fix}");
                self.report.unseen.push(problem.with_fix(fix));
            }
            Err(problem) => return Err(problem),
        }
        Ok(())
    }
}
