//! Reaching a CA: through its state, or through an Authority's object, which shows no key.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::authority::{Authority, Policy, SourceId, Stage, missing};
use certwheel_core::record::Record;
use certwheel_core::time::{MINUTE, SignedDuration, Timestamp, TimestampExt};

use super::CaStatus;
use crate::cli::patience::{LOOK_EVERY, through_outages};
use crate::cli::scope::not_here;
use crate::cluster::secret::{self, RENEW};
use crate::cluster::{Cached, Cluster, Kind, Object};
use crate::controller::api::authority::{
    ABORT, AuthorityObject, EMERGENCY, FORCE, Spec, Status, WAIVE, state_secret,
};
use crate::controller::state::{OfAuthority, OfHosts, owner};
use crate::engine::{CaProgress, Keys, Push, System, abort, advance, survey};
use crate::state::StateStore;

#[derive(Clone)]
pub enum Ca {
    Kept(Arc<StateStore>, SourceId),
    Authority(Arc<Cluster>, String),
}

impl Ca {
    pub fn signs(&self, record: &Record) -> bool {
        match self {
            Self::Kept(_, home) => record.ca() == Some(*home),
            Self::Authority(_, name) => record.about.owner == owner(Some(name)),
        }
    }

    pub async fn status(&self) -> Result<CaStatus, Problem> {
        match self {
            Self::Kept(state_store, home) => kept_status(state_store, *home)
                .await
                .ok_or_else(|| none_in(state_store)),
            Self::Authority(cluster, name) => {
                Ok(CaStatus::of_authority(&read(cluster, name).await?))
            }
        }
    }

    /// As [`Self::status`], but it is an error if the CA takes no orders.
    pub async fn sound(&self) -> Result<CaStatus, Problem> {
        let status: CaStatus = self.status().await?;
        let fault = status
            .faults
            .iter()
            .find(|it| Some(*it) != status.refusal.as_ref());
        match (status.stage, fault) {
            (Some(_), Some(_)) if !status.is_built_in => Ok(status),
            (_, Some(fault)) => Err(fault.clone()),
            (Some(_), None) => Ok(status),
            (None, None) => Err(Problem::new(
                format!("the source of {} has shown no root yet", status.name),
                "it does with its first certificate; else rotate the CA where it comes from",
            )),
        }
    }

    /// As [`Self::sound`], and also an error if there is no rotation to begin or to join.
    pub async fn rotatable(&self) -> Result<CaStatus, Problem> {
        let status: CaStatus = self.sound().await?;
        if status.is_built_in || status.is_aborted || status.stage != Some(Stage::Steady) {
            return Ok(status);
        }
        Err(status.faults.first().cloned().unwrap_or_else(|| {
            Problem::new(
                format!(
                    "{} does not use the built-in CA, so certwheel cannot make its next root",
                    status.name
                ),
                "change the source to one with a new root, and the rotation begins by itself",
            )
        }))
    }

    /// Returns once the push has had its effect.
    pub async fn push(&self, push: Push) -> Result<CaStatus, Problem> {
        let (cluster, name) = match self {
            Self::Kept(state_store, home) => {
                let progress = advance(state_store, *home, &Keys::default(), &System, push).await?;
                let progress: CaProgress = progress.ok_or_else(|| none_in(state_store))?;
                return Ok(CaStatus::of_progress(
                    &state_store.name_of_ca(*home),
                    &progress,
                ));
            }
            Self::Authority(cluster, name) => (cluster, name),
        };
        let object: AuthorityObject = read(cluster, name).await?;
        let before: Status = object.status()?;
        match push {
            Push::Begin => {
                let is_met = |status: &Status| status.answered != before.answered;
                order(
                    cluster,
                    name,
                    (RENEW, &Timestamp::now().to_string()),
                    is_met,
                )
                .await
            }
            Push::Force(step) if before.step == Some(step) => {
                let gate: &str = before.gate.as_deref().unwrap_or_default();
                let mut forced =
                    order(cluster, name, (FORCE, gate), |it| it.step != before.step).await?;
                forced.overruled = before.blockers;
                Ok(forced)
            }
            Push::Force(_) | Push::None | Push::Pause => Ok(CaStatus::of_authority(&object)),
        }
    }

    pub async fn declare_emergency(&self, timeout: SignedDuration) -> Result<(), Problem> {
        let now: Timestamp = Timestamp::now();
        match self {
            Self::Kept(state_store, home) => {
                update(state_store, *home, |ca| {
                    Ok(ca.declare_emergency(timeout, now))
                })
                .await
            }
            Self::Authority(cluster, name) => {
                let value: String = format!("{now} {}s", timeout.as_secs().max(1));
                let is_met = |status: &Status| status.answered_emergency.as_ref() == Some(&value);
                order(cluster, name, (EMERGENCY, &value), is_met)
                    .await
                    .map(drop)
            }
        }
    }

    pub async fn abort(&self) -> Result<(), Problem> {
        let (state_store, home) = match self {
            Self::Kept(state_store, home) => (state_store, *home),
            Self::Authority(cluster, name) => {
                let before: Status = read(cluster, name).await?.status()?;
                if let Some(cause) = &before.unabortable {
                    return Err(Problem::new("it cannot be aborted", cause));
                }
                let gate: &str = before.gate.as_deref().unwrap_or_default();
                return order(cluster, name, (ABORT, gate), |it| it.gate != before.gate)
                    .await
                    .map(drop);
            }
        };
        abort(state_store, home, Timestamp::now()).await
    }

    pub async fn waive(&self, id: &str) -> Result<(), Problem> {
        match self {
            Self::Kept(state_store, home) => {
                update(state_store, *home, |ca| ca.waive(&[id.into()])).await
            }
            Self::Authority(cluster, name) => {
                let before: Status = read(cluster, name).await?.status()?;
                let word: String = id.replace(' ', "/");
                let value: String =
                    format!("{} {word}", before.gate.as_deref().unwrap_or_default());
                let is_over = |it: &Status| it.waived.contains(&word) || it.gate != before.gate;
                let after: CaStatus = order(cluster, name, (WAIVE, &value), is_over).await?;
                if after.waived.contains(&word) || after.stage == Some(Stage::Steady) {
                    return Ok(());
                }
                Err(Problem::new("the stage changed meanwhile", "run it again"))
            }
        }
    }

    /// Whether the built-in CA is what its consumers are meant to have.
    pub async fn is_meant_to_be_built_in(&self) -> Result<bool, Problem> {
        match self {
            Self::Kept(_, home) => Ok(home.is_built_in()),
            Self::Authority(cluster, name) => {
                Ok(read(cluster, name).await?.spec()?.source.is_built_in())
            }
        }
    }

    /// For an Authority this takes the right to read and write its Secret.
    pub async fn state_store(&self) -> Result<Arc<StateStore>, Problem> {
        let (cluster, name) = match self {
            Self::Kept(state_store, _) => return Ok(state_store.clone()),
            Self::Authority(cluster, name) => (cluster, name),
        };
        let object: Object = Kind::AUTHORITY.with_id(name);
        let found: AuthorityObject = cluster.read_existing(&object).await?;
        let status: Status = found.status()?;
        let spec: Spec = found.spec()?;
        let policy: Policy = spec.source.policy()?;
        let nothing = || {
            Problem::new(
                format!("{object} has no CA to recover"),
                "read its Ready condition",
            )
        };
        let beside_it = status.secret.as_deref().and_then(|id| id.split('/').next());
        let namespace: &str = status
            .controller
            .as_deref()
            .or(beside_it)
            .ok_or_else(nothing)?;
        let secret: Object = secret::object(namespace, &state_secret(name));
        let backend = OfAuthority::new(
            cluster.clone(),
            name,
            Arc::new(Cached::new(cluster.clone(), secret)),
        );
        Ok(Arc::new(StateStore::new(
            name,
            Box::new(OfAuthority {
                policy,
                hosts: Some(OfHosts::of_objects(cluster, Some(name))),
                request: found.metadata.renewal_request(),
                ..backend
            }),
        )))
    }
}

async fn read(cluster: &Cluster, name: &str) -> Result<AuthorityObject, Problem> {
    cluster.read_existing(&Kind::AUTHORITY.with_id(name)).await
}

/// Sets an annotation, and waits for the controller to act on it.
async fn order(
    cluster: &Cluster,
    name: &str,
    (key, value): (&str, &str),
    is_met: impl Fn(&Status) -> bool,
) -> Result<CaStatus, Problem> {
    cluster
        .annotate(&Kind::AUTHORITY.with_id(name), key, value)
        .await?;
    let deadline: Timestamp = Timestamp::now().plus(MINUTE * 2);
    while Timestamp::now() < deadline {
        let found = through_outages(deadline, async || read(cluster, name).await).await?;
        if is_met(&found.status()?) {
            return Ok(CaStatus::of_authority(&found));
        }
        tokio::time::sleep(LOOK_EVERY * 2).await;
    }
    Err(Problem::new(
        "the controller has not answered within 2m; the request stands",
        "check that it is running",
    ))
}

async fn update(
    state_store: &StateStore,
    home: SourceId,
    change: impl Fn(&Authority) -> Result<Authority, Problem>,
) -> Result<(), Problem> {
    let changed: Option<Authority> = state_store.update_ca(home, change).await?;
    changed.map(drop).ok_or_else(|| none_in(state_store))
}

/// `None` if there is no such CA, and no record says that there was one.
pub async fn kept_status(state_store: &StateStore, home: SourceId) -> Option<CaStatus> {
    let name: Arc<str> = state_store.name_of_ca(home);
    let now: Timestamp = Timestamp::now();
    match survey(state_store, home, now).await {
        Ok(Some((authority, _, _))) if state_store.is_vacant(&authority).await => None,
        Ok(Some((authority, _, outlook))) => {
            let progress = CaProgress::of_outlook(authority, outlook, now);
            Some(CaStatus::of_progress(&name, &progress))
        }
        Ok(None) if home.is_built_in() => {
            let consumers = state_store.consumers().await.ok()?;
            let mut records = consumers.into_iter().filter_map(|it| it.record.ok());
            records
                .any(|record| record.authority.is_some() && record.ca() == Some(home))
                .then(|| CaStatus::of_fault(&name, missing()))
        }
        Ok(None) => None,
        Err(problem) => Some(CaStatus::of_fault(&name, problem)),
    }
}

fn none_in(state_store: &StateStore) -> Problem {
    not_here("is no CA", state_store)
}
