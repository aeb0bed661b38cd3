//! An injected pod among its replicas, and whose turn it is to be disturbed.

use certwheel_core::reason::Reason;
use certwheel_core::record::{Record, Verdict};
use certwheel_core::time::{SignedDuration, Timestamp};

use crate::cluster::pod::Pod;
use crate::cluster::{Kind, Meta, Object};
use crate::controller::state::record_of_pod;
use crate::enroll::protocol::Grant;
use crate::inject::{Settings, TURN};

/// The kubelet takes a moment to report a container that has ended.
const TO_SHOW: SignedDuration = SignedDuration::from_secs(3);
/// How long a pod that is still Ready may be shutting down. It is Kubernetes's usual grace period.
const TO_STOP: SignedDuration = SignedDuration::from_secs(30);
/// A sidecar that keeps its turn for longer is taken for dead.
const LONGEST_TURN: SignedDuration = SignedDuration::from_mins(5);
/// Reloads that are not meant to stop the application go to this share of the replicas at once.
const SHARE: usize = 4;

#[derive(Clone, Debug)]
pub struct Replica {
    pub pod: Object,
    pub uid: String,
    pub is_ready: bool,
    pub is_leaving: bool,
    /// Of all its containers.
    pub restarts: u64,
    /// Its reload is a signal at which programs end.
    pub stops_to_reload: bool,
    /// It has a `verify`, which has not yet seen the application as it should be.
    pub is_unverified: bool,
    pub asked: Option<Timestamp>,
    pub wants_eviction: bool,
    pub grant: Option<Grant>,
}

#[derive(Debug, PartialEq)]
pub enum Move {
    /// `None` ends the turn.
    Write(Option<Grant>),
    Evict,
}

pub fn needs_attention(pod: &Meta) -> bool {
    let (record, _) = record_of_pod(pod);
    record.turn_asked.is_some() || has_escalated(&record) || !pod.annotation(TURN).is_empty()
}

/// A pod that is still on its first certificate would be replaced by one that does no better.
fn has_escalated(record: &Record) -> bool {
    record.delivery.as_ref().is_some_and(|delivery| {
        !delivery.escalations.is_empty() && delivery.reason != Reason::Bootstrap
    })
}

/// The same for the pods that stand in for each other.
pub fn workload_id(pod: &Meta) -> String {
    match (pod.workload(), pod.controller()) {
        (Some(workload), _) => workload.to_string(),
        (None, Some(owner)) => owner.uid.clone(),
        (None, None) => pod.uid.clone(),
    }
}

impl Replica {
    pub fn read(pod: &Pod) -> Self {
        let metadata: &Meta = &pod.metadata;
        let (record, _) = record_of_pod(metadata);
        let settings: Option<Settings> = Settings::of_pod(metadata, true).ok().flatten();
        let may_be_evicted: bool =
            metadata.controller().is_some() && settings.as_ref().is_some_and(|it| it.escalates);
        Self {
            pod: metadata.object(&Kind::POD),
            uid: metadata.uid.clone(),
            is_ready: pod.is_ready(),
            is_leaving: metadata.is_being_deleted(),
            restarts: pod.restarts(),
            stops_to_reload: settings.is_some_and(|it| it.stops_to_reload()),
            is_unverified: !record.about.verify.is_empty()
                && record.verdict() != Some(Verdict::Verified),
            asked: record.turn_asked,
            wants_eviction: may_be_evicted && has_escalated(&record),
            grant: serde_json::from_str(metadata.annotation(TURN)).ok(),
        }
    }

    pub fn is_pending(&self) -> bool {
        !self.is_leaving && (self.asked.is_some() || self.wants_eviction || self.grant.is_some())
    }

    fn is_waiting(&self) -> bool {
        let granted: Option<Timestamp> = self.grant.as_ref().map(|grant| grant.asked);
        self.asked.is_some() && self.asked != granted && !self.is_leaving
    }

    fn is_in_turn(&self) -> bool {
        self.grant.as_ref().is_some_and(|grant| grant.was_ready)
    }

    fn serves(&self) -> bool {
        self.is_ready && !self.is_leaving && !self.is_in_turn()
    }

    fn granting(&self, now: Timestamp) -> Move {
        Move::Write(self.asked.map(|asked| Grant {
            asked,
            since: now,
            is_returned: false,
            was_ready: self.is_ready || self.is_in_turn(),
            restarts: self.restarts,
        }))
    }

    /// What becomes of the turn that it has.
    fn follow_up(&self, now: Timestamp) -> Option<Move> {
        let grant: &Grant = self.grant.as_ref().filter(|_| !self.is_leaving)?;
        let taken: SignedDuration = now.duration_since(grant.since);
        if !grant.is_returned {
            let returned = Grant {
                since: now,
                is_returned: true,
                ..grant.clone()
            };
            let is_over: bool = self.asked != Some(grant.asked) || taken > LONGEST_TURN;
            return is_over.then_some(Move::Write(Some(returned)));
        }
        let is_moving_on: bool = self.asked.is_some() || self.wants_eviction;
        let may_be_stopping: bool = self.restarts == grant.restarts
            && (self.stops_to_reload || (self.is_unverified && !is_moving_on));
        let pause: SignedDuration = if may_be_stopping { TO_STOP } else { TO_SHOW };
        let is_back: bool = taken >= pause && self.is_ready;
        (is_back || !grant.was_ready).then_some(Move::Write(None))
    }
}

/// What to do now with the pods of one workload. `is_whole` is false while the replacement of an
/// evicted pod has not appeared.
pub fn plan(replicas: &[Replica], is_whole: bool, now: Timestamp) -> Vec<(&Replica, Move)> {
    let mut moves: Vec<(&Replica, Move)> = Vec::new();
    let mut waiting: Vec<&Replica> = Vec::new();
    for replica in replicas {
        // A pod that serves nobody, or that nobody could stand in for, has nothing to wait for.
        let is_free: bool = !replica.is_ready || (replicas.len() == 1 && is_whole);
        if replica.is_waiting() && is_free {
            moves.push((replica, replica.granting(now)));
        } else if let Some(next) = replica.follow_up(now) {
            moves.push((replica, next));
        } else if replica.is_waiting() && replica.grant.is_none() {
            waiting.push(replica);
        }
    }
    if !moves.is_empty() || !is_whole {
        return moves;
    }
    if let Some(victim) = next_to_evict(replicas) {
        return vec![(victim, Move::Evict)];
    }
    let most: usize = if replicas.iter().any(|replica| replica.stops_to_reload) {
        1
    } else {
        (replicas.len() / SHARE).max(1)
    };
    let in_turn: usize = replicas.iter().filter(|it| it.is_in_turn()).count();
    let serving: usize = replicas.iter().filter(|it| it.serves()).count();
    let room: usize = most.saturating_sub(in_turn).min(serving.saturating_sub(1));
    waiting.sort_by_key(|replica| replica.asked);
    let next = waiting.into_iter().take(room);
    next.map(|replica| (replica, replica.granting(now)))
        .collect()
}

/// Only while every other pod serves, or is down and due itself. Those that are down go first.
fn next_to_evict(replicas: &[Replica]) -> Option<&Replica> {
    let is_calm = |replica: &Replica| {
        replica.serves() || (replica.wants_eviction && !replica.is_ready && !replica.is_leaving)
    };
    if !replicas.iter().all(is_calm) {
        return None;
    }
    replicas
        .iter()
        .filter(|replica| replica.wants_eviction)
        .min_by_key(|replica| replica.is_ready)
}

#[cfg(test)]
mod tests {
    use certwheel_core::time::{SECOND, TimestampExt};

    use super::*;

    const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

    fn replicas(count: usize, change: impl Fn(&mut Replica)) -> Vec<Replica> {
        let replica = |index: usize| {
            let mut replica = Replica {
                pod: Object::new(&Kind::POD, "demo", &index.to_string()),
                uid: index.to_string(),
                is_ready: true,
                is_leaving: false,
                restarts: 0,
                stops_to_reload: false,
                is_unverified: false,
                asked: None,
                wants_eviction: false,
                grant: None,
            };
            change(&mut replica);
            replica
        };
        (0..count).map(replica).collect()
    }

    /// Makes the writes that are due, and says which pods may reload.
    fn settle(pods: &mut [Replica], seconds: i32) -> Vec<usize> {
        let now = START.plus(SECOND * seconds);
        loop {
            let snapshot = pods.to_vec();
            let moves = plan(&snapshot, true, now);
            if moves.is_empty() {
                let may_reload = |pod: &Replica| pod.asked.is_some() && !pod.is_waiting();
                return (0..pods.len())
                    .filter(|it| may_reload(&pods[*it]))
                    .collect();
            }
            for (pod, next) in moves {
                let Move::Write(grant) = next else {
                    panic!("an eviction")
                };
                pods[pod.uid.parse::<usize>().unwrap()].grant = grant;
            }
        }
    }

    #[test]
    fn a_pod_that_stops_keeps_its_turn_until_it_has_restarted_and_is_ready() {
        let mut pods = replicas(8, |pod| {
            pod.asked = Some(START);
            pod.stops_to_reload = true;
        });
        assert_eq!(settle(&mut pods, 0), [0]);
        pods[0].asked = None;
        assert!(settle(&mut pods, 1).is_empty());
        assert!(settle(&mut pods, 20).is_empty(), "it is still draining");
        pods[0].restarts = 1;
        pods[0].is_ready = false;
        assert!(settle(&mut pods, 600).is_empty());
        pods[0].is_ready = true;
        assert_eq!(settle(&mut pods, 601), [1]);
    }

    #[test]
    fn other_reloads_go_to_a_quarter_at_once_and_never_to_the_last_that_serves() {
        let asking = |count| replicas(count, |pod| pod.asked = Some(START));
        assert_eq!(settle(&mut asking(8), 0), [0, 1]);
        assert_eq!(settle(&mut asking(2), 0), [0]);
        assert_eq!(settle(&mut asking(1), 0), [0]);
        let mut pods = asking(2);
        pods[1].is_ready = false;
        assert_eq!(settle(&mut pods, 0), [1]);
    }

    #[test]
    fn an_eviction_waits_until_the_last_one_is_replaced_and_ready() {
        let mut pods = replicas(3, |pod| pod.wants_eviction = true);
        let victims = |pods: &[Replica], is_whole| -> Vec<String> {
            let moves = plan(pods, is_whole, START);
            assert!(moves.iter().all(|(_, next)| *next == Move::Evict));
            moves.iter().map(|(pod, _)| pod.uid.clone()).collect()
        };
        assert_eq!(victims(&pods, true), ["0"]);
        pods[0].is_leaving = true;
        assert!(victims(&pods, true).is_empty());
        assert!(victims(&pods[1..], false).is_empty());
        pods[0].is_leaving = false;
        pods[0].wants_eviction = false;
        pods[0].is_ready = false;
        assert!(victims(&pods, true).is_empty());
        pods[0].is_ready = true;
        assert_eq!(victims(&pods, true), ["1"]);
    }
}
