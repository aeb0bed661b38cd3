//! A RotatingCertificate's status as the backend of its record.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::record::Record;
use certwheel_core::time::Timestamp;

use super::ReconcileContext;
use crate::controller::api::certificate::{RotatingCertificate, Status};
use crate::controller::leader::conditions;
use crate::controller::leader::index::Versions;
use crate::controller::state::OrderSecret;
use crate::lock::lock;
use crate::state::{self, Revision, StateBackend, is_order_document};

impl ReconcileContext {
    pub fn written(&self) -> Versions {
        Versions {
            object: *lock(&self.last_written),
            secret: self.owned.as_ref().map_or(0, |owned| owned.last_written()),
        }
    }

    /// Whether a write of its status has failed.
    pub fn is_outdated(&self) -> bool {
        lock(&self.status).is_none()
    }

    /// Returns when the stored certificate ends.
    pub async fn refresh_status(&self) -> Result<Option<Timestamp>, Problem> {
        let Some((record, expires)) = lock(&self.status)
            .as_ref()
            .map(|(_, status)| (status.record.clone(), status.not_after))
        else {
            return Ok(None);
        };
        if let Some(text) = record
            && let Ok(record) = state::decode_record(text.as_bytes(), "")
        {
            self.write(text, &record).await?;
        }
        Ok(expires)
    }

    /// `text` is `record` as it is stored.
    async fn write(&self, text: String, record: &Record) -> Result<bool, Problem> {
        let Some((at, before)) = lock(&self.status).take() else {
            return Ok(false);
        };
        let status = Status {
            record: Some(text),
            ..conditions::status(record, &self.wanted, &before.conditions)
        };
        let mut stored = Some(at.clone());
        if status != before {
            stored = self.cluster.put_status(&self.object, &at, &status).await?;
            if let Some(version) = stored.as_ref().and_then(|at| at.parse().ok()) {
                *lock(&self.last_written) = version;
            }
        }
        let mut known = lock(&self.status);
        *known = stored.map(|at| (at, status));
        Ok(known.is_some())
    }
}

/// It has one record, whatever its name. The object's resource version guards each write.
#[async_trait]
impl StateBackend for Arc<ReconcileContext> {
    fn place(&self, _: &str) -> String {
        format!("the status of {}", self.object)
    }

    async fn read(&self, name: &str) -> Result<Option<Vec<u8>>, Problem> {
        if is_order_document(name) {
            return OrderSecret::of(&self.cluster, &self.id).read().await;
        }
        if lock(&self.status).is_none() {
            let content: RotatingCertificate = self.cluster.read_existing(&self.object).await?;
            *lock(&self.status) = Some(status_of(&content));
        }
        let Some(text) = lock(&self.status)
            .as_ref()
            .and_then(|(_, status)| status.record.clone())
        else {
            return Ok(None);
        };
        match state::decode_record(text.as_bytes(), "") {
            // Having seen another Authority's CA is no reason to refuse this one's.
            Ok(record) if record.about.owner != self.owner => state::encode_record(&Record {
                authority: None,
                ..record
            })
            .map(Some),
            _ => Ok(Some(text.into())),
        }
    }

    async fn swap(
        &self,
        name: &str,
        _: Option<&Revision>,
        bytes: Option<Vec<u8>>,
    ) -> Result<bool, Problem> {
        if is_order_document(name) {
            return OrderSecret::of(&self.cluster, &self.id)
                .write(bytes.as_deref())
                .await;
        }
        let text: String =
            String::from_utf8(bytes.unwrap_or_default()).map_err(Problem::internal)?;
        let record: Record = state::decode_record(text.as_bytes(), "the record")?;
        self.write(text, &record).await
    }
}

pub fn status_of(content: &RotatingCertificate) -> (String, Status) {
    (
        content.metadata.resource_version.clone(),
        content.status().unwrap_or_default(),
    )
}
