//! Moving a CA through its gates.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::authority::{
    Arrival, Authority, Blocker, Census, Consumer, Gate, Lineage, Move, Outlook, Policy, Root,
    SourceId, Stage, missing,
};
use certwheel_core::pki::Cert;
use certwheel_core::time::{SECOND, SignedDuration, Timestamp, TimestampExt};

use super::{Keys, MAX_MOVES, keeps_changing};
use crate::engine::Platform;
use crate::state::{Revision, StateStore};

/// Where a CA stands.
#[derive(Clone)]
pub struct CaProgress {
    pub authority: Arc<Authority>,
    pub blockers: Vec<Blocker>,
    /// When it next moves if nothing else changes.
    pub until: Timestamp,
    /// How long a stage waits once nothing blocks it.
    pub settle: SignedDuration,
    /// Those who still blocked a gate that was passed just now.
    pub overruled: Vec<Blocker>,
    /// `None` at rest, where no record is read.
    pub census: Option<Census>,
    /// Its consumers name a signer, and its newest root still has a stored key.
    pub awaits_signer: bool,
    /// Why a retired key is not destroyed yet.
    pub warning: Option<Problem>,
}

impl CaProgress {
    /// `None` while it waits for a consumer or for its source.
    pub fn moves_at(&self) -> Option<Timestamp> {
        let is_up_to_source: bool = self.authority.is_announced || self.until == Timestamp::MAX;
        (self.blockers.is_empty() && !is_up_to_source).then(|| self.until.whole())
    }

    pub fn of_outlook(authority: Arc<Authority>, outlook: Outlook, now: Timestamp) -> Self {
        let settle: SignedDuration = outlook.policy.settle();
        Self {
            awaits_signer: outlook.policy.has_signer && authority.newest().key.is_some(),
            authority,
            until: match outlook.next {
                Move::Wait(until) => until,
                Move::Settle(Some(since)) => since.plus(settle),
                _ => now,
            },
            blockers: outlook.blockers,
            settle,
            overruled: Vec::new(),
            census: Some(outlook.census),
            warning: None,
        }
    }
}

/// What a caller wants beyond what the evidence brings about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Push {
    None,
    /// Starts a rotation, unless one is under way.
    Begin,
    /// Passes the gate of this generation, whoever blocks it.
    Force(u64),
    /// The new source fails, so the old one must go on signing.
    Pause,
}

impl Push {
    fn forces(self, authority: &Authority) -> bool {
        self == Self::Force(authority.generation) && authority.stage != Stage::Steady
    }

    /// The move to make, where the evidence alone would make `next`.
    fn overrule(self, next: Move, authority: &Authority, now: Timestamp) -> Move {
        let is_spreading: bool = authority.stage == Stage::Spreading;
        match self {
            Self::Begin if authority.stage == Stage::Steady => Move::Begin,
            Self::Pause if is_spreading && next == Move::Advance => {
                Move::Wait(now.plus(SECOND * 5))
            }
            _ if self.forces(authority) && authority.is_announced => Move::BackOut,
            _ if self.forces(authority) => Move::Advance,
            _ => next,
        }
    }
}

/// Reads the CA, and then its consumers. `None` if there is no CA.
pub async fn survey(
    state_store: &StateStore,
    home: SourceId,
    now: Timestamp,
) -> Result<Option<(Arc<Authority>, Revision, Outlook)>, Problem> {
    let mut refusal: Option<(Revision, Problem)> = None;
    loop {
        state_store.refresh().await?;
        let Some((authority, revision)) = state_store.ca(home).await? else {
            return Ok(None);
        };
        if let Some((_, problem)) = refusal.take().filter(|(refused, _)| *refused == revision) {
            return Err(problem);
        }
        let mut gate = Gate::new(&authority, state_store.policy(home).await?, now);
        let lineage: Option<Lineage> = home.is_built_in().then(|| authority.lineage());
        let mut add = |consumer: Consumer| {
            gate.add(&consumer);
            // A consumer may simply have seen a move that was made after the CA was read.
            refusal = refusal
                .take()
                .or_else(|| Some((revision, refusal_by(&consumer, lineage.as_ref()?)?)));
        };
        state_store
            .each_consumer(Some(&authority), &mut add)
            .await?;
        if refusal.is_none() {
            return Ok(Some((authority.clone(), revision, gate.outlook())));
        }
    }
}

/// Makes every move that is due, and destroys the keys that are retired.
pub async fn advance(
    state_store: &StateStore,
    home: SourceId,
    keys: &Keys,
    platform: &dyn Platform,
    push: Push,
) -> Result<Option<CaProgress>, Problem> {
    let mover = Mover {
        state_store,
        home,
        keys,
        platform,
    };
    let Some(mut progress) = mover.make_moves(push).await? else {
        return Ok(None);
    };
    if home.is_built_in() {
        let swept = keys.sweep(state_store, &progress.authority, platform.now());
        progress.warning = swept.await.err();
    }
    Ok(Some(progress))
}

/// For a CA of a host, where the guests must be taken back by the CA that they came from.
pub async fn abort(
    state_store: &StateStore,
    home: SourceId,
    now: Timestamp,
) -> Result<(), Problem> {
    let (before, _) = state_store.ca(home).await?.ok_or_else(missing)?;
    before.abort(now)?;
    // First, or else they would come straight back.
    if let Some(arrival) = before.open_arrival() {
        let take_back = |former: &Authority| Ok(former.take_back(before.newest().goal()));
        if state_store
            .update_ca(arrival.from, take_back)
            .await?
            .is_none()
        {
            return Err(Problem::new(
                "the source before this one is not known",
                "change the source back",
            ));
        }
    }
    state_store
        .update_ca(home, |ca| ca.abort(now))
        .await
        .map(drop)
}

struct Mover<'a> {
    state_store: &'a StateStore,
    home: SourceId,
    keys: &'a Keys,
    platform: &'a dyn Platform,
}

impl Mover<'_> {
    async fn make_moves(&self, mut push: Push) -> Result<Option<CaProgress>, Problem> {
        let state_store: &StateStore = self.state_store;
        let mut overruled: Vec<Blocker> = Vec::new();
        for _ in 0..MAX_MOVES {
            let Some((authority, revision)) = state_store.ca(self.home).await? else {
                return Ok(None);
            };
            if let Some(tidied) = self.tidy(&authority).await? {
                state_store.swap_authority(&tidied, Some(&revision)).await?;
                continue;
            }
            // At rest no record is read, so a renewal costs the same among 10,000 as alone.
            let now: Timestamp = self.platform.now();
            if authority.is_at_rest() && now < authority.rotates_at() && push != Push::Begin {
                return Ok(Some(CaProgress {
                    until: authority.rotates_at(),
                    authority,
                    blockers: Vec::new(),
                    settle: state_store.policy(self.home).await?.settle(),
                    overruled,
                    census: None,
                    awaits_signer: false,
                    warning: None,
                }));
            }
            let Some((authority, revision, mut outlook)) =
                survey(state_store, self.home, now).await?
            else {
                return Ok(None);
            };
            outlook.next = push.overrule(outlook.next, &authority, now);
            if authority.stage != Stage::Steady && push == Push::Begin {
                push = Push::None;
            }
            let made = self.make(&authority, &revision, &outlook, push).await?;
            match (made, &outlook.next) {
                (None, next) => {
                    if *next == Move::Begin {
                        outlook.next = Move::Wait(now.plus(SECOND * 5));
                    }
                    return Ok(Some(CaProgress {
                        overruled,
                        ..CaProgress::of_outlook(authority, outlook, now)
                    }));
                }
                (Some(true), Move::Begin) => push = Push::None,
                (Some(true), Move::Advance) => overruled.extend(outlook.blockers),
                (Some(_), _) => {}
            }
        }
        Err(keeps_changing())
    }

    /// Returns whether the write won, or `None` if there is nothing to write.
    async fn make(
        &self,
        authority: &Authority,
        revision: &Revision,
        outlook: &Outlook,
        push: Push,
    ) -> Result<Option<bool>, Problem> {
        let now: Timestamp = self.platform.now();
        let moved: Authority = match outlook.next {
            Move::Wait(_) => return Ok(None),
            Move::Begin if push == Push::Begin && authority.declined.is_some() => asked(authority),
            Move::Begin if !authority.current.is_own() => return Ok(None),
            Move::Begin if self.keys.can_rotate(authority, outlook.policy) => {
                let begun = self.begin(authority, revision, outlook.policy).await;
                if let Err(problem) = &begun {
                    self.note_stall(authority, revision, problem).await;
                }
                return begun.map(Some);
            }
            Move::Begin if push == Push::Begin => asked(authority),
            Move::Begin => return Ok(None),
            Move::Advance => {
                let mut advanced: Authority = authority.advance(now);
                advanced.is_forced = push.forces(authority);
                advanced
            }
            Move::BackOut => authority.back_out(now),
            Move::EndEmergency => authority.end_emergency(),
            Move::Settle(since) => authority.settling(since.map(|_| now)),
        };
        let swap = self.state_store.swap_authority(&moved, Some(revision));
        swap.await.map(Some)
    }

    async fn begin(
        &self,
        authority: &Authority,
        revision: &Revision,
        policy: Policy,
    ) -> Result<bool, Problem> {
        let begin = async |root: Root| {
            let now: Timestamp = self.platform.now();
            let bridge: Vec<Cert> = match authority.is_leaked() {
                true => Vec::new(),
                false => {
                    self.keys
                        .bridge(&authority.current, &root.certificate, 0, now)
                        .await?
                }
            };
            Ok(authority.begin(root.with_bridge(&bridge), now))
        };
        self.keys
            .with_new_root(
                self.state_store,
                self.platform,
                policy,
                Some(revision),
                begin,
            )
            .await
    }

    /// So that the commands show it. Only the first is stored, since each write brings another try.
    async fn note_stall(&self, authority: &Authority, revision: &Revision, problem: &Problem) {
        if authority.stalled.is_some() {
            return;
        }
        let mut stalled: Authority = authority.clone();
        stalled.stalled = Some(problem.clone());
        let swap = self.state_store.swap_authority(&stalled, Some(revision));
        swap.await.ok();
    }

    /// What must be noted before any move: a new request for a rotation, or news of an arrival.
    async fn tidy(&self, authority: &Authority) -> Result<Option<Authority>, Problem> {
        if self.home.is_built_in()
            && let Some(request) = self.state_store.rotation_request().await?
            && authority.answered != Some(request)
        {
            let mut answered: Authority = asked(authority);
            answered.answered = Some(request);
            return Ok(Some(answered));
        }
        let Some(arrival) = &authority.arrival else {
            return Ok(None);
        };
        if authority.stage != Stage::Steady {
            let former = self.state_store.ca(arrival.from).await.ok().flatten();
            let Some((former, _)) = former.filter(|(former, _)| !former.is_vacant()) else {
                return Ok(None);
            };
            let now: Timestamp = self.platform.now();
            if authority.is_crossed_by(&former) {
                return Ok(Some(authority.back_out(now)));
            }
            return Ok(authority.with_emergency_of(&former, now));
        }
        self.close_former(authority, arrival).await?;
        let mut settled: Authority = authority.clone();
        settled.arrival = None;
        Ok(Some(settled))
    }

    /// The CA that the guests left goes, with its key, unless somebody stayed.
    async fn close_former(&self, authority: &Authority, arrival: &Arrival) -> Result<(), Problem> {
        let state_store: &StateStore = self.state_store;
        let Ok(Some((former, revision))) = state_store.ca(arrival.from).await else {
            return Ok(());
        };
        let is_replaced: bool = former.stage == Stage::Steady
            && authority.has_retired(former.current.certificate.fingerprint());
        if !is_replaced || state_store.has_consumers(arrival.from).await? {
            return Ok(());
        }
        if !arrival.from.is_built_in() {
            return state_store.remove_ca(arrival.from, &revision).await;
        }
        // Its lineage stays, since a missing built-in CA is taken for a loss.
        let successor: Root = authority.current.clone().with_bridge(&[]);
        let vacant: Authority = former.replace(successor, self.platform.now());
        let swap = state_store.swap_authority(&vacant, Some(&revision));
        swap.await.map(drop)
    }
}

/// An aborted change of source begins again. Else the built-in CA rotates, unless it does already.
fn asked(authority: &Authority) -> Authority {
    if authority.declined.is_some() {
        return authority.forget_abort();
    }
    let mut asked: Authority = authority.clone();
    asked.is_asked = authority.stage == Stage::Steady && authority.current.is_own();
    asked
}

/// A CA that went back in time must not move: it could come to look current.
fn refusal_by(consumer: &Consumer, lineage: &Lineage) -> Option<Problem> {
    let record = consumer.record.as_ref().ok()?;
    if record.retired || record.ca() != Some(SourceId::BuiltIn) {
        return None;
    }
    lineage
        .admits(record.authority.as_ref(), &[])
        .err()
        .map(|problem| problem.at(&record.about.name))
}
