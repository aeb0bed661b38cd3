//! Listing everything in the cluster that depends on one Authority, afresh, for its gates.
//!
//! What a tenant can write is taken only as far as it can delay a rotation by one lifetime.

use std::collections::BTreeSet;

use certwheel_core::Problem;
use certwheel_core::authority::{Authority, Consumer, Policy, Stage};
use certwheel_core::pki::fingerprints;
use certwheel_core::record::Record;
use certwheel_core::time::{SignedDuration, Timestamp, TimestampExt};

use super::of_bundle::delivered_roots;
use super::orphans::{self, Claims, Orphan, pairing};
use super::{named, of_pod, owner, record_of};
use crate::cluster::config_map::ConfigMap;
use crate::cluster::{Cluster, Kind, Meta, MetadataOnly, Object, Query};
use crate::controller::api::certificate::{Outline, RotatingCertificate};
use crate::inject::AUTHORITY_LABEL;
use crate::state::ConsumerVisitor;
use crate::trust::bundle::salvage;

pub struct ConsumerList<'a> {
    pub cluster: &'a Cluster,
    pub authority: &'a str,
    pub gate: Option<&'a Authority>,
    pub longest: SignedDuration,
    pub visit: ConsumerVisitor<'a>,
}

impl ConsumerList<'_> {
    pub async fn take(mut self) -> Result<(), Problem> {
        let cluster: &Cluster = self.cluster;
        let label: String = format!("{AUTHORITY_LABEL}={}", self.authority);
        let mut claims: Claims = Claims::new();
        cluster
            .list(&Query::whole(Kind::CERTIFICATE.everywhere()), |object| {
                self.certificate(&object, &mut claims)
            })
            .await?;
        let Some(gate) = self.gate.filter(|gate| !gate.is_at_rest()) else {
            return Ok(());
        };
        cluster
            .list(
                &of_pod::injected("", Some(self.authority)),
                |pod: MetadataOnly| self.pod(&pod.metadata, gate),
            )
            .await?;
        let mut orphans: Vec<Orphan> = orphans::list(cluster, &label, &claims).await?;
        if gate.stage != Stage::Reissuing {
            let bundles = Query::whole(Kind::CONFIG_MAP.everywhere()).labelled(&label);
            cluster
                .list(&bundles, |config_map| self.bundle(&config_map))
                .await?;
        }
        if gate.stage == Stage::Spreading {
            // One that nothing mounts has no use for the new root.
            let mounted: BTreeSet<Object> = orphans::mounted(cluster, &orphans).await?;
            orphans.retain(|orphan| orphan.is_claimed || mounted.contains(&orphan.secret));
        }
        for orphan in orphans {
            let record: Record = orphan.record(gate);
            self.add(record.about.name.clone(), record);
        }
        Ok(())
    }

    fn certificate(&mut self, object: &RotatingCertificate, claims: &mut Claims) {
        let id: String = object.metadata.id();
        let outline: Option<Outline> = object.outline().ok();
        // One that does not tell its Authority may be this one's.
        let may_be_ours: bool = outline
            .as_ref()
            .is_none_or(|it| it.source.authority() == Some(self.authority));
        let record: Option<Result<Record, Problem>> = record_of(object);
        if let Some(outline) = &outline {
            let is_recorded: bool = matches!(&record, Some(Ok(record)) if record.stored.is_some());
            claims.insert(pairing(&id, &outline.secret_name), is_recorded);
        }
        match record {
            Some(Ok(record)) if !is_stillborn(&record) => {
                // One that has moved to another source counts by the leaves that it left behind.
                let is_ours = record.about.owner == owner(Some(self.authority));
                let authority = record.authority.clone().filter(|_| is_ours);
                self.add(
                    id,
                    Record {
                        retired: !is_ours,
                        lost: record.lost && is_ours,
                        authority,
                        seat: (is_ours && has_leaf(&record)).then(Box::default),
                        ..record
                    },
                );
            }
            Some(Err(problem)) if may_be_ours => {
                (self.visit)(Consumer {
                    id,
                    record: Err(problem),
                });
            }
            _ => {}
        }
    }

    /// Its own sidecar refuses a CA that went back in time, so a pod gets no say in that here.
    fn pod(&mut self, pod: &Meta, gate: &Authority) {
        let (mut record, is_readable) = of_pod::record_of(pod);
        let is_member: bool = record.authority.is_some() || has_leaf(&record) || !is_readable;
        record.authority = is_member.then(|| gate.ca_version());
        record.seat = None;
        for root in gate.leaving().into_iter().filter(|_| !is_readable) {
            record.hold_root(root, Timestamp::MAX);
        }
        if record.retired || !is_stillborn(&record) {
            self.add(record.about.name.clone(), record);
        }
    }

    fn bundle(&mut self, config_map: &ConfigMap) {
        let roots: &str = delivered_roots(config_map).unwrap_or_default();
        let record = Record {
            authority: self.gate.map(Authority::ca_version),
            in_effect: fingerprints(&salvage(roots.as_bytes())),
            ..named(format!("ConfigMap {}", config_map.metadata.id()))
        };
        self.add(record.about.name.clone(), record);
    }

    fn add(&mut self, id: String, mut record: Record) {
        let last_end = self
            .gate
            .map_or(Timestamp::MAX, |gate| gate.since.plus(self.longest));
        for hold in &mut record.holds {
            hold.until = hold.until.min(last_end);
        }
        record.about.ca = Policy::default();
        (self.visit)(Consumer {
            id,
            record: Ok(record),
        });
    }
}

/// Only the built-in CA leaves its mark in a record.
fn has_leaf(record: &Record) -> bool {
    record.stored.is_some() || !record.holds.is_empty()
}

/// It has never had a certificate, and failed after its last try. So it has nothing to break.
fn is_stillborn(record: &Record) -> bool {
    let tried = record
        .issued
        .as_ref()
        .map_or(Timestamp::MIN, |issued| issued.at);
    record.stored.is_none() && record.faults.iter().any(|fault| fault.last >= tried)
}
