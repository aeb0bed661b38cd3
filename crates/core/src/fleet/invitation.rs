//! Who may join, under which name, and with which names for its certificates.

use serde::{Deserialize, Serialize};

use super::{Host, Title, parse_host_name};
use crate::Problem;
use crate::grant::check_pattern;
use crate::pki::Fingerprint;
use crate::text::quote;
use crate::time::{SignedDuration, Timestamp, TimestampExt};

pub const MAX_COUNT: u32 = 1_000;
const MAX_PATTERNS: usize = 100;
const PLACEHOLDER: &str = "{host}";
/// Of the key's digest, where the hub makes a name up.
const SUFFIX: usize = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Invitation {
    /// Of its secret, which is stored nowhere.
    pub digest: Fingerprint,
    /// A host's name. One `*` in it lets each machine bring its own.
    pub name: String,
    /// Empty for a hub that is no controller.
    pub authority: String,
    /// Patterns, in which `{host}` is the host's name.
    pub names: Vec<String>,
    pub max_lifetime: SignedDuration,
    pub count: u32,
    pub expires: Timestamp,
    pub taken: Vec<Place>,
}

/// One use of an invitation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub key: Fingerprint,
    pub host: String,
    pub at: Timestamp,
}

impl Invitation {
    pub fn check(&self) -> Result<(), Problem> {
        let example: String = match self.name.split_once('*') {
            Some((start, end)) => format!("{start}a{end}"),
            None if self.count > 1 => format!("{}-{}", self.name, "a".repeat(SUFFIX)),
            None => self.name.clone(),
        };
        parse_host_name(&example).map_err(|problem| {
            let cause: String = format!("{} is no usable name for a host", quote(&self.name));
            Problem::new(cause, format!("{}, and at most one *", problem.fix))
        })?;
        if self.names.len() > MAX_PATTERNS {
            let cause: &str = "it has more than the limit of 100 names";
            return Err(Problem::new(cause, "use * for a label"));
        }
        for pattern in &self.names {
            let expanded: String = pattern.replace(PLACEHOLDER, &example);
            if expanded.contains('{') || check_pattern(&expanded).is_err() {
                return Err(Problem::new(
                    format!("the pattern {} can match no name", quote(pattern)),
                    "write a name in ASCII or a CIDR range, with * and ** as whole labels, and {host} for the host's name",
                ));
            }
        }
        Ok(())
    }

    /// The place of this key, which it takes unless it has it. `asked` is the machine's own name.
    pub fn take(
        &mut self,
        key: Fingerprint,
        asked: &str,
        now: Timestamp,
    ) -> Result<Place, Problem> {
        let again: &str = "have a new one made with `certwheel invite`";
        if now >= self.expires {
            let cause: String = format!("the invitation expired at {}", self.expires.whole());
            return Err(Problem::new(cause, again));
        }
        if let Some(place) = self.taken.iter().find(|place| place.key == key) {
            return Ok(place.clone());
        }
        if self.taken.len() >= self.count as usize {
            let fix: String = format!("{again}; if no machine of yours used it, `forget` its host");
            return Err(Problem::new("the invitation has been used", fix));
        }
        let place = Place {
            key,
            host: self.name_for(key, asked)?,
            at: now,
        };
        self.taken.push(place.clone());
        Ok(place)
    }

    /// The host as it is once `place` is taken. `before` has had that name until now.
    pub fn admit(&self, place: &Place, before: Option<Host>) -> Result<Host, Problem> {
        let title: Title = Title::host(&place.host);
        let mut host: Host = before.unwrap_or_else(|| Host::new(title.clone()));
        if host.key == Some(place.key) {
            return Ok(host);
        }
        // A place may be taken again after a crash, and so by one who has been shut out since.
        if host.changed_hands_at.is_some_and(|at| place.at <= at) {
            return Err(Problem::new(
                format!("{title} has been forgotten or replaced since it used this invitation"),
                "have a new one made with `certwheel invite`",
            ));
        }
        if host.key.is_some() && (self.name != place.host || self.count > 1) {
            return Err(Problem::new(
                format!("another machine has joined as {title}"),
                format!("join with another --name, or run `certwheel forget {title}` on the hub"),
            ));
        }
        if host.has_leaves(place.at) && host.authority != self.authority {
            return Err(Problem::new(
                format!("{title} has leaves from the Authority {}", host.authority),
                "invite it under another name, or forget it and wait until they have ended",
            ));
        }
        // Nothing tells which of a clone's certificates are this machine's.
        if host.authority == self.authority && host.cloned_until(place.at).is_none() {
            host.drop_key(place.at);
        } else {
            host.shut_out(place.at);
        }
        host.key = Some(place.key);
        host.authority = self.authority.clone();
        let expand = |pattern: &String| pattern.trim().replace(PLACEHOLDER, &place.host);
        host.names = self.names.iter().map(expand).collect();
        host.max_lifetime = self.max_lifetime;
        host.invitation = Some(self.digest);
        host.invited_until = host.invited_until.max(Some(self.expires));
        Ok(host)
    }

    fn name_for(&self, key: Fingerprint, asked: &str) -> Result<String, Problem> {
        let Some((start, end)) = self.name.split_once('*') else {
            return Ok(match self.count {
                1 => self.name.clone(),
                _ => format!("{}-{}", self.name, &key.short()[..SUFFIX]),
            });
        };
        let fits = |name: &String| {
            let middle: Option<&str> = name.strip_prefix(start).and_then(|it| it.strip_suffix(end));
            // With a dot, `{host}` would reach into other domains.
            middle.is_some_and(|middle| !middle.is_empty() && !middle.contains('.'))
        };
        parse_host_name(asked).ok().filter(fits).ok_or_else(|| {
            Problem::new(
                format!(
                    "the invitation is for hosts called {}, and this machine is {}",
                    self.name,
                    quote(asked)
                ),
                "join with a --name that fits",
            )
        })
    }
}
