//! The controller's records as the command line sees them. It reads no Secret and writes no status.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::authority::{Authority, Consumer};
use certwheel_core::record::Record;
use certwheel_core::spec::About;
use certwheel_core::time::Timestamp;

use super::{of_pod, owner, record_of};
use crate::cluster::secret::RENEW;
use crate::cluster::{Cluster, Kind, MetadataOnly, Object, Query};
use crate::controller::api::certificate::{RotatingCertificate, Spec};
use crate::state::{ConsumerVisitor, Revision, StateBackend, encode_record, record_id};

pub struct OfObjects {
    pub cluster: Arc<Cluster>,
    /// Empty for all.
    pub namespace: String,
    pub authority: Option<String>,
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
        let add = |pod: MetadataOnly| {
            let (record, _) = of_pod::record_of(&pod.metadata);
            visit(Consumer {
                id: record.about.name.clone(),
                record: Ok(record),
            });
        };
        self.cluster
            .list(
                &of_pod::injected(&self.namespace, self.authority.as_deref()),
                add,
            )
            .await
            .map(drop)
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
