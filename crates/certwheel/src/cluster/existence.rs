//! Finding out whether an object is there.

use std::time::Duration;

use hyper::StatusCode;
use tracing::warn;

use super::call::Call;
use super::watch::BELIEVED_REFUSALS;
use super::{Cluster, Object};

/// Whether an object is there, for those who may not be allowed to know.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Existence {
    Present,
    Absent,
    Forbidden,
    Unknown,
}

impl Cluster {
    pub async fn existence(&self, object: &Object) -> Existence {
        let answer = self.exchange(&Call::get(object)).await;
        match answer.ok().map(|(status, _)| status) {
            Some(StatusCode::OK) => Existence::Present,
            Some(StatusCode::NOT_FOUND) => Existence::Absent,
            Some(StatusCode::FORBIDDEN) => Existence::Forbidden,
            _ => Existence::Unknown,
        }
    }

    /// For a choice that is made once, at the start: it waits out an outage.
    pub async fn settled_existence(&self, object: &Object) -> Existence {
        let mut refusals: u64 = 0;
        let mut has_warned: bool = false;
        loop {
            match self.existence(object).await {
                Existence::Unknown if !std::mem::replace(&mut has_warned, true) => {
                    warn!(
                        event = "warning",
                        fix = "check the cluster",
                        "waiting for the API server, to read {object}"
                    );
                }
                Existence::Unknown => {}
                // Only a server that has just been away may be refusing everyone.
                Existence::Forbidden if has_warned && refusals < BELIEVED_REFUSALS => refusals += 1,
                known => return known,
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}
