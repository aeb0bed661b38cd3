//! The keys of the built-in CA: in its state, or with a signer that never gives them out.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::authority::{Authority, Policy, RemoteKey, Root, SourceRef};
use certwheel_core::pki::{Cert, Draft, Fingerprint, KeyType, PrivateKey, PublicKey, Unsigned};
use certwheel_core::time::Timestamp;

use crate::engine::{Issuer, Platform};
use crate::state::{Reservation, Revision, StateStore};

/// It holds ECDSA P-256 keys, under names that certwheel chooses.
#[async_trait]
pub trait KeySigner: Send + Sync {
    /// Makes the key unless it exists, and gives its SubjectPublicKeyInfo.
    async fn create(&self, name: &str) -> Result<Vec<u8>, Problem>;
    /// Hashes a TBSCertificate with SHA-256, and gives the signature in DER.
    async fn sign(&self, name: &str, message: &[u8]) -> Result<Vec<u8>, Problem>;
    /// It also succeeds if the key is gone.
    async fn destroy(&self, name: &str) -> Result<(), Problem>;
    /// Called about once a minute, since signatures may be further apart than a login lasts.
    async fn keep_alive(&self) {}
}

/// Builds a kind from settings that were stored, and that the config may have no more.
pub trait Catalog: Send + Sync {
    fn issuer(&self, source: &SourceRef) -> Result<Arc<dyn Issuer>, Problem>;
    fn signer(&self, signer: &SourceRef) -> Result<Arc<dyn KeySigner>, Problem>;
}

/// With the settings that it was built from.
pub type NamedSigner = (SourceRef, Arc<dyn KeySigner>);

/// The default reaches no signer, as in a command that has no config.
#[derive(Clone, Default)]
pub struct Keys {
    /// It holds the next root's key.
    pub signer: Option<Arc<NamedSigner>>,
    pub catalog: Option<Arc<dyn Catalog>>,
}

impl Keys {
    /// Whether it can make the next root as the consumers want it, and its bridge.
    pub(super) fn can_rotate(&self, authority: &Authority, policy: Policy) -> bool {
        let reaches_old_key: bool = authority.current.key.is_some() || self.catalog.is_some();
        reaches_old_key && (self.signer.is_some() || !policy.has_signer)
    }

    /// Makes a root, and stores the CA that `place` makes of it, unless a rival was first.
    pub async fn with_new_root(
        &self,
        state_store: &StateStore,
        platform: &dyn Platform,
        policy: Policy,
        expected: Option<&Revision>,
        place: impl AsyncFnOnce(Root) -> Result<Authority, Problem>,
    ) -> Result<bool, Problem> {
        let Some((reference, signer)) = self.signer.as_deref() else {
            let key: PrivateKey = platform.generate_key(KeyType::default()).await?;
            let root: Root = Root::new(key, policy.lifetime(), platform.now())?;
            return state_store
                .swap_authority(&place(root).await?, expected)
                .await;
        };
        // Else every certificate of a config would have a key made, and all but one destroyed.
        let _turn = state_store.turn_to_make_a_key().await;
        state_store.refresh().await?;
        if state_store
            .authority()
            .await?
            .map(|(_, found)| found)
            .as_ref()
            != expected
        {
            return Ok(false);
        }
        let unique: PrivateKey = platform.generate_key(KeyType::default()).await?;
        let name: String = format!(
            "certwheel-{}",
            Fingerprint::of(&unique.public_key().to_der()).short()
        );
        let reserved: Reservation = state_store
            .reserve_key(name, reference, platform.now())
            .await?;
        let made = async {
            let public: PublicKey = PublicKey::p256(&signer.create(&reserved.key.name).await?)?;
            let draft: Draft<'_> = Draft::root(&public, policy.lifetime(), platform.now())?;
            let certificate: Cert = self
                .sign_with(&reserved.key, draft.lay_out(&public)?)
                .await?;
            place(Root::remote(certificate, reserved.key.clone())).await
        };
        match made.await {
            // After that, someone else may be destroying the key.
            Ok(_) if platform.now() >= reserved.until => Ok(false),
            Ok(authority) if state_store.swap_authority(&authority, expected).await? => {
                self.sweep(state_store, &authority, platform.now())
                    .await
                    .ok();
                Ok(true)
            }
            Ok(_) => state_store.doom_key(&reserved.key).await.map(|()| false),
            Err(problem) => {
                state_store
                    .release_key(&reserved.key, platform.now())
                    .await?;
                Err(problem)
            }
        }
    }

    pub(super) async fn sign(&self, root: &Root, draft: Draft<'_>) -> Result<Cert, Problem> {
        match (&root.key, &root.remote_key) {
            (Some(key), _) => draft.sign(key),
            (None, Some(key)) => {
                let public: PublicKey = PublicKey::p256(&root.certificate.public_key_der())?;
                self.sign_with(key, draft.lay_out(&public)?).await
            }
            (None, None) => Err(Problem::internal("this root has no key")),
        }
    }

    /// Empty where no bridge would work.
    pub(super) async fn bridge(
        &self,
        root: &Root,
        next: &Cert,
        depth: u8,
        now: Timestamp,
    ) -> Result<Vec<Cert>, Problem> {
        match Draft::bridge(next, depth, std::slice::from_ref(&root.certificate), now) {
            Some(draft) => Ok(vec![self.sign(root, draft).await?]),
            None => Ok(Vec::new()),
        }
    }

    /// Destroys each key that the stored `authority` has retired, or that never came to be used.
    pub(super) async fn sweep(
        &self,
        state_store: &StateStore,
        authority: &Authority,
        now: Timestamp,
    ) -> Result<(), Problem> {
        let may_have_keys: bool = self.signer.is_some() || authority.generation > 0;
        if !may_have_keys || self.catalog.is_none() {
            return Ok(());
        }
        if let Some((_, signer)) = self.signer.as_deref() {
            signer.keep_alive().await;
        }
        let mut outcome: Result<(), Problem> = Ok(());
        for key in state_store.doomed_keys(authority, now).await? {
            let destroy = async {
                self.signer_of(&key)?.destroy(&key.name).await?;
                state_store.forget_key(&key).await
            };
            let at = |problem: Problem| {
                problem.at(format!("the retired key {} is not destroyed yet", key.name))
            };
            outcome = outcome.and(destroy.await.map_err(at));
        }
        outcome
    }

    async fn sign_with(&self, key: &RemoteKey, unsigned: Unsigned) -> Result<Cert, Problem> {
        let signer: Arc<dyn KeySigner> = self.signer_of(key)?;
        unsigned.with_signature(&signer.sign(&key.name, unsigned.bytes()).await?)
    }

    /// The config's own settings for that signer are newer than the stored ones.
    fn signer_of(&self, key: &RemoteKey) -> Result<Arc<dyn KeySigner>, Problem> {
        match (self.signer.as_deref(), &self.catalog) {
            (Some((reference, signer)), _) if reference.id == key.signer.id => Ok(signer.clone()),
            (_, Some(catalog)) => catalog.signer(&key.signer),
            (_, None) => Err(Problem::internal("no signer can be reached from here")),
        }
    }
}
