//! The members of a group escalate one at a time, so that a cluster keeps its quorum.

use std::collections::BTreeMap;

use super::{Entry, Host};
use crate::pki::Fingerprint;
use crate::time::Timestamp;

/// Takes the hosts one by one. Only one process may grant turns.
#[derive(Default)]
pub struct Turns {
    /// By the Authority, and the name of the group.
    groups: BTreeMap<(String, String), Vec<Member>>,
}

struct Member {
    host: String,
    certificate: String,
    asked: Option<Timestamp>,
    has_turn: bool,
    /// One more restart could be one too many.
    is_down: bool,
    /// Since when its server has fared the same.
    since: Option<Timestamp>,
    /// Nothing runs there that could check its server now.
    is_once: bool,
    check_asked: Option<Fingerprint>,
    check_made: Option<Fingerprint>,
}

/// What the hub is to tell one member.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cue {
    /// To look at its server now, and report under this name. Its last look may be a minute old.
    Check(Fingerprint),
    /// That this request is granted.
    Turn(Timestamp),
}

impl Turns {
    /// `is_silent` says that a certificate's reports are overdue.
    pub fn add(&mut self, host: &Host, is_silent: impl Fn(&str, &Entry) -> bool) {
        for (id, entry) in &host.certificates {
            let record = &entry.record;
            let Some(group) = record.about.turns.as_ref().filter(|_| !record.retired) else {
                continue;
            };
            // One that has never served is no member of its cluster yet.
            if !record.application_seen {
                continue;
            }
            let members = self.groups.entry((host.authority.clone(), group.clone()));
            members.or_default().push(Member {
                host: host.name.clone(),
                certificate: id.clone(),
                asked: record.turn_asked,
                has_turn: entry.has_turn(),
                is_down: !record.is_up() || is_silent(id, entry),
                since: record.serving.as_ref().map(|serving| serving.since),
                is_once: entry.is_once,
                check_asked: entry.check,
                check_made: record.hub_check,
            });
        }
    }

    /// Each with its host and certificate.
    pub fn cues(&self) -> Vec<(&str, &str, Cue)> {
        let all = self.groups.values().flat_map(|members| cues_in(members));
        all.map(|(member, cue)| (member.host.as_str(), member.certificate.as_str(), cue))
            .collect()
    }
}

impl Entry {
    /// Returns whether it still applies.
    pub fn note_cue(&mut self, cue: Cue) -> bool {
        match cue {
            Cue::Check(check) => self.check = Some(check),
            Cue::Turn(asked) if self.record.turn_asked == Some(asked) => self.turn = Some(asked),
            Cue::Turn(_) => return false,
        }
        true
    }

    pub fn awaits_turn(&self) -> bool {
        self.record.turn_asked.is_some() && !self.record.retired && !self.has_turn()
    }

    /// It may have begun by a grant that a restored hub does not know of.
    fn has_turn(&self) -> bool {
        let has_begun: bool = self.record.has_begun_to_escalate();
        self.record.turn_asked.is_some() && (self.turn == self.record.turn_asked || has_begun)
    }
}

/// While some are down, only they may restart, and only if all of them ask to.
fn next_in(members: &[Member]) -> Option<&Member> {
    let is_waited_for = |it: &Member| it.has_turn || (it.is_down && it.asked.is_none());
    if members.iter().any(is_waited_for) {
        return None;
    }
    let asking = members.iter().filter(|member| member.asked.is_some());
    asking.min_by_key(|member| (!member.is_down, member.asked))
}

/// A turn comes only after each other member has looked at its server for it.
fn cues_in(members: &[Member]) -> Vec<(&Member, Cue)> {
    let Some((next, asked)) = next_in(members).and_then(|it| Some((it, it.asked?))) else {
        return Vec::new();
    };
    // Any news of a member asks for new checks.
    let times = members.iter().filter_map(|member| member.since);
    let check: Fingerprint = Fingerprint::of_parts(times.chain([asked]).map(|at| at.to_string()));
    let is_unchecked =
        |it: &&Member| !std::ptr::eq(*it, next) && !it.is_once && it.check_made != Some(check);
    let unchecked: Vec<&Member> = members.iter().filter(is_unchecked).collect();
    if unchecked.is_empty() {
        return vec![(next, Cue::Turn(asked))];
    }
    let unasked = unchecked
        .into_iter()
        .filter(|it| it.check_asked != Some(check));
    unasked.map(|member| (member, Cue::Check(check))).collect()
}
