//! The limit on open files. Every handshake and command that hangs holds one.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Up to here the usual limit of 1,024 is ample, and the commands that inherit it see no change.
pub const FEW_CERTIFICATES: usize = 100;
const WANTED: u64 = 65_536;

/// What [`raise`] can bring the limit to.
pub fn reachable() -> u64 {
    getrlimit(Resource::Nofile)
        .maximum
        .unwrap_or(WANTED)
        .min(WANTED)
}

pub fn raise() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if current.is_some_and(|current| current < reachable()) {
        setrlimit(
            Resource::Nofile,
            Rlimit {
                current: Some(reachable()),
                maximum,
            },
        )
        .ok();
    }
}
