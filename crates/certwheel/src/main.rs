//! certwheel rotates TLS certificates and their CA, reloads the application, and proves that the
//! new certificate is served.
//!
//! The modules are in layers, and imports point down only: see `docs/development/architecture.md`.

mod audit;
mod cert_manager;
mod cli;
mod cluster;
mod config;
mod controller;
mod daemon;
mod engine;
mod enroll;
mod failure;
#[cfg(test)]
mod format_tests;
mod hub;
mod inject;
mod issuer;
mod lock;
mod model;
mod net;
mod os;
mod pool;
mod reload;
mod report;
mod settings;
mod state;
mod store;
mod supplier;
mod trust;
mod verify;

fn main() -> std::process::ExitCode {
    rustls::crypto::aws_lc_rs::default_provider()
        .install_default()
        .ok();
    cli::main().into()
}
