//! Which records are this process's, and retiring those that no longer are.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use certwheel_core::Problem;
use certwheel_core::record::Record;
use certwheel_core::spec::About;
use certwheel_core::time::Timestamp;
use tracing::warn;

use super::plan::Plan;
use crate::issuer::hub;
use crate::lock::lock;
use crate::model::{Description, Origin};
use crate::os::files::read_apart;
use crate::settings::Home;
use crate::state::machines::Machines;
use crate::state::presence::{self, Presence};
use crate::state::{Folder, StateStore, owner};
use crate::supplier::Staging;

/// A record, by its state store and id.
pub type Entry = (Arc<StateStore>, Arc<str>);

#[derive(Clone, Default)]
pub struct Records {
    /// Set once the state folder is in use.
    pub presence: Option<Arc<Mutex<Presence>>>,
    /// Those in Secrets. Only this process knows when they leave its config.
    in_cluster: Vec<Entry>,
}

impl Records {
    /// Also returns the records that are no longer anyone's. It is an error if a rival has one.
    pub async fn of(
        mut self,
        plan: &mut Plan,
        is_once: bool,
    ) -> Result<(Self, Vec<Entry>), Problem> {
        let descriptions: &[Description] = &plan.config.certificates;
        let mut local: Vec<(&str, &About)> = Vec::new();
        let mut in_cluster: Vec<Entry> = Vec::new();
        for (certificate, description) in plan.certificates.iter().zip(descriptions) {
            match description.home() {
                Home::StateFolder => local.push((&certificate.id, &certificate.spec.about)),
                Home::Secret(_) => {
                    in_cluster.push((certificate.state_store.clone(), certificate.id.clone()))
                }
            }
        }
        let mut superseded: Vec<Entry> = self.replace_in_cluster(in_cluster);
        if self.presence.is_none() && !descriptions.iter().any(Description::needs_state_folder) {
            return Ok((self, superseded));
        }
        let origin: &Origin = &plan.config.origin;
        let state: PathBuf = plan.builder.state.clone()?;
        let state_store: Arc<StateStore> = plan.builder.state_store(Home::StateFolder)?;
        read_apart(&state, Folder::prepare).await?;
        refuse_hubs_source(&state_store, descriptions).await?;
        let presence: Arc<Mutex<Presence>> = match self.presence.take() {
            Some(presence) => presence,
            None => {
                refuse_second_machine(&state, &state_store, origin, &local).await?;
                if is_once {
                    presence::take_over_by_once(&state, &origin.owner);
                }
                Arc::new(presence::announce(&state, &origin.owner, origin.version)?.into())
            }
        };
        let ids: Vec<String> = owner::superseded(&state_store, &origin.owner, &local).await?;
        superseded.extend(ids.into_iter().map(|id| (state_store.clone(), id.into())));
        lock(&presence).update(origin.version);
        self.presence = Some(presence);
        Ok((self, superseded))
    }

    /// Returns those that have left the config.
    fn replace_in_cluster(&mut self, kept: Vec<Entry>) -> Vec<Entry> {
        let mut before: Vec<Entry> = std::mem::replace(&mut self.in_cluster, kept);
        let staying: BTreeSet<(&str, &str)> = self
            .in_cluster
            .iter()
            .map(|(store, id)| (&**store.name(), &**id))
            .collect();
        before.retain(|(store, id)| !staying.contains(&(&**store.name(), &**id)));
        before
    }

    /// A Secret holds 1 MiB, and each replaced machine leaves a record in it. What fails waits for the next start.
    pub async fn sweep(self) {
        let mine: Vec<String> = self
            .in_cluster
            .iter()
            .map(|(_, id)| id.to_string())
            .collect();
        let state_stores: BTreeMap<&Arc<str>, &Arc<StateStore>> = self
            .in_cluster
            .iter()
            .map(|(state_store, _)| (state_store.name(), state_store))
            .collect();
        for state_store in state_stores.into_values() {
            owner::sweep(state_store, &mine, Timestamp::now())
                .await
                .ok();
        }
    }
}

pub async fn retire(entries: Vec<Entry>, state: Option<PathBuf>) {
    for (state_store, id) in entries {
        if let Some(state) = &state {
            Staging::remove_all(state, &id);
            let (record, _): (Record, _) = state_store.record(&id).await.unwrap_or_default();
            if let Err(Problem { cause, fix, .. }) = hub::retire(state, &id, record).await {
                warn!(event = "warning", fix, "{cause}");
            }
        }
        if let Err(problem) = owner::retire(&state_store, &id, Timestamp::now()).await {
            warn!(event = "warning", fix = %format!("{}; then use `certwheel forget {id}`", problem.fix), "{}", problem.cause);
        }
    }
}

/// A hub keeps its source in the place of the built-in CA, which a `run` would turn back.
async fn refuse_hubs_source(
    state_store: &StateStore,
    descriptions: &[Description],
) -> Result<(), Problem> {
    let is_built_in = |it: &&Description| it.source.built_in() == Some(Home::StateFolder);
    let Some(description) = descriptions.iter().find(is_built_in) else {
        return Ok(());
    };
    if !state_store
        .hub_state()
        .await
        .is_ok_and(|hub| hub.has_other_source)
    {
        return Ok(());
    }
    let problem = Problem::new(
        format!(
            "{} is a hub's, whose source is not the built-in CA",
            state_store.name()
        ),
        "have this machine join that hub with another --state",
    );
    Err(problem.at(&description.name))
}

async fn refuse_second_machine(
    state: &Path,
    state_store: &StateStore,
    origin: &Origin,
    local: &[(&str, &About)],
) -> Result<(), Problem> {
    let machines = Machines::of(state, &origin.owner);
    if machines.has_rival() {
        for (id, _) in local {
            let (record, _): (Record, _) = state_store.record(id).await.unwrap_or_default();
            machines.check(&record)?;
        }
    }
    machines.note_own();
    Ok(())
}
