//! What is stored: TLS Secrets and kubeconfig Secrets. No key outlives the look at its own Secret.

use std::collections::BTreeMap;
use std::sync::{Mutex, mpsc};

use certwheel_core::pki::{Cert, Fingerprint, Pair, Rejection, pem, validate};
use certwheel_core::time::Timestamp;
use certwheel_core::{Problem, ProblemKind};

use super::finding::{Fault, Finding};
use super::owner::Owner;
use super::{Audit, Report, SYSTEM_ROOTS, cure};
use crate::cluster::kubeconfig::{Document, KEY, Location};
use crate::cluster::{Kind, Object, Query, secret};

/// The two large kinds that hold neither.
const SKIPPED: &str = "type!=helm.sh/release.v1,type!=kubernetes.io/service-account-token";
pub const TLS_KEYS: [&str; 3] = ["tls.crt", "tls.key", "ca.crt"];
const MAX_WORKERS: usize = 4;
/// More than a page, so that the next is fetched while this one is checked.
const QUEUE: usize = 256;
const MAX_KNOWN_BUNDLES: usize = 64;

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
    owner: Owner,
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
    /// Under this key is what may be a certificate, in a Secret with no `tls.crt`.
    Unread(String),
}

struct Worker {
    stored: Stored,
    report: Report,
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
                let mut worker = Worker {
                    stored: Stored::new(),
                    report: Report {
                        at: now,
                        ..Report::new(None)
                    },
                    bundles: BTreeMap::new(),
                };
                // In a closure, so that the lock is released before the check.
                let next = || queue.lock().ok()?.recv().ok();
                while let Some(secret) = next() {
                    worker.check(secret);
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
            self.report.absorb(worker.report);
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
            } else if !is_expected("tls.crt") && may_hold_leaf(key, bytes) {
                contents.push(Content::Unread(key.into()));
            }
        }
        let with_content = |content: Content| Self {
            object: secret.metadata.object(&Kind::SECRET),
            owner: Owner::of(&secret.metadata),
            content,
        };
        contents.into_iter().map(with_content).collect()
    }
}

fn may_hold_leaf(key: &str, bytes: &[u8]) -> bool {
    let is_keystore: bool = [".p12", ".pfx", ".jks"].iter().any(|it| key.ends_with(it));
    let has_leaf = || pem::certificates(bytes).is_ok_and(|all| !all[0].may_sign());
    (is_keystore && !key.contains("trust")) || has_leaf()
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
            owner,
            content,
        }: Secret,
    ) {
        let first: usize = self.report.findings.len();
        let is_tls: bool = matches!(content, Content::Tls { .. });
        let is_kept: bool = owner == Owner::Certwheel;
        let (outcome, has_usual_key) = match content {
            Content::Tls { chain, key, roots } => (
                self.check_tls(&object, &chain, key.as_deref(), roots, is_kept),
                true,
            ),
            Content::Kubeconfig { key, bytes } => (
                self.check_kubeconfig(&object, &bytes)
                    .map_err(|problem| problem.at(&key)),
                key == KEY,
            ),
            Content::Unread(key) => {
                return self.report.unseen.push(Problem::new(
                    format!("{object} has {key}, and only tls.crt is checked"),
                    "save it as a file, and check that with `certwheel inspect`",
                ));
            }
        };
        self.report.counts.secrets += 1;
        if let Err(Problem { cause, fix, kind }) = outcome {
            let fault = if kind == ProblemKind::KeyMismatch {
                Fault::KeyMismatch
            } else {
                Fault::Unreadable
            };
            self.report
                .findings
                .push(Finding::new(fault, &object, &cause, &fix));
        }
        let names: &[String] = self.stored.get(&object).map_or(&[], |leaf| &leaf.names);
        for finding in &mut self.report.findings[first..] {
            match &owner {
                Owner::Other(name) => {
                    finding.fix += &format!(
                        ". Do that through {name}, which would undo a change to the Secret"
                    );
                }
                Owner::Nobody if is_tls => finding.cure = Some(cure::reissue(&object, names)),
                Owner::Nobody if has_usual_key => finding.cure = Some(cure::kubeconfig(&object)),
                Owner::Nobody | Owner::Certwheel => {}
            }
        }
    }

    fn check_tls(
        &mut self,
        object: &Object,
        chain: &[u8],
        key: Option<&[u8]>,
        roots: Vec<u8>,
        is_kept: bool,
    ) -> Result<(), Problem> {
        let now: Timestamp = self.report.at;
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
            self.report.note_dates(object, first);
            return Ok(());
        };
        let pair = pem::private_key(key)
            .map_err(|problem| problem.at("tls.key"))
            .and_then(|key| Pair::assemble(key, &all));
        self.report
            .note_dates(object, pair.as_ref().map_or(first, Pair::leaf));
        let pair: Pair = pair?;
        let roots: Vec<Cert> = self.roots(roots).map_err(|problem| problem.at("ca.crt"))?;
        let whole = pair.with_issuers(&[pair.chain(), &roots].concat());
        let anchors: &[Cert] = if whole.root(&roots).is_some() {
            &roots
        } else {
            &SYSTEM_ROOTS
        };
        let broken =
            |evidence: &str, fix: &str| Finding::new(Fault::BrokenChain, object, evidence, fix);
        match (
            chain_break(&all, &pair, &whole, &roots, now),
            validate(&all, anchors, now),
        ) {
            (Some(evidence), _) => {
                let fix = "put the leaf first in tls.crt, then each issuer in order, and its root in ca.crt";
                self.report.findings.push(broken(&evidence, fix));
            }
            (None, Err(rejection @ (Rejection::Constrained | Rejection::Other(_))))
                if !first.is_ca() =>
            {
                let evidence: String = format!("clients refuse it: {rejection}");
                self.report
                    .findings
                    .push(broken(&evidence, "have it issued again"));
            }
            (None, Err(Rejection::Unchecked(cause))) => self.report.note_unchecked(object, cause),
            (None, Err(Rejection::Untrusted))
                if roots.is_empty() && !whole.chain().iter().any(Cert::is_self_signed) =>
            {
                self.report.unseen.push(Problem::new(
                    format!("whether the chain of {object} is whole: it has no ca.crt, and this system lacks its root"),
                    "check it with `certwheel inspect secret/NAME --ca ROOT`",
                ));
            }
            (None, _) => {}
        }
        self.report
            .note_ca_end(object, pair.leaf(), whole.window(anchors));
        Ok(())
    }

    fn check_kubeconfig(&mut self, object: &Object, bytes: &[u8]) -> Result<(), Problem> {
        let Some(document) = Document::parse(&Location::Secret(object.clone()), bytes, None)?
        else {
            return Ok(());
        };
        if let Some(root) = document.roots().iter().max_by_key(|root| root.not_after()) {
            self.report.note_dates(object, root);
        }
        if document.has_embedded_certificate()
            && let Some(pair) = document.pair()?
        {
            self.report.note_dates(object, pair.leaf());
        }
        Ok(())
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
