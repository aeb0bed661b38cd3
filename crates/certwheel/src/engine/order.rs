//! The part of a pass that deals with an outside issuer.

use certwheel_core::Problem;
use certwheel_core::facts::Offer;
use certwheel_core::pki::{CertSet, Csr, Fingerprint, PrivateKey, Request, fingerprints};
use certwheel_core::reason::Reason;
use certwheel_core::record::{Part, Pending, Record};
use certwheel_core::time::{SECOND, SignedDuration, Timestamp, TimestampExt, human};

use super::kinds::{Order, Outside, Reply};
use super::pass::{Halt, Pass};

const QUICKEST_LOOK: SignedDuration = SignedDuration::from_millis(100);
const SLOWEST_LOOK: SignedDuration = SignedDuration::from_secs(2);

/// A request of this process, from when it is sent until its leaf is stored.
#[derive(Clone)]
pub(super) struct Placed {
    ticket: String,
    digest: Fingerprint,
    key: PrivateKey,
    request: Request,
    /// The issuer has taken it. The record alone cannot say so, since it is saved first.
    is_sent: bool,
    granted: Option<CertSet>,
}

impl Placed {
    /// The granted set, once `record` has it as issued and until it has it as stored.
    pub fn granted_for(&self, record: &Record) -> Option<&CertSet> {
        self.granted.as_ref().filter(|set| {
            let leaf = set.pair.leaf().fingerprint();
            record
                .issued
                .as_ref()
                .is_some_and(|issued| issued.leaf == leaf)
                && record
                    .stored
                    .as_ref()
                    .is_none_or(|stored| stored.leaf != leaf)
        })
    }

    pub fn is_open(&self, record: &Record) -> bool {
        self.is_pending(record) || self.granted_for(record).is_some()
    }

    fn is_pending(&self, record: &Record) -> bool {
        record
            .pending
            .as_ref()
            .is_some_and(|pending| pending.ticket == self.ticket)
    }
}

impl Pass<'_> {
    /// Sends a request, or looks for the answer to the one that was sent.
    pub(super) async fn order(&mut self, reason: &Reason) -> Result<(), Halt> {
        let certificate = self.certificate;
        let (Some(outside), Some(issuing), Some(request)) = (
            certificate.source.outside(),
            &self.facts.issuer,
            &certificate.spec.request,
        ) else {
            self.give_up(Problem::internal("this source takes no orders"))
                .await;
            return Ok(());
        };
        let (digest, now) = (issuing.order(request), self.host.now());
        let own = self
            .order
            .as_ref()
            .filter(|order| order.is_pending(&self.record));
        let is_a_rivals = |pending: &Pending| {
            own.is_none() && pending.since >= self.facts.started && now < pending.until
        };
        let reply =
            match own.filter(|order| order.digest == digest && order.is_sent) {
                Some(order) if order.granted.is_some() => None,
                Some(order) => Some(outside.collect(&order.ticket).await.unwrap_or_else(
                    |problem| Reply::Pending(format!("the issuer ({})", problem.cause)),
                )),
                None if self.record.pending.as_ref().is_some_and(is_a_rivals) => {
                    self.facts
                        .postponed
                        .push((Part::Issuance, now.plus(SLOWEST_LOOK)));
                    return Ok(());
                }
                None => Some(
                    self.place(outside, request, digest)
                        .await?
                        .unwrap_or_else(Reply::Refused),
                ),
            };
        match reply {
            Some(Reply::Refused(problem)) => self.give_up(problem).await,
            Some(Reply::Pending(awaiting)) => self.await_answer(awaiting).await,
            Some(Reply::Granted { chain, roots }) => {
                let Some(order) = &mut self.order else {
                    return Ok(());
                };
                match CertSet::granted(
                    order.key.clone(),
                    &chain,
                    roots,
                    &order.request,
                    self.host.now(),
                ) {
                    Ok(set) => order.granted = Some(set),
                    Err(problem) => self.give_up(problem).await,
                }
            }
            None => {}
        }
        self.take_granted(reason).await;
        Ok(())
    }

    pub(super) async fn withdraw(&mut self) {
        if let Some((pending, outside)) = self
            .record
            .pending
            .take()
            .zip(self.certificate.source.outside())
        {
            outside.withdraw(&pending.ticket).await;
        }
    }

    async fn place(
        &mut self,
        outside: &dyn Outside,
        request: &Request,
        digest: Fingerprint,
    ) -> Result<Result<Reply, Problem>, Halt> {
        self.withdraw().await;
        let prepare = async {
            let (request, key) = (
                outside.complete(request).await?,
                self.host.generate_key(request.key_type).await?,
            );
            Ok((Csr::new(&request, &key)?, request, key))
        };
        let (csr, request, key) = match prepare.await {
            Ok(prepared) => prepared,
            Err(problem) => return Ok(Err(problem)),
        };
        let (ticket, since) = (outside.ticket(&csr, &request), self.host.now());
        self.record.pending = Some(Pending {
            ticket: ticket.clone(),
            since,
            until: since.plus(outside.patience()),
            awaiting: None,
        });
        self.order = Some(Box::new(Placed {
            ticket: ticket.clone(),
            digest,
            key,
            request: request.clone(),
            is_sent: false,
            granted: None,
        }));
        self.save().await?;
        let held = if let Ok(Offer::Supplied { set, .. }) = &self.facts.offer {
            Some(&set.pair)
        } else {
            None
        };
        let is_like_the_last = self
            .record
            .issued
            .as_ref()
            .is_none_or(|issued| issued.order == Some(digest));
        let renews =
            held.filter(|pair| is_like_the_last && request.missing_name(pair.leaf()).is_none());
        let reply = outside
            .submit(Order {
                ticket: &ticket,
                csr: &csr,
                request: &request,
                renews,
            })
            .await;
        self.order.iter_mut().for_each(|order| {
            order.is_sent = matches!(reply, Ok(Reply::Pending(_) | Reply::Granted { .. }))
        });
        Ok(reply)
    }

    async fn await_answer(&mut self, awaiting: String) {
        let (Some(pending), now) = (&mut self.record.pending, self.host.now()) else {
            return;
        };
        let waited = now.duration_since(pending.since);
        if now >= pending.until {
            let cause = format!(
                "gave up after {} of waiting for {awaiting}",
                human(waited.max(SECOND))
            );
            return self
                .give_up(Problem::new(cause, "see to that for the next request"))
                .await;
        }
        pending.awaiting = Some(awaiting);
        self.facts.postponed.push((
            Part::Issuance,
            now.plus((waited / 4).clamp(QUICKEST_LOOK, SLOWEST_LOOK)),
        ));
    }

    async fn take_granted(&mut self, reason: &Reason) {
        let Some(Placed {
            granted: Some(set),
            digest,
            request,
            ..
        }) = self
            .order
            .as_deref()
            .filter(|order| order.is_pending(&self.record))
            .cloned()
        else {
            return;
        };
        let (start, now): (Timestamp, Timestamp) = (set.window().not_before, self.host.now());
        if now < start {
            return self.facts.postponed.push((Part::Issuance, start));
        }
        self.facts.asked = true;
        self.note_issued(
            set.pair.leaf().fingerprint(),
            now,
            Some(request.lifetime).filter(|asked| !asked.is_zero()),
            reason,
        );
        self.record.issued.iter_mut().for_each(|issued| {
            (issued.order, issued.roots) = (Some(digest), fingerprints(&set.bundle))
        });
        self.withdraw().await;
        self.observe().await;
    }

    async fn give_up(&mut self, problem: Problem) {
        self.withdraw().await;
        self.fail(Part::Issuance, problem);
    }
}
