//! One file with certificates, a key or both. No key is kept.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use certwheel_core::pki::{Cert, Fingerprint, Name, pem, unlock};
use certwheel_core::text::decode;
use certwheel_core::{Problem, ProblemKind};

use crate::os::files::read_pem;

const END_OF_LABEL: &[u8] = b"CERTIFICATE-----";

pub struct File {
    pub path: PathBuf,
    pub certificates: Vec<Cert>,
    /// The certificate that is no CA's.
    pub leaf: Option<Cert>,
    pub key: Key,
    /// Its certificates are in the one form that most servers read.
    pub is_pem: bool,
    /// A server's settings name it.
    pub is_named: bool,
    /// An RSA key is slow to read, so each is read only when it is asked for.
    key_fingerprint: OnceLock<Option<Fingerprint>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Key {
    None,
    Plain,
    Encrypted,
}

impl File {
    /// It is an error to hold neither a certificate nor a key.
    pub fn parse(path: &Path, bytes: &[u8], is_named: bool) -> Result<Self, Problem> {
        let plain = unlock(bytes, None)?;
        let blocks: Vec<pem::Block> = pem::blocks(&decode(&plain))?;
        let key: Key = match blocks.iter().find(|block| block.is_key()) {
            Some(block) if block.is_encrypted() => Key::Encrypted,
            Some(_) => Key::Plain,
            None if !blocks.is_empty() => Key::None,
            None => match pem::private_key(&plain) {
                Ok(_) => Key::Plain,
                Err(problem) if problem.kind == ProblemKind::NeedsPassword => Key::Encrypted,
                Err(_) => Key::None,
            },
        };
        let has_only_key =
            || key != Key::None && blocks.iter().all(|it| it.certificate().is_none());
        let certificates: Vec<Cert> = match pem::certificates(&plain) {
            Err(_) if has_only_key() => Vec::new(),
            outcome => outcome?,
        };
        // `openssl req -x509` marks a server's own certificate as a CA.
        let is_host = |name: &Name| matches!(name, Name::Dns(_) | Name::Ip(_));
        let has_host = |cert: &Cert| cert.names().iter().any(is_host);
        let is_own = |cert: &Cert| match certificates.as_slice() {
            [_] => key != Key::None || has_host(cert),
            [first, ..] => cert == first && has_host(cert) && !cert.is_self_signed(),
            [] => false,
        };
        let mut all = certificates.iter();
        Ok(Self {
            path: path.into(),
            leaf: all.find(|cert| !cert.may_sign() || is_own(cert)).cloned(),
            certificates,
            key,
            is_pem: bytes
                .windows(END_OF_LABEL.len())
                .any(|it| it == END_OF_LABEL),
            is_named,
            key_fingerprint: OnceLock::new(),
        })
    }

    pub fn holds(&self, cert: &Cert) -> bool {
        self.certificates.first() == Some(cert) || self.leaf.as_ref() == Some(cert)
    }

    pub fn has_only_roots(&self) -> bool {
        self.leaf.is_none() && self.certificates.iter().all(Cert::is_self_signed)
    }

    /// `None` unless it holds a key that certwheel can use.
    pub fn key_fingerprint(&self) -> Option<Fingerprint> {
        if self.key != Key::Plain {
            return None;
        }
        let read = || {
            read_pem(&self.path, pem::private_key)
                .ok()
                .map(|key| key.fingerprint())
        };
        *self.key_fingerprint.get_or_init(read)
    }

    /// Its mode, if that and every folder on the way let any user read it.
    pub fn open_mode(&self) -> Option<u32> {
        let mode: u32 = self.path.metadata().ok()?.mode() & 0o777;
        let lets_in = |folder: &Path| folder.metadata().is_ok_and(|it| it.mode() & 0o001 != 0);
        let is_reached = || {
            let real = self.path.canonicalize();
            real.is_ok_and(|real| real.ancestors().skip(1).all(lets_in))
        };
        (mode & 0o004 != 0 && is_reached()).then_some(mode)
    }
}
