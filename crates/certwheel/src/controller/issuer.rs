//! Building what signs for an Authority.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::pki::Fingerprint;
use serde_json::json;

use super::api::authority::Spec;
use super::cache::ClusterCache;
use crate::cluster::Cached;
use crate::engine::{Issuer, Source};
use crate::issuer::KINDS;
use crate::issuer::ca::built_in;
use crate::issuer::ca::own::OwnCa;
use crate::os::command::Context;
use crate::settings::node::Node;
use crate::settings::{Environment, Kind, Mode, Reader, SourceSettings};
use crate::state::StateStore;

pub struct AuthorityIssuer {
    pub issuer: Arc<dyn Issuer>,
    /// Those with its passwords and tokens.
    pub secrets: Vec<Arc<Cached>>,
}

/// `ca` is the Secret of the user's own CA, and `state_store` that of the built-in one.
pub fn build(
    cache: &ClusterCache,
    spec: &Spec,
    ca: &Arc<Cached>,
    state_store: &Arc<StateStore>,
    known_roots: &[Fingerprint],
) -> Result<AuthorityIssuer, Problem> {
    let own_secret = |name: &str| cache.own_secret(name);
    let reader = Reader::for_authority(&cache.cluster, &own_secret);
    let settings: Option<Arc<dyn SourceSettings>> = settings(spec, ca, &reader);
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
    let source: Source = settings.build(Environment {
        id: name,
        mode: Mode::Tenant,
        cluster: &cache.cluster,
        commands: &Arc::new(Context {
            name: name.into(),
            folder: std::path::Path::new("/").into(),
            paths: None,
        }),
        state_store,
        state_folder: &Err(Problem::internal("an Authority has no state folder")),
        known_roots,
    })?;
    Ok(AuthorityIssuer {
        issuer: source.require_issuer()?.clone(),
        secrets,
    })
}

fn settings(spec: &Spec, ca: &Arc<Cached>, reader: &Reader<'_>) -> Option<Arc<dyn SourceSettings>> {
    let source = &spec.source;
    if source.ca.secret_name.is_some() {
        return Some(Arc::new(OwnCa::Secret(ca.clone())));
    }
    if source.is_built_in() {
        return Some(Arc::new(built_in::Settings {
            bridge: source.ca.bridge.unwrap_or(true),
            ..Default::default()
        }));
    }
    let mut kinds: Vec<&Kind<dyn SourceSettings>> = KINDS.into();
    kinds.retain(|kind| kind.schema.is_some());
    let node = Node::from_json(&json!(source.outside.0));
    reader.root(&node).read_kind(&kinds)
}
