//! Finding a cert-manager, beside which the mode `replace` would fight over every Secret.
//!
//! Only signs that no tenant can make count, or else any of them could stop the controller.

use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::time::{SECOND, Timestamp, TimestampExt};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use serde::Deserialize;
use tracing::warn;

use crate::cluster::{Cluster, Kind, Meta, Object, Query, is_outage};

const LEASES: [&str; 2] = [
    "cert-manager-controller",
    "cert-manager-cainjector-leader-election",
];
const WEBHOOK: &str = "webhook.cert-manager.io";

#[derive(Deserialize)]
struct Configuration {
    metadata: Meta,
    webhooks: Option<Vec<Webhook>>,
}

#[derive(Deserialize)]
struct Webhook {
    name: String,
}

/// It waits out an outage.
pub async fn refuse(cluster: &Cluster) -> Result<(), Problem> {
    loop {
        match find(cluster).await {
            Ok(rival) => return rival.map_or(Ok(()), Err),
            Err(problem) if !is_outage(&problem) => return Err(problem),
            Err(problem) => warn!(event = "warning", fix = %problem.fix, "{}", problem.cause),
        }
        tokio::time::sleep(Duration::from_secs(4)).await;
    }
}

/// What shows that it is there, if anything does.
pub async fn find(cluster: &Cluster) -> Result<Option<Problem>, Problem> {
    let mut sign: Option<String> = None;
    let note = |found: Configuration| {
        if found.webhooks.iter().flatten().any(|it| it.name == WEBHOOK) {
            let object: Object = found.metadata.object(&Kind::VALIDATING);
            sign = Some(format!("{object} is its webhook"));
        }
    };
    let all = Query::whole(Kind::VALIDATING.everywhere());
    cluster.list(&all, note).await?;
    for name in LEASES {
        let object = Object::new(&Kind::LEASE, "kube-system", name);
        let lease: Option<Lease> = cluster.read(&object).await?;
        if lease.and_then(|it| it.spec).is_some_and(|it| is_held(&it)) {
            sign = Some(format!("it holds {object}"));
        }
    }
    Ok(sign.map(|sign| {
        Problem::new(
            format!("cert-manager is in this cluster: {sign}"),
            "uninstall it and keep its CRDs, or set certManager.mode to follow",
        )
    }))
}

fn is_held(lease: &LeaseSpec) -> bool {
    let lasts = SECOND * lease.lease_duration_seconds.unwrap_or_default();
    lease.holder_identity.iter().any(|it| !it.is_empty())
        && lease
            .renew_time
            .iter()
            .any(|at| Timestamp::now() < at.0.plus(lasts))
}
