//! What every kind is made of. A kind's settings read their own keys, say what they need, and
//! build the kind for the engine.

pub mod common;
mod input;
mod needs;
pub mod node;
pub mod pair;
mod reader;
mod schema;

use std::any::Any;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::authority::{Policy, SourceId};
use certwheel_core::pki::{Fingerprint, Name, Request};
use certwheel_core::spec::{Place, Repeat, Target};
use certwheel_core::time::{MINUTE, SignedDuration};

pub use self::input::Input;
pub use self::needs::{Home, Needs, Output};
pub use self::pair::pair_in_secret;
pub use self::reader::{Fields, Reader, Setting};
pub use self::schema::{Key, Schema, Shape};
use crate::cluster::kubeconfig::Credential;
use crate::cluster::{Cached, Cluster, Object};
use crate::engine::{Issuer, KeySigner, Processes, Reload, Source, Store, Trust, Verify};
use crate::os::command::{Context, Paths, Program};
use crate::state::StateStore;

/// One entry of a stage's list of kinds.
pub struct Kind<S: ?Sized> {
    /// Its key in a config.
    pub name: &'static str,
    /// It notes each fault, and gives `None` if it cannot go on.
    pub read: fn(Setting<'_>) -> Option<Arc<S>>,
    /// For an issuer that an Authority may use: the keys, from which its CRD is made.
    pub schema: Option<Schema>,
}

impl<S: ?Sized> Kind<S> {
    pub const fn new(name: &'static str, read: fn(Setting<'_>) -> Option<Arc<S>>) -> Self {
        Self {
            name,
            read,
            schema: None,
        }
    }

    pub const fn with_schema(self, schema: Schema) -> Self {
        Self {
            schema: Some(schema),
            ..self
        }
    }
}

/// Who wrote a description. That decides the words of a fix, and what may be asked for.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Config,
    /// A pod's annotations, with the pod's address.
    Pod(Option<IpAddr>),
    /// A tenant's object, which the controller acts on.
    Tenant,
}

/// What a kind is built with.
#[derive(Clone, Copy)]
pub struct Environment<'a> {
    /// Of the certificate's record.
    pub id: &'a str,
    pub mode: Mode,
    pub cluster: &'a Arc<Cluster>,
    pub commands: &'a Arc<Context>,
    pub state_store: &'a Arc<StateStore>,
    /// An error only for a kind that needs it.
    pub state_folder: &'a Result<PathBuf, Problem>,
    pub request: Option<&'a Request>,
    pub authority: Option<&'a Arc<ForAuthority>>,
}

/// Gives a Secret of the controller's own namespace by its name.
pub type OwnSecrets = dyn Fn(&str) -> Arc<Cached> + Send + Sync;

/// What the source of an Authority or a hub is built with.
pub struct ForAuthority {
    /// `None` for a hub, whose settings are a config's.
    pub own_secrets: Option<Box<OwnSecrets>>,
    /// Those that it last had from its issuer. A certificate has them in its record.
    pub known_roots: Vec<Fingerprint>,
    pub policy: Policy,
    /// No leader has reported on its CA yet.
    pub is_unchecked: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// certwheel makes the key, and says what the leaf holds.
    Issues,
    /// It makes a pair when it is asked.
    SuppliesOnRequest,
    /// Someone else renews its pair.
    IsFollowed,
}

/// An error says why the source has none.
pub type Rehearsal = Result<Arc<dyn Issuer>, Problem>;

pub trait SourceSettings: Send + Sync {
    /// As `status` shows it.
    fn name(&self) -> &'static str;
    fn needs(&self) -> Needs;
    fn build(self: Arc<Self>, environment: Environment<'_>) -> Result<Source, Problem>;

    fn role(&self) -> Role {
        Role::Issues
    }

    /// Set for a source that is rotated in stages.
    fn ca(&self) -> Option<SourceId> {
        None
    }

    fn policy(&self) -> Policy {
        Policy::default()
    }

    /// For the built-in CA: where it is kept.
    fn built_in(&self) -> Option<Home> {
        None
    }

    /// Where its records must be, if they cannot follow from the other kinds.
    fn home(&self) -> Option<Home> {
        self.built_in()
    }

    /// Where an application can read the pair even with no store.
    fn supplied(&self) -> Option<Supplied> {
        None
    }

    /// The kubeconfig that it renews, which is then the only store.
    fn credential(&self) -> Option<&Arc<Credential>> {
        None
    }

    /// The shortest `lifetime` that it takes, and why.
    fn shortest_lifetime(&self) -> Option<(SignedDuration, &'static str)> {
        None
    }

    /// Whether its roots are known before it has issued anything.
    fn tells_roots(&self) -> bool {
        true
    }

    /// Its CA alone decides the subject and the lifetime, and a leaf is for a server.
    fn signs_only_names(&self) -> bool {
        false
    }

    /// Whether it answers at once. A request that waits is known by its key, so needs a new one.
    fn may_reuse_key(&self) -> bool {
        false
    }

    /// Refuses those that it could never get a leaf for.
    fn check_names(&self, _names: &[Name]) -> Result<(), Problem> {
        Ok(())
    }

    /// For `check --online`: an issuer like it whose orders do not count, and which stores nothing.
    fn rehearsal(&self) -> Option<Rehearsal> {
        None
    }

    /// The longest time between two looks at it.
    fn poll(&self) -> SignedDuration {
        MINUTE
    }

    /// Its way to see when the application started.
    fn processes(&self) -> Option<Box<dyn Processes>> {
        None
    }
}

pub enum Supplied {
    Files(Paths),
    Secret { secret: Object, touch_pods: bool },
}

pub trait SignerSettings: Send + Sync {
    /// The same for all settings that reach the same keys.
    fn id(&self) -> Fingerprint;
    fn needs(&self) -> Needs;
    fn build(self: Arc<Self>) -> Arc<dyn KeySigner>;
}

pub trait TrustSettings: Send + Sync {
    fn needs(&self) -> Needs;
    fn build(self: Arc<Self>, environment: Environment<'_>) -> Box<dyn Trust>;
}

pub trait StoreSettings: Any + Send + Sync {
    fn needs(&self) -> Needs;
    fn build(self: Arc<Self>, environment: Environment<'_>) -> Box<dyn Store>;
    /// As the record has it.
    fn place(&self) -> Place;

    /// A label and a digest, which name the certificate's record and so must never change.
    /// `machine` is this machine's name where others share the record's place, and else empty.
    fn identity(&self, machine: &[u8]) -> (String, Fingerprint);

    /// The same store, for a folder that another store of the config writes to as well.
    fn beside_others(&self) -> Option<Arc<dyn StoreSettings>> {
        None
    }

    /// Where a command finds the files.
    fn paths(&self) -> Option<Paths> {
        None
    }
}

pub trait ReloadSettings: Send + Sync {
    /// The same for two that do the same. Records hold a digest of it, so it must not change.
    fn identity(&self) -> String;
    fn needs(&self) -> Needs;
    fn build(self: Arc<Self>, environment: Environment<'_>) -> Box<dyn Reload>;

    /// Whether one run does for all the certificates that have it.
    fn sharing(&self) -> Sharing {
        Sharing::Never
    }

    /// Whether it is harmless to repeat while an old leaf is served or a root is refused.
    fn repeat(&self) -> Repeat {
        Repeat::Never
    }

    /// Its way to see when the application started.
    fn processes(&self) -> Option<Box<dyn Processes>> {
        None
    }
}

pub enum Sharing {
    Never,
    Always,
    /// Unless it reads the variables that tell it of one certificate.
    Command(Program),
}

pub trait VerifySettings: Send + Sync {
    fn needs(&self) -> Needs;
    fn build(self: Arc<Self>, environment: Environment<'_>) -> Box<dyn Verify>;
    /// As the record has it.
    fn target(&self) -> Target;
}
