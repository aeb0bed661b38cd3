//! The controller's own certificate. Every replica keeps it as `run` would, with no leader and no
//! pod, so neither an outage nor its own webhook can keep it from starting.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::authority::Policy;
use certwheel_core::facts::{Publication, StoreState, Written};
use certwheel_core::pki::{Fingerprint, Name, Request, Usages, pem};
use certwheel_core::spec::{Place, Service, Target};
use certwheel_core::time::{DAY, Timestamp};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::task::JoinSet;

use super::NAME;
use crate::cluster::secret::{self, Metadata};
use crate::cluster::{Cluster, Kind};
use crate::controller::cache::ClusterCache;
use crate::engine::{self, Certificate, Certificates, Limits, Scheduler, Store, System, Until};
use crate::issuer::ca::built_in;
use crate::lock::lock;
use crate::model::{CertificateBuilder, Description, Identity, Origin, watches};
use crate::report::registry::StatusRegistry;
use crate::settings::{Environment, Home, Needs, SourceSettings, StoreSettings};
use crate::store::secret::{InSecret, Secret};
use crate::trust::ca_bundle;
use crate::{net, supplier};

const OWNER: &str = "controller";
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
    ) -> Result<JoinSet<()>, Problem> {
        let cluster: Arc<Cluster> = Arc::new(cache.cluster.with_own_queue());
        let description: Description = self.description(cache, &cluster, host);
        let origin = Origin::of(OWNER, Fingerprint::of(b""));
        let mut builder = CertificateBuilder::without_state_folder(cluster.clone());
        // The record must tell the replicas of one Secret from those of another.
        let owner: String = match &cache.options.pods.serving_secret {
            Some(name) => format!("{OWNER} with Secret {name}"),
            None => OWNER.into(),
        };
        let identity = Identity {
            id: STORE.into(),
            owner,
            state_store: builder.state_store(description.home())?,
            generation: None,
        };
        let certificate = Certificate {
            gives_way: true,
            ..builder.build(&origin, &description, identity, None)?
        };
        registry.admit(STORE, cache.cluster.default_namespace(), STORE);
        let (handle, inbox) = engine::channel();
        let mut work: JoinSet<()> = watches::start(
            &cluster,
            &handle,
            [(&certificate, &description)].into_iter(),
        );
        let certificates = Arc::new(Certificates::new(Arc::new(System), registry, handle));
        certificates.replace(vec![certificate]);
        work.spawn(
            Scheduler::new(Arc::new(System), certificates, Limits::CONTROLLER)
                .run(inbox, Until::Stopped),
        );
        Ok(work)
    }

    fn description(
        self: &Arc<Self>,
        cache: &Arc<ClusterCache>,
        cluster: &Arc<Cluster>,
        host: &str,
    ) -> Description {
        let options = &cache.options.pods;
        let namespace: &str = cache.cluster.default_namespace();
        let home = Home::in_secret(secret::object(namespace, STATE));
        let source: Arc<dyn SourceSettings> = match &options.serving_secret {
            Some(name) => Arc::new(supplier::secret::Settings {
                secret: secret::object(namespace, name),
                touch_pods: false,
            }),
            None => Arc::new(built_in::Settings {
                policy: Policy {
                    settle: Some(options.serving_settle),
                    ..Policy::default()
                },
                ..Default::default()
            }),
        };
        let secret = Secret {
            object: secret::object(namespace, STORE),
            metadata: Metadata::default(),
            contents: Default::default(),
            touch_pods: false,
        };
        Description {
            request: options.serving_secret.is_none().then(|| request(host)),
            settle: Some(options.serving_settle),
            trust: vec![Arc::new(ca_bundle::Settings {
                object: Kind::MUTATING.with_id(NAME),
                is_optional: true,
                opt_in: None,
            })],
            store: vec![Arc::new(Tap {
                store: InSecret(Arc::new(secret), cluster.clone()),
                serving: self.clone(),
                cache: cache.clone(),
            })],
            verify: vec![Arc::new(Target::Service(Service {
                namespace: namespace.into(),
                name: NAME.into(),
                port: Some("https".into()),
                hello: Default::default(),
            }))],
            home: Some(home),
            ..Description::new(STORE, source)
        }
    }
}

fn request(host: &str) -> Request {
    let names: Vec<Name> = vec![Name::Dns(host.into())];
    Request {
        usages: Usages {
            server: true,
            client: false,
        },
        ..Request::new(names, DAY * 30)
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

impl StoreSettings for Tap {
    fn needs(&self) -> Needs {
        self.store.0.needs()
    }

    fn build(self: Arc<Self>, _: Environment<'_>) -> Box<dyn Store> {
        Box::new(self)
    }

    fn place(&self) -> Place {
        self.store.0.place()
    }

    fn identity(&self, machine: &[u8]) -> (String, Fingerprint) {
        self.store.0.identity(machine)
    }
}

#[async_trait]
impl Store for Arc<Tap> {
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

    async fn publish(&self, publication: &Publication, revision: &str) -> Result<Written, Problem> {
        self.store.publish(publication, revision).await
    }
}
