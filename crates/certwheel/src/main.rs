//! certwheel rotates TLS certificates and their CA, reloads the application, and proves that the
//! new certificate is served.
//!
//! `cli` reads the command line, and `config` turns it or a file into descriptions. `daemon` plugs
//! the kinds (`source`, `trust`, `store`, `reload`, `verify`) into the `engine`, which keeps its
//! memory in `state` and tells of its work through `report`.
//! `controller` does so for Kubernetes objects, and `inject` for a pod's
//! annotations. `audit` only looks. The kinds share `os` and `cluster`, and do not know each other.

mod audit;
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
mod inject;
mod issuer;
mod json;
mod lock;
mod net;
mod os;
mod reload;
mod report;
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
