//! The limit on open files. Every handshake and command that hangs holds one.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Up to here the usual limit of 1,024 is ample, and the commands that inherit it see no change.
const FEW_CERTIFICATES: usize = 100;
const WANTED: u64 = 65_536;

/// The limit for a process with this many certificates, after raising it if that is worth it.
pub fn limit_for(certificates: usize) -> u64 {
    if certificates > FEW_CERTIFICATES {
        raise();
    }
    getrlimit(Resource::Nofile).current.unwrap_or(WANTED)
}

/// As far as the hard limit allows.
pub fn raise() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised: u64 = maximum.unwrap_or(WANTED).min(WANTED);
    if current.is_some_and(|current| current < raised) {
        setrlimit(
            Resource::Nofile,
            Rlimit {
                current: Some(raised),
                maximum,
            },
        )
        .ok();
    }
}
