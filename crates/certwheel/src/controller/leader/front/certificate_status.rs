//! The status of a Certificate in the mode `replace`, as `kubectl wait`, Helm and Argo CD read it.

use certwheel_core::record::Record;
use certwheel_core::time::TimestampExt;
use serde_json::{Value, json};

use super::certificate::Declared;
use crate::controller::api::certificate::{RotatingCertificate, Status};
use crate::controller::api::{Condition, Finding};
use crate::controller::leader::describe::Refusal;
use crate::state::decode_record;

/// The reasons for which a RotatingCertificate is not Ready, and may well become so by itself.
const PASSING: [&str; 3] = ["Issuing", "NoAuthority", "Failed"];

pub enum Outcome {
    /// With where it differs from what the Certificate says.
    Kept(Box<RotatingCertificate>, Vec<String>),
    Refused(Refusal),
}

pub fn status(declared: &Declared, outcome: &Outcome) -> Value {
    let generation: u64 = declared.metadata.generation.unwrap_or_default();
    let before: Vec<Condition> = conditions_of(&declared.status);
    let own = |kind: &str, finding: Finding| Condition::new(kind, finding, generation, &before);
    let mut status: Value = json!({});
    for field in ["notBefore", "notAfter", "renewalTime", "revision"] {
        if let Some(value) = declared.status.get(field) {
            status[field] = value.clone();
        }
    }
    let (kept, differences) = match outcome {
        Outcome::Kept(kept, differences) => (kept, differences),
        Outcome::Refused((reason, problem)) => {
            status["conditions"] =
                json!([own("Ready", (Some(false), reason, problem.to_string()))]);
            return status;
        }
    };
    let found: Status = kept.status().unwrap_or_default();
    let is_current: bool = found.observed_generation == kept.generation();
    let passed_on = |condition: &Condition| Condition {
        reason: condition.reason.clone(),
        ..own(
            &condition.r#type,
            (holds(condition), "", condition.message.clone()),
        )
    };
    let mut conditions: Vec<Condition> = match is_current {
        true => found.conditions.iter().map(passed_on).collect(),
        false => vec![own(
            "Ready",
            (Some(false), "Issuing", "it is on its way".into()),
        )],
    };
    let mut issuing: Option<Condition> = None;
    for ready in conditions.iter_mut().filter(|it| it.r#type == "Ready") {
        if holds(ready) == Some(true) {
            ready.reason = "Ready".into();
        } else if PASSING.contains(&ready.reason.as_str()) {
            issuing = Some(own(
                "Issuing",
                (Some(true), "Issuing", ready.message.clone()),
            ));
        }
    }
    conditions.extend(issuing);
    if !differences.is_empty() {
        conditions.push(own(
            "Differs",
            (Some(true), "Adapted", differences.join(". ")),
        ));
    }
    status["conditions"] = json!(conditions);
    note_times(&mut status, &found);
    status
}

/// Those that cert-manager left may lack fields, and are then written anew.
pub fn conditions_of(status: &Value) -> Vec<Condition> {
    let all = status["conditions"].as_array().into_iter().flatten();
    all.filter_map(|it| serde_json::from_value(it.clone()).ok())
        .collect()
}

pub fn holds(condition: &Condition) -> Option<bool> {
    condition.status.to_lowercase().parse().ok()
}

fn note_times(status: &mut Value, found: &Status) {
    let read = |text: &String| decode_record(text.as_bytes(), "").ok();
    let record: Option<Record> = found.record.as_ref().and_then(read);
    let Some(stored) = record.and_then(|record| record.stored) else {
        return;
    };
    let (start, end) = (json!(stored.issued_at.whole()), json!(stored.not_after));
    if status["notAfter"] != end || status["revision"].is_null() {
        let revision: u64 = status["revision"].as_u64().unwrap_or_default();
        status["revision"] = revision.saturating_add(1).into();
    }
    status["notBefore"] = start;
    status["notAfter"] = end;
    if let (Some(fields), due) = (status.as_object_mut(), found.renewal_time) {
        fields.remove("renewalTime");
        fields.extend(due.map(|due| ("renewalTime".into(), json!(due))));
    }
}
