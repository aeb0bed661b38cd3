//! Hosts under one CA: what a hub knows of each, and every decision about them.
//!
//! [`Host`], [`Invitation`] and [`HubState`] are stored formats. Add fields with defaults; anything
//! else needs a new [`VERSION`].

mod clones;
mod device;
mod grant;
mod host;
mod hub;
mod invitation;
mod join_string;
mod stranded;
#[cfg(test)]
mod tests;
mod title;
mod turns;
mod view;

pub use self::clones::Machine;
pub use self::device::DEVICE_CERTIFICATE;
pub use self::grant::Wish;
pub use self::host::{Entry, Host, MAX_CERTIFICATES};
pub use self::hub::HubState;
pub use self::invitation::{Invitation, MAX_COUNT, Place};
pub use self::join_string::{JoinString, parse_address};
pub use self::stranded::CaRoots;
pub use self::title::{Title, parse_host_name};
pub use self::turns::{Cue, Turns};
pub use self::view::{BACKUP_BLOCKER, Doubt, Remote, Viewpoint};

pub const VERSION: u32 = 1;

/// What a host's records call their source.
pub const SOURCE: &str = "hub";
