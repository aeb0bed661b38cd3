//! Removing a bootstrap credential, once the certificate that it was used for is stored.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::Reloaded;
use tracing::warn;

use crate::cluster::is_outage;
use crate::cluster::kubeconfig::{Credential, Location};
use crate::cluster::{Cluster, Kind, Object, secret, service_account};
use crate::engine::{Change, Reload};
use crate::lock::lock;

pub struct CleanUp(pub Arc<Credential>, pub Arc<Cluster>);

#[async_trait]
impl Reload for CleanUp {
    async fn reload(&self, _: Change<'_>) -> Result<Reloaded, Problem> {
        let Self(credential, cluster) = self;
        let used = || lock(&credential.bootstrapped_as);
        let Some(user) = used().clone() else {
            return Ok(Reloaded::Skipped);
        };
        let (remote, _) = credential.connect(cluster).await?;
        for object in self.behind(&user) {
            // The new identity may never be allowed to, and a token ends by itself.
            if let Err(problem) = remote.delete(&object).await {
                if is_outage(&problem) {
                    return Err(problem);
                }
                warn!(
                    event = "warning",
                    fix = "delete it by hand",
                    "the bootstrap credential stays: {}",
                    problem.cause
                );
            }
        }
        if let Some(Location::Secret(object)) = &credential.bootstrap {
            cluster.delete(object).await?;
        }
        *used() = None;
        Ok(Reloaded::Skipped)
    }
}

impl CleanUp {
    /// Only Gardener makes a service account for nothing but this.
    fn behind(&self, user: &str) -> Vec<Object> {
        match (
            user.strip_prefix("system:bootstrap:"),
            service_account(user),
        ) {
            (Some(id), _) => vec![secret::object(
                "kube-system",
                &format!("bootstrap-token-{id}"),
            )],
            (_, Some((namespace, name))) if self.0.is_gardeners => vec![
                Object::new(&Kind::SERVICE_ACCOUNT, namespace, name),
                Object::new(
                    &Kind::CLUSTER_ROLE_BINDING,
                    "",
                    &format!("gardener.cloud:system:seed-bootstrapper:{namespace}:{name}"),
                ),
            ],
            _ => Vec::new(),
        }
    }
}
