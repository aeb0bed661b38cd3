//! Why a command ends early, with its exit code.

use certwheel_core::Problem;

use crate::config::Faults;

pub struct Failure {
    pub code: u8,
    pub faults: Faults,
}

impl Failure {
    pub fn usage(problem: Problem) -> Self {
        Self::with_code(2, problem)
    }

    pub fn with_code(code: u8, problem: Problem) -> Self {
        Self {
            code,
            faults: problem.into(),
        }
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self::with_code(1, problem)
    }
}

impl From<Faults> for Failure {
    fn from(faults: Faults) -> Self {
        Self { code: 2, faults }
    }
}
