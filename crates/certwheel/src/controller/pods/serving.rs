//! The controller's own certificate. Every replica keeps it as `run` would, with no leader and no
//! pod, so neither an outage nor its own webhook can keep it from starting.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::authority::{CaVersion, Policy};
use certwheel_core::facts::{StoreState, Written};
use certwheel_core::pki::{CertSet, Name, Request, Subject, Usages, pem};
use certwheel_core::schedule::Renewal;
use certwheel_core::spec::DEFAULT_VERIFY_TIMEOUT;
use certwheel_core::spec::{About, Place, Service, Spec, Target};
use certwheel_core::time::{DAY, MINUTE, Timestamp};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::task::JoinSet;

use super::NAME;
use crate::cluster::secret::{self, Metadata};
use crate::cluster::{Kind, Object};
use crate::controller::cache::ClusterCache;
use crate::engine::System;
use crate::engine::{self, Certificate, Engine, Key, Source, Store, Until};
use crate::issuer::built_in::BuiltIn;
use crate::lock::lock;
use crate::net;
use crate::report::registry::StatusRegistry;
use crate::state::{self, StateStore};
use crate::store::secret::{InSecret, Secret};
use crate::supplier::secret::Supplier;
use crate::trust::ca_bundle::CaBundle;
use crate::verify::Probe;

const STORE: &str = "certwheel-serving";
const STATE: &str = "certwheel-serving-ca";

/// With its end.
#[derive(Debug, Default)]
pub struct Serving(Mutex<Option<(Arc<CertifiedKey>, Timestamp)>>);

impl Serving {
    pub fn is_valid(&self) -> bool {
        lock(&self.0)
            .as_ref()
            .is_some_and(|(_, end)| Timestamp::now() < *end)
    }

    /// The work ends when the result is dropped.
    pub(super) fn keep(
        self: &Arc<Self>,
        cache: &Arc<ClusterCache>,
        registry: Arc<StatusRegistry>,
        host: &str,
    ) -> JoinSet<()> {
        let (cluster, options) = (
            Arc::new(cache.cluster.with_own_queue()),
            &cache.options.pods,
        );
        let namespace = cache.cluster.default_namespace();
        let [stored, state] = [STORE, STATE].map(|name| secret::object(namespace, name));
        let (supplied, webhook) = (
            options
                .serving_secret
                .as_ref()
                .map(|name| secret::object(namespace, name)),
            Kind::MUTATING.with_id(NAME),
        );
        let backend = state::InSecret::new(cluster.clone(), state.clone(), Metadata::default());
        let state_store = Arc::new(StateStore::new(&state.to_string(), Box::new(backend)));
        let source: Box<dyn Source> = match supplied.clone() {
            Some(secret) => Box::new(Supplier {
                cluster: cluster.clone(),
                secret,
            }),
            None => Box::new(BuiltIn {
                state_store: state_store.clone(),
                bridge: true,
            }),
        };
        let settings = Secret {
            object: stored.clone(),
            metadata: Metadata::default(),
            contents: Default::default(),
            touch_pods: false,
        };
        let store = Tap {
            store: InSecret(Arc::new(settings), cluster.clone()),
            serving: self.clone(),
            cache: cache.clone(),
        };
        let spec = spec(cache, host, &stored);
        let certificate = Certificate {
            id: STORE.into(),
            source,
            hook: None,
            trust: vec![Box::new(CaBundle {
                cluster: cluster.clone(),
                object: webhook.clone(),
                is_optional: true,
                opt_in: None,
            })],
            stores: vec![Box::new(store)],
            reloads: Vec::new(),
            escalations: Vec::new(),
            verify: vec![Box::new(Probe::new(
                spec.about.verify[0].clone(),
                cluster.clone(),
            ))],
            processes: Vec::new(),
            spec,
            state_store,
        };
        registry.admit(STORE, namespace, STORE);
        let ((engine, inbox), keys) = (
            engine::channel(),
            [
                certificate.key(),
                Key::Authority(certificate.state_store.name().clone()),
            ],
        );
        let watch = |object: Object| {
            let (cluster, engine, keys) = (cluster.clone(), engine.clone(), keys.clone());
            async move {
                cluster
                    .watch(&object, || {
                        keys.iter().for_each(|key| engine.wake(key.clone()))
                    })
                    .await
            }
        };
        let mut work: JoinSet<()> = [stored, state, webhook]
            .into_iter()
            .chain(supplied)
            .map(watch)
            .collect();
        work.spawn(
            Engine::new(Arc::new(System), registry, vec![certificate]).run(inbox, Until::Stopped),
        );
        work
    }
}

fn spec(cache: &ClusterCache, host: &str, stored: &Object) -> Spec {
    let (options, namespace) = (&cache.options.pods, stored.namespace.clone());
    let (names, is_own) = (
        vec![Name::Dns(host.into())],
        options.serving_secret.is_none(),
    );
    let service = Service {
        namespace: namespace.clone(),
        name: NAME.into(),
        port: Some("https".into()),
        hello: Default::default(),
    };
    let about = About {
        name: STORE.into(),
        owner: "controller".into(),
        source: if is_own { "ca" } else { "secret" }.into(),
        renewable: is_own,
        stores: vec![Place::Secret {
            namespace,
            name: STORE.into(),
            is_supplied: false,
        }],
        verify: vec![Target::Service(service)],
        ca: Policy {
            lifetime: None,
            settle: Some(options.serving_settle),
        },
        ..About::default()
    };
    let usages = Usages {
        server: true,
        client: false,
    };
    Spec {
        about,
        request: is_own.then(|| Request {
            subject: Subject::for_names(&names),
            names,
            usages,
            key_type: Default::default(),
            lifetime: DAY * 30,
        }),
        renewal: Renewal::default(),
        settle: options.serving_settle,
        has_hooks: false,
        reloads: Vec::new(),
        escalations: 0,
        verify_timeout: DEFAULT_VERIFY_TIMEOUT,
        poll: MINUTE,
    }
}

impl ResolvesServerCert for Serving {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        lock(&self.0).as_ref().map(|(key, _)| key.clone())
    }
}

/// Serves whatever whole set it sees in the store, and hands its roots on to the sidecars.
struct Tap {
    store: InSecret,
    serving: Arc<Serving>,
    cache: Arc<ClusterCache>,
}

#[async_trait]
impl Store for Tap {
    async fn observe(&self) -> Result<StoreState, Problem> {
        let held = self.store.observe().await?;
        if let StoreState {
            pair: Some(pair),
            bundle: Some(roots),
            damage: None,
            ..
        } = &held
        {
            *lock(&self.serving.0) = Some((
                Arc::new(net::certified(pair).map_err(Problem::internal)?),
                pair.window(roots).not_after,
            ));
            self.cache.set_serving_roots(pem::bundle(roots));
        }
        Ok(held)
    }

    async fn publish(
        &self,
        set: &CertSet,
        ca_version: Option<&CaVersion>,
        revision: &str,
    ) -> Result<Written, Problem> {
        self.store.publish(set, ca_version, revision).await
    }
}
