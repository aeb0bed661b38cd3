//! Other people's CAs, and a signer, in the in-memory world.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::authority::{Root, SourceId, SourceRef};
use certwheel_core::facts::{Issuing, Offer};
use certwheel_core::order::Answer;
use certwheel_core::pki::{Cert, Fingerprint, KeyType, PrivateKey};
use certwheel_core::record::Record;
use certwheel_core::time::{SECOND, SignedDuration, Timestamp, YEAR};

use super::world::{State, World};
use crate::engine::{
    Catalog, Certificate, Given, Issuer, KeySigner, Keys, Order, Reply, Source, Staged,
};
use crate::state::CA_DOCUMENT;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Named {
    BuiltIn,
    BuiltInWithSigner,
    /// One of [`Outsiders::cas`]. The first two sign at once, and the others are outside issuers.
    Given(usize),
}

pub const ALL: [Named; 6] = [
    Named::BuiltIn,
    Named::BuiltInWithSigner,
    Named::Given(0),
    Named::Given(1),
    Named::Given(LISTS_ROOTS),
    Named::Given(3),
];
/// The other outside issuer tells its root only with a leaf.
const LISTS_ROOTS: usize = 2;

#[derive(Default)]
pub struct Outsiders {
    /// The roots of each. The last one signs.
    pub cas: Vec<Vec<Root>>,
    pub keys: BTreeMap<String, PrivateKey>,
    pub signer: SignerIs,
    pub has_failed_to_sign: bool,
    /// How many signatures they were asked for, in each ten seconds.
    pub requests: BTreeMap<i64, usize>,
    pub has_destroyed_a_key_in_use: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum SignerIs {
    #[default]
    Well,
    Down,
    /// It signs with another key.
    Wrong,
}

fn new_key() -> PrivateKey {
    PrivateKey::generate(KeyType::default()).unwrap()
}

fn reference(settings: &str) -> SourceRef {
    SourceRef {
        id: SourceId::Given(Fingerprint::of(settings.as_bytes())),
        settings: settings.into(),
    }
}

impl Named {
    pub fn home(self) -> SourceId {
        match self {
            Self::BuiltIn | Self::BuiltInWithSigner => SourceId::BuiltIn,
            Self::Given(index) => reference(&index.to_string()).id,
        }
    }
}

impl World {
    /// Its old key is gone with that.
    pub fn give_new_root(&self, ca: usize) -> Cert {
        let root = Root::new(new_key(), YEAR, self.now().min(State::default().now())).unwrap();
        let mut state = self.state();
        let cas = &mut state.outsiders.cas;
        cas.resize_with(cas.len().max(ca + 1), Vec::new);
        cas[ca].push(root.clone());
        root.certificate
    }

    fn count_request(&self) {
        let mut state = self.state();
        let period = state.elapsed.as_secs() / 10;
        *state.outsiders.requests.entry(period).or_default() += 1;
    }

    pub fn keys(&self, named: Named) -> Keys {
        let signer: Arc<dyn KeySigner> = Arc::new(Signer(self.clone()));
        Keys {
            signer: (named == Named::BuiltInWithSigner)
                .then(|| Arc::new((reference("signer"), signer))),
            catalog: Some(Arc::new(self.clone())),
        }
    }

    /// With no bridge.
    pub fn name_source(&self, certificate: &mut Certificate, named: Named) {
        let mut staged = Staged::new(certificate.state_store.clone(), self.platform());
        staged.wants_bridge = false;
        staged.keys = self.keys(named);
        certificate.spec.about.ca.has_signer = named == Named::BuiltInWithSigner;
        staged.policy = certificate.spec.about.ca;
        if let Named::Given(index) = named {
            staged.given = Some(Box::new(Given {
                source: reference(&index.to_string()),
                issuer: Arc::new(TheirCa(self.clone(), index)),
                request: certificate.spec.request.clone().map(Arc::new),
            }));
        }
        certificate.source = Source::staged(staged);
    }
}

impl Catalog for World {
    fn issuer(&self, source: &SourceRef) -> Result<Arc<dyn Issuer>, Problem> {
        let index = source.settings.parse().map_err(Problem::internal)?;
        Ok(Arc::new(TheirCa(self.clone(), index)))
    }

    fn signer(&self, _: &SourceRef) -> Result<Arc<dyn KeySigner>, Problem> {
        Ok(Arc::new(Signer(self.clone())))
    }
}

struct TheirCa(World, usize);

impl TheirCa {
    /// The root that signs, and those that it tells of.
    async fn roots(&self) -> (Root, Vec<Cert>) {
        let all = self
            .0
            .call(|state| state.outsiders.cas[self.1].clone())
            .await;
        let told = if self.1 == LISTS_ROOTS {
            &all[..]
        } else {
            &all[all.len() - 1..]
        };
        let told = told.iter().map(|root| root.certificate.clone()).collect();
        (all[all.len() - 1].clone(), told)
    }
}

#[async_trait]
impl Issuer for TheirCa {
    async fn describe(&self, _: &Record, _: Timestamp) -> Result<Offer, Problem> {
        let (signing, roots) = self.roots().await;
        let id = Fingerprint::of(&self.1.to_be_bytes());
        Ok(match self.1 {
            ..LISTS_ROOTS => Offer::Signer(Box::new(signing.signing())),
            LISTS_ROOTS => Offer::Issuer(Issuing::new(id, roots)),
            _ => Offer::Issuer(Issuing::new(id, Vec::new())),
        })
    }

    fn patience(&self) -> SignedDuration {
        SECOND * 20
    }

    async fn submit(&self, order: Order<'_>) -> Result<Reply, Problem> {
        self.0.count_request();
        let (signing, roots) = self.roots().await;
        let leaf = signing
            .signer()
            .unwrap()
            .sign(order.csr, order.request, order.now)?;
        Ok(Reply::Issued(Answer {
            chain: vec![leaf],
            roots: if self.1 < LISTS_ROOTS {
                Vec::new()
            } else {
                roots
            },
        }))
    }
}

struct Signer(World);

impl Signer {
    async fn call<T>(&self, effect: impl FnOnce(&mut State) -> Option<T>) -> Result<T, Problem> {
        let unless_down = |state: &mut State| {
            (state.outsiders.signer != SignerIs::Down).then(|| effect(state))?
        };
        let outcome = self.0.call(unless_down).await;
        outcome.ok_or_else(|| Problem::new("the signer is down, or lacks the key", "mend it"))
    }
}

#[async_trait]
impl KeySigner for Signer {
    async fn create(&self, name: &str) -> Result<Vec<u8>, Problem> {
        self.call(|state| {
            let key = state
                .outsiders
                .keys
                .entry(name.into())
                .or_insert_with(new_key);
            Some(key.public_key().to_der())
        })
        .await
    }

    async fn sign(&self, name: &str, message: &[u8]) -> Result<Vec<u8>, Problem> {
        self.0.count_request();
        let signing = self.call(|state| match state.outsiders.signer {
            SignerIs::Wrong => new_key().sign(message).ok(),
            _ => state.outsiders.keys.get(name)?.sign(message).ok(),
        });
        let outcome = signing.await;
        let outsiders = &mut self.0.state().outsiders;
        outsiders.has_failed_to_sign |= outsiders.signer != SignerIs::Well;
        outcome
    }

    async fn destroy(&self, name: &str) -> Result<(), Problem> {
        self.call(|state| {
            let ca = state
                .documents
                .get(CA_DOCUMENT)
                .map_or(&[][..], Vec::as_slice);
            state.outsiders.has_destroyed_a_key_in_use |=
                String::from_utf8_lossy(ca).contains(name);
            state.outsiders.keys.remove(name);
            Some(())
        })
        .await
    }
}
