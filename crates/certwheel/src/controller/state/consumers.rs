//! Listing everything in the cluster that depends on one Authority, afresh, for its gates.
//!
//! What a tenant can write is taken only as far as it can delay a rotation by one lifetime.

use std::collections::BTreeSet;

use certwheel_core::Problem;
use certwheel_core::authority::{Authority, Consumer, Policy, Stage};
use certwheel_core::pki::{Fingerprint, fingerprints};
use certwheel_core::record::Record;
use certwheel_core::spec::About;
use certwheel_core::time::{SignedDuration, Timestamp, TimestampExt};

use super::{OWNER, of_pod, owner, record_of};
use crate::cluster::config_map::ConfigMap;
use crate::cluster::{Cluster, Kind, Meta, MetadataOnly, Query};
use crate::controller::api::certificate::{Outline, RotatingCertificate};
use crate::controller::leader::bundle::delivered_roots;
use crate::inject::AUTHORITY_LABEL;
use crate::state::ConsumerVisitor;
use crate::store::secret::stamped_leaf;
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
        let mut kept: BTreeSet<Fingerprint> = BTreeSet::new();
        cluster
            .list(&Query::whole(Kind::CERTIFICATE.everywhere()), |object| {
                self.certificate(&object, &mut kept)
            })
            .await?;
        if let Some(gate) = self.gate.filter(|gate| gate.stage != Stage::Steady) {
            cluster
                .list(
                    &of_pod::injected("", Some(self.authority)),
                    |pod: MetadataOnly| self.pod(&pod.metadata, gate),
                )
                .await?;
        }
        match self.gate.map(|gate| gate.stage) {
            Some(Stage::Spreading) => {
                let bundles = Query::whole(Kind::CONFIG_MAP.everywhere()).labelled(&label);
                cluster
                    .list(&bundles, |config_map| self.bundle(&config_map))
                    .await?;
            }
            Some(Stage::Reissuing) => {
                let secrets = Query::metadata(Kind::SECRET.everywhere()).labelled(&label);
                cluster
                    .list(&secrets, |secret: MetadataOnly| {
                        self.secret(&secret.metadata, &kept)
                    })
                    .await?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Adds to `kept` the Secrets that a record stands for.
    fn certificate(&mut self, object: &RotatingCertificate, kept: &mut BTreeSet<Fingerprint>) {
        let id: String = object.metadata.id();
        let outline: Option<Outline> = object.outline().ok();
        // One that does not tell its Authority may be this one's.
        let may_be_ours: bool = outline
            .as_ref()
            .is_none_or(|it| it.source.authority() == Some(self.authority));
        match record_of(object) {
            Some(Ok(record)) if !is_stillborn(&record) => {
                if let Some(outline) = &outline
                    && record.stored.is_some()
                {
                    kept.insert(pairing(&id, &outline.secret_name));
                }
                // One that has moved to another source counts by the leaves that it left behind.
                let is_ours = record.about.owner == owner(Some(self.authority));
                let authority = record.authority.clone().filter(|_| is_ours);
                self.add(
                    id,
                    Record {
                        retired: !is_ours,
                        lost: record.lost && is_ours,
                        authority,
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
        record.authority = (record.authority.is_some() || !is_readable).then(|| gate.ca_version());
        if !is_readable {
            record.hold_root(gate.current.certificate.fingerprint(), Timestamp::MAX);
        }
        if record.retired || !is_stillborn(&record) {
            self.add(record.about.name.clone(), record);
        }
    }

    /// A deleted object's Secret may still be mounted, so its leaf is waited out.
    fn secret(&mut self, secret: &Meta, kept: &BTreeSet<Fingerprint>) {
        let certificate: String = format!("{}/{}", secret.namespace, secret.annotation(OWNER));
        let is_kept: bool = kept.contains(&pairing(&certificate, &secret.name));
        if let Some((root, until)) = stamped_leaf(secret).filter(|_| !is_kept) {
            let mut record = Record {
                retired: true,
                ..named("Secret", secret)
            };
            record.hold_root(root, until);
            self.add(record.about.name.clone(), record);
        }
    }

    fn bundle(&mut self, config_map: &ConfigMap) {
        let roots: &str = delivered_roots(config_map).unwrap_or_default();
        let record = Record {
            authority: self.gate.map(Authority::ca_version),
            in_effect: fingerprints(&salvage(roots.as_bytes())),
            ..named("ConfigMap", &config_map.metadata)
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

/// It has never had a certificate, and failed after its last try. So it has nothing to break.
fn is_stillborn(record: &Record) -> bool {
    let tried = record
        .issued
        .as_ref()
        .map_or(Timestamp::MIN, |issued| issued.at);
    record.stored.is_none() && record.faults.iter().any(|fault| fault.last >= tried)
}

fn named(kind: &str, object: &Meta) -> Record {
    Record {
        about: About {
            name: format!("{kind} {}", object.id()),
            ..About::default()
        },
        ..Record::default()
    }
}

fn pairing(certificate: &str, secret: &str) -> Fingerprint {
    Fingerprint::of_parts([certificate, secret])
}
