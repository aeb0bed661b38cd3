//! Answering a sidecar: recording its report, telling it of a new bundle, and signing.

use std::sync::Arc;
use std::time::Duration;

use certwheel_core::facts::{Offer, Written};
use certwheel_core::pki::{Csr, Fingerprint, Request};
use certwheel_core::record::Record;
use certwheel_core::schedule::last_tenth;
use certwheel_core::text::quote;
use certwheel_core::time::Timestamp;
use certwheel_core::{Problem, ProblemKind};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout_at};

use super::Server;
use super::caller::{Caller, Identity, wish};
use crate::cluster::pod::{Pod, oldest_start};
use crate::controller::cache::Change;
use crate::controller::relay::{Relayed, relay};
use crate::controller::state::record_of_pod;
use crate::engine::Issuer;
use crate::enroll::http::{Refusal, forbidden, malformed, too_many, unavailable};
use crate::enroll::protocol::{Answer, LONGEST_WAIT, Question, SIGN, WAIT};
use crate::inject::RECORD;

/// The kubelet tells the API server of a pod's address only after its first container has started.
const FOR_ADDRESS: Duration = Duration::from_secs(10);

impl Server {
    pub(super) async fn answer(
        &self,
        route: &str,
        token: &str,
        question: Question,
    ) -> Result<Answer, Refusal> {
        let busy = |_| too_many("the controller is busy");
        let pending = self.pending.try_acquire().map_err(busy)?;
        let mut caller: Caller = Box::pin(self.identify(token)).await?;
        match route {
            WAIT => {
                let name = caller.authority.name.clone();
                drop((pending, caller));
                self.wait(&name, question.known).await
            }
            SIGN => {
                if !question.waits {
                    hold_back(&caller).await?;
                }
                self.sign(&mut caller, &question.request.unwrap_or_default())
                    .await
            }
            _ => {
                if let Some(record) = question
                    .record
                    .filter(|record| record != caller.pod.metadata.annotation(RECORD))
                {
                    let patch = json!({"metadata": {"uid": caller.pod.metadata.uid, "annotations": {RECORD: record}}});
                    if self
                        .cluster
                        .patch(&caller.object, &patch)
                        .await
                        .map_err(unavailable)?
                        == Written::Conflict
                    {
                        return Err(unavailable(caller.object.missing()));
                    }
                }
                Ok(Answer {
                    started: oldest_start(&caller.pod.status.container_statuses),
                    ..answer(
                        caller
                            .authority
                            .confirm(&Record::default(), Timestamp::now())
                            .await,
                    )?
                })
            }
        }
    }

    async fn wait(&self, name: &Arc<str>, known: Option<Fingerprint>) -> Result<Answer, Refusal> {
        let mut changes = self.cache.changes.subscribe();
        let deadline: Instant = Instant::now() + LONGEST_WAIT;
        loop {
            let authority = self.cache.authority(name).map_err(unavailable)?;
            let present = answer(
                authority
                    .describe(&Record::default(), Timestamp::now())
                    .await,
            )?;
            if Some(present.digest) != known || Instant::now() >= deadline {
                return Ok(present);
            }
            drop((authority, present));
            let is_other =
                |change: &Change| !matches!(change, Change::Authority(changed) if changed == name);
            while timeout_at(deadline, changes.recv())
                .await
                .is_ok_and(|change| change.as_ref().is_ok_and(is_other))
            {}
        }
    }

    /// The request may leave names out, so a sidecar goes on when one is added to its running pod.
    async fn sign(&self, caller: &mut Caller, request: &str) -> Result<Answer, Refusal> {
        let csr = Csr::from_pem(request.as_bytes())
            .map_err(|_| malformed("sound certificate request"))?;
        let needs_address: bool = caller
            .settings
            .given
            .values()
            .any(|value| value.contains("{podIP}"));
        let deadline: Instant = Instant::now() + FOR_ADDRESS;
        while needs_address && caller.pod.status.pod_ip.is_empty() && Instant::now() < deadline {
            sleep(Duration::from_millis(200)).await;
            let found: Option<Pod> = self
                .cluster
                .read(&caller.object)
                .await
                .map_err(unavailable)?;
            // Another pod may have taken its name meanwhile.
            let same: Option<Pod> = found.filter(|it| it.metadata.uid == caller.pod.metadata.uid);
            caller.pod.status = same.unwrap_or_default().status;
        }
        let Caller {
            object,
            pod,
            settings,
            authority,
        } = caller;
        let holder = Identity::of(&pod.spec, &object.name, &pod.status.pod_ip)
            .holder(&self.cache, &object.namespace);
        let (own, own_common) = settings.names(&holder).map_err(forbidden)?;
        let (names, common_name) = csr.names().map_err(forbidden)?;
        let foreign_common = common_name
            .iter()
            .filter(|name| own_common.as_ref() != Some(name));
        if let Some(name) = names
            .iter()
            .chain(foreign_common)
            .find(|name| !own.contains(name))
        {
            let cause = format!(
                "{} is not among the names of {object}",
                quote(&name.to_string())
            );
            return Err(forbidden(Problem::new(
                cause,
                "after a change of its annotations, create the pod anew",
            )));
        }
        let request = authority
            .grant(&holder, wish(settings, names, common_name))
            .map_err(forbidden)?;
        let request = Request {
            key_type: settings.key_type,
            ..request
        };
        // The sidecar holds the root itself, in the report that it makes before it uses the leaf.
        let (leaf, offer) = match relay(authority, csr, request, None)
            .await
            .map_err(unavailable)?
        {
            Relayed::Issued(leaf, offer) => (leaf, *offer),
            Relayed::Refused(problem) => return Err(forbidden(problem)),
        };
        Ok(answer(Ok(offer))?.with_leaf(leaf))
    }
}

/// A sidecar of an earlier release would swap a leaf that all trust for one that some do not.
async fn hold_back(caller: &Caller) -> Result<(), Refusal> {
    let now: Timestamp = Timestamp::now();
    let offer = caller.authority.describe(&Record::default(), now).await;
    let offer: Offer = offer.map_err(unavailable)?;
    let (record, _) = record_of_pod(&caller.pod.metadata);
    let (Some(staging), Some(stored)) = (offer.staging(), &record.stored) else {
        return Ok(());
    };
    let has_time: bool = now < last_tenth(stored.issued_at, stored.not_after);
    if !staging.holds_back(stored.root) || !has_time {
        return Ok(());
    }
    let problem = Problem::new(
        "its new leaf waits until every consumer trusts the new root",
        "wait for the Authority to be Reissuing",
    );
    Err(unavailable(problem.of_kind(ProblemKind::Unavailable)))
}

fn answer(offer: Result<Offer, Problem>) -> Result<Answer, Refusal> {
    offer.and_then(Answer::of).map_err(unavailable)
}
