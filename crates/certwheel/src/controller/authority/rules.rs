//! The limits and settings in an Authority's spec, checked.

use certwheel_core::Problem;
use certwheel_core::authority::Policy;
use certwheel_core::grant::check_pattern;
use certwheel_core::pki::{Cert, pem};
use certwheel_core::time::{MINUTE, SECOND, SignedDuration};

use crate::controller::api::authority::{DEFAULT_MAX_LIFETIME, Spec};
use crate::controller::api::{duration, field};
use crate::inject::CONTROLLER_ROOTS;

pub struct Rules {
    pub policy: Policy,
    pub warn_before: Option<SignedDuration>,
    /// `None` leaves them to the source.
    pub patterns: Option<Vec<String>>,
    pub shortest: SignedDuration,
    pub longest: SignedDuration,
    /// For its ConfigMaps.
    pub extra_roots: Vec<Cert>,
}

impl Rules {
    pub(super) fn read(spec: &Spec) -> Result<Self, Problem> {
        let patterns: Option<Vec<String>> = spec.allowed_names.clone();
        for pattern in patterns.iter().flatten() {
            check_pattern(pattern).map_err(|problem| problem.at("allowedNames"))?;
        }
        for pattern in spec.allowed_names_by_namespace.values().flatten() {
            check_pattern(pattern).map_err(|problem| problem.at("allowedNamesByNamespace"))?;
        }
        if spec
            .config_map
            .as_ref()
            .is_some_and(|wanted| wanted.name == CONTROLLER_ROOTS)
        {
            return Err(Problem::new(
                format!("configMap: {CONTROLLER_ROOTS} holds the controller's own roots"),
                "choose another name",
            ));
        }
        check_private(spec)?;
        let extra: Option<&String> = spec
            .config_map
            .as_ref()
            .and_then(|it| it.extra_roots.as_ref());
        let wants_public_roots = spec
            .config_map
            .iter()
            .any(|it| it.public_roots == Some(true));
        if wants_public_roots && crate::net::system_roots().is_empty() {
            return Err(Problem::new(
                "configMap.publicRoots: the controller's image has none",
                "build it with the Dockerfile, or give them in extraRoots",
            ));
        }
        let parse = |text: &str| pem::certificates(text.as_bytes());
        let extra_roots: Option<Vec<Cert>> = field("configMap.extraRoots", extra, parse)?;
        let longest = duration("maxLifetime", spec.max_lifetime.as_ref(), SECOND * 5)?
            .unwrap_or(DEFAULT_MAX_LIFETIME);
        let shortest = duration("minLifetime", spec.min_lifetime.as_ref(), SECOND * 5)?;
        if shortest.is_some_and(|shortest| shortest > longest) {
            return Err(Problem::new(
                "minLifetime is longer than maxLifetime",
                "correct one of them",
            ));
        }
        let policy = spec.source.policy()?;
        Ok(Self {
            policy,
            warn_before: duration(
                "warnBefore",
                spec.warn_before.as_ref(),
                SignedDuration::ZERO,
            )?,
            patterns,
            shortest: shortest.unwrap_or(longest.min(MINUTE * 5)),
            longest,
            extra_roots: extra_roots.unwrap_or_default(),
        })
    }
}

/// Whoever may use a private Authority can have any name, and can change the Secret that it reads.
fn check_private(spec: &Spec) -> Result<(), Problem> {
    let has_rules: bool =
        spec.allowed_names.is_some() || !spec.allowed_names_by_namespace.is_empty();
    let is_own: bool = spec.source.outside.0.is_empty() && spec.source.ca.signer.is_none();
    if spec.namespace.is_none() || (is_own && !has_rules) {
        return Ok(());
    }
    Err(Problem::new(
        "namespace: a private Authority has the source `ca` with no signer, and no allowed names",
        "use namespaceSelector in its place",
    ))
}
