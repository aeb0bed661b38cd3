//! What is stored: TLS Secrets and kubeconfig Secrets. No key outlives the look at its own Secret.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex, mpsc};

use certwheel_core::pki::{Cert, Fingerprint, Pair, Window, pem, validate};
use certwheel_core::time::{Timestamp, relative};
use certwheel_core::{Problem, ProblemKind};

use super::finding::{Expiry, Fault, Finding};
use super::{Audit, cure};
use crate::cluster::kubeconfig::{Document, KEY, Location};
use crate::cluster::{Kind, Object, Query, secret};
use crate::net;
use crate::store::secret::STAMP;

/// The two large kinds that hold neither.
const SKIPPED: &str = "type!=helm.sh/release.v1,type!=kubernetes.io/service-account-token";
pub const TLS_KEYS: [&str; 3] = ["tls.crt", "tls.key", "ca.crt"];
const MAX_WORKERS: usize = 4;
/// More than a page, so that the next is fetched while this one is checked.
const QUEUE: usize = 256;
const MAX_KNOWN_BUNDLES: usize = 64;

pub static SYSTEM_ROOTS: LazyLock<Vec<Cert>> = LazyLock::new(|| net::system_roots().to_vec());

/// What is kept of a TLS Secret's leaf.
pub struct Leaf {
    pub fingerprint: Fingerprint,
    pub names: Vec<String>,
    pub title: String,
    pub not_before: Timestamp,
    /// certwheel writes it already.
    pub is_kept: bool,
}

pub type Stored = BTreeMap<Object, Leaf>;

struct Secret {
    object: Object,
    is_kept: bool,
    content: Content,
}

enum Content {
    /// The key is `None` where the Secret need have none.
    Tls {
        chain: Vec<u8>,
        key: Option<Vec<u8>>,
        roots: Vec<u8>,
    },
    Kubeconfig {
        key: String,
        bytes: Vec<u8>,
    },
}

#[derive(Default)]
struct Worker {
    stored: Stored,
    findings: Vec<Finding>,
    expiries: Vec<Expiry>,
    count: usize,
    /// Most Secrets share a few, and a parsed root remembers that its signature was checked.
    bundles: BTreeMap<Vec<u8>, Result<Vec<Cert>, Problem>>,
}

impl Audit<'_> {
    /// Keys and signatures are checked on other threads, beside the listing.
    pub(super) async fn read_secrets(&mut self) -> Result<Stored, Problem> {
        let (sender, receiver) = mpsc::sync_channel::<Secret>(QUEUE);
        let queue = std::sync::Arc::new(Mutex::new(receiver));
        let now: Timestamp = self.report.at;
        let work = |_| {
            let queue = queue.clone();
            tokio::task::spawn_blocking(move || {
                let mut worker = Worker::default();
                // In a closure, so that the lock is released before the check.
                let next = || queue.lock().ok()?.recv().ok();
                while let Some(secret) = next() {
                    worker.check(secret, now);
                }
                worker
            })
        };
        let workers: Vec<_> = (0..std::thread::available_parallelism()
            .map_or(1, usize::from)
            .min(MAX_WORKERS))
            .map(work)
            .collect();
        drop(queue);
        let query = Query {
            fields: SKIPPED.into(),
            ..self.all(&Kind::SECRET)
        };
        self.list(query, move |secret| {
            for one in Secret::all_in(&secret) {
                sender.send(one).unwrap_or(());
            }
        })
        .await?;
        let mut stored = Stored::new();
        for worker in workers {
            let mut worker = worker.await.map_err(Problem::internal)?;
            stored.append(&mut worker.stored);
            self.report.findings.append(&mut worker.findings);
            self.report.expiries.append(&mut worker.expiries);
            self.report.counts.secrets += worker.count;
        }
        Ok(stored)
    }
}

impl Secret {
    fn all_in(secret: &secret::Secret) -> Vec<Self> {
        let mut contents: Vec<Content> = Vec::new();
        let bytes = |key: &str| secret.value(key).unwrap_or_default().to_vec();
        let is_expected = |key: &str| secret.is_of_type_tls() || secret.value(key).is_some();
        if is_expected("tls.crt") {
            contents.push(Content::Tls {
                chain: bytes("tls.crt"),
                key: is_expected("tls.key").then(|| bytes("tls.key")),
                roots: bytes("ca.crt"),
            });
        }
        for (key, bytes) in secret.entries() {
            if is_kubeconfig(key, bytes) {
                contents.push(Content::Kubeconfig {
                    key: key.into(),
                    bytes: bytes.into(),
                });
            }
        }
        let is_kept: bool = !secret.metadata.annotation(STAMP).is_empty();
        let with_content = |content: Content| Self {
            object: secret.metadata.object(&Kind::SECRET),
            is_kept,
            content,
        };
        contents.into_iter().map(with_content).collect()
    }
}

fn is_kubeconfig(key: &str, bytes: &[u8]) -> bool {
    if TLS_KEYS.contains(&key) {
        return false;
    }
    if key.ends_with(KEY) {
        return true;
    }
    let text: String = certwheel_core::text::decode(bytes);
    text.contains("client-certificate-data") && text.contains("current-context")
}

impl Worker {
    fn check(
        &mut self,
        Secret {
            object,
            is_kept,
            content,
        }: Secret,
        now: Timestamp,
    ) {
        self.count += 1;
        let first: usize = self.findings.len();
        let is_tls: bool = matches!(content, Content::Tls { .. });
        let (outcome, has_usual_key) = match content {
            Content::Tls { chain, key, roots } => (
                self.check_tls(&object, &chain, key.as_deref(), roots, is_kept, now),
                true,
            ),
            Content::Kubeconfig { key, bytes } => (
                self.check_kubeconfig(&object, &bytes, now)
                    .map_err(|problem| problem.at(&key)),
                key == KEY,
            ),
        };
        if let Err(Problem { cause, fix, kind }) = outcome {
            let fault = if kind == ProblemKind::KeyMismatch {
                Fault::KeyMismatch
            } else {
                Fault::Unreadable
            };
            self.findings
                .push(Finding::new(fault, &object, &cause, &fix));
        }
        for finding in self.findings[first..]
            .iter_mut()
            .filter(|_| !is_kept && has_usual_key)
        {
            let names = self.stored.get(&object).map_or(&[][..], |leaf| &leaf.names);
            finding.cure = Some(if is_tls {
                cure::reissue(&object, names)
            } else {
                cure::kubeconfig(&object)
            });
        }
    }

    fn check_tls(
        &mut self,
        object: &Object,
        chain: &[u8],
        key: Option<&[u8]>,
        roots: Vec<u8>,
        is_kept: bool,
        now: Timestamp,
    ) -> Result<(), Problem> {
        let all = pem::certificates(chain).map_err(|problem| problem.at("tls.crt"))?;
        let first: &Cert = &all[0];
        let leaf = Leaf {
            fingerprint: first.fingerprint(),
            names: first.names().iter().map(ToString::to_string).collect(),
            title: first.title(),
            not_before: first.not_before(),
            is_kept,
        };
        self.stored.insert(object.clone(), leaf);
        let Some(key) = key else {
            self.note_dates(object, first, now);
            return Ok(());
        };
        let pair = pem::private_key(key)
            .map_err(|problem| problem.at("tls.key"))
            .and_then(|key| Pair::assemble(key, &all));
        self.note_dates(object, pair.as_ref().map_or(first, Pair::leaf), now);
        let pair: Pair = pair?;
        let roots: Vec<Cert> = self.roots(roots).map_err(|problem| problem.at("ca.crt"))?;
        let whole = pair.with_issuers(&[pair.chain(), &roots].concat());
        if let Some(evidence) = chain_break(&all, &pair, &whole, &roots, now) {
            let fix =
                "put the leaf first in tls.crt, then each issuer in order, and its root in ca.crt";
            self.findings
                .push(Finding::new(Fault::BrokenChain, object, &evidence, fix));
        }
        self.check_ca_end(object, pair.leaf(), whole.window(&roots), now);
        Ok(())
    }

    /// `window` is that of the whole chain, with its root.
    fn check_ca_end(&mut self, object: &Object, leaf: &Cert, window: Window, now: Timestamp) {
        let end = window.not_after;
        if end < leaf.not_after() && now < leaf.not_after() {
            let evidence = format!(
                "the leaf lasts until {}, but the end of its CA is {} ({end})",
                leaf.not_after(),
                relative(end, now)
            );
            let fault = if end <= now {
                Fault::Expired
            } else {
                Fault::OutlivesCa
            };
            self.findings.push(
                Finding::new(fault, object, &evidence, "renew the CA, and then the leaf")
                    .ending(end),
            );
            self.expiries
                .push(Expiry::new(object, "its CA".into(), window));
        }
    }

    fn check_kubeconfig(
        &mut self,
        object: &Object,
        bytes: &[u8],
        now: Timestamp,
    ) -> Result<(), Problem> {
        let Some(document) = Document::parse(&Location::Secret(object.clone()), bytes, None)?
        else {
            return Ok(());
        };
        if let Some(root) = document.roots().iter().max_by_key(|root| root.not_after()) {
            self.note_dates(object, root, now);
        }
        if document.has_embedded_certificate()
            && let Some(pair) = document.pair()?
        {
            self.note_dates(object, pair.leaf(), now);
        }
        Ok(())
    }

    fn note_dates(&mut self, object: &Object, cert: &Cert, now: Timestamp) {
        let window = Window {
            not_before: cert.not_before(),
            not_after: cert.not_after(),
        };
        let title: String = cert.title();
        self.findings
            .extend(Finding::of_dates(object, &title, window, now));
        self.expiries.push(Expiry::new(object, title, window));
    }

    fn roots(&mut self, bytes: Vec<u8>) -> Result<Vec<Cert>, Problem> {
        if self.bundles.len() > MAX_KNOWN_BUNDLES {
            self.bundles.clear();
        }
        self.bundles
            .entry(bytes)
            .or_insert_with_key(|bytes| {
                if bytes.is_empty() {
                    Ok(Vec::new())
                } else {
                    pem::certificates(bytes)
                }
            })
            .clone()
    }
}

/// What is wrong with `all`, the certificates of `tls.crt`. `whole` is `pair` continued through `roots`.
fn chain_break(
    all: &[Cert],
    pair: &Pair,
    whole: &Pair,
    roots: &[Cert],
    now: Timestamp,
) -> Option<String> {
    let is_anchored = whole.root(roots).is_some()
        || ((!roots.is_empty() || all.len() > pair.chain().len())
            && validate(all, &SYSTEM_ROOTS, now).is_ok());
    match all.iter().find(|cert| !pair.chain().contains(cert)) {
        _ if *pair.leaf() != all[0] => {
            Some("tls.crt does not start with the certificate of its key".into())
        }
        Some(stranger) if !is_anchored => Some(format!(
            "{} in tls.crt did not sign any of its chain",
            stranger.title()
        )),
        _ if !is_anchored && !roots.is_empty() => whole.chain().last().map(|top| {
            format!(
                "the issuer {} is in neither tls.crt nor ca.crt",
                top.issuer()
            )
        }),
        _ => None,
    }
}
