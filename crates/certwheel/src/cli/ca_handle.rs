//! Reaching a CA: through its state, or through an Authority's object, which shows no key.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::authority::{Move, Policy, missing};
use certwheel_core::record::Record;
use certwheel_core::time::{MINUTE, Timestamp, TimestampExt};

use super::ca_status::CaStatus;
use super::patience::through_outages;
use super::scope::{LOOK_EVERY, not_here};
use crate::cluster::secret::RENEW;
use crate::cluster::{Cached, Cluster, Kind, Object};
use crate::controller::api::authority::{AuthorityObject, FORCE, Spec, Status};
use crate::controller::state::{OfAuthority, owner};
use crate::engine::System;
use crate::engine::{CaProgress, Push, advance, survey};
use crate::state::StateStore;

pub enum Ca {
    Kept(Arc<StateStore>),
    Authority(Arc<Cluster>, String),
}

impl Ca {
    pub fn signs(&self, record: &Record) -> bool {
        let is_its_owner = match self {
            Self::Kept(_) => true,
            Self::Authority(_, name) => record.about.owner == owner(Some(name)),
        };
        is_its_owner && record.authority.is_some()
    }

    pub async fn status(&self) -> Result<CaStatus, Problem> {
        match self {
            Self::Kept(state_store) => kept_status(state_store)
                .await
                .ok_or_else(|| none_in(state_store)),
            Self::Authority(cluster, name) => {
                Ok(CaStatus::of_authority(name, read(cluster, name).await?))
            }
        }
    }

    /// As [`Self::status`], but it is an error if the CA cannot rotate.
    pub async fn rotatable(&self) -> Result<CaStatus, Problem> {
        let status = self.status().await?;
        let not_ours = || {
            let cause = format!("the Authority {} does not use the built-in CA", status.name);
            status
                .stage
                .is_none()
                .then(|| Problem::new(cause, "rotate the CA where it comes from"))
        };
        status
            .faults
            .first()
            .cloned()
            .or_else(not_ours)
            .map_or(Ok(status), Err)
    }

    /// Returns once the push has had its effect.
    pub async fn push(&self, push: Push) -> Result<CaStatus, Problem> {
        let (cluster, name) = match self {
            Self::Kept(state_store) => {
                let progress = advance(state_store, &System, push)
                    .await?
                    .ok_or_else(|| none_in(state_store))?;
                return Ok(CaStatus::of_progress(state_store.name(), &progress));
            }
            Self::Authority(cluster, name) => (cluster, name),
        };
        let object: Object = Kind::AUTHORITY.with_id(name);
        let began: Timestamp = Timestamp::now();
        let before: Status = read(cluster, name).await?;
        match push {
            Push::None => return Ok(CaStatus::of_authority(name, before)),
            Push::Begin => cluster.annotate(&object, RENEW, &began.to_string()).await?,
            Push::Force(step) if before.step != Some(step) => {
                return Ok(CaStatus::of_authority(name, before));
            }
            Push::Force(_) => {
                cluster
                    .annotate(&object, FORCE, before.gate.as_deref().unwrap_or_default())
                    .await?
            }
        }
        let deadline = began.plus(MINUTE * 2);
        while Timestamp::now() < deadline {
            let status = through_outages(deadline, async || read(cluster, name).await).await?;
            if push == Push::Begin && status.answered != before.answered {
                return Ok(CaStatus::of_authority(name, status));
            } else if push != Push::Begin && status.step != before.step {
                let mut forced = CaStatus::of_authority(name, status);
                forced.overruled = before.blockers;
                return Ok(forced);
            }
            tokio::time::sleep(LOOK_EVERY * 2).await;
        }
        Err(Problem::new(
            "the controller has not answered within 2m; the request stands",
            "check that it is running",
        ))
    }

    /// For an Authority this takes the right to read and write its Secret.
    pub async fn state_store(&self) -> Result<Arc<StateStore>, Problem> {
        let (cluster, name) = match self {
            Self::Kept(state_store) => return Ok(state_store.clone()),
            Self::Authority(cluster, name) => (cluster, name),
        };
        let object: Object = Kind::AUTHORITY.with_id(name);
        let status: Status = read(cluster, name).await?;
        let found: AuthorityObject = cluster.read_existing(&object).await?;
        let spec: Spec = found.spec()?;
        let is_own: bool = !spec.source.is_built_in();
        let policy: Policy = spec.source.ca.policy()?;
        let nothing = || {
            Problem::new(
                format!("{object} has no built-in CA to recover"),
                "read its Ready condition",
            )
        };
        let secret = Kind::SECRET.with_id(&status.secret.filter(|_| !is_own).ok_or_else(nothing)?);
        let backend = OfAuthority::new(
            cluster.clone(),
            name,
            Arc::new(Cached::new(cluster.clone(), secret)),
        );
        Ok(Arc::new(StateStore::new(
            name,
            Box::new(OfAuthority {
                policy,
                request: found.metadata.renewal_request(),
                ..backend
            }),
        )))
    }
}

async fn read(cluster: &Cluster, name: &str) -> Result<Status, Problem> {
    let object = Kind::AUTHORITY.with_id(name);
    let found: AuthorityObject = cluster.read_existing(&object).await?;
    found.status()
}

/// `None` if there is no CA, and no record says that there was one.
pub async fn kept_status(state_store: &StateStore) -> Option<CaStatus> {
    let name: &str = state_store.name();
    let now: Timestamp = Timestamp::now();
    match survey(state_store, now).await {
        Ok(Some((authority, _, outlook))) => {
            let until = match outlook.next {
                Move::Wait(until) => until,
                Move::Settle(Some(since)) => since.plus(outlook.policy.settle()),
                _ => now,
            };
            Some(CaStatus::of_progress(
                name,
                &CaProgress {
                    authority,
                    blockers: outlook.blockers,
                    until,
                    settle: outlook.policy.settle(),
                    overruled: Vec::new(),
                },
            ))
        }
        Ok(None) => {
            let mut records = state_store
                .consumers()
                .await
                .ok()?
                .into_iter()
                .filter_map(|consumer| consumer.record.ok());
            records
                .any(|record| record.authority.is_some())
                .then(|| CaStatus::of_fault(name, missing()))
        }
        Err(problem) => Some(CaStatus::of_fault(name, problem)),
    }
}

fn none_in(state_store: &StateStore) -> Problem {
    not_here("is no built-in CA", state_store)
}
