//! Which CAs a command is about. On a host, each source has one.

use std::collections::BTreeSet;
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::authority::{Authority, SourceId, Stage};
use certwheel_core::pki::Fingerprint;
use certwheel_core::text::quote;

use super::handle::kept_status;
use super::{Ca, CaStatus};
use crate::cli::scope::{Found, Objects, Scope};
use crate::cluster::{Kind, Query};
use crate::controller::api::authority::AuthorityObject;
use crate::failure::Failure;
use crate::inject::DEFAULT_AUTHORITY;
use crate::state::{StateStore, is_joined};

/// Which of several CAs is meant, where the user does not say.
#[derive(Clone, Copy, PartialEq)]
pub enum Prefer {
    BuiltIn,
    Rotating,
}

impl Scope {
    /// The CAs that `status` shows. A namespace's user may not be allowed to see any Authority.
    pub async fn statuses(&self) -> Result<Vec<CaStatus>, Problem> {
        let mut all: Vec<CaStatus> = Vec::new();
        for state_store in &self.authorities {
            if self.may_use(state_store, SourceId::BuiltIn) {
                all.extend(kept_status(state_store, SourceId::BuiltIn).await);
            }
            // At rest, someone else's CA has nothing to show that its certificates do not.
            for ca in state_store.cas_in_use(None).await {
                if !ca.home.is_built_in() && !ca.is_at_rest() && self.may_use(state_store, ca.home)
                {
                    all.extend(kept_status(state_store, ca.home).await);
                }
            }
        }
        match &self.objects {
            Some(Objects {
                authority: Some(name),
                ..
            }) => all.push(self.authority(name).status().await?),
            Some(Objects {
                is_everywhere: true,
                ..
            }) => {
                let add = |found: AuthorityObject| all.push(CaStatus::of_authority(&found));
                let authorities = Query::whole(Kind::AUTHORITY.everywhere());
                self.builder.cluster.list(&authorities, add).await?;
            }
            _ => {}
        }
        for status in &mut all {
            status.check_controller(&self.builder.cluster).await;
        }
        Ok(all)
    }

    /// For the commands that are about one CA. `of` names a certificate.
    pub async fn choose_ca(&self, of: Option<&str>, prefer: Prefer) -> Result<Ca, Failure> {
        if of.is_none() {
            self.refuse_on_host().await?;
        }
        if let (Some(name), None) = (of, &self.objects) {
            return self.ca_of(name).await;
        }
        let state_store: Arc<StateStore> = match self.built_in_ca()? {
            Ca::Kept(state_store, _) => state_store,
            authority @ Ca::Authority(..) => return Ok(authority),
        };
        let ids: Option<BTreeSet<&str>> = self
            .described
            .as_ref()
            .map(|all| all.keys().map(|(_, id)| &**id).collect());
        let mut cas: Vec<Arc<Authority>> = state_store.cas_in_use(ids.as_ref()).await;
        let left: Vec<SourceId> = cas
            .iter()
            .filter_map(|ca| Some(ca.arrival.as_ref()?.from))
            .collect();
        cas.retain(|ca| !left.contains(&ca.home) || ca.stage != Stage::Steady);
        if prefer == Prefer::Rotating && cas.iter().any(|ca| ca.stage != Stage::Steady) {
            cas.retain(|ca| ca.stage != Stage::Steady);
        }
        let has_built_in: bool = cas.iter().any(|ca| ca.home.is_built_in());
        match &cas[..] {
            [only] => Ok(Ca::Kept(state_store, only.home)),
            _ if has_built_in || cas.is_empty() => Ok(Ca::Kept(state_store, SourceId::BuiltIn)),
            _ => Err(Failure::usage(Problem::new(
                format!(
                    "the certificates in {} have several CAs",
                    state_store.name()
                ),
                "choose one with --of, and the name of a certificate that is under it or moves to it",
            ))),
        }
    }

    /// The Authority, or the place of the built-in CA, whether or not there is one.
    pub fn built_in_ca(&self) -> Result<Ca, Failure> {
        let usage = |cause: &str, fix: &str| Err(Failure::usage(Problem::new(cause, fix)));
        match &self.objects {
            Some(Objects {
                authority: None,
                is_everywhere: false,
                ..
            }) => {
                return usage(
                    "a namespace has no CA of its own",
                    "name one with --authority",
                );
            }
            Some(Objects { authority, .. }) => {
                return Ok(self.authority(authority.as_deref().unwrap_or(DEFAULT_AUTHORITY)));
            }
            None => {}
        }
        let mut state_stores: Vec<&Arc<StateStore>> = self.authorities.iter().collect();
        if state_stores.len() > 1 {
            state_stores.retain(|it| self.may_use(it, SourceId::BuiltIn));
        }
        match state_stores[..] {
            [state_store] => Ok(Ca::Kept(state_store.clone(), SourceId::BuiltIn)),
            _ if self.authorities.is_empty() => usage(
                "this config does not use the built-in CA, or another source with stages",
                "rotate the CA where its certificates come from",
            ),
            _ => usage(
                "this config uses several CAs",
                "choose one with --of, or with --ca-secret or --state in place of --config",
            ),
        }
    }

    pub async fn refuse_on_host(&self) -> Result<(), Failure> {
        if let (None, Ok(state)) = (&self.objects, &self.builder.state)
            && is_joined(state)
            && self.has_only_hubs_ca().await
        {
            let cause: &str = "this machine has joined a hub, which has the CA";
            return Err(Failure::usage(Problem::new(cause, "run this on the hub")));
        }
        Ok(())
    }

    async fn has_only_hubs_ca(&self) -> bool {
        for state_store in &self.authorities {
            if !state_store.cas_in_use(None).await.is_empty() {
                return false;
            }
        }
        true
    }

    async fn ca_of(&self, certificate: &str) -> Result<Ca, Failure> {
        let found: Vec<Found> = self.select(Some(certificate)).await?;
        let ca = |it: &Found| Some(Ca::Kept(it.state_store.clone(), it.record.ca()?));
        let chosen: Option<Ca> = found.iter().find_map(ca);
        match chosen {
            Some(ca) if found.iter().all(|it| ca.signs(&it.record)) => Ok(ca),
            _ => Err(Failure::usage(Problem::new(
                format!("{} is not under one CA with stages", quote(certificate)),
                "name another certificate, or give its id",
            ))),
        }
    }

    fn authority(&self, name: &str) -> Ca {
        Ca::Authority(self.builder.cluster.clone(), name.into())
    }

    /// A config shows only the CAs that it names.
    fn may_use(&self, state_store: &StateStore, ca: SourceId) -> bool {
        let Some(described) = &self.described else {
            return true;
        };
        let mut all = described.iter();
        all.any(|((name, _), it)| name == state_store.name() && it.ca == Some(ca))
    }
}

impl Ca {
    /// The CA that has taken the consumers of this one over, or back, with their `root`.
    pub async fn successor(&self, root: Option<Fingerprint>) -> Option<Self> {
        let (Self::Kept(state_store, home), Some(root)) = (self, root) else {
            return None;
        };
        if let Ok(Some((own, _))) = state_store.ca(*home).await
            && !own.knows(root)
        {
            for former in &own.sent_back_to {
                let found = state_store.ca(*former).await.ok().flatten();
                if found.is_some_and(|(ca, _)| ca.knows(root)) {
                    return Some(Self::Kept(state_store.clone(), *former));
                }
            }
        }
        let cas: Vec<Arc<Authority>> = state_store.cas_in_use(None).await;
        let is_left: bool = cas.iter().all(|ca| ca.home != *home);
        let has_taken_over = |ca: &&Arc<Authority>| {
            let is_arriving: bool = ca.arrival.iter().any(|arrival| arrival.from == *home);
            is_arriving || (is_left && ca.has_retired(root))
        };
        let found: &Arc<Authority> = cas.iter().find(has_taken_over)?;
        Some(Self::Kept(state_store.clone(), found.home))
    }
}
