//! Building a source or a signer again from the settings that a CA has stored.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use certwheel_core::Problem;
use certwheel_core::authority::SourceRef;
use serde::{Deserialize, Serialize};

use super::KINDS;
use super::ca::signer;
use crate::cluster::Cluster;
use crate::engine::{Catalog, Issuer, KeySigner, Keys, NamedSigner, Source};
use crate::lock::lock;
use crate::os::command::Context;
use crate::settings::node::Node;
use crate::settings::{Environment, ForAuthority, Kind, Mode, Needs, OwnSecrets, Reader};
use crate::state::StateStore;

/// This is a stored format: the text of [`SourceRef::settings`].
#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    /// Where relative paths start.
    pub folder: PathBuf,
    /// One kind with its keys, as a config has them.
    pub kind: serde_json::Value,
}

pub(super) struct Kinds {
    cluster: Arc<Cluster>,
    state_store: Arc<StateStore>,
    authority: Option<Arc<ForAuthority>>,
    /// It keeps its login between signatures.
    last_signer: Mutex<Option<Arc<NamedSigner>>>,
}

impl Kinds {
    pub fn keys(
        cluster: &Arc<Cluster>,
        state_store: &Arc<StateStore>,
        authority: Option<&Arc<ForAuthority>>,
    ) -> Keys {
        let kinds = Self {
            cluster: cluster.clone(),
            state_store: state_store.clone(),
            authority: authority.cloned(),
            last_signer: Mutex::default(),
        };
        Keys {
            signer: None,
            catalog: Some(Arc::new(kinds)),
        }
    }

    fn own_secrets(&self) -> Option<&OwnSecrets> {
        self.authority.as_ref()?.own_secrets.as_deref()
    }

    /// With the folder that its paths start in.
    fn read<S: ?Sized>(
        &self,
        reference: &SourceRef,
        kinds: &[&Kind<S>],
    ) -> Result<(Arc<S>, PathBuf), Problem> {
        let unknown = || {
            Problem::new(
                "its earlier settings are not known",
                "name it in the config again",
            )
        };
        let stored: Stored = serde_json::from_str(&reference.settings).map_err(|_| unknown())?;
        let node = Node::from_json(&stored.kind);
        let reader: Reader<'_> = match self.own_secrets() {
            Some(own_secrets) => Reader::for_authority(&self.cluster, own_secrets),
            None => Reader::new(&stored.folder, &self.cluster),
        };
        let settings: Option<Arc<S>> = reader.root(&node).read_kind(kinds);
        match reader.into_faults().into_iter().next() {
            Some((_, problem)) => Err(problem),
            None => Ok((settings.ok_or_else(unknown)?, stored.folder)),
        }
    }

    /// Whoever can write the state must not come to read this machine's files or run its commands.
    fn check(&self, needs: &Needs) -> Result<(), Problem> {
        let reaches_out: bool =
            self.own_secrets().is_none() && !needs.rights.is_empty() && needs.server.is_some();
        if self.state_store.is_own() || !(needs.uses_this_machine() || reaches_out) {
            return Ok(());
        }
        Err(Problem::new(
            format!(
                "its earlier settings name a file, a command or a credential, and others than this user can write {}",
                self.state_store.name()
            ),
            "name it in the config again until its root is retired",
        ))
    }
}

impl Catalog for Kinds {
    fn issuer(&self, source: &SourceRef) -> Result<Arc<dyn Issuer>, Problem> {
        let (settings, folder) = self.read(source, KINDS)?;
        self.check(&settings.needs())?;
        let name: &str = self.state_store.name();
        let built: Source = settings.build(Environment {
            id: name,
            mode: Mode::Tenant,
            cluster: &self.cluster,
            commands: &Context::without_paths(name, Path::new(&folder)),
            state_store: &self.state_store,
            state_folder: &Err(Problem::internal("an earlier source has no state folder")),
            request: None,
            authority: self.authority.as_ref(),
        })?;
        built.require_issuer().cloned()
    }

    fn signer(&self, reference: &SourceRef) -> Result<Arc<dyn KeySigner>, Problem> {
        let mut last = lock(&self.last_signer);
        if let Some((_, signer)) = last.as_deref().filter(|(known, _)| known == reference) {
            return Ok(signer.clone());
        }
        let at = |problem: Problem| problem.at("the signer of the CA's key");
        let (settings, _) = self.read(reference, signer::KINDS).map_err(at)?;
        self.check(&settings.needs()).map_err(at)?;
        let signer: Arc<dyn KeySigner> = settings.build();
        *last = Some(Arc::new((reference.clone(), signer.clone())));
        Ok(signer)
    }
}
