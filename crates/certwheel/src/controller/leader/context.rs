//! A RotatingCertificate for the length of one pass: its kinds, and its status as the record's backend.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::Offer;
use certwheel_core::pki::Fingerprint;
use certwheel_core::record::Record;
use certwheel_core::spec::DEFAULT_VERIFY_TIMEOUT;
use certwheel_core::spec::{About, Place, Repeat, RootsProof, Spec};
use certwheel_core::time::{MINUTE, SECOND, SignedDuration, Timestamp};
use serde_json::Value;

use super::describe::{self, Refusal, Wanted};
use super::index::Versions;
use super::owned::Owned;
use super::{Leader, conditions};
use crate::cluster::{Cluster, Object, secret, version};
use crate::controller::api;
use crate::controller::api::certificate::{self, Status};
use crate::controller::state::owner;
use crate::engine::{Certificate, Processes, Reload, Source, Store, Trust, Verify};
use crate::json::text;
use crate::lock::lock;
use crate::reload::mounters::Mounters;
use crate::reload::restart::Restart;
use crate::reload::touch::Touch;
use crate::state::{self, Documents, Revision, StateBackend, StateStore};
use crate::supplier::secret::Supplier;
use crate::trust::ca_bundle::CaBundle;
use crate::verify::Probe;
use crate::verify::failure::Wording;

pub struct ReconcileContext {
    pub object: Object,
    pub uid: String,
    pub authority: Option<Arc<str>>,
    cluster: Arc<Cluster>,
    about: About,
    secret: Object,
    /// `None` for an external Secret.
    owned: Option<Arc<Owned>>,
    wanted: Result<Wanted, Refusal>,
    /// With the object's resource version. `None` after a conflict.
    status: Mutex<Option<(String, Status)>>,
    last_written: Mutex<u64>,
}

impl ReconcileContext {
    /// A newcomer has no status, and most likely no Secret.
    pub(super) async fn begin(
        leader: &Leader,
        object: Object,
        content: &Value,
        is_new: bool,
    ) -> Arc<Self> {
        let (cluster, namespace) = (leader.cache.cluster.clone(), &object.namespace);
        let (spec, wanted) = match api::read::<certificate::Spec>(&content["spec"]) {
            Ok(spec) => {
                let wanted = describe::wanted(&leader.cache, namespace, &spec).await;
                (spec, wanted)
            }
            Err(problem) => (certificate::Spec::default(), Err(("Invalid", problem))),
        };
        let owned = |authority: &str| {
            let settings = describe::store(&object, &spec, authority);
            Arc::new(Owned::new(
                cluster.clone(),
                settings,
                secret::renewal_request(content),
                is_new,
                spec.verify.is_empty(),
            ))
        };
        let is_supplied = spec.authority().is_none();
        let about = About {
            name: format!("{namespace}/{}", object.name),
            owner: owner(spec.authority()),
            source: if is_supplied { "external" } else { "authority" }.into(),
            renewable: !is_supplied,
            stores: vec![Place::Secret {
                namespace: namespace.clone(),
                name: spec.secret_name.clone(),
                is_supplied,
            }],
            verify: describe::targets(namespace, &spec),
            min_proof: describe::min_proof(&spec),
            min_roots_proof: describe::min_roots_proof(&spec),
            escalates: !spec.escalate.is_empty(),
            generation: Some(
                content["metadata"]["generation"]
                    .as_u64()
                    .unwrap_or_default(),
            ),
            ..About::default()
        };
        Arc::new(Self {
            uid: text(&content["metadata"]["uid"]).into(),
            authority: spec.authority().map(Into::into),
            secret: secret::object(namespace, &spec.secret_name),
            owned: spec
                .authority()
                .filter(|_| !spec.secret_name.is_empty())
                .map(owned),
            status: Some(status_of(content)).into(),
            last_written: 0.into(),
            object,
            cluster,
            about,
            wanted,
        })
    }

    /// A refused spec has a source that fails, so its Secret stays and the cause is reported as any other.
    pub(super) fn certificate(self: &Arc<Self>, leader: &Leader) -> Certificate {
        let (id, cluster, nothing) = (self.about.name.clone(), &self.cluster, Wanted::default());
        let wanted = self.wanted.as_ref().unwrap_or(&nothing);
        let source: Box<dyn Source> = match (&self.wanted, &wanted.signed) {
            (Err((_, problem)), _) => Box::new(Refused(problem.clone())),
            (_, Some((authority, _))) => Box::new(authority.clone()),
            (_, None) => Box::new(Supplier {
                cluster: cluster.clone(),
                secret: self.secret.clone(),
            }),
        };
        let touch: Box<dyn Reload> = match &self.owned {
            Some(owned) => Box::new(owned.clone()),
            None => Box::new(Touch {
                cluster: cluster.clone(),
                mounted: self.secret.clone(),
            }),
        };
        let restart = |(workload, interval): &(Object, SignedDuration)| {
            let (cluster, workload, id) = (cluster.clone(), workload.clone(), id.clone());
            Box::new(Restart {
                cluster,
                workload,
                interval: *interval,
                id,
            }) as Box<dyn Reload>
        };
        let target = |(object, opt_in)| {
            Box::new(CaBundle {
                cluster: cluster.clone(),
                object,
                is_optional: true,
                opt_in: Some(opt_in),
            }) as Box<dyn Trust>
        };
        let probe = |target: &_| {
            Box::new(Probe {
                wording: Wording::Object,
                spares_host_network: true,
                ..Probe::new(Clone::clone(target), cluster.clone())
            }) as Box<dyn Verify>
        };
        Certificate {
            spec: self.spec(wanted),
            state_store: Arc::new(StateStore::new(&self.about.owner, Box::new(self.clone()))),
            source,
            hook: None,
            trust: lock(&leader.index)
                .targets_of(&id)
                .into_iter()
                .map(target)
                .collect(),
            stores: self
                .owned
                .iter()
                .map(|owned| Box::new(owned.clone()) as Box<dyn Store>)
                .collect(),
            reloads: std::iter::once(touch)
                .chain(wanted.reloads.iter().map(restart))
                .collect(),
            escalations: wanted.escalations.iter().map(restart).collect(),
            verify: self.about.verify.iter().map(probe).collect(),
            processes: self.processes(),
            id,
        }
    }

    /// Listing the pods is worth it only where a restart is asked for.
    fn processes(&self) -> Vec<Box<dyn Processes>> {
        if self.about.min_roots_proof != RootsProof::Restarted {
            return Vec::new();
        }
        vec![Box::new(Mounters {
            cluster: self.cluster.clone(),
            secret: self.secret.clone(),
        })]
    }

    fn spec(&self, wanted: &Wanted) -> Spec {
        let settle = wanted
            .signed
            .as_ref()
            .and_then(|(authority, _)| authority.rules.as_ref().ok()?.policy.settle);
        // Only a handshake shows a pod that has gone back to an old certificate. All else is watched.
        let poll = if self.about.verify.is_empty() {
            MINUTE * 60
        } else {
            MINUTE * 5
        };
        Spec {
            about: self.about.clone(),
            request: wanted.signed.as_ref().map(|(_, request)| request.clone()),
            renewal: wanted.renewal,
            settle: settle.unwrap_or(SECOND * 2),
            has_hooks: false,
            reloads: std::iter::once(Repeat::WhileStale)
                .chain(wanted.reloads.iter().map(|_| Repeat::Never))
                .collect(),
            escalations: wanted.escalations.len(),
            verify_timeout: if self.wanted.is_ok() {
                wanted.verify_timeout
            } else {
                DEFAULT_VERIFY_TIMEOUT
            },
            poll: poll.mul_f64(0.5 + Fingerprint::of(self.about.name.as_bytes()).fraction() / 2.0),
        }
    }

    pub(super) fn written(&self) -> Versions {
        Versions {
            object: *lock(&self.last_written),
            secret: self.owned.as_ref().map_or(0, |owned| owned.last_written()),
        }
    }

    /// Returns when the stored certificate ends.
    pub(super) async fn refresh_status(&self) -> Result<Option<Timestamp>, Problem> {
        let Some((record, expires)) = lock(&self.status)
            .as_ref()
            .map(|(_, status)| (status.record.clone(), status.not_after))
        else {
            return Ok(None);
        };
        if let Some(text) = record.filter(|text| state::decode_record(text.as_bytes(), "").is_ok())
        {
            self.write(text).await?;
        }
        Ok(expires)
    }

    async fn write(&self, text: String) -> Result<bool, Problem> {
        let record = state::decode_record(text.as_bytes(), "the record")?;
        let Some((at, before)) = lock(&self.status).take() else {
            return Ok(false);
        };
        let status = Status {
            record: Some(text),
            ..conditions::status(&record, &self.wanted, &before.conditions)
        };
        let mut stored = Some(at.clone());
        if status != before {
            stored = self
                .cluster
                .put_status(
                    &self.object,
                    &at,
                    &serde_json::to_value(&status).map_err(Problem::internal)?,
                )
                .await?;
            stored
                .iter()
                .filter_map(|at| at.parse().ok())
                .for_each(|at| *lock(&self.last_written) = at);
        }
        let mut known = lock(&self.status);
        *known = stored.map(|at| (at, status));
        Ok(known.is_some())
    }
}

/// It has one document, whatever its name. The object's resource version guards each write.
#[async_trait]
impl StateBackend for Arc<ReconcileContext> {
    fn place(&self, _: &str) -> String {
        format!("the status of {}", self.object)
    }

    async fn read(&self, _: &str) -> Result<Option<Vec<u8>>, Problem> {
        if lock(&self.status).is_none() {
            let content = self.cluster.require(&self.object).await?;
            *lock(&self.status) = Some(status_of(&content));
        }
        let Some(text) = lock(&self.status)
            .as_ref()
            .and_then(|(_, status)| status.record.clone())
        else {
            return Ok(None);
        };
        match state::decode_record(text.as_bytes(), "") {
            // Having seen another Authority's CA is no reason to refuse this one's.
            Ok(record) if record.about.owner != self.about.owner => state::encode_record(&Record {
                authority: None,
                ..record
            })
            .map(Some),
            _ => Ok(Some(text.into())),
        }
    }

    async fn swap(
        &self,
        _: &str,
        _: Option<&Revision>,
        bytes: Option<Vec<u8>>,
    ) -> Result<bool, Problem> {
        self.write(String::from_utf8(bytes.unwrap_or_default()).map_err(Problem::internal)?)
            .await
    }

    async fn list(&self, _: for<'a> fn(&'a str) -> bool) -> Result<Documents, Problem> {
        Ok(Vec::new())
    }
}

fn status_of(content: &Value) -> (String, Status) {
    (
        version(content).into(),
        api::read(&content["status"]).unwrap_or_default(),
    )
}

struct Refused(Problem);

#[async_trait]
impl Source for Refused {
    async fn observe(&self, _: &Record, _: Timestamp) -> Result<Offer, Problem> {
        Err(self.0.clone())
    }
}
