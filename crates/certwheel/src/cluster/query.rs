//! Which objects to list or watch.

use super::{Kind, Object};
use crate::net::http::escape;

/// The field selector for pods that run, or are yet to.
pub const NOT_ENDED: &str = "status.phase!=Succeeded,status.phase!=Failed";
const PAGE: u32 = 200;

/// The objects, and how much of each is wanted.
#[derive(Clone)]
pub struct Query {
    pub all: Object,
    pub labels: String,
    pub fields: String,
    pub is_metadata_only: bool,
}

impl Query {
    pub fn whole(all: Object) -> Self {
        Self {
            all,
            labels: String::new(),
            fields: String::new(),
            is_metadata_only: false,
        }
    }

    pub fn metadata(all: Object) -> Self {
        Self {
            is_metadata_only: true,
            ..Self::whole(all)
        }
    }

    pub fn labelled(self, labels: &str) -> Self {
        Self {
            labels: labels.into(),
            ..self
        }
    }

    pub(super) fn page_size(&self) -> u32 {
        // Each of these can be a megabyte.
        if [&Kind::CRD, &Kind::CONFIG_MAP].contains(&self.all.kind) && !self.is_metadata_only {
            PAGE / 10
        } else {
            PAGE
        }
    }

    pub(super) fn path(&self, more: &str) -> String {
        format!(
            "{}?labelSelector={}&fieldSelector={}&{more}",
            self.all.path(),
            escape(&self.labels),
            escape(&self.fields)
        )
    }
}
