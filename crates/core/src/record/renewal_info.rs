//! When an ACME CA wants the stored leaf renewed (RFC 9773).

use serde::{Deserialize, Serialize};

use super::Record;
use crate::pki::Fingerprint;
use crate::time::{DAY, MINUTE, SignedDuration, Timestamp, TimestampExt};
use crate::{Problem, ProblemKind};

const USUAL_PAUSE: SignedDuration = SignedDuration::from_hours(6);
const PAUSE_IN_OUTAGE: SignedDuration = SignedDuration::from_mins(10);
/// Long enough for someone who was away when it happened.
const EXPLANATION_STAYS: SignedDuration = SignedDuration::from_hours(7 * 24);

/// One answer of the CA.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Suggestion {
    /// `None` if the CA has no renewal information for the leaf.
    pub window: Option<(Timestamp, Timestamp)>,
    /// A URL.
    pub explanation: Option<String>,
    pub retry_after: Option<SignedDuration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RenewalInfo {
    pub leaf: Fingerprint,
    pub ask_at: Timestamp,
    pub window: Option<(Timestamp, Timestamp)>,
    /// The point that was chosen in the window.
    pub renew_at: Option<Timestamp>,
    pub explanation: Option<String>,
    /// The explanation that came with an earlier leaf, and when that leaf was replaced.
    pub followed: Option<(Timestamp, String)>,
    /// Why the last question got no answer.
    pub failure: Option<Problem>,
    /// The leaf before it, and the end of its window. No rollback lasts beyond that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub former: Option<(Fingerprint, Timestamp)>,
    /// Why this system would refuse the leaf, where no `verify` would tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub distrust: Option<Problem>,
}

impl RenewalInfo {
    fn unknown(leaf: Fingerprint, before: Option<Self>, now: Timestamp) -> Self {
        let former = before.as_ref().and_then(|it| Some((it.leaf, it.window?.1)));
        let followed = before.and_then(|before| match before.explanation {
            Some(url) => Some((now, url)),
            None => before.followed,
        });
        Self {
            leaf,
            ask_at: now,
            window: None,
            renew_at: None,
            explanation: None,
            followed,
            failure: None,
            former,
            distrust: None,
        }
    }

    fn take(&mut self, suggestion: Suggestion, now: Timestamp) {
        if suggestion.window != self.window {
            let point = |(start, end): (Timestamp, Timestamp)| {
                let width: SignedDuration = end.duration_since(start);
                start.plus(width.mul_f64(self.leaf.fraction())).max(now)
            };
            self.renew_at = suggestion.window.map(point);
            self.window = suggestion.window;
        }
        let pause: SignedDuration = suggestion.retry_after.unwrap_or(USUAL_PAUSE);
        self.ask_at = now.plus(pause.clamp(MINUTE, DAY));
        self.explanation = suggestion.explanation;
        self.failure = None;
    }

    pub fn warnings(&self) -> Vec<Problem> {
        let mut all: Vec<Problem> = Vec::new();
        if let Some((url, (start, end))) = self.explanation.as_ref().zip(self.window) {
            let (start, end): (Timestamp, Timestamp) = (start.whole(), end.whole());
            all.push(Problem::new(
                format!("its CA asks for a renewal between {start} and {end}, and explains that at {url}"),
                "read that; certwheel renews it by itself",
            ));
        }
        if let Some((at, url)) = &self.followed {
            let at: Timestamp = at.whole();
            all.push(Problem::new(
                format!("at {at} it replaced a certificate that its CA had asked to have renewed, as explained at {url}"),
                "read that; nothing is left to do here",
            ));
        }
        if let Some(failure) = &self.failure {
            all.push(
                failure
                    .clone()
                    .at("a call for an early renewal may be missed"),
            );
        }
        all.extend(self.distrust.clone());
        all
    }
}

impl Record {
    pub fn renewal_info_of(&self, leaf: Fingerprint) -> Option<&RenewalInfo> {
        self.renewal_info.as_deref().filter(|it| it.leaf == leaf)
    }

    /// When the CA wants `leaf` gone. For one that it has revoked, that is in the past.
    pub(crate) fn end_of_window(&self, leaf: Fingerprint) -> Option<Timestamp> {
        let info: &RenewalInfo = self.renewal_info.as_deref()?;
        let own = info.window.map(|(_, end)| (info.leaf, end));
        let mut known = own.into_iter().chain(info.former);
        known.find(|(of, _)| *of == leaf).map(|(_, end)| end)
    }

    /// After a failure the last window stands.
    pub fn note_suggestion(
        &mut self,
        leaf: Fingerprint,
        answer: Result<Suggestion, Problem>,
        now: Timestamp,
    ) {
        let mut info: RenewalInfo = match self.renewal_info.take() {
            Some(known) if known.leaf == leaf => *known,
            other => RenewalInfo::unknown(leaf, other.map(|it| *it), now),
        };
        info.followed
            .take_if(|(at, _)| at.plus(EXPLANATION_STAYS) < now);
        match answer {
            Ok(suggestion) => info.take(suggestion, now),
            Err(problem) => {
                info.ask_at = now.plus(match problem.kind {
                    ProblemKind::Unavailable => PAUSE_IN_OUTAGE,
                    _ => USUAL_PAUSE,
                });
                info.failure = Some(Problem::new(problem.cause, problem.fix));
            }
        }
        self.renewal_info = Some(Box::new(info));
    }
}
