//! The sign of life of a `run` whose records are in a Secret: a Lease beside that Secret, with an
//! annotation for each record. Any number of configs and replicas may share it.

use certwheel_core::Problem;
use certwheel_core::facts::Written;
use certwheel_core::pki::Fingerprint;
use certwheel_core::time::{SignedDuration, Timestamp, TimestampExt};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::life::{Keeper, Pulse, Word};
use crate::cluster::{Cluster, Kind, Meta, MetadataOnly, Object, Right};

const KEPT: &str = "internal.certwheel.dev/kept-";
/// Three pulses.
const SILENCE: SignedDuration = SignedDuration::from_secs(30);
/// The annotations of an object hold 256 KiB.
const MAX_FAULTS: usize = 50;

#[derive(Serialize, Deserialize)]
struct Sign {
    seen: Timestamp,
    #[serde(flatten)]
    word: Word,
}

pub fn rights(secret: &Object) -> Vec<Right> {
    beside(secret).rights(&["get", "create", "patch"])
}

pub(super) async fn read(cluster: &Cluster, secret: &Object) -> Result<Meta, Problem> {
    let found: Option<MetadataOnly> = cluster.read(&beside(secret)).await?;
    Ok(found.unwrap_or_default().metadata)
}

pub(super) fn keeper(lease: &Meta, id: &str, now: Timestamp) -> Keeper {
    match serde_json::from_str::<Sign>(lease.annotation(&key(id))) {
        Ok(sign) if now > sign.seen.plus(SILENCE) => Keeper::Gone(Some(sign.seen)),
        Ok(sign) => Keeper::Running(sign.word),
        Err(_) => Keeper::Unknown(None),
    }
}

pub(super) async fn pulse(
    cluster: &Cluster,
    secret: &Object,
    pulse: &Pulse,
) -> Result<(), Problem> {
    let seen: Timestamp = Timestamp::now().whole();
    let mut annotations: Map<String, Value> = Map::new();
    let mut faults: usize = 0;
    let mut warning: Option<Problem> = pulse.warning.clone();
    for (id, fault) in &pulse.records {
        faults += usize::from(fault.is_some());
        let fault: Option<Problem> = fault.clone().filter(|_| faults <= MAX_FAULTS);
        let word = Word {
            fault,
            warning: warning.take(),
        };
        annotations.insert(key(id), json!(Sign { seen, word }).to_string().into());
    }
    let lease: Object = beside(secret);
    let patch: Value = json!({"metadata": {"annotations": annotations}});
    if cluster.patch(&lease, &patch).await? == Written::Conflict {
        let mut content: Value = lease.blank();
        content["metadata"]["annotations"] = annotations.into();
        cluster.write(&lease, &content).await?;
    }
    Ok(())
}

/// Takes these records' signs away, so that nobody is missed for them.
pub(super) async fn release(
    cluster: &Cluster,
    secret: &Object,
    ids: &[&str],
) -> Result<(), Problem> {
    let present: Meta = read(cluster, secret).await?;
    let keys = ids.iter().map(|id| key(id));
    let removals: Map<String, Value> = keys
        .filter(|key| present.annotations.contains_key(key))
        .map(|key| (key, Value::Null))
        .collect();
    if !removals.is_empty() {
        let patch: Value = json!({"metadata": {"annotations": removals}});
        cluster.patch(&beside(secret), &patch).await?;
    }
    Ok(())
}

fn beside(secret: &Object) -> Object {
    let name: String = format!(
        "certwheel-run-{}",
        Fingerprint::of(secret.name.as_bytes()).short()
    );
    Object::new(&Kind::LEASE, &secret.namespace, &name)
}

fn key(id: &str) -> String {
    format!("{KEPT}{}", Fingerprint::of(id.as_bytes()).short())
}
