//! What the kinds share of the operating system: files, processes, hooks, users and signals.

pub mod children;
pub mod command;
pub mod files;
pub mod hooks;
pub mod open_files;
pub mod own_signals;
pub mod processes;
pub mod signal;
pub mod systemd;
pub mod users;

/// Its host name.
pub fn this_machine() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}
