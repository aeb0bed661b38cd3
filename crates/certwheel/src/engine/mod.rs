//! The engine that every mode runs.
//!
//! The [`Scheduler`] decides when a [`Key`] has its turn, and calls a [`Reconciler`]. That makes a
//! [`pass`] over a [`Certificate`], or [`advance`]s a CA. A mode wakes keys through a [`Handle`]
//! and hears back through a [`Report`]. Time comes from a [`Clock`] and no task is spawned, so a
//! test can step all of it by hand.

mod acme;
mod ca;
mod certificates;
mod issue;
mod key;
mod kinds;
mod observe;
mod order;
mod pass;
mod platform;
mod prepare;
mod publish;
mod queue;
mod reload;
mod report;
mod scheduler;
mod setback;
mod siblings;
mod slots;
mod source;
mod state;
mod tenure;
#[cfg(test)]
mod tests;
mod verify;

pub use self::ca::{
    CaProgress, Catalog, Given, KeySigner, Keys, Moved, NamedSigner, Push, Serves, Staged, abort,
    advance, survey,
};
pub use self::certificates::Certificates;
pub use self::issue::{Outcome, RootHolder, issue, out_of_turn};
pub use self::key::{Key, Urgency};
pub use self::kinds::{
    Certificate, Change, Expected, Hook, Occasion, Preflight, Processes, Reload, Store, Trial,
    Trust, Verify,
};
pub use self::pass::run as pass;
pub use self::platform::{KeyGenerator, Platform, System};
pub use self::report::{Event, Report, differences};
pub use self::scheduler::{Handle, Reconciler, Requeue, Scheduler, Until, channel};
pub use self::slots::{Limits, Party, Slot};
pub use self::source::{
    Coordinator, Issuer, Order, Reply, Source, Supplier, Supply, Wake, plain_ticket,
};
pub use self::state::ReconcileState;
