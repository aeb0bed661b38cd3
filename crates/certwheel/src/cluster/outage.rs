//! The problems that say the API server is away, and will pass without anyone's help.

use certwheel_core::{Problem, ProblemKind};

const CHECK: &str = "check the cluster, and that kubectl works from here";

pub fn is_outage(problem: &Problem) -> bool {
    problem.kind == ProblemKind::Unavailable
}

pub(super) fn outage(cause: impl Into<String>) -> Problem {
    Problem::new(cause, CHECK).of_kind(ProblemKind::Unavailable)
}

/// Names only the root cause: the outer ones may quote a login plugin's output.
pub(super) fn unreachable(error: &kube::Error) -> Problem {
    let root = std::iter::successors(Some(error as &dyn std::error::Error), |error| {
        error.source()
    })
    .last();
    let cause = match root.and_then(|root| root.downcast_ref::<std::io::Error>()) {
        Some(error) => crate::net::describe(error),
        None => "the connection or the login failed".into(),
    };
    outage(format!("the API server cannot be reached: {cause}"))
}
