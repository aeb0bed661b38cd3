use std::sync::Arc;

use super::path::MAX_CHAIN;
use super::{Cert, Fingerprint, MAX_NAMES, PrivateKey, find_path, order_chain};
use crate::time::Timestamp;
use crate::{Problem, ProblemKind};

/// A key and its chain: the leaf is first and matches the key, and each issuer follows in order.
#[derive(Clone, Debug, PartialEq)]
pub struct Pair {
    key: PrivateKey,
    chain: Vec<Cert>,
}

/// What a store holds: a pair and the roots to trust, which may be none for a public CA.
#[derive(Clone, Debug, PartialEq)]
pub struct CertSet {
    pub pair: Pair,
    pub bundle: Vec<Cert>,
}

/// The time in which a whole chain is valid.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Window {
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

impl Window {
    pub fn contains(&self, now: Timestamp) -> bool {
        self.not_before <= now && now < self.not_after
    }
}

impl Pair {
    /// Finds the leaf by its key and orders its issuers. Repeated and unrelated certificates go.
    pub fn assemble(key: PrivateKey, certificates: &[Cert]) -> Result<Self, Problem> {
        if certificates.len() > MAX_CHAIN {
            return Err(Problem::new(
                format!(
                    "it holds {} certificates, past the limit of {MAX_CHAIN} for a chain",
                    certificates.len()
                ),
                "keep the leaf and its issuers, and give other roots as the CA bundle",
            ));
        }
        let leaf = certificates
            .iter()
            .filter(|cert| cert.matches(&key))
            .max_by_key(|cert| cert.not_after())
            .ok_or_else(|| {
                Problem::new(
                    "the private key does not match the certificate",
                    "supply the key that this certificate was issued for",
                )
                .of_kind(ProblemKind::KeyMismatch)
            })?;
        if leaf.names().len() > MAX_NAMES {
            return Err(Problem::new(
                "the certificate has more than the limit of 1,000 names",
                "split it into several certificates",
            ));
        }
        Ok(Self {
            chain: order_chain(leaf, certificates),
            key,
        })
    }

    pub fn key(&self) -> &PrivateKey {
        &self.key
    }

    pub fn leaf(&self) -> &Cert {
        &self.chain[0]
    }

    pub fn chain(&self) -> &[Cert] {
        &self.chain
    }

    /// The same leaf, followed by whichever of `issuers` lead up from it.
    #[must_use]
    pub fn with_issuers(&self, issuers: &[Cert]) -> Self {
        Self {
            key: self.key.clone(),
            chain: order_chain(self.leaf(), issuers),
        }
    }

    /// The member of `roots` that this chain leads to.
    pub fn root<'a>(&self, roots: &'a [Cert]) -> Option<&'a Cert> {
        root_of(&self.chain, roots)
    }

    /// What follows the root in a chain, such as a bridge, counts in no expiry.
    pub fn window(&self, roots: &[Cert]) -> Window {
        let whole = Window {
            not_before: Timestamp::MIN,
            not_after: Timestamp::MAX,
        };
        self.path(roots).fold(whole, |window, cert| Window {
            not_before: window.not_before.max(cert.not_before()),
            not_after: window.not_after.min(cert.not_after()),
        })
    }

    pub fn check_valid(&self, roots: &[Cert], now: Timestamp) -> Result<(), Problem> {
        self.path(roots).try_for_each(|cert| match cert {
            _ if now >= cert.not_after() => Err(Problem::new(
                format!(
                    "the certificate {} expired at {}",
                    cert.title(),
                    cert.not_after()
                ),
                "supply a renewed one, or correct this machine's clock",
            )),
            _ if now < cert.not_before() => Err(Problem::new(
                format!(
                    "the certificate {} is not valid before {}",
                    cert.title(),
                    cert.not_before()
                ),
                "wait until then, or correct this machine's clock",
            )),
            _ => Ok(()),
        })
    }

    /// From the leaf up to the root, where `roots` has it. A chain that holds its root has it twice.
    pub fn path<'a>(&'a self, roots: &'a [Cert]) -> impl Iterator<Item = &'a Cert> {
        let anchor = anchor(&self.chain, roots);
        self.chain[..anchor.map_or(self.chain.len(), |(length, _)| length)]
            .iter()
            .chain(anchor.map(|(_, root)| root))
    }
}

impl CertSet {
    /// As [`Self::supplied`], from certificates in any order. The longest chain is kept if it is
    /// good. If it is not, as with a cross-signed root that has expired, a client's path will do.
    pub fn assemble(
        key: PrivateKey,
        certificates: &[Cert],
        bundle: Option<Vec<Cert>>,
        system_roots: fn() -> Arc<[Cert]>,
        now: Timestamp,
    ) -> Result<Self, Problem> {
        let pair: Pair = Pair::assemble(key, certificates)?;
        Self::supplied(pair.clone(), bundle.clone(), now).or_else(|problem| {
            let roots: Arc<[Cert]> = bundle.clone().map_or_else(system_roots, Arc::from);
            let Some(mut path) = find_path(pair.leaf(), certificates, &roots, now) else {
                return Err(problem);
            };
            path.retain(|cert| !roots.contains(cert));
            Self::supplied(pair.with_issuers(&path), bundle, now)
        })
    }

    /// Checks a pair that someone else made. Without a bundle, a root at the end of the chain is one.
    pub fn supplied(
        pair: Pair,
        bundle: Option<Vec<Cert>>,
        now: Timestamp,
    ) -> Result<Self, Problem> {
        let set = match bundle {
            None => Self {
                bundle: pair
                    .chain
                    .last()
                    .filter(|last| last.is_self_signed())
                    .cloned()
                    .into_iter()
                    .collect(),
                pair,
            },
            Some(bundle) => {
                // Intermediates that came in the CA file belong in the chain that is served.
                let intermediates = bundle.iter().filter(|cert| !cert.is_self_signed());
                let issuers: Vec<Cert> = pair.chain.iter().chain(intermediates).cloned().collect();
                let pair = pair.with_issuers(&issuers);
                if pair.root(&bundle).is_none() {
                    let issuer = pair
                        .chain
                        .last()
                        .map(|top| crate::text::printable(&top.issuer().to_string()))
                        .unwrap_or_default();
                    return Err(Problem::new(
                        format!(
                            "the chain does not lead to the CA bundle: its issuer {issuer} is in neither"
                        ),
                        "add the missing intermediate to the certificate file, or give the CA that issued it",
                    ));
                }
                Self { pair, bundle }
            }
        };
        set.pair.check_valid(&set.bundle, now)?;
        Ok(set)
    }

    pub fn root(&self) -> Option<&Cert> {
        self.pair.root(&self.bundle)
    }

    pub fn window(&self) -> Window {
        self.pair.window(&self.bundle)
    }

    /// Equal for equal meaning: the order of the bundle does not count.
    pub fn digest(&self) -> Fingerprint {
        let chain = Fingerprint::of_parts(self.pair.chain.iter().map(Cert::fingerprint));
        Fingerprint::of_parts(std::iter::once(chain).chain(fingerprints(&self.bundle)))
    }
}

/// The member of `roots` that an ordered chain leads to.
pub fn root_of<'a>(chain: &[Cert], roots: &'a [Cert]) -> Option<&'a Cert> {
    anchor(chain, roots).map(|(_, root)| root)
}

/// How much of the chain it takes to reach a root, and that root. A self-signed one is
/// preferred, but a bundle may also pin an intermediate or the leaf itself.
fn anchor<'a>(chain: &[Cert], roots: &'a [Cert]) -> Option<(usize, &'a Cert)> {
    let search = |self_signed_only: bool| {
        chain.iter().zip(1..).find_map(|(cert, length)| {
            let anchors = roots.iter().filter(|root| {
                (*root == cert || cert.is_issued_by(root))
                    && (!self_signed_only || root.is_self_signed())
            });
            anchors
                .max_by_key(|root| root.not_after())
                .map(|root| (length, root))
        })
    };
    // With one root there is nothing to prefer, which saves checking its own signature.
    if roots.len() == 1 {
        return search(false);
    }
    search(true).or_else(|| search(false))
}

/// Sorted and without repeats, so that two bundles can be compared.
pub fn fingerprints(bundle: &[Cert]) -> Vec<Fingerprint> {
    let mut all: Vec<Fingerprint> = bundle.iter().map(Cert::fingerprint).collect();
    all.sort_unstable();
    all.dedup();
    all
}
