//! Hosts as consumers: what gates, `status` and metrics see of them.

use std::net::IpAddr;

use super::{Entry, Host, HubState, SOURCE, Title};
use crate::Problem;
use crate::authority::{Authority, Consumer, Seat};
use crate::pki::Fingerprint;
use crate::record::{Part, Record};
use crate::spec::About;
use crate::text::printable;
use crate::time::{Timestamp, TimestampExt};

/// The id of what holds the gates after a restore.
pub const BACKUP_BLOCKER: &str = "backup";

const MAX_NAME: usize = 253;
/// No host can have a certificate with either id.
const FORMER_LEAVES: &str = "_former";
const UNKNOWN_LEAVES: &str = "_unknown";

/// What the hub adds to a report. It is never stored, so no report can bring it.
#[derive(Clone, Debug, PartialEq)]
pub struct Remote {
    pub title: Title,
    /// Empty for a hub that is no controller.
    pub authority: String,
    pub address: Option<IpAddr>,
    pub heard_at: Option<Timestamp>,
    pub is_once: bool,
    pub doubt: Option<Doubt>,
}

impl Remote {
    pub fn silence(&self, since: Timestamp) -> Problem {
        Problem::new(
            format!(
                "the hub has not heard of it from {} since {}",
                self.title,
                since.whole()
            ),
            format!(
                "check its `certwheel run` and the network; if the machine is gone, run `certwheel forget {}`",
                self.title
            ),
        )
    }
}

/// Why no gate may go by a record.
#[derive(Clone, Debug, PartialEq)]
pub struct Doubt {
    pub lacks: String,
    pub cure: String,
    pub until: Timestamp,
}

#[derive(Clone, Copy)]
pub struct Viewpoint<'a> {
    pub hub: &'a HubState,
    /// The CA that asks.
    pub gate: Option<&'a Authority>,
    pub now: Timestamp,
}

impl Host {
    pub fn consumers(&self, from: Viewpoint<'_>) -> Vec<Consumer> {
        let mut all: Vec<Consumer> = Vec::new();
        for (id, entry) in &self.certificates {
            all.push(self.consumer(id, self.record_of(entry, from)));
        }
        if !self.former_leaves.is_empty() {
            let mut record: Record = self.blank(self.return_doubt());
            record.retired = true;
            for (root, until) in &self.former_leaves {
                record.hold_root(*root, *until);
            }
            all.push(self.consumer(FORMER_LEAVES, record));
        }
        let unknown_until: Option<Timestamp> = match self.is_lost {
            true => Some(Timestamp::MAX),
            false => self.unknown_until.filter(|until| from.now < *until),
        };
        if let Some(until) = unknown_until {
            let problem = Problem::new(
                "the hub has lost what it knew of it",
                format!(
                    "restore that from a backup, invite it again, or run `certwheel forget {}`",
                    self.title()
                ),
            );
            let mut record: Record = self.blank(Some(Doubt {
                lacks: "a record of its leaves, which the hub has lost".into(),
                cure: problem.fix.clone(),
                until,
            }));
            record.retired = !self.is_lost;
            record.stand(Part::State, problem, from.now);
            all.push(self.consumer(UNKNOWN_LEAVES, record));
        }
        all
    }

    fn consumer(&self, id: &str, record: Record) -> Consumer {
        Consumer {
            id: self.title().consumer_id(id),
            record: Ok(record),
        }
    }

    fn blank(&self, doubt: Option<Doubt>) -> Record {
        stand_in(self.title(), self.title().to_string(), self.owner(), doubt)
    }

    /// As the records of an Authority's other consumers have it.
    fn owner(&self) -> String {
        match self.authority.as_str() {
            "" => self.title().to_string(),
            authority => format!("Authority {authority}"),
        }
    }

    /// What it says of who it is, and of the CA, is the hub's to say.
    fn record_of(&self, entry: &Entry, from: Viewpoint<'_>) -> Record {
        let mut record: Record = match self.is_device {
            true => entry.device_record(from.now),
            false => entry.record.clone(),
        };
        let own_name: String = record.about.name.chars().take(MAX_NAME).collect();
        record.about = About {
            name: match self.is_device {
                true => self.title().to_string(),
                false => format!("{}/{}", self.name, printable(&own_name)),
            },
            owner: self.owner(),
            source: if self.is_device { "sign" } else { SOURCE }.into(),
            renewable: !self.is_device,
            ca: Default::default(),
            generation: None,
            controller: None,
            remote: Some(Box::new(Remote {
                title: self.title(),
                authority: self.authority.clone(),
                address: self.address,
                heard_at: entry.heard_at,
                is_once: entry.is_once,
                doubt: self.clone_doubt(from.now).filter(|_| !record.retired),
            })),
            ..record.about
        };
        for (root, until) in &entry.holds {
            record.hold_root(*root, *until);
        }
        self.doubt_holds(entry, &mut record, from);
        // One that has never had a leaf has nothing to break.
        let has_leaf: bool = record.stored.is_some() || !record.holds.is_empty() || record.lost;
        let seat: Option<Box<Seat>> = record.seat.take().filter(|_| self.is_device);
        record.seat = has_leaf.then(|| seat.unwrap_or_default());
        // The host itself refuses a CA that went back in time, so it gets no say in that here.
        if from.gate.is_some() || !has_leaf {
            record.authority = None;
        }
        if entry.renewals != record.hub_renewals {
            record.renewals_asked = record.renewals_asked.saturating_add(1);
        }
        if let Some(problem) = self.clone_warning(from.now) {
            record.stand(Part::State, problem, from.now);
        }
        record
    }

    /// A hub cannot tell a start from a restore, so a host that has not called since may have newer leaves.
    fn doubt_holds(&self, entry: &Entry, record: &mut Record, from: Viewpoint<'_>) {
        let is_unheard = |started: &Timestamp| entry.heard_at < Some(*started);
        let Some(started) = from.hub.started_at.filter(is_unheard) else {
            return;
        };
        if self.is_device || record.retired || from.now >= record.abandoned_at() {
            return;
        }
        let roots: Vec<Fingerprint> = record.holds.iter().map(|hold| hold.root).collect();
        for root in roots {
            record.hold_root(root, started.plus(entry.lifetime));
        }
    }

    /// One that was forgotten and has joined again is a member whose roots nobody knows yet.
    fn return_doubt(&self) -> Option<Doubt> {
        let doubt = Doubt {
            lacks: "a report since it joined again".into(),
            cure: "have its `certwheel run` run".into(),
            until: *self.former_leaves.values().max()?,
        };
        (self.key.is_some() && self.certificates.is_empty()).then_some(doubt)
    }

    fn clone_doubt(&self, now: Timestamp) -> Option<Doubt> {
        Some(Doubt {
            lacks: "a key of its own: two machines report under this one".into(),
            cure: self.clone_warning(now)?.fix,
            until: self.cloned_until(now)?,
        })
    }
}

impl HubState {
    /// What holds every gate, because the hub may not know all its leaves.
    pub fn doubts(&self, is_running: bool) -> Vec<Consumer> {
        let mut doubts: Vec<(&str, Doubt)> = Vec::new();
        if self.is_doubted {
            let doubt = Doubt {
                lacks: "the hosts and devices that were added after it: the state was restored, copied or moved".into(),
                cure: "`certwheel ca waive backup`, if none is missing".into(),
                until: Timestamp::MAX,
            };
            doubts.push((BACKUP_BLOCKER, doubt));
        }
        if !is_running && self.pin.is_some() && !self.longest.is_zero() {
            let doubt = Doubt {
                lacks: "a running `certwheel serve`, without which no host hears of this".into(),
                cure: "start it".into(),
                until: Timestamp::MAX,
            };
            doubts.push(("hub", doubt));
        }
        let consumer = |(name, doubt): (&str, Doubt)| {
            let mut record: Record =
                stand_in(Title::host(""), name.into(), String::new(), Some(doubt));
            record.retired = true;
            Consumer {
                id: name.into(),
                record: Ok(record),
            }
        };
        doubts.into_iter().map(consumer).collect()
    }
}

/// A record for what is no certificate.
fn stand_in(title: Title, name: String, owner: String, doubt: Option<Doubt>) -> Record {
    let remote = Remote {
        title,
        authority: String::new(),
        address: None,
        heard_at: None,
        is_once: false,
        doubt,
    };
    Record {
        about: About {
            name,
            owner,
            source: SOURCE.into(),
            remote: Some(Box::new(remote)),
            ..About::default()
        },
        seat: Some(Box::default()),
        ..Record::default()
    }
}

impl Record {
    pub fn doubt(&self) -> Option<&Doubt> {
        self.about.remote.as_ref()?.doubt.as_ref()
    }
}
