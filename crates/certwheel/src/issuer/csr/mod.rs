//! Source `csr`: a CertificateSigningRequest, to this cluster or to the one that a kubeconfig leads to.

mod settings;

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use aws_lc_rs::digest::{SHA512_256, digest};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use certwheel_core::Problem;
use certwheel_core::facts::{Issuing, Offer};
use certwheel_core::order::Answer;
use certwheel_core::pki::{Cert, Csr, Fingerprint, Name, Request, pem};
use certwheel_core::record::Record;
use certwheel_core::redact::first_words;
use certwheel_core::time::{SignedDuration, Timestamp};
use serde_json::{Value, json};

pub use self::settings::KIND;
use self::settings::Settings;
use crate::cluster::csr::{CertificateSigningRequest, Status};
use crate::cluster::{Cluster, Kind, Object, WithJson};
use crate::engine::{Issuer, Order, Reply, plain_ticket};
use crate::lock::lock;
use crate::os::files::{read_apart, read_pem};

const GARDENER_USAGES: [&str; 3] = ["digital signature", "key encipherment", "client auth"];

struct SigningRequest {
    settings: Arc<Settings>,
    cluster: Arc<Cluster>,
    /// The ticket that is pending, and the connection that sent it.
    sender: Mutex<Option<(String, Arc<Cluster>)>>,
}

impl SigningRequest {
    fn new(settings: Arc<Settings>, cluster: Arc<Cluster>) -> Self {
        Self {
            settings,
            cluster,
            sender: Mutex::new(None),
        }
    }

    async fn sender(&self, ticket: &str) -> Result<Arc<Cluster>, Problem> {
        let Some(credential) = &self.settings.credential else {
            return Ok(self.cluster.clone());
        };
        let known = || lock(&self.sender);
        if let Some((_, sender)) = known().clone().filter(|(sent, _)| sent == ticket) {
            return Ok(sender);
        }
        let (remote, bootstrap_user) = credential.connect(&self.cluster).await?;
        *lock(&credential.bootstrapped_as) = bootstrap_user;
        Ok(known().insert((ticket.into(), Arc::new(remote))).1.clone())
    }

    fn is_gardeners(&self) -> bool {
        self.settings
            .credential
            .as_ref()
            .is_some_and(|credential| credential.is_gardeners)
    }

    async fn roots(&self) -> Result<Vec<Cert>, Problem> {
        let Some(path) = &self.settings.ca else {
            return Ok(Vec::new());
        };
        read_apart(path, |path| read_pem(path, pem::certificates)).await
    }

    async fn reply(&self, object: &Object, status: &Status) -> Result<Reply, Problem> {
        let holds = |kind: &str| status.conditions.holding(kind);
        if let Some(found) = holds("Denied").or_else(|| holds("Failed")) {
            let said: String =
                first_words(format!("{} {}", found.reason, found.message).as_bytes());
            let verdict: &str = if found.kind == "Denied" {
                "was denied"
            } else {
                "failed"
            };
            let cause: String = format!("{object} {verdict}{said}");
            return Ok(Reply::Refused(Problem::new(
                cause,
                format!(
                    "ask for what the signer {} and its approver accept",
                    self.settings.signer
                ),
            )));
        }
        if holds("Approved").is_none() {
            return Ok(Reply::pending(format!("the approval of {object}")));
        }
        let Some(chain) = status.certificate.as_ref().filter(|it| !it.0.is_empty()) else {
            return Ok(self.awaiting_signer(object));
        };
        Ok(match pem::certificates(&chain.0) {
            Ok(chain) => Reply::Issued(Answer {
                chain,
                roots: self.roots().await?,
            }),
            Err(problem) => Reply::Refused(problem.at(object)),
        })
    }

    fn awaiting_signer(&self, object: &Object) -> Reply {
        Reply::pending(format!("{} to sign {object}", self.settings.signer))
    }
}

#[async_trait]
impl Issuer for SigningRequest {
    async fn describe(&self, _: &Record, _: Timestamp) -> Result<Offer, Problem> {
        let id: Fingerprint = Fingerprint::of(self.settings.signer.as_bytes());
        Ok(Offer::Issuer(Issuing::new(id, self.roots().await?)))
    }

    /// A kubeconfig keeps the subject and the names that it has, also after they have expired.
    async fn complete(&self, request: &Request) -> Result<Request, Problem> {
        let Some(credential) = &self.settings.credential else {
            return Ok(request.clone());
        };
        let candidates = credential.candidates(&self.cluster).await?;
        let present = candidates
            .iter()
            .filter(|(_, is_bootstrap)| !is_bootstrap)
            .find_map(|(document, _)| document.pair().ok()?);
        let mut request = request.clone();
        if let Some(leaf) = present.as_ref().map(|pair| pair.leaf()) {
            if request.subject.is_empty() {
                request.subject = leaf.subject();
            }
            if request.names.is_empty() {
                request.names = leaf.names();
            }
        }
        request
            .names
            .retain(|name| !credential.is_gardeners || matches!(name, Name::Dns(_) | Name::Ip(_)));
        let nameless = || {
            Problem::new(
                format!(
                    "{} has no certificate with a common name to keep",
                    credential.location
                ),
                "give a `subject`, such as CN=me,O=team",
            )
        };
        request
            .subject
            .common_name()
            .map(|_| request.clone())
            .ok_or_else(nameless)
    }

    fn ticket(&self, csr: &Csr, request: &Request) -> String {
        if !self.is_gardeners() {
            return plain_ticket(csr);
        }
        let words = request
            .subject
            .common_name()
            .into_iter()
            .chain(request.subject.organizations())
            .chain(GARDENER_USAGES.map(str::to_owned));
        let all: String = [csr.public_key_der()]
            .into_iter()
            .chain(words.map(String::into_bytes))
            .map(|item| URL_SAFE_NO_PAD.encode(item) + "|")
            .collect();
        format!(
            "seed-csr-{}",
            URL_SAFE_NO_PAD.encode(digest(&SHA512_256, all.as_bytes()))
        )
    }

    fn patience(&self) -> SignedDuration {
        self.settings.timeout
    }

    async fn submit(&self, order: Order<'_>) -> Result<Reply, Problem> {
        let Order {
            ticket,
            csr,
            request,
            ..
        } = order;
        let sender: Arc<Cluster> = self.sender(ticket).await?;
        let object: Object = Kind::CSR.with_id(ticket);
        let mut content = object.blank();
        content["spec"] = json!({
            "request": STANDARD.encode(csr.to_pem()),
            "signerName": self.settings.signer,
            "usages": if self.is_gardeners() { GARDENER_USAGES.into() } else { request.usage_names() },
            "expirationSeconds": Some(request.lifetime.as_secs()).filter(|seconds| *seconds > 0),
        });
        sender.write(&object, &content).await?;
        self.collect(order).await
    }

    async fn collect(&self, Order { ticket, .. }: Order<'_>) -> Result<Reply, Problem> {
        let sender: Arc<Cluster> = self.sender(ticket).await?;
        let object: Object = Kind::CSR.with_id(ticket);
        let found: Option<WithJson<CertificateSigningRequest>> = sender.read(&object).await?;
        let Some(found) = found else {
            return Ok(Reply::Refused(Problem::new(
                format!("{object} was deleted"),
                "leave the next one for its approver",
            )));
        };
        if self.settings.approve && found.status.conditions.is_empty() {
            let mut content: Value = found.json()?;
            content["status"] = json!({"conditions": [{"type": "Approved", "status": "True", "reason": "SelfApproved", "message": "by certwheel"}]});
            let hint = |problem: Problem| Problem {
                fix: format!(
                    "grant `update` on {} and `approve` on the signer",
                    Kind::CSR_APPROVAL.resource
                ),
                ..problem
            };
            sender
                .put_part(&object, "approval", &content)
                .await
                .map_err(hint)?;
            return Ok(self.awaiting_signer(&object));
        }
        self.reply(&object, &found.status).await
    }

    /// Where that is not allowed, the cluster removes it within a day.
    async fn cancel(&self, ticket: &str) {
        if let Ok(sender) = self.sender(ticket).await {
            sender.delete(&Kind::CSR.with_id(ticket)).await.ok();
        }
    }
}
