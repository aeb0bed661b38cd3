//! What a rotation would meet, going by the consumers' records as they are now.

use serde::Serialize;

use super::gate::patience;
use super::{Consumer, Stage};
use crate::record::{Part, Record, Verdict};
use crate::spec::{Advice, Proof, RootsProof};
use crate::time::{SignedDuration, Timestamp};

/// What is known of a consumer beside its record.
#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    Running,
    Stopped,
    /// Only `run --once` keeps it.
    BetweenRuns,
    /// Others are moving to another source, and it is not known to.
    StayingBehind,
}

#[derive(Default, Serialize)]
pub struct Forecast {
    pub blockers: Vec<Hold>,
    /// Those whose trust in a new root cannot be shown.
    pub unproven: Vec<Doubt>,
    pub restarts: Vec<Restart>,
}

#[derive(Serialize)]
pub struct Hold {
    pub id: String,
    pub name: String,
    pub stage: Stage,
    pub lacks: String,
    /// The longest that it would hold the stage.
    pub seconds: i64,
    pub cure: String,
}

#[derive(Serialize)]
pub struct Doubt {
    pub id: String,
    pub name: String,
    pub cure: String,
}

#[derive(Serialize)]
pub struct Restart {
    pub id: String,
    pub name: String,
    pub cause: String,
}

/// What it lacks, and the cure.
type Obstacle = (String, String);

impl Forecast {
    /// One that holds the present stage, unless it is listed already.
    pub fn add_present(
        &mut self,
        id: &str,
        name: &str,
        stage: Stage,
        lacks: &str,
        left: SignedDuration,
    ) {
        if self
            .blockers
            .iter()
            .all(|it| it.id != id || it.stage != stage)
        {
            self.blockers.push(Hold {
                id: id.into(),
                name: name.into(),
                stage,
                lacks: lacks.into(),
                seconds: left.as_secs(),
                cure: "if this lasts, see to it, or `certwheel ca waive` it".into(),
            });
        }
    }

    /// `end` is that of the present root.
    pub fn add(&mut self, consumer: &Consumer, presence: Presence, end: Timestamp, now: Timestamp) {
        let id: &String = &consumer.id;
        let name: &String = consumer.record.as_ref().map_or(id, |it| &it.about.name);
        let left: SignedDuration = end.duration_since(now).max(SignedDuration::ZERO);
        let patience: SignedDuration = patience(left);
        let mut hold = |stage: Stage, (lacks, cure): Obstacle, longest: SignedDuration| {
            self.blockers.push(Hold {
                id: id.clone(),
                name: name.clone(),
                stage,
                lacks,
                seconds: longest.as_secs(),
                cure,
            });
        };
        let record: &Record = match &consumer.record {
            Ok(record) => record,
            Err(problem) => {
                let obstacle: Obstacle = ("a readable record".into(), problem.fix.clone());
                return hold(Stage::Spreading, obstacle, patience);
            }
        };
        let last_leaf: Option<Timestamp> = record.last_hold();
        if let Some(doubt) = record.doubt() {
            let obstacle: Obstacle = (doubt.lacks.clone(), doubt.cure.clone());
            let longest: SignedDuration = doubt.until.duration_since(now).min(patience);
            return hold(Stage::Spreading, obstacle, longest);
        }
        if record.about.is_device() && !record.retired {
            if let Some(until) = last_leaf.filter(|until| *until > now) {
                let obstacle: Obstacle = (
                    "the new root and a leaf under it, which nothing brings a device".into(),
                    "see to it by hand in each stage, as `certwheel ca status` says".into(),
                );
                hold(Stage::Spreading, obstacle, until.duration_since(now));
            }
            return;
        }
        if let Some(obstacle) = in_spreading(record, presence).filter(|_| !record.retired) {
            let is_refusal: bool = presence == Presence::Running && keeps_its_roots(record);
            let longest: SignedDuration = if is_refusal {
                left - patience
            } else {
                patience
            };
            hold(Stage::Spreading, obstacle, longest);
        }
        if let Some(obstacle) = in_reissuing(record, presence)
            && let Some(until) = last_leaf.filter(|until| *until > now)
        {
            hold(Stage::Reissuing, obstacle, until.duration_since(now));
        }
        if record.retired || record.stored.is_none() {
            return;
        }
        self.unproven.extend(doubt(record).map(|cure| Doubt {
            id: id.clone(),
            name: name.clone(),
            cure,
        }));
        self.restarts.extend(restart(record).map(|cause| Restart {
            id: id.clone(),
            name: name.clone(),
            cause: cause.into(),
        }));
    }
}

fn in_spreading(record: &Record, presence: Presence) -> Option<Obstacle> {
    let about = &record.about;
    let words = |lacks: &str, cure: &str| Some((lacks.into(), cure.into()));
    match presence {
        _ if record.lost => return words("a record", "start its `certwheel run`, or `forget` it"),
        Presence::Stopped => {
            let owner: &str = about.owner_title();
            return words(
                &format!("the new root, since {owner} is not running"),
                "start it",
            );
        }
        Presence::BetweenRuns => {
            return words(
                "the new root, until its next `run --once`",
                "run that, once for each stage",
            );
        }
        Presence::StayingBehind => {
            return words(
                "the new root, which its source does not offer",
                "change its source too, or `certwheel ca waive` it",
            );
        }
        Presence::Running => {}
    }
    let mut faults = record.faults.iter();
    if let Some(fault) = faults.find(|fault| fault.part != Part::Source) {
        let lacks: String = format!("the new root ({})", fault.problem.cause);
        return words(&lacks, &fault.problem.fix);
    }
    if let Some(cause) = record.waiting_for() {
        return words(&format!("a reload ({cause})"), "start the application");
    }
    if let Some(serving) = record.serving.as_ref().filter(|it| !it.lagging.is_empty())
        && (about.min_proof == Proof::Verified || serving.verdict != Verdict::Unreachable)
    {
        let problem = serving.problem(about.advice(Advice::CheckTarget));
        return words(&format!("a handshake ({})", problem.cause), &problem.fix);
    }
    let needs_restart: bool =
        keeps_its_roots(record) || about.min_roots_proof == RootsProof::Restarted;
    if needs_restart && !about.escalates && !reloads_by_restart(record) {
        return words(
            "trust in the new root, which takes a restart",
            &about.how_to_restart(),
        );
    }
    None
}

fn in_reissuing(record: &Record, presence: Presence) -> Option<Obstacle> {
    let about = &record.about;
    let (lacks, cure): (&str, &str) = match (presence, about.min_proof) {
        _ if record.retired => (
            "an owner: its last leaf is waited out",
            "`certwheel ca waive` it, if nothing presents that leaf",
        ),
        (Presence::StayingBehind, _) => return None,
        (_, Proof::Verified) if !record.has_targets() => (
            "proof that it uses its new leaf",
            about.advice(Advice::AddVerify),
        ),
        (_, Proof::Acknowledged) if !record.has_targets() && !has_reload(record) => {
            ("an acknowledged reload", about.advice(Advice::AddReload))
        }
        _ => return None,
    };
    Some((lacks.into(), cure.into()))
}

fn doubt(record: &Record) -> Option<String> {
    let about = &record.about;
    if record.roots.own.is_empty() && !record.roots.is_shown {
        let setting: &str = about.min_roots_proof_setting();
        let cure: String = format!(
            "nothing, if it checks no peer's certificate. If it reads its roots only as it starts, \
             set {setting} to restarted"
        );
        return (about.min_roots_proof < RootsProof::Restarted).then_some(cure);
    }
    let is_untried: bool = record.roots.are_reloaded.is_none() && !record.roots.own.is_empty();
    (is_untried && has_reload(record) && !about.escalates).then(|| {
        let escalate: &str = about.escalate_setting();
        format!("it has not had a new root yet; if its reload loads none, set {escalate}")
    })
}

fn restart(record: &Record) -> Option<&'static str> {
    let about = &record.about;
    if reloads_by_restart(record) {
        Some("its reload is a restart, once for each stage")
    } else if !about.escalates {
        None
    } else if about.min_roots_proof == RootsProof::Restarted {
        Some("a restart is its proof of the roots")
    } else if keeps_its_roots(record) {
        Some("it loads a new root only as it starts")
    } else {
        let is_untried: bool = record.roots.are_reloaded.is_none();
        is_untried.then_some("only if its reload does not load the new files")
    }
}

/// A server that shows its roots was seen to keep them, or nothing tells it of new ones.
fn keeps_its_roots(record: &Record) -> bool {
    let is_untold: bool = !record.roots.own.is_empty() && !has_reload(record);
    !record.roots.refusals.is_empty() || record.roots.are_reloaded.map_or(is_untold, |it| !it)
}

fn has_reload(record: &Record) -> bool {
    record.delivery.iter().any(|it| !it.reloads.is_empty())
}

fn reloads_by_restart(record: &Record) -> bool {
    !record.about.escalates && record.delivery.iter().any(|it| it.restarted)
}
