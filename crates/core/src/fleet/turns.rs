//! The members of a group escalate one at a time, so that a cluster keeps its quorum.

use std::collections::BTreeMap;

use super::{Entry, Host};
use crate::record::Verdict;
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
            let is_up: bool = matches!(record.verdict(), Some(Verdict::Verified | Verdict::Stale));
            let members = self.groups.entry((host.authority.clone(), group.clone()));
            members.or_default().push(Member {
                host: host.name.clone(),
                certificate: id.clone(),
                asked: record.turn_asked,
                has_turn: entry.has_turn(),
                is_down: !is_up || is_silent(id, entry),
            });
        }
    }

    /// The requests to grant now, each with its host and certificate.
    pub fn grants(&self) -> impl Iterator<Item = (&str, &str, Timestamp)> {
        self.groups.values().filter_map(|members| {
            let next: &Member = next_in(members)?;
            Some((next.host.as_str(), next.certificate.as_str(), next.asked?))
        })
    }
}

impl Entry {
    pub fn awaits_turn(&self) -> bool {
        self.record.turn_asked.is_some() && !self.record.retired && !self.has_turn()
    }

    /// It may have begun by a grant that a restored hub does not know of.
    fn has_turn(&self) -> bool {
        let delivery = self.record.delivery.as_ref();
        let has_begun: bool = delivery.is_some_and(|it| !it.escalations.is_empty());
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
