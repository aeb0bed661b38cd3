//! Moving the built-in CA through its stages. Any number of processes may do so at once.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::authority::{
    Authority, Blocker, Consumer, Gate, Lineage, Move, Outlook, Policy, Stage,
};
use certwheel_core::pki::{Fingerprint, KeyType};
use certwheel_core::time::{SignedDuration, Timestamp};

use super::Platform;
use crate::state::{Revision, StateStore};

const MAX_MOVES: usize = 16;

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
}

/// What an operator wants beyond what the evidence brings about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Push {
    None,
    /// Starts a rotation, unless one is under way.
    Begin,
    /// Passes the gate of this generation, whoever blocks it.
    Force(u64),
}

impl Push {
    fn forces(self, authority: &Authority) -> bool {
        self == Self::Force(authority.generation) && authority.stage != Stage::Steady
    }

    /// The move to make, where the evidence alone would make `next`.
    fn overrule(self, next: Move, authority: &Authority) -> Move {
        match self {
            Self::Begin if authority.stage == Stage::Steady => Move::Begin,
            _ if self.forces(authority) => Move::Advance,
            _ => next,
        }
    }
}

/// Reads the CA, and then its consumers. `None` if there is no CA.
pub async fn survey(
    state_store: &StateStore,
    now: Timestamp,
) -> Result<Option<(Arc<Authority>, Revision, Outlook)>, Problem> {
    let mut refusal: Option<(Revision, Problem)> = None;
    loop {
        state_store.refresh().await?;
        let Some((authority, revision)) = state_store.authority().await? else {
            return Ok(None);
        };
        if let Some((_, problem)) = refusal.take().filter(|(refused, _)| *refused == revision) {
            return Err(problem);
        }
        let mut gate = Gate::new(&authority, state_store.policy(), now);
        let lineage: Option<Lineage> = authority.offer(false, now).lineage;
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

/// Makes every move that is due.
pub async fn advance(
    state_store: &StateStore,
    platform: &dyn Platform,
    mut push: Push,
) -> Result<Option<CaProgress>, Problem> {
    let mut overruled: Vec<Blocker> = Vec::new();
    for _ in 0..MAX_MOVES {
        // At rest no record is read, so a renewal costs the same among 10,000 as alone.
        let Some((authority, revision)) = state_store.authority().await? else {
            return Ok(None);
        };
        if let Some(request) = state_store.rotation_request().await?
            && authority.answered != Some(request)
        {
            answer(state_store, platform, request, &revision).await?;
            continue;
        }
        let until = authority.current.rotates_at();
        if authority.stage == Stage::Steady && platform.now() < until && push != Push::Begin {
            return Ok(Some(CaProgress {
                authority,
                blockers: Vec::new(),
                until,
                settle: state_store.policy().settle(),
                overruled,
            }));
        }
        let now = platform.now();
        let Some((authority, revision, outlook)) = survey(state_store, now).await? else {
            return Ok(None);
        };
        let Outlook {
            next,
            blockers,
            policy,
        } = outlook;
        let is_forced: bool = push.forces(&authority);
        let next: Move = push.overrule(next, &authority);
        if authority.stage != Stage::Steady && push == Push::Begin {
            push = Push::None;
        }
        let moved = match next {
            Move::Wait(until) => {
                return Ok(Some(CaProgress {
                    authority,
                    blockers,
                    until,
                    settle: policy.settle(),
                    overruled,
                }));
            }
            Move::Begin => begin(&authority, policy, platform).await?,
            Move::Advance => {
                let mut advanced: Authority = authority.advance(platform.now());
                advanced.is_forced = is_forced;
                advanced
            }
            Move::Settle(since) => authority.settling(since.map(|_| platform.now())),
        };
        if state_store.swap_authority(&moved, Some(&revision)).await? {
            if next == Move::Begin {
                push = Push::None;
            }
            if next == Move::Advance {
                overruled.extend(blockers);
            }
        }
    }
    Err(Problem::new(
        "the CA's state keeps changing",
        "check what else writes to it, and that all its users agree on the time",
    ))
}

/// Begins a rotation or joins one, and in the same write notes that this request is met.
async fn answer(
    state_store: &StateStore,
    platform: &dyn Platform,
    request: Fingerprint,
    expected: &Revision,
) -> Result<(), Problem> {
    let Some((authority, _, outlook)) = survey(state_store, platform.now()).await? else {
        return Ok(());
    };
    let mut moved = if authority.stage == Stage::Steady {
        begin(&authority, outlook.policy, platform).await?
    } else {
        Authority::clone(&authority)
    };
    moved.answered = Some(request);
    state_store
        .swap_authority(&moved, Some(expected))
        .await
        .map(drop)
}

async fn begin(
    authority: &Authority,
    policy: Policy,
    platform: &dyn Platform,
) -> Result<Authority, Problem> {
    let key = platform.generate_key(KeyType::default()).await?;
    authority.begin(key, policy, platform.now())
}

/// A CA that went back in time must not move: it could come to look current.
fn refusal_by(consumer: &Consumer, lineage: &Lineage) -> Option<Problem> {
    let record = consumer
        .record
        .as_ref()
        .ok()
        .filter(|record| !record.retired)?;
    lineage
        .admits(record.authority.as_ref(), &[])
        .err()
        .map(|problem| problem.at(&record.about.name))
}
