//! The controller's records as the command line sees them. It reads no Secret and writes no status.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::authority::{Authority, Consumer};
use certwheel_core::pki::Fingerprint;
use certwheel_core::record::Record;
use certwheel_core::spec::About;
use certwheel_core::time::Timestamp;

use super::{of_pod, owner, record_of};
use crate::cluster::pod::Pod;
use crate::cluster::secret::RENEW;
use crate::cluster::{Cluster, Kind, MetadataOnly, Object, Query, parse_name};
use crate::controller::api::certificate::{REVOKE, ROLLBACK, RotatingCertificate, Spec};
use crate::controller::lease;
use crate::inject::mutation::SIDECAR;
use crate::state::{ConsumerVisitor, Keeper, Revision, StateBackend, encode_record, record_id};

pub struct OfObjects {
    pub cluster: Arc<Cluster>,
    /// Empty for all.
    pub namespace: String,
    pub authority: Option<String>,
    seen: tokio::sync::Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    /// The ids of the pods whose sidecar was down at the last list.
    unattended: BTreeSet<String>,
    /// By the namespace of the Lease.
    controllers: BTreeMap<String, Keeper>,
}

impl OfObjects {
    pub fn new(cluster: Arc<Cluster>, namespace: String, authority: Option<String>) -> Self {
        Self {
            cluster,
            namespace,
            authority,
            seen: Default::default(),
        }
    }
}

#[async_trait]
impl StateBackend for OfObjects {
    fn place(&self, name: &str) -> String {
        object(record_id(name).unwrap_or(name)).to_string()
    }

    async fn read(&self, name: &str) -> Result<Option<Vec<u8>>, Problem> {
        let Some(object) = record_id(name).map(object) else {
            return Ok(None);
        };
        if *object.kind == Kind::POD {
            let pod: MetadataOnly = self.cluster.read_existing(&object).await?;
            return encode_record(&of_pod::record_of(&pod.metadata).0).map(Some);
        }
        let found: RotatingCertificate = self.cluster.read_existing(&object).await?;
        Ok(Some(found.record()?.unwrap_or_default().into()))
    }

    async fn swap(
        &self,
        name: &str,
        _: Option<&Revision>,
        _: Option<Vec<u8>>,
    ) -> Result<bool, Problem> {
        Err(Problem::new(
            format!("the controller keeps {}", self.place(name)),
            "delete it with kubectl",
        ))
    }

    async fn each_elsewhere(
        &self,
        _: Option<&Authority>,
        visit: ConsumerVisitor<'_>,
    ) -> Result<(), Problem> {
        let add = |found: RotatingCertificate| {
            let id: String = found.metadata.id();
            let spec: Spec = found.spec().unwrap_or_default();
            if self
                .authority
                .as_deref()
                .is_none_or(|wanted| spec.authority() == Some(wanted))
            {
                let about = About {
                    name: id.clone(),
                    owner: owner(spec.authority()),
                    generation: Some(0),
                    ..About::default()
                };
                visit(Consumer {
                    id,
                    record: record_of(&found).unwrap_or(Ok(Record {
                        about,
                        ..Record::default()
                    })),
                });
            }
        };
        self.cluster
            .list(
                &Query::whole(Object::new(&Kind::CERTIFICATE, &self.namespace, "")),
                add,
            )
            .await?;
        let mut unattended: BTreeSet<String> = BTreeSet::new();
        let add = |pod: Pod| {
            let (record, _) = of_pod::record_of(&pod.metadata);
            if pod.has_lost(SIDECAR) && !pod.metadata.is_being_deleted() {
                unattended.insert(record.about.name.clone());
            }
            visit(Consumer {
                id: record.about.name.clone(),
                record: Ok(record),
            });
        };
        let injected: Query = of_pod::injected(&self.namespace, self.authority.as_deref());
        let whole = Query {
            is_metadata_only: false,
            ..injected
        };
        self.cluster.list(&whole, add).await?;
        self.seen.lock().await.unattended = unattended;
        Ok(())
    }

    /// A sidecar reports through the controller, so its record is only as fresh as both.
    async fn keeper(&self, id: &str, about: &About) -> Keeper {
        let mut seen = self.seen.lock().await;
        if seen.unattended.contains(id) {
            return Keeper::Gone(None);
        }
        let namespace: Option<&str> = about.controller.as_deref();
        let Some(namespace) = namespace.and_then(|name| parse_name(name).ok()) else {
            return Keeper::Unknown(None);
        };
        if let Some(known) = seen.controllers.get(&namespace) {
            return known.clone();
        }
        let keeper: Keeper = lease::keeper(&self.cluster, &namespace).await;
        seen.controllers.insert(namespace, keeper.clone());
        keeper
    }

    async fn request_rollback(&self, id: &str, leaf: Fingerprint) -> Result<bool, Problem> {
        let value: String = leaf.to_string();
        self.cluster.annotate(&object(id), ROLLBACK, &value).await?;
        Ok(true)
    }

    /// The annotation asks for the renewal too.
    async fn request_revocation(&self, id: &str, leaf: Fingerprint) -> Result<bool, Problem> {
        let value: String = leaf.to_string();
        self.cluster.annotate(&object(id), REVOKE, &value).await?;
        Ok(true)
    }

    async fn request_renewal(&self, id: &str) -> Result<bool, Problem> {
        self.cluster
            .annotate(&object(id), RENEW, &Timestamp::now().to_string())
            .await
            .map(|()| true)
    }
}

fn object(id: &str) -> Object {
    of_pod::pod_with_id(id).unwrap_or_else(|| Kind::CERTIFICATE.with_id(id))
}
