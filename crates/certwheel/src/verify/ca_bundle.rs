//! Whether the API server, which checks a webhook against a `caBundle`, takes the stored certificate.

use certwheel_core::Problem;
use certwheel_core::facts::{Observation, Seen};
use certwheel_core::pki::{Cert, pem, root_of};

use crate::cluster::{ClientConfig, Cluster, Object, WithClientConfigs};

/// Only a fault is told, since a bundle with the root does not show what is served.
pub async fn find_fault(cluster: &Cluster, object: &Object, chain: &[Cert]) -> Option<Observation> {
    let problem: Problem = check(cluster, object, chain).await.err()?;
    Some(Observation {
        target: format!("a call through {object}"),
        seen: Seen::Command(Err(problem)),
    })
}

async fn check(cluster: &Cluster, object: &Object, chain: &[Cert]) -> Result<(), Problem> {
    let found: Option<WithClientConfigs> = cluster.read(object).await?;
    let lacks_root = |(_, config): &(String, ClientConfig)| {
        let roots: Vec<Cert> = pem::certificates(config.ca_bundle()).unwrap_or_default();
        !chain.is_empty() && root_of(chain, &roots).is_none()
    };
    if !found.is_some_and(|it| it.client_configs(object.kind).iter().any(lacks_root)) {
        return Ok(());
    }
    Err(Problem::new(
        "its caBundle lacks the root of the stored certificate",
        "check that a Secret named by inject-ca-from-secret is annotated cert-manager.io/allow-direct-injection=true, \
         that nothing else writes the caBundle, and in the mode follow that cert-manager's injector runs",
    ))
}
