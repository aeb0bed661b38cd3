//! The CAs of a state store: the built-in one, and on a host one for each other source.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use certwheel_core::authority::{self, Authority, Consumer, SourceId};
use certwheel_core::pki::Request;
use certwheel_core::record::Record;
use certwheel_core::{Problem, ProblemKind};

use super::{CA_DOCUMENT, MAX_UPDATE_TRIES, Revision, StateStore, Unreadable, decode, encode};
use crate::lock::lock;

/// What a process knows of them.
#[derive(Default)]
pub(super) struct Known {
    /// Every pass reads its CA, and parsing keys is most of that cost.
    parsed: BTreeMap<SourceId, (Arc<Authority>, Revision)>,
    /// What the certificates of this process ask of each source.
    requests: Vec<(SourceId, Weak<Request>)>,
}

/// Whether it is a CA, or the list of a signer's keys.
pub fn is_ca_document(name: &str) -> bool {
    name.starts_with("ca.") && name.ends_with(".json")
}

fn document(home: SourceId) -> String {
    match home {
        SourceId::BuiltIn => CA_DOCUMENT.into(),
        SourceId::Given(id) => format!("ca.{}.json", id.short()),
    }
}

impl StateStore {
    /// As logs, metrics and commands name it.
    pub fn name_of_ca(&self, home: SourceId) -> Arc<str> {
        match home {
            SourceId::BuiltIn => self.name.clone(),
            SourceId::Given(_) => format!("{} ({})", self.name, document(home)).into(),
        }
    }

    pub async fn authority(&self) -> Result<Option<(Arc<Authority>, Revision)>, Problem> {
        self.ca(SourceId::BuiltIn).await
    }

    pub async fn ca(&self, home: SourceId) -> Result<Option<(Arc<Authority>, Revision)>, Problem> {
        let name: String = document(home);
        let Some(bytes) = self.backend.read(&name).await? else {
            lock(&self.cas).parsed.remove(&home);
            return Ok(None);
        };
        let revision = Revision::of(&bytes);
        let mut known = lock(&self.cas);
        if let Some(parsed) = known.parsed.get(&home).filter(|(_, it)| *it == revision) {
            return Ok(Some(parsed.clone()));
        }
        let place: String = self.backend.place(&name);
        let authority: Arc<Authority> = match decode_authority(&bytes) {
            Ok(authority) if authority.home == home => Arc::new(authority),
            Err(Unreadable::Newer(problem)) => return Err(problem.at(place)),
            Ok(_) | Err(Unreadable::Damaged) => return Err(damaged(home, &place)),
        };
        known.parsed.insert(home, (authority.clone(), revision));
        Ok(Some((authority, revision)))
    }

    /// Those other than the built-in one that this process has read.
    pub fn given_cas(&self) -> Vec<SourceId> {
        let known = lock(&self.cas);
        known
            .parsed
            .keys()
            .copied()
            .filter(|it| !it.is_built_in())
            .collect()
    }

    pub async fn swap_authority(
        &self,
        authority: &Authority,
        expected: Option<&Revision>,
    ) -> Result<bool, Problem> {
        let bytes: Vec<u8> = encode(authority, authority.version())?;
        let name: String = document(authority.home);
        self.backend.swap(&name, expected, Some(bytes)).await
    }

    /// Returns the CA as it was changed, or `None` if there is none.
    pub async fn update_ca(
        &self,
        home: SourceId,
        change: impl Fn(&Authority) -> Result<Authority, Problem>,
    ) -> Result<Option<Authority>, Problem> {
        for _ in 0..MAX_UPDATE_TRIES {
            let Some((before, revision)) = self.ca(home).await? else {
                return Ok(None);
            };
            let after: Authority = change(&before)?;
            if after == *before || self.swap_authority(&after, Some(&revision)).await? {
                return Ok(Some(after));
            }
        }
        Err(self.keeps_changing(&document(home)))
    }

    pub async fn remove_ca(&self, home: SourceId, expected: &Revision) -> Result<(), Problem> {
        let name: String = document(home);
        self.backend
            .swap(&name, Some(expected), None)
            .await
            .map(drop)
    }

    /// Whether the built-in CA may be made. It is an error if its absence is a loss.
    pub async fn may_found(&self) -> Result<bool, Problem> {
        // On a host, the CA that a record has seen may be its hub's.
        let is_its = |record: &Record| record.about.remote.is_some() || !record.about.is_of_hub();
        let has_seen_it = |record: &Record| record.authority.is_some() && is_its(record);
        let was_there: bool = self.any_record(has_seen_it).await?;
        self.refresh().await?;
        if self.authority().await?.is_some() {
            return Ok(false);
        } else if was_there {
            return Err(authority::missing());
        }
        Ok(true)
    }

    /// Those that can be read and have a consumer, or one among `ids`.
    pub async fn cas_in_use(&self, ids: Option<&BTreeSet<&str>>) -> Vec<Arc<Authority>> {
        let mut homes: BTreeSet<SourceId> = BTreeSet::new();
        let mut note = |Consumer { id, record }: Consumer| {
            if ids.is_none_or(|ids| ids.contains(&*id)) {
                homes.extend(record.ok().filter(|it| !it.retired).and_then(|it| it.ca()));
            }
        };
        self.each_consumer(None, &mut note).await.ok();
        let mut cas: Vec<Arc<Authority>> = Vec::new();
        for home in homes {
            let found = self.ca(home).await.ok().flatten();
            if let Some((ca, _)) = found
                && !self.is_vacant(&ca).await
            {
                cas.push(ca);
            }
        }
        cas
    }

    /// A hub keeps any source in the place of the built-in CA, as an Authority does.
    pub async fn is_vacant(&self, ca: &Authority) -> bool {
        ca.is_vacant() && !self.hub_state().await.is_ok_and(|hub| hub.has_other_source)
    }

    pub async fn has_consumers(&self, home: SourceId) -> Result<bool, Problem> {
        self.any_record(|record| !record.retired && record.ca() == Some(home))
            .await
    }

    /// Whether it has a consumer that has never had the signing root of `former`.
    pub async fn has_residents(&self, home: SourceId, former: &Authority) -> Result<bool, Problem> {
        let root = former.signing_root().certificate.fingerprint();
        let has_leaf = |record: &Record| record.lost || !record.holds.is_empty();
        let is_guest = |record: &Record| record.root_of_leaf() == Some(root);
        self.any_record(|it| !it.retired && it.ca() == Some(home) && has_leaf(it) && !is_guest(it))
            .await
    }

    async fn any_record(&self, is_meant: impl Fn(&Record) -> bool + Sync) -> Result<bool, Problem> {
        let mut is_found: bool = false;
        let mut note =
            |consumer: Consumer| is_found |= consumer.record.is_ok_and(|it| is_meant(&it));
        self.each_consumer(None, &mut note).await?;
        Ok(is_found)
    }

    /// It is forgotten with its certificate.
    pub fn expect_request(&self, source: SourceId, request: &Arc<Request>) {
        let requests = &mut lock(&self.cas).requests;
        if requests.len() == requests.capacity() {
            requests.retain(|(_, request)| request.strong_count() > 0);
        }
        requests.push((source, Arc::downgrade(request)));
    }

    pub fn requests_to(&self, source: SourceId) -> Vec<Arc<Request>> {
        let known = lock(&self.cas);
        let to_it = known.requests.iter().filter(|(id, _)| *id == source);
        to_it.filter_map(|(_, request)| request.upgrade()).collect()
    }

    /// Moves a damaged CA out of the way, keeping its bytes. Returns where they are.
    pub async fn set_damaged_authority_aside(&self) -> Result<Option<String>, Problem> {
        let is_damaged =
            |bytes: &Vec<u8>| matches!(decode_authority(bytes), Err(Unreadable::Damaged));
        match self.backend.read(CA_DOCUMENT).await?.filter(is_damaged) {
            Some(bytes) => {
                self.set_ca_aside(SourceId::BuiltIn, "damaged", &Revision::of(&bytes))
                    .await
            }
            None => Ok(None),
        }
    }

    /// `why` becomes part of its new name.
    pub async fn set_ca_aside(
        &self,
        home: SourceId,
        why: &str,
        expected: &Revision,
    ) -> Result<Option<String>, Problem> {
        let name: String = document(home);
        let is_expected = |bytes: &Vec<u8>| Revision::of(bytes) == *expected;
        let Some(bytes) = self.backend.read(&name).await?.filter(is_expected) else {
            return Ok(None);
        };
        let aside: String = format!("ca.{why}-{}", expected.short());
        self.backend.swap(&aside, None, Some(bytes)).await?;
        self.backend.swap(&name, Some(expected), None).await?;
        Ok(Some(self.backend.place(&aside)))
    }
}

fn damaged(home: SourceId, place: &str) -> Problem {
    let cause: String = format!("the CA in {place} is damaged");
    if !home.is_built_in() {
        return Problem::new(
            cause,
            "delete it: it holds no key, and is made anew from the source",
        );
    }
    let fix: &str = "restore it from a backup, or run `certwheel ca recover` to make a new CA; clients then need the new ca.crt";
    Problem::new(cause, fix).of_kind(ProblemKind::CaNeedsRecovery)
}

fn decode_authority(bytes: &[u8]) -> Result<Authority, Unreadable> {
    decode(bytes, authority::VERSION).and_then(|authority: Authority| {
        authority
            .is_whole()
            .then_some(authority)
            .ok_or(Unreadable::Damaged)
    })
}
