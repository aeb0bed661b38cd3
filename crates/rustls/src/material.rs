//! Reading the files, and keeping the last good pair and roots.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::SystemTime;

use certwheel_core::Problem;
use certwheel_core::pki::{Cert, Fingerprint, Pair, fingerprints, pem};
use certwheel_core::time::Timestamp;
use rustls::RootCertStore;
use rustls::client::WebPkiServerVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::CertifiedKey;

use crate::{Error, Files, Status};

/// What handshakes use. They take a read lock and clone a pointer, and never touch a file.
#[derive(Debug)]
pub struct Shared {
    pub files: Files,
    pub provider: Arc<CryptoProvider>,
    key: RwLock<Option<Arc<CertifiedKey>>>,
    verifiers: RwLock<Option<Verifiers>>,
    progress: Mutex<Progress>,
}

#[derive(Clone, Debug)]
pub struct Verifiers {
    pub of_servers: Arc<WebPkiServerVerifier>,
    pub of_clients: Arc<dyn ClientCertVerifier>,
}

#[derive(Debug, Default)]
struct Progress {
    status: Status,
    chain: Vec<Cert>,
    roots: Vec<Fingerprint>,
}

impl Shared {
    pub fn load(files: Files, provider: Arc<CryptoProvider>) -> Result<Self, Error> {
        let shared = Self {
            files,
            provider,
            key: RwLock::default(),
            verifiers: RwLock::default(),
            progress: Mutex::default(),
        };
        shared.refresh();
        let mut progress = shared
            .progress
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        progress.status.present_error.take().map_or(Ok(()), Err)?;
        progress.status.reloads = 0;
        drop(progress);
        Ok(shared)
    }

    pub fn key(&self) -> Option<Arc<CertifiedKey>> {
        self.key
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    pub fn verifiers(&self) -> Option<Verifiers> {
        self.verifiers
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    pub fn status(&self) -> Status {
        self.progress
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .status
            .clone()
    }

    /// The pair and the roots are taken or refused apart, so that a bad one holds up only itself.
    pub fn refresh(&self) {
        let roots = self
            .files
            .roots
            .as_deref()
            .map(|path| read(path, pem::certificates))
            .transpose();
        let known_roots: &[Cert] = roots
            .as_ref()
            .ok()
            .and_then(Option::as_deref)
            .unwrap_or_default();
        // A swap between the reads of certificate and key is no fault.
        let pair = self
            .read_pair(known_roots)
            .or_else(|_| self.read_pair(known_roots));
        let mut progress = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        let took_roots = roots.and_then(|roots| {
            roots.map_or(Ok(false), |roots| self.take_roots(&roots, &mut progress))
        });
        let took_pair = pair.and_then(|pair| {
            pair.map_or(Ok(false), |(pair, end)| {
                self.take_pair(&pair, end, &mut progress)
            })
        });
        let status = &mut progress.status;
        status.reloads += u64::from(took_roots == Ok(true) || took_pair == Ok(true));
        let error = took_pair.and(took_roots).err().map(Error);
        status.errors += u64::from(error.is_some() && error != status.present_error);
        status.present_error = error;
    }

    fn read_pair(&self, roots: &[Cert]) -> Result<Option<(Pair, Timestamp)>, Problem> {
        let Some((cert, key)) = &self.files.pair else {
            return Ok(None);
        };
        let chain: Vec<Cert> = read(cert, pem::certificates)?;
        let private_key = read(key, pem::private_key)?;
        let pair = Pair::assemble(private_key, &chain)
            .map_err(|problem| problem.at(format!("{} and {}", cert.display(), key.display())))?;
        // The roots are those of the peers, so they need not be this chain's own. Then its last
        // certificate may be a cross-signed one that has ended, and only the leaf can be judged.
        let judged = if pair.root(roots).is_some() {
            pair.clone()
        } else {
            pair.with_issuers(&[])
        };
        let now = Timestamp::try_from(SystemTime::now()).map_err(Problem::internal)?;
        judged
            .check_valid(roots, now)
            .map_err(|problem| problem.at(cert.display()))?;
        let issuers_end = pair
            .chain()
            .iter()
            .map(Cert::not_after)
            .filter(|end| *end > now && pair.root(roots).is_none())
            .min();
        let end = judged
            .window(roots)
            .not_after
            .min(issuers_end.unwrap_or(Timestamp::MAX));
        Ok(Some((pair, end)))
    }

    fn take_pair(
        &self,
        pair: &Pair,
        end: Timestamp,
        progress: &mut Progress,
    ) -> Result<bool, Problem> {
        if progress.chain == pair.chain() {
            // Other roots can give the same chain another end.
            progress.status.not_after = Some(end.into());
            return Ok(false);
        }
        let unusable = |error| {
            Problem::new(
                format!(
                    "the crypto provider cannot use the key of {}: {error}",
                    pair.leaf().title()
                ),
                "use another key type",
            )
        };
        let key = self
            .provider
            .key_provider
            .load_private_key(PrivatePkcs8KeyDer::from(pair.key().pkcs8().to_vec()).into())
            .map_err(unusable)?;
        let chain = pair
            .chain()
            .iter()
            .map(|cert| cert.der().to_vec().into())
            .collect();
        *self.key.write().unwrap_or_else(PoisonError::into_inner) =
            Some(Arc::new(CertifiedKey::new(chain, key)));
        progress.chain = pair.chain().to_vec();
        progress.status.not_after = Some(end.into());
        Ok(true)
    }

    fn take_roots(&self, roots: &[Cert], progress: &mut Progress) -> Result<bool, Problem> {
        if progress.roots == fingerprints(roots) {
            return Ok(false);
        }
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().map(|root| root.der().into()));
        let store: Arc<RootCertStore> = Arc::new(store);
        let place = self
            .files
            .roots
            .as_deref()
            .unwrap_or(Path::new(""))
            .display();
        let unusable = |error| {
            Problem::new(
                format!("{place}: its roots cannot be used: {error}"),
                "give a bundle of CA certificates",
            )
        };
        let of_servers =
            WebPkiServerVerifier::builder_with_provider(store.clone(), self.provider.clone())
                .build()
                .map_err(unusable)?;
        let of_clients = WebPkiClientVerifier::builder_with_provider(store, self.provider.clone())
            .build()
            .map_err(unusable)?;
        *self
            .verifiers
            .write()
            .unwrap_or_else(PoisonError::into_inner) = Some(Verifiers {
            of_servers,
            of_clients,
        });
        progress.roots = fingerprints(roots);
        Ok(true)
    }
}

fn read<T>(path: &Path, parse: fn(&[u8]) -> Result<T, Problem>) -> Result<T, Problem> {
    let mut bytes: Vec<u8> = Vec::new();
    let read = fs::metadata(path).and_then(|metadata| match metadata.is_file() {
        true => File::open(path)?
            .take(pem::MAX_BYTES as u64 + 1)
            .read_to_end(&mut bytes),
        false => Err(std::io::Error::other("it is not a regular file")),
    });
    let unreadable = |error| {
        Problem::new(
            format!("it cannot be read: {error}"),
            "check the path and its permissions",
        )
    };
    read.map_err(unreadable)
        .and_then(|_| parse(&bytes))
        .map_err(|problem| problem.at(path.display()))
}
