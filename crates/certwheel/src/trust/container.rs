//! A trust file that is not plain PEM. It is written back in its own format, which is the one
//! that its clients read.

use certwheel_core::Problem;
use certwheel_core::pki::pkcs12::{self, Protection, Truststore};
use certwheel_core::pki::{Cert, Fingerprint, pem, pkcs7};
use certwheel_core::text;

pub enum Container {
    Pkcs7 { roots: Vec<Cert>, is_pem: bool },
    Pkcs12(Truststore),
}

impl Container {
    /// `None` if the file is neither. One that is not there yet is PKCS#12 if it has a password.
    pub fn parse(bytes: &[u8], password: Option<&str>) -> Result<Option<Self>, Problem> {
        if bytes.len() <= pem::MAX_BYTES && pkcs12::is_pkcs12(bytes) {
            return Ok(Some(Self::Pkcs12(Truststore::open(bytes, password)?)));
        }
        if let Some(password) = password.filter(|_| bytes.is_empty()) {
            let protection = Protection {
                password: password.into(),
                is_legacy: false,
            };
            return Ok(Some(Self::Pkcs12(Truststore::of(&[], &protection)?)));
        }
        let blocks: Vec<pem::Block> = pem::blocks(&text::decode(bytes)).unwrap_or_default();
        let is_pem: bool = matches!(&blocks[..], [only] if only.pkcs7().is_some());
        if !is_pem && !pkcs7::is_pkcs7(bytes) {
            return Ok(None);
        }
        let roots: Vec<Cert> = pem::certificates(bytes)?;
        Ok(Some(Self::Pkcs7 { roots, is_pem }))
    }

    pub fn roots(&self) -> Vec<Fingerprint> {
        match self {
            Self::Pkcs7 { roots, .. } => roots.iter().map(Cert::fingerprint).collect(),
            Self::Pkcs12(store) => store.roots(),
        }
    }

    /// Every other root stays.
    pub fn changed(self, add: &[Cert], drop: &[Fingerprint]) -> Result<Vec<u8>, Problem> {
        let held: Vec<Fingerprint> = self.roots();
        let new = add.iter().filter(|it| !held.contains(&it.fingerprint()));
        match self {
            Self::Pkcs7 { mut roots, is_pem } => {
                roots.retain(|root| !drop.contains(&root.fingerprint()));
                roots.extend(new.cloned());
                let der: Vec<u8> = pkcs7::encode(&roots);
                if is_pem {
                    return Ok(pem::encode(pkcs7::LABEL, &der).into());
                }
                Ok(der)
            }
            Self::Pkcs12(mut store) => {
                store.remove(drop);
                for root in new {
                    store.add(root)?;
                }
                store.encode()
            }
        }
    }
}
