//! The custom resources. Their comments are what `kubectl explain` shows.

pub mod authority;
pub mod certificate;
#[cfg(test)]
mod crds;
pub mod host;
mod resource;

use std::collections::BTreeMap;

use certwheel_core::Problem;
use certwheel_core::expiry::End;
use certwheel_core::time::parse_at_least;
use certwheel_core::time::{SignedDuration, Timestamp, TimestampExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::resource::Resource;

const DURATION: &str = r"^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d|w|y))+)$";
const NAME: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
const MAX_MESSAGE: usize = 2_000;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// What it is about.
    pub r#type: String,
    /// True, False or Unknown.
    pub status: String,
    /// One word for the cause.
    pub reason: String,
    /// The cause and, for a fault, its fix.
    pub message: String,
    /// The generation of the spec that this is about.
    pub observed_generation: u64,
    /// When the status last changed.
    #[schemars(with = "Time")]
    pub last_transition_time: Timestamp,
}

/// What a condition should say: whether it holds, a reason and a message.
pub type Finding = (Option<bool>, &'static str, String);

impl Condition {
    pub fn new(
        kind: &str,
        (holds, reason, message): Finding,
        generation: u64,
        before: &[Self],
    ) -> Self {
        let status = holds.map_or("Unknown", |holds| if holds { "True" } else { "False" });
        let unchanged = before
            .iter()
            .find(|old| old.r#type == kind && old.status == status);
        Self {
            r#type: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.chars().take(MAX_MESSAGE).collect(),
            observed_generation: generation,
            last_transition_time: unchanged
                .map_or_else(|| Timestamp::now().whole(), |old| old.last_transition_time),
        }
    }
}

/// For the condition `Expiring`. `None` where certwheel renews everything itself.
pub fn expiring(ends: &[End], now: Timestamp) -> Option<Finding> {
    let near = ends.iter().filter(|end| end.is_near(now));
    let warnings: Vec<String> = near.map(|end| end.problem().to_string()).collect();
    let first: &End = ends.iter().min_by_key(|end| end.not_after)?;
    Some(if warnings.is_empty() {
        (Some(false), "Distant", first.problem().cause)
    } else {
        (Some(true), "NearItsEnd", warnings.join(". "))
    })
}

#[derive(JsonSchema)]
#[schemars(extend("format" = "date-time"))]
struct Time(#[expect(dead_code, reason = "it stands for a timestamp in schemas")] String);

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Selector {
    /// Labels that must all be there.
    match_labels: Labels,
    /// Requirements that must all be met.
    match_expressions: Vec<Requirement>,
}

#[derive(Clone, Deserialize, JsonSchema)]
struct Requirement {
    /// The label.
    key: String,
    /// How the label must relate to the values.
    #[schemars(extend("enum" = ["In", "NotIn", "Exists", "DoesNotExist"]))]
    operator: String,
    /// For In and NotIn.
    #[serde(default)]
    values: Vec<String>,
}

impl Selector {
    pub fn selects(&self, labels: &Labels) -> bool {
        let is_met = |Requirement {
                          key,
                          operator,
                          values,
                      }: &Requirement| {
            let is_in = labels.get(key).is_some_and(|value| values.contains(value));
            match &**operator {
                "In" => is_in,
                "NotIn" => !is_in,
                "Exists" => labels.contains_key(key),
                "DoesNotExist" => !labels.contains_key(key),
                _ => false,
            }
        };
        self.match_labels
            .iter()
            .all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(is_met)
    }
}

/// Reads an optional field, and names it in the error.
pub fn field<T>(
    name: &str,
    text: Option<&String>,
    parse: impl FnOnce(&str) -> Result<T, Problem>,
) -> Result<Option<T>, Problem> {
    text.map(|text| parse(text).map_err(|problem| problem.at(name)))
        .transpose()
}

pub fn duration(
    name: &str,
    text: Option<&String>,
    least: SignedDuration,
) -> Result<Option<SignedDuration>, Problem> {
    field(name, text, |text| parse_at_least(text, least))
}
