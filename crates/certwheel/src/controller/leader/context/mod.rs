//! A RotatingCertificate for the length of one pass, and the description that it comes to.

mod status;

use std::sync::{Arc, Mutex};

use certwheel_core::Problem;
use certwheel_core::pki::Fingerprint;
use certwheel_core::spec::Proof;

use self::status::status_of;
use super::Leader;
use super::describe::{self, Refusal, Wanted};
use super::front::users::Users;
use super::owned::Owned;
use super::self_signed::SelfSigned;
use super::source::{self, ObjectSource};
use super::targets::OptIn;
use crate::cert_manager::{INJECT_FROM, INJECT_FROM_SECRET};
use crate::cluster::{Cluster, Object, secret};
use crate::controller::api::certificate::{RotatingCertificate, Spec, Status, Verify};
use crate::controller::state::owner;
use crate::engine::Certificate;
use crate::lock::lock;
use crate::model::{Description, Identity, Origin};
use crate::settings::Mode;
use crate::state::StateStore;
use crate::trust::ca_bundle;

pub struct ReconcileContext {
    pub object: Object,
    pub uid: String,
    pub authority: Option<Arc<str>>,
    id: Arc<str>,
    cluster: Arc<Cluster>,
    spec: Spec,
    generation: u64,
    /// As its record names it.
    owner: String,
    /// `None` for an external Secret.
    owned: Option<Arc<Owned>>,
    wanted: Result<Wanted, Refusal>,
    /// With the object's resource version. `None` after a conflict.
    status: Mutex<Option<(String, Status)>>,
    last_written: Mutex<u64>,
}

/// Those that name the certificate or its Secret.
#[derive(Default)]
struct CaBundles {
    kept: Vec<(Object, OptIn)>,
    /// They are not this certificate's to write, but calls fail if they lack its root.
    checked: Vec<Object>,
}

impl ReconcileContext {
    pub(super) async fn begin(
        leader: &Leader,
        id: &Arc<str>,
        object: Object,
        content: &RotatingCertificate,
    ) -> Arc<Self> {
        let cluster: Arc<Cluster> = leader.cache.cluster.clone();
        let (spec, wanted) = match content.spec() {
            Ok(spec) => {
                let wanted = match leader.refusal(&content.metadata, &spec) {
                    Some(problem) => Err(("Refused", problem)),
                    None => describe::wanted(&leader.cache, &object.namespace, &spec).await,
                };
                (spec, wanted)
            }
            Err(problem) => {
                // Its own Authority's gates must go on waiting for it.
                let source = content.outline().map(|it| it.source).unwrap_or_default();
                let spec = Spec {
                    source,
                    ..Spec::default()
                };
                (spec, Err(("Invalid", problem)))
            }
        };
        let owned = || {
            Arc::new(Owned::new(
                cluster.clone(),
                &object,
                content,
                &spec,
                wanted.is_ok(),
            ))
        };
        Arc::new(Self {
            uid: content.metadata.uid.clone(),
            authority: spec.authority().map(Into::into),
            id: id.clone(),
            generation: content.generation(),
            owner: owner(spec.authority()),
            owned: spec.writes().then(owned),
            status: Some(status_of(content)).into(),
            last_written: 0.into(),
            object,
            cluster,
            spec,
            wanted,
        })
    }

    pub(super) async fn certificate(
        self: &Arc<Self>,
        leader: &Leader,
    ) -> Result<Certificate, Problem> {
        let signed = self.wanted.as_ref().ok().and_then(|it| it.signed.as_ref());
        let of_authority: u64 = signed.map_or(0, |(authority, _)| authority.generation);
        let generations = [self.generation, of_authority].map(u64::to_be_bytes);
        let origin = Origin::of(&self.owner, Fingerprint::of_parts(generations));
        let identity = Identity {
            id: self.id.clone(),
            owner: self.owner.clone(),
            state_store: Arc::new(StateStore::new(&self.owner, Box::new(self.clone()))),
            generation: Some(self.generation),
        };
        leader
            .builder
            .build(&origin, &self.description(leader).await, identity, None)
    }

    async fn description(&self, leader: &Leader) -> Description {
        let spec: &Spec = &self.spec;
        let secret: Object = secret::object(&self.object.namespace, &spec.secret_name);
        let bundles: CaBundles = self.ca_bundles(leader, &secret).await;
        let options = &leader.cache.options.front_ends;
        let mut users: Users = match spec.discovers() {
            true => lock(&leader.front).users.of(&secret, options),
            false => Users::default(),
        };
        users.ca_bundles = bundles.checked;
        let source: ObjectSource = self.source(leader, &secret, &users);
        let has_signers: bool = source
            .self_signed
            .iter()
            .any(|it| !it.authorities.is_empty());
        let mut description = Description::new(&self.id, Arc::new(source));
        description.mode = Mode::Tenant;
        description.controller = Some(self.cluster.default_namespace().into());
        description.min_proof = describe::min_proof(spec);
        description.min_roots_proof = describe::min_roots_proof(spec);
        // Their gates tell when an old root may go.
        if has_signers {
            description.min_proof = Proof::Assumed;
        }
        describe::add_targets(&mut description, &secret, spec, &users);
        for (object, opt_in) in bundles.kept {
            description.trust.push(Arc::new(ca_bundle::Settings {
                object,
                is_optional: true,
                opt_in: Some(opt_in),
            }));
        }
        if let Some(owned) = &self.owned {
            description.store.push(owned.clone());
            description.reload.push(owned.clone());
        }
        let Ok(wanted) = &self.wanted else {
            return description;
        };
        description.renewal = wanted.renewal;
        description.reload.extend_from_slice(&wanted.reloads);
        description.escalate.extend_from_slice(&wanted.escalations);
        description.verify_timeout = wanted.verify_timeout;
        description.warn_before = wanted.warn_before;
        if wanted.self_signed.is_some() {
            description.settle = Some(options.issuer_settle);
        }
        if let Some((authority, request)) = &wanted.signed {
            description.warn_before = wanted.warn_before.or(authority.warn_before());
            description.request = Some(request.clone());
            description.settle = authority
                .rules
                .as_ref()
                .ok()
                .and_then(|it| it.policy.settle);
        }
        description
    }

    async fn ca_bundles(&self, leader: &Leader, secret: &Object) -> CaBundles {
        let follows: bool = leader.cache.options.front_ends.follows();
        let mut targets: Vec<(Object, OptIn)> = lock(&leader.index).targets_of(&self.id);
        targets.extend(lock(&leader.index).targets_of_secret(&secret.id()));
        let mut bundles = CaBundles::default();
        for (object, opt_in) in targets {
            let is_kept: bool = match (opt_in.0, &self.owned) {
                (INJECT_FROM | INJECT_FROM_SECRET, _) if follows => false,
                (INJECT_FROM_SECRET, Some(owned)) => owned.allows_injection().await,
                (INJECT_FROM_SECRET, None) => false,
                _ => true,
            };
            if is_kept {
                bundles.kept.push((object, opt_in));
            } else {
                bundles.checked.push(object);
            }
        }
        bundles
    }

    fn self_signed(&self, leader: &Leader, secret: &Object) -> Option<SelfSigned> {
        let request = self.wanted.as_ref().ok()?.self_signed.clone()?;
        let mut authorities = leader.cache.authorities();
        authorities.retain(|authority| authority.ca_secret().as_ref() == Some(secret));
        Some(SelfSigned {
            id: self.id.clone(),
            request,
            secret: self.owned.clone()?,
            unstored: leader.unstored_cas.clone(),
            authorities,
        })
    }

    fn source(&self, leader: &Leader, secret: &Object, users: &Users) -> ObjectSource {
        let is_given = |verify: &Verify| verify.discover.is_none();
        let is_used: bool =
            users.is_mounted || !users.controllers.is_empty() || !users.ca_bundles.is_empty();
        let has_verify: bool = self.spec.verify.iter().any(|it| is_given(it) || is_used);
        ObjectSource {
            external: self.owned.is_none().then(|| secret.clone()),
            self_signed: self.self_signed(leader, secret),
            touch_pods: users.is_mounted || !self.spec.discovers(),
            authority: match &self.wanted {
                Ok(wanted) => Ok(wanted.signed.as_ref().map(|(it, _)| it.clone())),
                Err((_, problem)) => Err(problem.clone()),
            },
            poll: source::poll(&self.id, has_verify),
        }
    }
}
