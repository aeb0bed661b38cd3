//! autocert's annotations, as ours.

use certwheel_core::Problem;
use certwheel_core::text::quote;

use super::settings::{Annotations, LAYOUT};
use crate::store::FileNames;

pub const NAMESPACE_LABEL: &str = "autocert.step.sm";
/// Its webhook leaves alone a pod on which this is `injected`.
pub const STATUS: &str = "autocert.step.sm/status";
pub const PREFIX: &str = "autocert.step.sm/";

pub fn file_names() -> FileNames {
    FileNames {
        cert: "site.crt".into(),
        key: "site.key".into(),
        ca: "root.crt".into(),
        ..FileNames::default()
    }
}

/// Empty if the pod asks autocert for nothing.
pub fn translate(all: &Annotations) -> Result<Annotations, Problem> {
    let get = |key: &str| {
        all.get(&format!("{PREFIX}{key}"))
            .map(|value| value.trim())
            .filter(|value| !value.is_empty())
    };
    let Some(name) = get("name") else {
        return Ok(Annotations::new());
    };
    if let Some(mode) = get("mode").filter(|mode| !mode.bytes().all(|byte| byte.is_ascii_digit())) {
        return Err(Problem::new(
            format!("{PREFIX}mode: {} is symbolic", quote(mode)),
            "write it in octal, such as 0640",
        ));
    }
    let ours = [
        (LAYOUT, Some("autocert")),
        ("mount-path", Some("/var/run/autocert.step.sm")),
        ("names", get("sans").or(Some(name))),
        ("common-name", Some(name).filter(|name| name.len() <= 64)),
        ("lifetime", get("duration")),
        ("owner", get("owner")),
        ("mode", get("mode")),
        (
            "once",
            get("bootstrapper-only").filter(|value| value.eq_ignore_ascii_case("true")),
        ),
    ];
    Ok(ours
        .into_iter()
        .filter_map(|(key, value)| Some((key.into(), value?.into())))
        .collect())
}
