//! Choosing among the kubeconfigs that may lead to one cluster.

use std::sync::Mutex;

use certwheel_core::{Problem, ProblemKind};
use serde_json::Value;

use super::{Document, Location};
use crate::cluster::login::unusable_login;
use crate::cluster::{Cluster, Right};

/// What the store, the source and the clean-up of one kubeconfig share.
#[derive(Debug)]
pub struct Credential {
    pub location: Location,
    pub context: Option<String>,
    /// Used while nothing is stored.
    pub fallback: Option<Location>,
    /// Used when no other credential works.
    pub bootstrap: Option<Location>,
    pub is_gardeners: bool,
    /// Whom the bootstrap kubeconfig stood for, from its use until its clean-up.
    pub bootstrapped_as: Mutex<Option<String>>,
}

impl Credential {
    /// In the cluster where its Secrets are. Those in the cluster that it leads to are its own user's.
    pub fn rights(&self) -> Vec<Right> {
        let of = |location: Option<&Location>, verbs: &[&'static str]| {
            if let Some(Location::Secret(object)) = location {
                object.rights(verbs)
            } else {
                Vec::new()
            }
        };
        [
            of(Some(&self.location), &["get", "watch", "create", "update"]),
            of(self.fallback.as_ref(), &["get", "watch"]),
            of(self.bootstrap.as_ref(), &["get", "watch", "delete"]),
        ]
        .concat()
    }

    /// The kubeconfigs that may lead to its cluster, best first, each with whether it is the bootstrap one.
    pub async fn candidates(&self, cluster: &Cluster) -> Result<Vec<(Document, bool)>, Problem> {
        let stored = self
            .location
            .read(cluster, self.context.as_deref())
            .await?
            .0
            .filter(Document::has_cluster);
        let mut all: Vec<(Document, bool)> = stored
            .into_iter()
            .map(|document| (document, false))
            .collect();
        for (location, is_bootstrap) in [
            (self.fallback.as_ref().filter(|_| all.is_empty()), false),
            (self.bootstrap.as_ref(), true),
        ] {
            let Some(location) = location else { continue };
            match location.read(cluster, None).await {
                Ok((document, _)) => all.extend(document.map(|document| (document, is_bootstrap))),
                Err(problem) if all.is_empty() => return Err(problem),
                Err(_) => {}
            }
        }
        Ok(all)
    }

    /// Connects with the first that the API server accepts. An expired certificate is never presented.
    pub async fn connect(&self, cluster: &Cluster) -> Result<(Cluster, Option<String>), Problem> {
        let mut first: Option<Problem> = None;
        let mut away: Option<Value> = None;
        for (document, is_bootstrap) in self.candidates(cluster).await? {
            // A server that merely failed to answer is no reason to spend the bootstrap token on it.
            let server = Some(document.server().clone());
            if away == server {
                break;
            }
            let attempt = async {
                if let Some(pair) = document.pair()? {
                    pair.check_valid(&[], certwheel_core::time::Timestamp::now())
                        .map_err(unusable_login)?;
                }
                let remote = document.connect(None)?;
                Ok::<_, Problem>((remote.user().await?, remote))
            };
            match attempt.await {
                Ok((user, remote)) => return Ok((remote, is_bootstrap.then_some(user))),
                Err(problem) => {
                    away = server.filter(|_| !is_fault_of_the_kubeconfig(&problem));
                    first = first.or(Some(problem.at(&document.location)));
                }
            }
        }
        let cause = first.map_or_else(
            || format!("{} holds no kubeconfig yet", self.location),
            |problem| problem.cause,
        );
        Err(Problem::new(
            cause,
            "check the cluster; if no credential works, give a `bootstrap` kubeconfig with a fresh token",
        ))
    }
}

/// Whether another kubeconfig for the same server may do better.
fn is_fault_of_the_kubeconfig(problem: &Problem) -> bool {
    matches!(
        problem.kind,
        ProblemKind::Unauthenticated | ProblemKind::KeyMismatch | ProblemKind::CertificateRefused
    )
}
