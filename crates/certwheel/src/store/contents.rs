//! The files that a set is stored as, and whether they are still as they were written.

use std::borrow::Cow;
use std::collections::BTreeMap;

use certwheel_core::Problem;
use certwheel_core::facts::{Publication, StoreState};
use certwheel_core::pki::{Cert, Fingerprint, Pair, PrivateKey, pem};

use super::stamp::{STAMP_VERSION, Stamp};
use super::{Password, Pkcs12, spares};
use crate::cluster::Cluster;

const KEY_DER: &str = "key.der";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contents {
    pub names: FileNames,
    pub combined: bool,
    /// The leaf and its issuers, each in a file of its own.
    pub split: bool,
    pub pkcs12: Option<Pkcs12>,
    /// The key as PKCS#1 or SEC1, in place of PKCS#8.
    pub pkcs1: bool,
    /// The key once more, in DER.
    pub der: bool,
    /// In the combined file.
    pub key_first: bool,
    /// Only the roots are written.
    pub is_trust_only: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FileNames {
    pub cert: Cow<'static, str>,
    pub key: Cow<'static, str>,
    pub ca: Cow<'static, str>,
    pub combined: Cow<'static, str>,
    pub leaf: Cow<'static, str>,
    pub chain: Cow<'static, str>,
    pub keystore: Cow<'static, str>,
    pub truststore: Cow<'static, str>,
}

impl Default for FileNames {
    fn default() -> Self {
        Self {
            cert: "tls.crt".into(),
            key: "tls.key".into(),
            ca: "ca.crt".into(),
            combined: "tls-combined.pem".into(),
            leaf: "leaf.crt".into(),
            chain: "chain.crt".into(),
            keystore: "keystore.p12".into(),
            truststore: "truststore.p12".into(),
        }
    }
}

/// Files by name.
pub(super) type Rendered = BTreeMap<String, Vec<u8>>;

impl Contents {
    /// Each file that may be written, and whether it holds the key.
    pub fn files(&self) -> impl Iterator<Item = (&str, bool)> {
        let FileNames {
            cert,
            key,
            ca,
            combined,
            leaf,
            chain,
            keystore,
            truststore,
        } = &self.names;
        let p12 = self.pkcs12.is_some();
        let has_pair: bool = !self.is_trust_only;
        [
            (&**cert, false, has_pair),
            (key, true, has_pair),
            (ca, false, true),
            (combined, true, self.combined),
            (keystore, true, p12 && has_pair),
            (truststore, false, p12),
            (leaf, false, self.split),
            (chain, false, self.split),
            (KEY_DER, true, self.der),
        ]
        .into_iter()
        .filter_map(|(name, has_key, is_wanted)| is_wanted.then_some((name, has_key)))
    }

    pub async fn password(&self, cluster: &Cluster) -> Result<String, Problem> {
        match &self.pkcs12 {
            Some(pkcs12) => pkcs12.password.read(cluster).await,
            // It is part of each stamp's `rendering`, even with no keystore.
            None => Password::Default.read(cluster).await,
        }
    }

    /// A set with no roots, as from a public CA, has no `ca.crt` and no truststore.
    pub(super) fn render(
        &self,
        publication: &Publication,
        password: &str,
    ) -> Result<(Rendered, Stamp), Problem> {
        let set = &publication.set;
        let names = &self.names;
        let chain: String = pem::bundle(set.pair.chain());
        let key: String = if self.pkcs1 {
            set.pair.key().to_traditional_pem()?
        } else {
            set.pair.key().to_pem()
        };
        let combined: String = if self.key_first {
            format!("{key}\n{chain}")
        } else {
            format!("{chain}{key}")
        };
        let has_roots: bool = !set.bundle.is_empty();
        let mut rendered: Rendered = [
            (
                &names.combined,
                self.combined.then(|| combined.into_bytes()),
            ),
            (&names.cert, Some(chain.into_bytes())),
            (&names.key, Some(key.into_bytes())),
            (
                &names.ca,
                has_roots.then(|| pem::bundle(&set.bundle).into_bytes()),
            ),
        ]
        .into_iter()
        .filter_map(|(name, bytes)| Some((name.to_string(), bytes?)))
        .collect();
        if let Some(pkcs12) = &self.pkcs12 {
            let bytes: Vec<u8> = pkcs12.keystore(&set.pair, password)?;
            rendered.insert(names.keystore.to_string(), bytes);
            if has_roots {
                let bytes: Vec<u8> = pkcs12.truststore(&set.bundle, password)?;
                rendered.insert(names.truststore.to_string(), bytes);
            }
        }
        if self.split {
            let (leaf, issuers): (&[Cert], &[Cert]) = set.pair.chain().split_at(1);
            rendered.insert(names.leaf.to_string(), pem::bundle(leaf).into());
            rendered.insert(names.chain.to_string(), pem::bundle(issuers).into());
        }
        if self.der && self.pkcs1 {
            rendered.insert(KEY_DER.into(), set.pair.key().traditional_der()?);
        } else if self.der {
            rendered.insert(KEY_DER.into(), set.pair.key().pkcs8().into());
        }
        if let Some(bytes) = spares::render(&publication.spares) {
            rendered.insert(spares::NAME.into(), bytes);
        }
        let files = rendered
            .iter()
            .map(|(name, bytes)| (name.clone(), Fingerprint::of(bytes)))
            .collect();
        Ok((
            rendered,
            Stamp {
                version: STAMP_VERSION,
                ca_version: publication.ca_version.clone(),
                former_readers: None,
                files,
                rendering: self.rendering(set.pair.key(), password),
                leaf: set
                    .root()
                    .map(|root| (root.fingerprint(), set.window().not_after)),
            },
        ))
    }

    /// What `found` holds, and the first thing in which it is not what should be there.
    pub(super) fn judge(
        &self,
        found: &Rendered,
        stamp: Option<&Stamp>,
        password: &str,
    ) -> StoreState {
        let parse_pair = || {
            Pair::assemble(
                pem::private_key(found.get(&*self.names.key)?).ok()?,
                &pem::certificates(found.get(&*self.names.cert)?).ok()?,
            )
            .ok()
        };
        let pair = parse_pair();
        let is_as_written = |name: &str| {
            stamp.is_none_or(|stamp| {
                stamp.files.get(name).copied()
                    == found.get(name).map(|bytes| Fingerprint::of(bytes))
            })
        };
        let bundle = match found
            .get(&*self.names.ca)
            .filter(|_| is_as_written(&self.names.ca))
        {
            Some(bytes) => pem::certificates(bytes).ok(),
            None => stamp
                .filter(|stamp| !stamp.files.contains_key(&*self.names.ca))
                .map(|_| Vec::new()),
        };
        let damage = match (stamp, self.files().find(|(name, _)| !is_as_written(name))) {
            (None, _) => {
                (!found.is_empty()).then(|| "the files there were not written by certwheel".into())
            }
            (_, Some((name, _))) => Some(format!(
                "{name} {}",
                if found.contains_key(name) {
                    "was changed"
                } else {
                    "is missing"
                }
            )),
            (Some(stamp), None) => pair
                .as_ref()
                .filter(|pair| stamp.rendering != self.rendering(pair.key(), password))
                .map(|_| "the formats or the password changed".into()),
        };
        StoreState {
            pair,
            bundle,
            damage,
            ca_version: stamp.and_then(|stamp| stamp.ca_version.clone()),
            rendering: stamp.map(|stamp| stamp.rendering),
            ..StoreState::default()
        }
    }

    /// The key is part of it, so that the stamp gives no way to test guesses at the password.
    fn rendering(&self, key: &PrivateKey, password: &str) -> Fingerprint {
        let pkcs12: Option<&Pkcs12> = self.pkcs12.as_ref();
        let alias: Option<String> =
            pkcs12.and_then(|it| Some(format!("alias {}", it.alias.as_ref()?)));
        let options: [(&str, bool); 4] = [
            ("pkcs1", self.pkcs1),
            ("keyFirst", self.key_first),
            ("legacy", pkcs12.is_some_and(|it| it.is_legacy)),
            (alias.as_deref().unwrap_or_default(), alias.is_some()),
        ];
        let options = options.into_iter().filter(|(_, is_set)| *is_set);
        Fingerprint::of_parts(
            [key.pkcs8(), password.as_bytes()]
                .into_iter()
                .chain(self.files().chain(options).map(|(name, _)| name.as_bytes())),
        )
    }
}
