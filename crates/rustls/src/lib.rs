#![doc = include_str!("../README.md")]
#![deny(missing_docs)]

mod error;
mod follow;
mod material;
mod tls;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustls::crypto::CryptoProvider;
use rustls::{ClientConfig, ServerConfig};

pub use self::error::Error;
use self::follow::Follower;
use self::material::Shared;

/// The files to follow. [`watch`](Self::watch) reads them and starts following.
#[derive(Clone, Debug)]
pub struct Files {
    pair: Option<(PathBuf, PathBuf)>,
    roots: Option<PathBuf>,
    poll: Duration,
}

impl Files {
    const NONE: Self = Self {
        pair: None,
        roots: None,
        poll: Duration::from_secs(5),
    };

    /// `tls.crt`, `tls.key` and `ca.crt` in a folder, as certwheel and cert-manager name them.
    /// `ca.crt` is followed if it is there now.
    pub fn dir(folder: impl AsRef<Path>) -> Self {
        let folder = folder.as_ref();
        let roots = Some(folder.join("ca.crt"))
            .filter(|path| path.metadata().is_ok_and(|file| file.len() > 0));
        Self {
            roots,
            ..Self::pair(folder.join("tls.crt"), folder.join("tls.key"))
        }
    }

    /// A certificate chain and its key. They may be one file.
    pub fn pair(cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self {
            pair: Some((cert.into(), key.into())),
            ..Self::NONE
        }
    }

    /// A trust bundle alone, for a client that shows no certificate.
    pub fn roots(bundle: impl Into<PathBuf>) -> Self {
        Self::NONE.with_roots(bundle)
    }

    /// The trust bundle that peers are checked against.
    #[must_use]
    pub fn with_roots(self, bundle: impl Into<PathBuf>) -> Self {
        Self {
            roots: Some(bundle.into()),
            ..self
        }
    }

    /// How often the files are read even though no change was reported, for file systems that
    /// report none. The default is five seconds.
    #[must_use]
    pub fn with_poll_interval(self, interval: Duration) -> Self {
        Self {
            poll: interval,
            ..self
        }
    }

    /// Reads the files, and follows them from a thread of its own for as long as the [`Reloader`]
    /// or a config made from it lives. No async runtime is needed.
    ///
    /// # Errors
    /// If a file is missing or unusable now. Later faults show in [`Reloader::status`].
    pub fn watch(self, provider: impl Into<Arc<CryptoProvider>>) -> Result<Reloader, Error> {
        Follower::start(self, provider.into()).map(|follower| Reloader(Arc::new(follower)))
    }
}

/// Makes rustls configs that always use the last good content of some [`Files`]. Clones share it.
#[derive(Clone, Debug)]
pub struct Reloader(Arc<Follower>);

/// How following the files has gone.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Status {
    /// How often a new pair or new roots were taken, not counting the first read.
    pub reloads: u64,
    /// How often changed files were refused.
    pub errors: u64,
    /// Why the files are refused now. Meanwhile the last good ones stay in use.
    pub present_error: Option<Error>,
    /// When the certificate in use ends, or its chain if that is sooner.
    pub not_after: Option<SystemTime>,
}

impl Reloader {
    /// A server that shows the certificate and asks clients for none.
    ///
    /// # Errors
    /// If the [`Files`] name no pair.
    pub fn server_config(&self) -> Result<ServerConfig, Error> {
        tls::server(self, false)
    }

    /// A server that also demands a client certificate under the roots. Session resumption is off,
    /// because a resumed session skips that check and would outlive a dropped root.
    ///
    /// # Errors
    /// If the [`Files`] name no pair or no roots.
    pub fn mutual_server_config(&self) -> Result<ServerConfig, Error> {
        tls::server(self, true)
    }

    /// A client that checks servers against the roots, and shows the certificate, if there is one,
    /// to a server that asks. Session resumption is off, as in [`Self::mutual_server_config`].
    ///
    /// # Errors
    /// If the [`Files`] name no roots.
    pub fn client_config(&self) -> Result<ClientConfig, Error> {
        tls::client(self)
    }

    /// Counts, the present fault and the expiry, for metrics and health checks.
    pub fn status(&self) -> Status {
        self.shared().status()
    }

    fn shared(&self) -> &Shared {
        &self.0.shared
    }
}
