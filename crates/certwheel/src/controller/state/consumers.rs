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
use serde_json::Value;

use super::{OWNER, of_pod, owner, record_of};
use crate::cluster::{Cluster, Kind, Query, annotation, id_of};
use crate::controller::leader::bundle::is_delivered;
use crate::inject::AUTHORITY_LABEL;
use crate::inject::DEFAULT_AUTHORITY;
use crate::json::text;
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
        let (cluster, label) = (
            self.cluster,
            format!("{AUTHORITY_LABEL}={}", self.authority),
        );
        let mut kept: BTreeSet<Fingerprint> = BTreeSet::new();
        cluster
            .each(&Query::whole(Kind::CERTIFICATE.everywhere()), |object| {
                self.certificate(object, &mut kept)
            })
            .await?;
        if let Some(gate) = self.gate.filter(|gate| gate.stage != Stage::Steady) {
            cluster
                .each(&of_pod::injected("", Some(self.authority)), |pod| {
                    self.pod(pod, gate)
                })
                .await?;
        }
        match self.gate.map(|gate| gate.stage) {
            Some(Stage::Spreading) => {
                let bundles = Query::whole(Kind::CONFIG_MAP.everywhere()).labelled(&label);
                cluster
                    .each(&bundles, |config_map| self.bundle(config_map))
                    .await?;
            }
            Some(Stage::Reissuing) => {
                let secrets = Query::metadata(Kind::SECRET.everywhere()).labelled(&label);
                cluster
                    .each(&secrets, |secret| self.secret(secret, &kept))
                    .await?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Adds to `kept` the Secrets that a record stands for.
    fn certificate(&mut self, object: &Value, kept: &mut BTreeSet<Fingerprint>) {
        let (id, source) = (id_of(object), &object["spec"]["source"]);
        let named = source["authority"]["name"]
            .as_str()
            .unwrap_or(DEFAULT_AUTHORITY);
        match record_of(object) {
            Some(Ok(record)) if !is_stillborn(&record) => {
                kept.extend(
                    record
                        .stored
                        .as_ref()
                        .map(|_| pairing(&id, text(&object["spec"]["secretName"]))),
                );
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
            Some(Err(problem)) if named == self.authority && source["external"].is_null() => {
                (self.visit)(Consumer {
                    id,
                    record: Err(problem),
                });
            }
            _ => {}
        }
    }

    /// Its own sidecar refuses a CA that went back in time, so a pod gets no say in that here.
    fn pod(&mut self, pod: &Value, gate: &Authority) {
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
    fn secret(&mut self, secret: &Value, kept: &BTreeSet<Fingerprint>) {
        let [namespace, name] = ["namespace", "name"].map(|field| text(&secret["metadata"][field]));
        let is_kept = kept.contains(&pairing(
            &format!("{namespace}/{}", annotation(secret, OWNER)),
            name,
        ));
        if let Some((root, until)) = stamped_leaf(secret).filter(|_| !is_kept) {
            let mut record = Record {
                retired: true,
                ..named("Secret", secret)
            };
            record.hold_root(root, until);
            self.add(record.about.name.clone(), record);
        }
    }

    fn bundle(&mut self, config_map: &Value) {
        let roots = if is_delivered(config_map) {
            text(&config_map["data"]["ca.crt"])
        } else {
            ""
        };
        let (authority, in_effect) = (
            self.gate.map(Authority::ca_version),
            fingerprints(&salvage(roots.as_bytes())),
        );
        let record = Record {
            authority,
            in_effect,
            ..named("ConfigMap", config_map)
        };
        self.add(record.about.name.clone(), record);
    }

    fn add(&mut self, id: String, mut record: Record) {
        let last_end = self
            .gate
            .map_or(Timestamp::MAX, |gate| gate.since.plus(self.longest));
        record
            .holds
            .iter_mut()
            .for_each(|hold| hold.until = hold.until.min(last_end));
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

fn named(kind: &str, object: &Value) -> Record {
    Record {
        about: About {
            name: format!("{kind} {}", id_of(object)),
            ..About::default()
        },
        ..Record::default()
    }
}

fn pairing(certificate: &str, secret: &str) -> Fingerprint {
    Fingerprint::of_parts([certificate, secret])
}
