//! The problems that say the API server is away, and will pass without anyone's help.

use std::io;

use certwheel_core::{Problem, ProblemKind};
use rustls::AlertDescription;

const CHECK: &str = "check the cluster, and that kubectl works from here";

/// A refused certificate counts, since a server may show a wrong one while it is being replaced.
pub fn is_outage(problem: &Problem) -> bool {
    matches!(
        problem.kind,
        ProblemKind::Unavailable | ProblemKind::CertificateRefused
    )
}

pub(super) fn outage(cause: impl Into<String>) -> Problem {
    Problem::new(cause, CHECK).of_kind(ProblemKind::Unavailable)
}

pub(super) fn silence() -> Problem {
    outage("the API server gave no answer within 15s")
}

/// Names only the root cause: the outer ones may quote a login plugin's output.
pub(super) fn unreachable(error: &kube::Error) -> Problem {
    let root = std::iter::successors(Some(error as &dyn std::error::Error), |error| {
        error.source()
    })
    .last();
    let root: Option<&io::Error> = root.and_then(|root| root.downcast_ref());
    let cause: String = match root {
        Some(error) => crate::net::describe(error),
        None => "the connection or the login failed".into(),
    };
    let problem: Problem = outage(format!("the API server cannot be reached: {cause}"));
    if root.is_some_and(is_about_a_certificate) {
        return problem.of_kind(ProblemKind::CertificateRefused);
    }
    problem
}

fn is_about_a_certificate(error: &io::Error) -> bool {
    let Some(inner) = error.get_ref() else {
        return false;
    };
    // The connector wraps rustls's I/O error in another.
    if let Some(wrapped) = inner.downcast_ref::<io::Error>() {
        return is_about_a_certificate(wrapped);
    }
    matches!(
        inner.downcast_ref::<rustls::Error>(),
        Some(
            rustls::Error::InvalidCertificate(_)
                | rustls::Error::AlertReceived(
                    AlertDescription::BadCertificate
                        | AlertDescription::CertificateExpired
                        | AlertDescription::CertificateRequired
                        | AlertDescription::CertificateRevoked
                        | AlertDescription::CertificateUnknown
                        | AlertDescription::UnknownCA
                        | AlertDescription::UnsupportedCertificate
                )
        )
    )
}
