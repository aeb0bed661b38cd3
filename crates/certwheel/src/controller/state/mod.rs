//! Where the controller's records are: in an object's status, a pod's annotation, or an Authority's Secret.

mod cached_secret;
mod consumers;
mod of_authority;
pub mod of_bundle;
mod of_hosts;
mod of_objects;
mod of_pod;
mod order;
mod orphans;

use certwheel_core::Problem;
use certwheel_core::record::Record;
use certwheel_core::spec::About;

pub use self::of_authority::OfAuthority;
pub use self::of_hosts::{OfHosts, attendance};
pub use self::of_objects::OfObjects;
pub use self::of_pod::{injected as injected_pods, pod_id, record_of as record_of_pod};
pub use self::order::OrderSecret;
use super::api::certificate::RotatingCertificate;
use crate::state::decode_record;

/// On a Secret: the name of the RotatingCertificate that writes it.
pub const OWNER: &str = "certwheel.dev/certificate";

/// What a record calls its owner. `None` stands for an external Secret.
pub fn owner(authority: Option<&str>) -> String {
    authority.map_or("external".into(), |name| format!("Authority {name}"))
}

/// For a consumer that keeps no record of its own.
fn named(name: String) -> Record {
    Record {
        about: About {
            name,
            ..About::default()
        },
        ..Record::default()
    }
}

/// `None` if the controller has not got to it yet.
fn record_of(object: &RotatingCertificate) -> Option<Result<Record, Problem>> {
    let place: String = format!("the status of {}", object.metadata.id());
    let text: String = match object.record() {
        Ok(text) => text?,
        Err(problem) => return Some(Err(problem.at(place))),
    };
    let fix = |problem: Problem| Problem {
        fix: "the controller writes it anew, unless it is too old to".into(),
        ..problem
    };
    Some(decode_record(text.as_bytes(), &place).map_err(fix))
}
