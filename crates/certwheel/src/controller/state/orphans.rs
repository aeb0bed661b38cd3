//! A Secret of an Authority that no record stands for: its object was deleted, or lost its status.
//!
//! What the record knew counts as the worst that it could have been.

use std::collections::{BTreeMap, BTreeSet};

use certwheel_core::Problem;
use certwheel_core::authority::{Authority, Stage};
use certwheel_core::pki::Fingerprint;
use certwheel_core::record::Record;
use certwheel_core::time::{SECOND, Timestamp, TimestampExt};

use super::{OWNER, named};
use crate::cluster::pod::Pod;
use crate::cluster::{Cluster, Kind, Meta, MetadataOnly, Object, Query};
use crate::store::secret::stamped_leaf;

/// The Secrets that objects name, by their [`pairing`], and whether a record stands for each.
pub type Claims = BTreeMap<Fingerprint, bool>;

pub struct Orphan {
    pub secret: Object,
    /// Its object is there, so the controller is about to write a new record.
    pub is_claimed: bool,
    root: Fingerprint,
    until: Timestamp,
    created: Option<Timestamp>,
}

impl Orphan {
    /// `None` if its leaf has ended, or is not known.
    fn of(secret: &Meta, is_claimed: bool) -> Option<Self> {
        let (root, until) = stamped_leaf(secret).filter(|(_, end)| *end > Timestamp::now())?;
        Some(Self {
            secret: secret.object(&Kind::SECRET),
            is_claimed,
            root,
            until,
            created: secret.creation_timestamp,
        })
    }

    pub fn record(&self, gate: &Authority) -> Record {
        let mut record: Record = named(format!("Secret {}", self.secret.id()));
        if gate.stage == Stage::Spreading {
            record.lost = true;
        } else {
            record.retired = true;
        }
        record.hold_root(self.root, self.until);
        // A pod may still serve the leaf before this one, which ends no later.
        let is_older_than_stage: bool = self.created.is_none_or(|at| at <= gate.since.plus(SECOND));
        if is_older_than_stage && gate.next.is_some() {
            record.hold_root(gate.current.certificate.fingerprint(), self.until);
        }
        record
    }
}

pub async fn list(cluster: &Cluster, label: &str, claims: &Claims) -> Result<Vec<Orphan>, Problem> {
    let mut orphans: Vec<Orphan> = Vec::new();
    let note = |MetadataOnly { metadata: secret }| {
        let certificate: String = format!("{}/{}", secret.namespace, secret.annotation(OWNER));
        match claims.get(&pairing(&certificate, &secret.name)) {
            Some(true) => {}
            claim => orphans.extend(Orphan::of(&secret, claim.is_some())),
        }
    };
    let secrets = Query::metadata(Kind::SECRET.everywhere()).labelled(label);
    cluster.list(&secrets, note).await?;
    Ok(orphans)
}

/// The Secrets of those with no object that a pod mounts.
pub async fn mounted(cluster: &Cluster, orphans: &[Orphan]) -> Result<BTreeSet<Object>, Problem> {
    let unclaimed = orphans.iter().filter(|orphan| !orphan.is_claimed);
    let mut by_namespace: BTreeMap<&str, Vec<&Object>> = BTreeMap::new();
    for Orphan { secret, .. } in unclaimed {
        by_namespace
            .entry(&secret.namespace)
            .or_default()
            .push(secret);
    }
    let mut mounted: BTreeSet<Object> = BTreeSet::new();
    for secrets in by_namespace.into_values() {
        let of_pod = |pod: &Pod| {
            let own = secrets.iter().filter(|secret| pod.mounts(secret));
            Some(
                own.map(|secret| Object::clone(secret))
                    .collect::<Vec<Object>>(),
            )
        };
        let lists = cluster.list_live_pods(secrets[0], "", of_pod).await?;
        mounted.extend(lists.into_iter().flatten());
    }
    Ok(mounted)
}

pub fn pairing(certificate: &str, secret: &str) -> Fingerprint {
    Fingerprint::of_parts([certificate, secret])
}
