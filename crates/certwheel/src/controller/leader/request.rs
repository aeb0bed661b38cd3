//! Signing approved CertificateSigningRequests for `certwheel.dev/AUTHORITY`.

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certwheel_core::Problem;
use certwheel_core::facts::Written;
use certwheel_core::grant::Holder;
use certwheel_core::order::Checked;
use certwheel_core::pki::{Csr, Request, Usages, pem};
use certwheel_core::record::Record;
use certwheel_core::schedule::LONGEST_ORDER_PAUSE;
use certwheel_core::text::quote;
use certwheel_core::time::{DAY, MINUTE, SECOND, SignedDuration, Timestamp};
use serde_json::{Value, json};
use std::borrow::Cow;
use std::sync::Arc;
use tracing::{info, warn};

use super::{Leader, Next, after};
use crate::cluster::csr::{CertificateSigningRequest, Spec};
use crate::cluster::{
    Cluster, Kind, Meta, Object, WatchEvent, WithJson, is_outage, service_account,
};
use crate::controller::api::Labels;
use crate::controller::authority::{ResolvedAuthority, Wish};
use crate::controller::relay::{Relayed, relay};
use crate::engine::{Key, Party, RootHolder, Slot, Urgency};
use crate::state::StateStore;

/// The one record of all leaves that were signed this way. Nothing tracks them, so they are waited out.
const RECORD: &str = "requests";

impl Leader {
    pub(super) fn note_request(&self, news: WatchEvent<'_, CertificateSigningRequest>) {
        if let Some((name, Some(request))) = news.parts()
            && signer_to_answer(request).is_some()
        {
            self.scheduler.wake(Key::Request(name.into()));
        }
    }

    pub(super) async fn answer_request(&self, name: &str, slot: &Slot) -> Result<Next, Problem> {
        let cluster: &Cluster = &self.cache.cluster;
        let object: Object = Kind::CSR.with_id(name);
        let found: Option<WithJson<CertificateSigningRequest>> = cluster.read(&object).await?;
        let Some(found) = found else {
            return Ok(None);
        };
        let Some(authority) = signer_to_answer(&found)
            .map(|name| self.cache.authority(name))
            .transpose()?
        else {
            return Ok(None);
        };
        // A fault of the Authority may pass, and so must not fail the request for good.
        authority.valid_rules()?;
        let account = service_account(&found.spec.username);
        let labels = if let Some((namespace, _)) = account {
            self.cache.labels(namespace).await?
        } else {
            None
        };
        let relayed: Relayed =
            match self.judge(&authority, &found.spec, &labels.unwrap_or_default()) {
                Ok((csr, request)) => {
                    let relaying = relay(&authority, csr, request, Some(holder(&authority)));
                    match slot
                        .wait_for(Party::Server(&authority.name), relaying)
                        .await
                    {
                        Ok(Ok(relayed)) => relayed,
                        Ok(Err(problem)) if authority.is_outside() && !is_outage(&problem) => {
                            return Ok(back_off(name, &found.metadata, &problem));
                        }
                        Ok(Err(problem)) => return Err(problem),
                        Err(_) => return Ok(after(MINUTE, Urgency::CHANGED)),
                    }
                }
                Err(problem) => Relayed::Refused(problem),
            };
        let mut content: Value = found.json()?;
        match relayed {
            Relayed::Issued(leaf, _) => {
                content["status"]["certificate"] = STANDARD.encode(pem::bundle(&leaf.chain)).into();
                info!(
                    name,
                    event = "csr-signed",
                    "signed this request with the Authority {}",
                    authority.name
                );
            }
            Relayed::Refused(problem) => {
                warn!(name, event = "csr-refused", fix = %problem.fix, "refused this request: {}", problem.cause);
                let failed = json!({"type": "Failed", "status": "True", "reason": "Refused", "message": problem.to_string()});
                match &mut content["status"]["conditions"] {
                    Value::Array(conditions) => conditions.push(failed),
                    none => *none = json!([failed]),
                }
            }
        }
        Ok(cluster
            .put_part(&object, "status", &content)
            .await?
            .map_or_else(|| after(SECOND / 10, Urgency::CHANGED), |_| None))
    }

    /// A service account asks for its own namespace. Anyone else's names rest on the approval.
    fn judge(
        &self,
        authority: &ResolvedAuthority,
        spec: &Spec,
        labels: &Labels,
    ) -> Result<(Csr, Request), Problem> {
        authority.check_signs_any_key()?;
        let csr = Csr::from_pem(&spec.request.0)?;
        let account = service_account(&spec.username);
        if let Some((namespace, _)) = account {
            authority.check_namespace(namespace, labels)?;
        }
        let (namespace, service_account) = account.unzip();
        let holder = Holder {
            service_account,
            ..self.cache.holder(namespace.unwrap_or("*"))
        };
        let (names, common_name) = csr.names()?;
        let wish = Wish {
            names,
            common_name,
            lifetime: None,
            default_lifetime: spec
                .expiration_seconds
                .map_or(DAY * 30, SignedDuration::from_secs),
        };
        Ok((
            csr,
            Request {
                usages: usages(&spec.usages)?,
                ..authority.grant(&holder, wish)?
            },
        ))
    }
}

/// The record of all leaves that one Authority signed this way.
struct SharedRecord {
    state_store: Arc<StateStore>,
    record: Record,
}

#[async_trait]
impl RootHolder for SharedRecord {
    async fn hold(&mut self, leaf: &Checked) -> Result<Written, Problem> {
        let now: Timestamp = Timestamp::now();
        let hold = |record: &mut Record| {
            record.retired = true;
            record.about.name = "signed CertificateSigningRequests".into();
            record.holds.retain(|hold| hold.until > now);
            if let Some(root) = leaf.root {
                record.hold_root(root, leaf.not_after);
            }
        };
        self.record = self.state_store.update_record(RECORD, hold).await?;
        Ok(Written::Yes)
    }

    fn record(&self) -> Cow<'_, Record> {
        Cow::Borrowed(&self.record)
    }
}

fn holder(authority: &ResolvedAuthority) -> Box<dyn RootHolder> {
    Box::new(SharedRecord {
        state_store: authority.state_store.clone(),
        record: Record::default(),
    })
}

/// After an outside issuer has failed. The pause follows from the request's age, so that it
/// goes on growing after a restart.
fn back_off(name: &str, request: &Meta, problem: &Problem) -> Next {
    warn!(name, event = "failed", stage = "source", fix = %problem.fix, "{}", problem.cause);
    let now: Timestamp = Timestamp::now();
    let created: Timestamp = request.creation_timestamp.unwrap_or(now);
    after(
        now.duration_since(created)
            .clamp(SECOND, LONGEST_ORDER_PAUSE),
        Urgency::CHANGED,
    )
}

fn usages(asked: &[String]) -> Result<Usages, Problem> {
    const KNOWN: [&str; 4] = [
        "server auth",
        "client auth",
        "digital signature",
        "key encipherment",
    ];
    let has = |usage: &str| asked.iter().any(|one| one == usage);
    let fix = format!(
        "ask for server auth, client auth or both, and for nothing but {}",
        KNOWN.join(", ")
    );
    match asked
        .iter()
        .map(String::as_str)
        .find(|usage| !KNOWN.contains(usage))
    {
        Some(other) => Err(Problem::new(
            format!("the usage {} is not signed", quote(other)),
            fix,
        )),
        None if !has(KNOWN[0]) && !has(KNOWN[1]) => {
            Err(Problem::new("it asks for no use in TLS", fix))
        }
        None => Ok(Usages {
            server: has(KNOWN[0]),
            client: has(KNOWN[1]),
        }),
    }
}

/// The Authority's name, if the request is ours, approved, and not answered yet.
fn signer_to_answer(request: &CertificateSigningRequest) -> Option<&str> {
    let has = |kind: &str| request.status.conditions.holding(kind).is_some();
    let is_open =
        has("Approved") && !has("Denied") && !has("Failed") && request.status.certificate.is_none();
    request
        .spec
        .signer_name
        .strip_prefix("certwheel.dev/")
        .filter(|_| is_open)
}
