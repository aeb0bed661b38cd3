//! A CA and its stages, whoever signs for it. Any number of processes may work on one at once.

mod advance;
mod arrive;
mod follow;
mod keys;
mod signer;
mod staged;
mod trial;

pub use self::advance::{CaProgress, Push, abort, advance, survey};
pub use self::follow::Moved;
pub use self::keys::{Catalog, KeySigner, Keys, NamedSigner};
pub use self::staged::{Given, Serves, Staged};
use certwheel_core::Problem;

/// How often a compare-and-swap on a CA is tried.
const MAX_MOVES: usize = 16;

fn keeps_changing() -> Problem {
    Problem::new(
        "the CA's state keeps changing",
        "check what else writes to it, and that all its users agree on the time",
    )
}
