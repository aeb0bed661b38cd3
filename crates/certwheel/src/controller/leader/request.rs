//! Signing approved CertificateSigningRequests for `certwheel.dev/AUTHORITY`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certwheel_core::Problem;
use certwheel_core::facts::Offer;
use certwheel_core::grant::Holder;
use certwheel_core::pki::{Csr, Request, Usages, order_chain, pem};
use certwheel_core::record::Record;
use certwheel_core::text::quote;
use certwheel_core::time::{DAY, SignedDuration, Timestamp, TimestampExt};
use serde_json::{Value, json};
use std::sync::Arc;
use tracing::{info, warn};

use super::{Leader, Next};
use crate::cluster::holding;
use crate::cluster::{Kind, WatchEvent, service_account};
use crate::controller::api::Labels;
use crate::controller::authority::{ResolvedAuthority, Wish};
use crate::engine::{Key, Reply, Source, Urgency};
use crate::json::{bytes, items, text};

/// The one record of all leaves that were signed this way. Nothing tracks them, so they are waited out.
const RECORD: &str = "requests";

impl Leader {
    pub(super) fn note_request(&self, news: WatchEvent<'_>) {
        if let Some((name, Some(_))) = news
            .parts()
            .map(|(name, found)| (name, found.and_then(signer_to_answer)))
        {
            self.engine.wake(Key::Request(name.into()));
        }
    }

    pub(super) async fn answer_request(&self, name: &str) -> Result<Next, Problem> {
        let (cluster, object) = (&self.cache.cluster, Kind::CSR.with_id(name));
        let Some(mut content) = cluster.get(&object).await? else {
            return Ok(None);
        };
        let Some(authority) = signer_to_answer(&content)
            .map(|name| self.cache.authority(name))
            .transpose()?
        else {
            return Ok(None);
        };
        // A fault of the Authority may pass, and so must not fail the request for good.
        authority
            .observe(&Record::default(), Timestamp::now())
            .await?;
        let account = service_account(text(&content["spec"]["username"]));
        let labels = if let Some((namespace, _)) = account {
            self.cache.labels(namespace).await?
        } else {
            None
        };
        let reply = match self.judge(&authority, &content["spec"], &labels.unwrap_or_default()) {
            Ok((csr, request)) if authority.outside().is_some() => {
                authority.relay(csr, request).await?
            }
            Ok((csr, request)) => sign(&authority, &csr, &request).await?,
            Err(problem) => Reply::Refused(problem),
        };
        match reply {
            Reply::Pending(_) => return Ok(again()),
            Reply::Granted { chain, .. } => {
                content["status"]["certificate"] = STANDARD
                    .encode(pem::bundle(&order_chain(&chain[0], &chain)))
                    .into();
                info!(
                    name,
                    event = "csr-signed",
                    "signed this request with the Authority {}",
                    authority.name
                );
            }
            Reply::Refused(problem) => {
                warn!(name, event = "csr-refused", fix = %problem.fix, "refused this request: {}", problem.cause);
                let failed = json!({"type": "Failed", "status": "True", "reason": "Refused", "message": problem.to_string()});
                content["status"]["conditions"] = items(&content["status"]["conditions"])
                    .cloned()
                    .chain([failed])
                    .collect();
            }
        }
        Ok(cluster
            .put_part(&object, "status", &content)
            .await?
            .map_or_else(again, |_| None))
    }

    /// A service account asks for its own namespace. Anyone else's names rest on the approval.
    fn judge(
        &self,
        authority: &ResolvedAuthority,
        spec: &Value,
        labels: &Labels,
    ) -> Result<(Csr, Request), Problem> {
        let csr = Csr::from_pem(&bytes(&spec["request"]))?;
        let account = service_account(text(&spec["username"]));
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
            default_lifetime: spec["expirationSeconds"]
                .as_i64()
                .map_or(DAY * 30, SignedDuration::from_secs),
        };
        Ok((
            csr,
            Request {
                usages: usages(&spec["usages"])?,
                ..authority.grant(&holder, wish)?
            },
        ))
    }
}

/// It stays pending if the CA moved meanwhile.
async fn sign(
    authority: &Arc<ResolvedAuthority>,
    csr: &Csr,
    request: &Request,
) -> Result<Reply, Problem> {
    let (nobody, now) = (Record::default(), Timestamp::now());
    let offer = authority.observe(&nobody, now).await?;
    let Offer::Signer(signing) = &offer else {
        return Err(Problem::internal("this Authority does not sign"));
    };
    let leaf = authority.sign(csr, request, now).await?;
    if authority.is_built_in() {
        let hold = |record: &mut Record| {
            (record.retired, record.about.name) =
                (true, "signed CertificateSigningRequests".into());
            record.holds.retain(|hold| hold.until > now);
            record.hold_root(signing.root.fingerprint(), leaf.not_after());
        };
        authority.state_store.update_record(RECORD, hold).await?;
    }
    let is_sound =
        leaf.is_issued_by(&signing.issuer) && authority.confirm(&nobody, now).await? == offer;
    let chain = [&[leaf], &signing.chain[..]].concat();
    Ok(if is_sound {
        Reply::Granted {
            chain,
            roots: Vec::new(),
        }
    } else {
        Reply::Pending(String::new())
    })
}

fn usages(asked: &Value) -> Result<Usages, Problem> {
    const KNOWN: [&str; 4] = [
        "server auth",
        "client auth",
        "digital signature",
        "key encipherment",
    ];
    let has = |usage: &str| items(asked).any(|one| one == usage);
    let fix = format!(
        "ask for server auth, client auth or both, and for nothing but {}",
        KNOWN.join(", ")
    );
    match items(asked).map(text).find(|usage| !KNOWN.contains(usage)) {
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
fn signer_to_answer(request: &Value) -> Option<&str> {
    let has = |kind: &str| holding(request, kind).is_some();
    let is_open = has("Approved")
        && !has("Denied")
        && !has("Failed")
        && request["status"]["certificate"].is_null();
    text(&request["spec"]["signerName"])
        .strip_prefix("certwheel.dev/")
        .filter(|_| is_open)
}

fn again() -> Next {
    Some((
        Timestamp::now().plus(SignedDuration::from_millis(100)),
        Urgency::FIRST,
    ))
}
