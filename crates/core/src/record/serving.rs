//! What the latest handshakes showed of the leaf.

use serde::{Deserialize, Serialize};

use super::Record;
use crate::Problem;
use crate::facts::{Observation, Seen, Served};
use crate::pki::Fingerprint;
use crate::spec::About;
use crate::time::{SignedDuration, Timestamp};

/// Old workers can answer for about 100 ms after the first new one, so proof takes two rounds.
pub(crate) const CONFIRM_AFTER: SignedDuration = SignedDuration::from_millis(150);
/// The first round, and the second with a target in [`Serving::limited`].
pub const HANDSHAKES_PER_ROUND: usize = 3;
/// The second round. An old process that answers one handshake in five escapes it once in 1,200.
pub const HANDSHAKES_TO_CONFIRM: usize = 32;
/// The first round with a target in [`Serving::mixed`].
const HANDSHAKES_IF_MIXED: usize = 100;
/// For this long after a reload, old and new workers that answer side by side are no news.
const OVERLAP: SignedDuration = SignedDuration::from_millis(500);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Serving {
    /// The leaf that was expected.
    pub leaf: Fingerprint,
    /// On the targets that are not idle.
    pub verdict: Verdict,
    /// Since when the verdict has been the same. A new leaf does not make a stale server fresh.
    pub since: Timestamp,
    /// The earliest end among the leaves that were served.
    pub not_after: Option<Timestamp>,
    /// A sentence for each target at which a client would not get the leaf.
    pub lagging: Vec<String>,
    pub escalated_at: Option<Timestamp>,
    /// What cures them, where the handshake showed that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
    /// What is stored is served, and a strict client refuses it. This is no verdict of its own,
    /// so that the record stays one that an earlier release can read.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_rejected: bool,
    /// The targets that showed another leaf after they had shown this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mixed: Vec<String>,
    /// The targets that limit the rate of connections, which a long round would use up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub limited: Vec<String>,
    /// The targets that have no pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub idle: Vec<String>,
    /// Beside a target that is stale, another is down.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_partly_down: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    /// No strict client gets a connection.
    Unreachable,
    /// Something else is served than what is stored.
    Stale,
    /// The user's own client fails. Only a record of version 2 has such a target.
    ClientFailed,
    /// One round of handshakes showed the leaf.
    Seen,
    Verified,
}

impl Serving {
    /// Whether no target has a pod, so that nothing is served at all.
    pub fn is_idle(&self) -> bool {
        self.verdict == Verdict::Unreachable && self.lagging.is_empty() && !self.idle.is_empty()
    }

    /// How many handshakes a round with this `target` has, where others get the `usual` number.
    pub fn handshakes_with(&self, target: &str, usual: usize) -> usize {
        let is_among = |targets: &[String]| targets.iter().any(|other| other == target);
        if is_among(&self.mixed) && self.verdict != Verdict::Seen {
            HANDSHAKES_IF_MIXED
        } else if is_among(&self.limited) {
            usual.min(HANDSHAKES_PER_ROUND)
        } else {
            usual
        }
    }

    pub fn cause(&self) -> String {
        let idle = self
            .idle
            .iter()
            .map(|target| format!("{target} has no pod"));
        let sentences: Vec<String> = self.lagging.iter().cloned().chain(idle).collect();
        sentences.join(", and ")
    }

    /// `usual_fix` serves where the handshakes showed no better one.
    pub fn problem(&self, usual_fix: &str) -> Problem {
        Problem::new(self.cause(), self.fix.as_deref().unwrap_or(usual_fix))
    }

    /// The application has been given something new, so what was seen must be confirmed again.
    pub(crate) fn doubt(&mut self, now: Timestamp) {
        if matches!(self.verdict, Verdict::Seen | Verdict::Verified) {
            self.verdict = Verdict::Seen;
            self.since = now;
        }
    }
}

/// What is wrong at one target.
struct Lag {
    verdict: Verdict,
    sentence: String,
    fix: Option<String>,
}

impl Lag {
    fn of(observation: &Observation, leaf: Fingerprint, about: &About) -> Option<Self> {
        let served: Option<&Served> = observation.served();
        let Some(name) = served.and_then(|it| it.other_name.as_ref()) else {
            return Self::at(&observation.target, &observation.seen, leaf, about);
        };
        let target: String = format!("{}, asked for {name},", observation.target);
        let fix: String = format!(
            "have the server load the stored files for {name} too. \
             If it does not serve that name, set `serverName` in `verify` to one that it does"
        );
        Some(Self {
            fix: Some(fix),
            ..Self::at(&target, &observation.seen, leaf, about)?
        })
    }

    fn at(target: &str, seen: &Seen, leaf: Fingerprint, about: &About) -> Option<Self> {
        let (verdict, what, problem): (Verdict, &str, &Problem) = match seen {
            Seen::Served(served) if served.leaf != leaf => {
                return Some(Self {
                    verdict: Verdict::Stale,
                    sentence: format!(
                        "{target} serves {}, not the stored {}",
                        served.leaf.short(),
                        leaf.short()
                    ),
                    fix: None,
                });
            }
            Seen::Served(served) if served.is_chain_behind => {
                return Some(Self {
                    verdict: Verdict::Stale,
                    sentence: format!(
                        "{target} serves the stored leaf with another chain, \
                         which ends sooner or needs an old root"
                    ),
                    fix: None,
                });
            }
            Seen::Served(served) if served.is_stored_unfit => (
                Verdict::Unreachable,
                "is refused by a strict client",
                served.rejection.as_ref()?,
            ),
            Seen::Served(served) => (
                Verdict::Stale,
                "is refused by a strict client",
                served.rejection.as_ref()?,
            ),
            Seen::NoHandshake(problem) => (Verdict::Unreachable, "gave no handshake", problem),
            Seen::Command(Err(problem)) => (Verdict::ClientFailed, "failed", problem),
            Seen::Command(Ok(())) | Seen::NoPods | Seen::Unprobed { .. } => return None,
        };
        Some(Self {
            verdict,
            sentence: format!("{target} {what}: {}", problem.cause),
            fix: Some(about.reword(problem.clone()).fix),
        })
    }
}

/// That of the `gravest` lag, and then those of the others, each once.
fn fixes(gravest: &Lag, lags: &[Lag]) -> Option<String> {
    let mut fixes: Vec<&str> = vec![gravest.fix.as_deref()?];
    for fix in lags.iter().filter_map(|lag| lag.fix.as_deref()) {
        if !fixes.contains(&fix) {
            fixes.push(fix);
        }
    }
    Some(fixes.join(". Also "))
}

impl Record {
    /// Whether each target answered at the last look, if only with an earlier leaf.
    pub fn is_up(&self) -> bool {
        let answers: bool = matches!(self.verdict(), Some(Verdict::Verified | Verdict::Stale));
        answers && !self.serving.iter().any(|serving| serving.is_partly_down)
    }

    /// Notes a round of this many `handshakes` with each target, which expected `leaf`.
    pub fn observed(
        &mut self,
        leaf: Fingerprint,
        observations: &[Observation],
        handshakes: usize,
        now: Timestamp,
    ) {
        let mut probed: Vec<Observation> = observations.into();
        probed.retain(|one| !matches!(one.seen, Seen::Unprobed { .. }));
        if probed.is_empty() && self.about.discovers {
            self.serving = None;
            self.roots.forget_targets();
        } else {
            self.note_serving(leaf, &probed, handshakes, now);
        }
        if self.about.discovers {
            let about: About = self.about.clone();
            let is_stale = |one: &Observation| {
                Lag::of(one, leaf, &about).is_some_and(|lag| lag.verdict == Verdict::Stale)
            };
            self.note_sightings(observations, is_stale);
        }
    }

    fn note_serving(
        &mut self,
        leaf: Fingerprint,
        observations: &[Observation],
        handshakes: usize,
        now: Timestamp,
    ) {
        let lags: Vec<Lag> = observations
            .iter()
            .filter_map(|observation| Lag::of(observation, leaf, &self.about))
            .collect();
        let idle: Vec<String> = observations
            .iter()
            .filter(|observation| observation.seen == Seen::NoPods)
            .map(|observation| observation.target.clone())
            .collect();
        let gravest: Option<&Lag> = [Verdict::Stale, Verdict::ClientFailed, Verdict::Unreachable]
            .iter()
            .find_map(|verdict| lags.iter().find(|lag| lag.verdict == *verdict));
        let verdict: Verdict = match (gravest, self.verdict()) {
            (Some(lag), _) => lag.verdict,
            _ if idle.len() == observations.len() => Verdict::Unreachable,
            (_, Some(Verdict::Verified)) => Verdict::Verified,
            (_, Some(Verdict::Seen)) if handshakes >= HANDSHAKES_TO_CONFIRM => Verdict::Verified,
            _ => Verdict::Seen,
        };
        let mixed: Vec<String> = match verdict {
            Verdict::Verified => Vec::new(),
            _ => self.mixed_targets(leaf, observations, now),
        };
        let before: Option<Serving> = self.serving.take();
        let was_limited: &[String] = before.as_ref().map_or(&[], |before| &before.limited);
        let limited: Vec<String> = observations
            .iter()
            .filter(|one| {
                was_limited.contains(&one.target) || one.served().is_some_and(|it| it.is_limited)
            })
            .map(|observation| observation.target.clone())
            .collect();
        let goes_on = |before: &&Serving| {
            before.verdict == verdict
                && before.lagging.is_empty() == lags.is_empty()
                && (before.leaf == leaf || !lags.is_empty())
        };
        let served = || observations.iter().filter_map(Observation::served);
        self.application_seen |= served().next().is_some()
            || observations
                .iter()
                .any(|observation| observation.seen == Seen::Command(Ok(())));
        self.serving = Some(Serving {
            leaf,
            verdict,
            since: before
                .as_ref()
                .filter(goes_on)
                .map_or(now, |before| before.since),
            not_after: served().map(|served| served.not_after).min(),
            escalated_at: before.and_then(|before| before.escalated_at),
            fix: gravest.and_then(|lag| fixes(lag, &lags)),
            limited,
            lagging: lags.iter().map(|lag| lag.sentence.clone()).collect(),
            is_rejected: served().any(|it| it.is_stored_unfit),
            is_partly_down: verdict == Verdict::Stale
                && lags.iter().any(|lag| lag.verdict != Verdict::Stale),
            mixed,
            idle,
        });
        self.sighted_roots(observations, now);
    }

    /// A target stays mixed until it is verified, whatever is stored meanwhile, or until it has shown
    /// the leaf as often as its rate limit allows.
    fn mixed_targets(
        &self,
        leaf: Fingerprint,
        observations: &[Observation],
        now: Timestamp,
    ) -> Vec<String> {
        let known: &[String] = self.serving.as_ref().map_or(&[], |serving| &serving.mixed);
        let was_served: bool = matches!(self.verdict(), Some(Verdict::Seen | Verdict::Verified));
        let is_overlap: bool = self
            .last_reload()
            .is_some_and(|reload| now.duration_since(reload) < OVERLAP);
        let went_back = |served: &Served| {
            let is_another: bool = served.leaf != leaf && served.other_name.is_none();
            is_another && (was_served || served.is_after_stored) && !is_overlap
        };
        observations
            .iter()
            .filter(|one| known.contains(&one.target) || one.served().is_some_and(went_back))
            .filter(|one| !one.served().is_some_and(|served| served.is_limited))
            .map(|observation| observation.target.clone())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A round that expects the leaf `new`, and gives the size of the next.
    fn note_round(record: &mut Record, shown: &str, is_limited: bool) -> usize {
        let leaf = |name: &str| Fingerprint::of_parts([name]);
        let served = Served {
            leaf: leaf(shown),
            not_after: Timestamp::MAX,
            rejection: None,
            is_stored_unfit: false,
            is_chain_behind: false,
            is_after_stored: shown != "new",
            is_limited,
            other_name: None,
            trusts: None,
        };
        let observation = Observation {
            target: "web".into(),
            seen: Seen::Served(served),
        };
        record.observed(leaf("new"), &[observation], 3, Timestamp::UNIX_EPOCH);
        let serving = record.serving.as_ref().unwrap();
        serving.handshakes_with("web", HANDSHAKES_TO_CONFIRM)
    }

    #[test]
    fn a_rate_limit_shortens_rounds_except_while_two_leaves_are_seen() {
        let mut record = Record::default();
        assert_eq!(note_round(&mut record, "new", false), 32);
        assert_eq!(note_round(&mut record, "new", true), 3);
        assert_eq!(note_round(&mut record, "old", false), 100);
        assert_eq!(note_round(&mut record, "new", true), 3);
        assert!(record.serving.unwrap().mixed.is_empty());
    }
}
