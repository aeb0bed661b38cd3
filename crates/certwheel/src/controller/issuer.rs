//! Building what signs for an Authority.

use std::path::Path;
use std::sync::Arc;

use certwheel_core::Problem;

use super::api::authority::Spec;
use crate::cluster::{Cached, Cluster};
use crate::engine::{Source, Staged};
use crate::issuer::{KINDS, ca, staged};
use crate::os::command::Context;
use crate::settings::node::Node;
use crate::settings::{Environment, ForAuthority, Kind, Mode, Reader, SourceSettings};
use crate::state::StateStore;

pub struct AuthorityIssuer {
    pub issuer: Arc<Staged>,
    pub settings: Arc<dyn SourceSettings>,
    /// Those with its own CA, its passwords and its tokens.
    pub secrets: Vec<Arc<Cached>>,
}

pub fn build(
    cluster: &Arc<Cluster>,
    spec: &Spec,
    state_store: &Arc<StateStore>,
    authority: &Arc<ForAuthority>,
) -> Result<AuthorityIssuer, Problem> {
    let no_secrets = || Problem::internal("an Authority has its controller's Secrets");
    let own_secrets = authority.own_secrets.as_deref().ok_or_else(no_secrets)?;
    let reader = Reader::for_authority(cluster, own_secrets);
    let mut kinds: Vec<&Kind<dyn SourceSettings>> = KINDS.into();
    kinds.retain(|kind| kind.schema.is_some() || kind.name == ca::KIND.name);
    let node = Node::from_json(&spec.source.to_json());
    let settings: Option<Arc<dyn SourceSettings>> = staged::read(reader.root(&node), &kinds);
    let secrets: Vec<Arc<Cached>> = reader.secrets();
    if let Some((_, problem)) = reader.into_faults().into_iter().next() {
        return Err(problem);
    }
    let settings = settings.ok_or_else(|| Problem::internal("its source was not read"))?;
    if settings.needs().uses_this_machine() {
        return Err(Problem::new(
            "its source would use the controller's files",
            "give what it needs in a Secret",
        ));
    }
    if spec.config_map.is_some() && !settings.tells_roots() && settings.signs_only_names() {
        return Err(Problem::new(
            "configMap: an ACME CA tells no roots",
            "leave it out, or for a private CA give its `roots`",
        ));
    }
    if spec.config_map.is_some() && !settings.tells_roots() {
        return Err(Problem::new(
            format!(
                "configMap: `{}` tells its roots only with a certificate",
                settings.name()
            ),
            "leave it out, and mount a Secret's ca.crt",
        ));
    }
    let name: &str = state_store.name();
    let source: Source = settings.clone().build(Environment {
        id: name,
        mode: Mode::Tenant,
        cluster,
        commands: &Context::without_paths(name, Path::new("/")),
        state_store,
        state_folder: &Err(Problem::internal("an Authority has no state folder")),
        request: None,
        authority: Some(authority),
    })?;
    Ok(AuthorityIssuer {
        issuer: source
            .staged
            .ok_or_else(|| Problem::internal("its source has no stages"))?,
        settings,
        secrets,
    })
}
