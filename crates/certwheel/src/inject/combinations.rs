//! Which annotations of a pod need, or exclude, which others.

use certwheel_core::Problem;
use certwheel_core::spec::RootsProof;

use super::settings::{Annotations, KEYS, PREFIX, refusal};

/// Refuses an annotation that has no effect without another.
pub fn check_needs(given: &Annotations, is_trust_only: bool) -> Result<(), Problem> {
    let needs_of = [
        ("reload-signal", &["reload-process", "reload-pid-file"][..]),
        ("verify-starttls", &["verify-port"]),
        ("verify-proxy-protocol", &["verify-port"]),
        ("verify-check-roots", &["verify-port"]),
        (
            "verify-timeout",
            &["verify-port", "verify-exec", "min-roots-proof"],
        ),
        ("keystore-password-secret", &["formats"]),
        ("keystore-alias", &["formats"]),
        ("keystore-legacy", &["formats"]),
    ];
    let all_need_names = KEYS.map(|key| (key, &["names"][..]));
    let all_need_names = all_need_names.into_iter().filter(|_| !is_trust_only);
    for (key, needs) in needs_of.into_iter().chain(all_need_names) {
        if given.contains_key(key) && !needs.iter().any(|other| given.contains_key(*other)) {
            return Err(refusal(
                key,
                "it does nothing alone",
                &format!("add {PREFIX}{}", needs.join(" or ")),
            ));
        }
    }
    Ok(())
}

pub fn check_conflicts(
    given: &Annotations,
    is_once: bool,
    is_trust_only: bool,
) -> Result<(), Problem> {
    let idle = [
        "preflight",
        "reload-process",
        "reload-pid-file",
        "reload-exec",
        "reload-http",
        "verify-port",
        "verify-exec",
        "escalate",
        "min-roots-proof",
    ]
    .map(|key| (key, "once"));
    let of_a_leaf = [
        "names",
        "common-name",
        "lifetime",
        "key-type",
        "mode",
        "hooks-configmap",
        "hooks-volume",
        "verify-port",
    ]
    .map(|key| (key, "trust-only"));
    let rivals = [
        ("reload-process", "reload-pid-file"),
        ("hooks-configmap", "hooks-volume"),
    ];
    for (key, other) in rivals
        .into_iter()
        .chain(idle.into_iter().filter(|_| is_once))
        .chain(of_a_leaf.into_iter().filter(|_| is_trust_only))
    {
        if given.contains_key(key) && given.contains_key(other) {
            return Err(refusal(
                key,
                &format!("{PREFIX}{other} is given too"),
                "keep one of them",
            ));
        }
    }
    Ok(())
}

pub fn check_without_verify(escalates: bool, min_roots_proof: RootsProof) -> Result<(), Problem> {
    match min_roots_proof {
        RootsProof::Verified => Err(refusal(
            "min-roots-proof",
            "only a handshake or a command can show that",
            &format!("add {PREFIX}verify-port or verify-exec, or ask for restarted"),
        )),
        RootsProof::Restarted => Ok(()),
        _ if escalates => Err(refusal(
            "escalate",
            "nothing would set it off",
            &format!("add {PREFIX}verify-port, verify-exec, or min-roots-proof: restarted"),
        )),
        _ => Ok(()),
    }
}
