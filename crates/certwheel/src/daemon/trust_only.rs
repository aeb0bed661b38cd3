//! A sidecar that gives its pod only roots.
//!
//! The engine delivers sets, so the roots travel with a stand-in for the pair. That is signed by no
//! CA, and is written nowhere that the application sees.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::{Offer, Publication, StoreState, Written};
use certwheel_core::pki::{Cert, CertSet, Fingerprint, Pair, PrivateKey, Request};
use certwheel_core::pki::{make_self_signed_ca, pem};
use certwheel_core::record::Record;
use certwheel_core::spec::Place;
use certwheel_core::time::{Timestamp, YEAR};
use futures_util::future::BoxFuture;

use crate::engine::{Issuer, Processes, Source, Store, Supplier, Supply, Wake};
use crate::enroll::link::Link;
use crate::inject::folders;
use crate::issuer;
use crate::os::command::Paths;
use crate::os::files::{self, problem, read_pem};
use crate::settings::{Environment, Needs, Role, SourceSettings, StoreSettings};
use crate::store::files::Folder;

/// It is kept, so that a restart of the sidecar is no reason for a reload.
pub fn stand_in() -> Result<Pair, Problem> {
    let path: PathBuf = Path::new(folders::STATE).join("stand-in.pem");
    if let Ok(key) = read_pem(&path, pem::private_key) {
        return Pair::assemble(key, &read_pem(&path, pem::certificates)?);
    }
    let request = Request {
        subject: "CN=no certificate".parse()?,
        ..Request::new(Vec::new(), YEAR * 100)
    };
    let key: PrivateKey = PrivateKey::generate(request.key_type)?;
    let pair: Pair = make_self_signed_ca(key, &request, Timestamp::now())?;
    let text: String = pem::bundle(pair.chain()) + &pair.key().to_pem();
    files::replace(&path, &text, 0o600).map_err(|error| problem("write", &path, &error))?;
    Ok(pair)
}

pub struct RootsOfController {
    pub link: Arc<Link>,
    pub stand_in: Pair,
}

impl RootsOfController {
    fn controller(&self) -> issuer::controller::Settings {
        issuer::controller::Settings(self.link.clone())
    }
}

impl SourceSettings for RootsOfController {
    fn name(&self) -> &'static str {
        self.controller().name()
    }

    fn needs(&self) -> Needs {
        self.controller().needs()
    }

    fn build(self: Arc<Self>, _: Environment<'_>) -> Result<Source, Problem> {
        Ok(Source {
            coordinator: Some(self.link.clone()),
            supplier: Some(self),
            ..Source::default()
        })
    }

    fn role(&self) -> Role {
        Role::IsFollowed
    }

    fn processes(&self) -> Option<Box<dyn Processes>> {
        self.controller().processes()
    }
}

#[async_trait]
impl Supplier for RootsOfController {
    async fn read(&self, record: &Record, now: Timestamp) -> Result<Supply, Problem> {
        let offer: Offer = self.link.describe(record, now).await?;
        let bundle: Vec<Cert> = offer.roots().into();
        if bundle.is_empty() {
            return Err(Problem::new(
                "its Authority has shown no root yet",
                "it does with its first certificate",
            ));
        }
        Ok(Supply::Followed(CertSet {
            pair: self.stand_in.clone(),
            bundle,
        }))
    }

    fn watch(self: Arc<Self>, wake: Wake) -> Option<BoxFuture<'static, ()>> {
        self.link.clone().watch(wake)
    }
}

pub struct RootsFolder {
    pub folder: Arc<Folder>,
    pub stand_in: Pair,
}

impl StoreSettings for RootsFolder {
    fn needs(&self) -> Needs {
        self.folder.needs()
    }

    fn build(self: Arc<Self>, environment: Environment<'_>) -> Box<dyn Store> {
        let folder: Box<dyn Store> = self.folder.clone().build(environment);
        Box::new(WithStandIn(folder, self.stand_in.clone()))
    }

    fn place(&self) -> Place {
        self.folder.place()
    }

    fn identity(&self, machine: &[u8]) -> (String, Fingerprint) {
        self.folder.identity(machine)
    }

    fn paths(&self) -> Option<Paths> {
        self.folder.paths()
    }
}

struct WithStandIn(Box<dyn Store>, Pair);

#[async_trait]
impl Store for WithStandIn {
    async fn observe(&self) -> Result<StoreState, Problem> {
        let mut held: StoreState = self.0.observe().await?;
        held.pair = held.bundle.as_ref().map(|_| self.1.clone());
        Ok(held)
    }

    async fn publish(&self, publication: &Publication, revision: &str) -> Result<Written, Problem> {
        self.0.publish(publication, revision).await
    }
}
