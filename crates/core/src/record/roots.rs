//! The evidence that the application trusts the stored roots. A served leaf is none: some servers
//! load a new leaf and keep their old roots.

use serde::{Deserialize, Serialize};

use super::{Record, Verdict};
use crate::Problem;
use crate::facts::{Observation, Seen, Trusts};
use crate::pki::{Cert, RootName};
use crate::spec::{Advice, Proof, RootsProof};
use crate::time::Timestamp;

/// Each goes into a sentence, and a workload may have very many pods.
const MAX_NAMED: usize = 5;
const MAX_REMEMBERED: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Roots {
    /// Since when every store has held the newest of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// The stored leaf went out with that root, or after it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_witness: bool,
    /// What reloads and restarts have shown. It holds until another root comes.
    #[serde(skip_serializing_if = "RootsProof::is_default")]
    pub evidence: RootsProof,
    /// The latest look showed every one of them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_shown: bool,
    /// The targets have shown their roots before, and the latest look is not yet the last word.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_undecided: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refusals: Vec<Refusal>,
    /// What the targets were seen to trust. It is how a root is recognised once it is retired.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub trusted: Vec<RootName>,
    /// The targets that have been seen to trust one of them, and so take their clients from this CA.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub own: Vec<String>,
    /// The targets that still trust a retired root.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lingering: Vec<String>,
    /// The targets that ask for client certificates, but only under other CAs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub foreign: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<Problem>,
    /// Whether the targets took the newest root without a restart, once that has been seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub are_reloaded: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Refusal {
    pub target: String,
    pub root: RootName,
    pub since: Timestamp,
}

impl Roots {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// A root has been added, so nothing that was seen before vouches for them all.
    pub(crate) fn begin_anew(&mut self) {
        self.since = None;
        self.has_witness = false;
        self.evidence = RootsProof::Assumed;
        self.are_reloaded = None;
        self.is_shown = false;
    }

    /// What they trusted stays, since the new targets may be the same servers.
    pub(crate) fn forget_targets(&mut self) {
        self.is_shown = false;
        self.is_undecided = false;
        self.refusals.clear();
        self.own.clear();
        self.lingering.clear();
        self.foreign.clear();
    }

    pub fn refused_since(&self) -> Option<Timestamp> {
        self.refusals.iter().map(|refusal| refusal.since).min()
    }
}

impl Record {
    /// `None` where no root is stored.
    pub fn roots_proof(&self) -> Option<RootsProof> {
        self.stored
            .as_ref()
            .filter(|stored| !stored.bundle.is_empty())?;
        Some(if !self.roots.refusals.is_empty() {
            RootsProof::Refused
        } else if self.roots.is_shown && self.verdict() == Some(Verdict::Verified) {
            RootsProof::Verified
        } else if self.are_roots_acknowledged() {
            self.roots.evidence.max(RootsProof::Acknowledged)
        } else {
            self.roots.evidence
        })
    }

    /// As [`Self::roots_proof`], for one of them. `None` if it is not stored.
    pub fn proof_of_root(&self, root: &Cert) -> Option<RootsProof> {
        let Some(stored) = &self.stored else {
            let is_delivered: bool = self.in_effect.contains(&root.fingerprint());
            return is_delivered.then_some(RootsProof::Assumed);
        };
        if !stored.bundle.contains(&root.fingerprint()) {
            return None;
        }
        let proof: RootsProof = self.roots_proof()?;
        if proof != RootsProof::Refused {
            return Some(proof);
        }
        let is_seen: bool = self.roots.trusted.contains(&RootName::of(root));
        Some(if is_seen { RootsProof::Verified } else { proof })
    }

    pub(crate) fn are_roots_acknowledged(&self) -> bool {
        let is_reloaded: bool = self
            .delivery
            .as_ref()
            .is_some_and(|delivery| delivery.acknowledged);
        // An earlier release has no `roots`. It put a root in effect once it had seen a witness.
        let was_witnessed: bool = self.about.min_proof == Proof::Verified
            && self.stored.as_ref().is_some_and(|stored| {
                stored
                    .bundle
                    .iter()
                    .all(|root| self.in_effect.contains(root))
            });
        let has_witness: bool = self.roots.has_witness || (self.roots.is_empty() && was_witnessed);
        is_reloaded || (has_witness && self.verdict() == Some(Verdict::Verified))
    }

    /// Whether the roots are refused, or less proven than `minRootsProof` asks.
    pub fn lacks_roots_proof(&self) -> bool {
        self.roots_proof()
            .is_some_and(|proof| proof < self.about.min_roots_proof)
    }

    /// Who refuses which root, and what cures it.
    pub fn refusal(&self) -> Option<Problem> {
        let sentence = |refusal: &Refusal| {
            format!(
                "{} asks for client certificates, and does not trust the stored root {}",
                refusal.target,
                refusal.root.title()
            )
        };
        let sentences: Vec<String> = self.roots.refusals.iter().map(sentence).collect();
        let fix: String = format!(
            "it may read its roots only as it starts: {}. \
             If a restart does not help, check which file it reads them from. \
             If its clients are meant to be under another root, set {}",
            self.about.how_to_restart(),
            self.about.skip_roots_setting()
        );
        let fix: String = self.if_safe_to_restart(fix);
        (!sentences.is_empty()).then(|| Problem::new(sentences.join(", and "), fix))
    }

    /// What `minRootsProof` still asks for, where no root is refused.
    pub fn roots_shortfall(&self) -> Option<Problem> {
        let proof: RootsProof = self.roots_proof()?;
        let wanted: RootsProof = self.about.min_roots_proof;
        if proof == RootsProof::Refused || proof >= wanted {
            return None;
        }
        let escalate: &str = self.about.escalate_setting();
        let fix: String = match wanted {
            RootsProof::Verified => {
                format!(
                    "no target shows its roots: {}",
                    self.about.advice(Advice::ShowRoots)
                )
            }
            RootsProof::Restarted => self.if_safe_to_restart(self.about.how_to_restart()),
            _ => format!(
                "{}, or set {escalate}",
                self.about.advice(Advice::AddReload)
            ),
        };
        let cause: String = format!(
            "its trust in the stored roots is only {}, and {} asks for {}",
            proof.name(),
            self.about.min_roots_proof_setting(),
            wanted.name()
        );
        Some(Problem::new(cause, fix))
    }

    pub(super) fn sighted_roots(&mut self, observations: &[Observation], now: Timestamp) {
        let asking: Vec<Asking<'_>> = observations
            .iter()
            .filter_map(|observation| self.asking(observation))
            .collect();
        let has_passed: bool = observations
            .iter()
            .any(|observation| observation.seen == Seen::Command(Ok(())));
        let is_whole: bool = !asking.is_empty() && asking.iter().all(|it| it.trusts.has_all());
        // A target that is down may come back as it was, so what it showed stands.
        let is_partial: bool = observations.iter().any(Observation::is_inconclusive);
        let is_unconfirmed: bool = self.verdict() == Some(Verdict::Seen);
        let refuses = |it: &Asking<'_>| !it.is_foreign && !it.trusts.lacks.is_empty();
        // A round that was short or ended early can miss the one process with a retired root.
        let is_last_word: bool =
            self.verdict() == Some(Verdict::Verified) && !asking.iter().any(refuses);

        let roots: &mut Roots = &mut self.roots;
        roots.is_shown = has_passed || is_whole;
        roots.lingering = targets(&asking, |it| {
            let stands: bool = it.trusts.was_cut_short && roots.lingering.contains(it.target);
            stands || !it.trusts.retired.is_empty()
        });
        roots.foreign = targets(&asking, |it| it.is_foreign);
        if !is_partial {
            roots.forget_trusted(&asking, observations, is_last_word);
        }
        roots.note_trusted(&asking);
        roots.note_refusals(&asking, observations, is_partial, now);
        roots.is_undecided = (is_partial || is_unconfirmed) && !roots.trusted.is_empty();
    }

    /// A server may well take its clients from another CA than its own. But if it has trusted this
    /// one before, or names a root like this one's, it is taken to have fallen behind.
    fn asking<'a>(&self, observation: &'a Observation) -> Option<Asking<'a>> {
        let trusts: &Trusts = observation.served()?.trusts.as_ref()?;
        let must_trust: bool = self.about.min_roots_proof == RootsProof::Verified
            || self.roots.own.contains(&observation.target)
            || (self.authority.is_some() && trusts.names_built_in_root);
        Some(Asking {
            target: &observation.target,
            trusts,
            is_foreign: trusts.is_foreign() && !must_trust,
        })
    }
}

/// A target that asks for client certificates.
struct Asking<'a> {
    target: &'a String,
    trusts: &'a Trusts,
    is_foreign: bool,
}

fn targets(asking: &[Asking<'_>], is_meant: impl Fn(&Asking<'_>) -> bool) -> Vec<String> {
    let meant = asking.iter().filter(|it| is_meant(it));
    meant.map(|it| it.target.clone()).take(MAX_NAMED).collect()
}

impl Roots {
    fn forget_trusted(
        &mut self,
        asking: &[Asking<'_>],
        observations: &[Observation],
        is_last_word: bool,
    ) {
        let is_lacked = |root: &RootName| asking.iter().any(|it| it.trusts.lacks.contains(root));
        self.trusted
            .retain(|root| !is_last_word && !is_lacked(root));
        self.own
            .retain(|target| observations.iter().any(|it| it.target == *target));
    }

    fn note_trusted(&mut self, asking: &[Asking<'_>]) {
        for Asking { target, trusts, .. } in asking {
            for root in trusts.has.iter().chain(&trusts.retired) {
                if !self.trusted.contains(root) {
                    self.trusted.push(root.clone());
                }
                if !self.own.contains(target) && self.own.len() < MAX_REMEMBERED {
                    self.own.push((*target).clone());
                }
            }
        }
    }

    fn note_refusals(
        &mut self,
        asking: &[Asking<'_>],
        observations: &[Observation],
        is_partial: bool,
        now: Timestamp,
    ) {
        let before: Vec<Refusal> = std::mem::take(&mut self.refusals);
        for asking in asking.iter().filter(|it| !it.is_foreign) {
            let earlier: Option<&Refusal> = before.iter().find(|it| it.target == *asking.target);
            if let Some(root) = asking.trusts.lacks.last() {
                self.refusals.push(Refusal {
                    target: asking.target.clone(),
                    root: root.clone(),
                    since: earlier.map_or(now, |earlier| earlier.since),
                });
            }
        }
        for refusal in before {
            let has_answered =
                |it: &Observation| it.target == refusal.target && !it.is_inconclusive();
            let is_renewed: bool = self.refusals.iter().any(|it| it.target == refusal.target);
            if is_partial && !is_renewed && !observations.iter().any(has_answered) {
                self.refusals.push(refusal);
            }
        }
        self.refusals.truncate(MAX_NAMED);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::authority::Root;
    use crate::facts::Served;
    use crate::pki::{Fingerprint, KeyType, PrivateKey};
    use crate::record::{HANDSHAKES_TO_CONFIRM, Stored};
    use crate::time::YEAR;

    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    fn new_root() -> RootName {
        let key = PrivateKey::generate(KeyType::default()).unwrap();
        RootName::of(&Root::new(key, YEAR, NOW).unwrap().certificate)
    }

    fn with_stored_leaf() -> Record {
        let stored = Stored {
            leaf: Fingerprint::of_parts(["stored"]),
            chain: None,
            root: None,
            bundle: Vec::new(),
            names: Vec::new(),
            key_kind: String::new(),
            issued_at: NOW,
            lifetime_asked: None,
            not_after: Timestamp::MAX,
            renew_at: None,
            warning: None,
            is_tried: false,
            has_worked: false,
            ends: Vec::new(),
        };
        Record {
            stored: Some(stored),
            ..Record::default()
        }
    }

    fn note_round(record: &mut Record, leaf: &str, trusts: &Trusts) {
        let served = Served {
            leaf: Fingerprint::of_parts([leaf]),
            not_after: Timestamp::MAX,
            rejection: None,
            is_stored_unfit: false,
            is_chain_behind: false,
            is_after_stored: false,
            is_limited: false,
            other_name: None,
            trusts: Some(trusts.clone()),
        };
        let observation = Observation {
            target: "web".into(),
            seen: Seen::Served(served),
        };
        let stored = Fingerprint::of_parts(["stored"]);
        record.observed(stored, &[observation], HANDSHAKES_TO_CONFIRM, NOW);
    }

    #[test]
    fn a_retired_root_is_forgotten_only_after_a_round_that_went_to_its_end() {
        let (retired, present, next) = (new_root(), new_root(), new_root());
        let sound = Trusts {
            has: vec![present],
            ..Trusts::default()
        };
        let with = |change: &dyn Fn(&mut Trusts)| {
            let mut trusts = sound.clone();
            change(&mut trusts);
            trusts
        };
        let stray = with(&|it| it.retired.push(retired.clone()));
        for (leaf, early) in [
            ("old", sound.clone()),
            ("stored", with(&|it| it.lacks.push(next.clone()))),
            ("stored", with(&|it| it.was_cut_short = true)),
        ] {
            let mut record = with_stored_leaf();
            note_round(&mut record, "stored", &stray);
            note_round(&mut record, "stored", &stray);
            assert_eq!(record.verdict(), Some(Verdict::Verified));

            note_round(&mut record, leaf, &early);
            assert!(record.roots.trusted.contains(&retired), "{early:?}");
            assert_eq!(!record.roots.lingering.is_empty(), early.was_cut_short);

            note_round(&mut record, "stored", &sound);
            note_round(&mut record, "stored", &sound);
            assert_eq!(record.roots.trusted, sound.has);
            assert!(record.roots.lingering.is_empty());
        }
    }
}
