//! `certwheel import`: what takes cert-manager's or certbot's certificates over. It changes nothing.

mod cert_manager;
mod certbot;

use std::fmt::Display;
use std::path::PathBuf;

use certwheel_core::Problem;

use super::Outcome;
use super::output::tell;
use crate::cluster::{Access, Cluster};

#[derive(clap::Args)]
pub struct Args {
    /// Manifests for cert-manager, - for standard input, or certbot's folder [default: the cluster's objects]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    access: Access,
}

/// It exits with 1 if something is left out.
pub async fn run(Args { files, access }: Args) -> Outcome {
    let namespace: Option<String> = access.namespace.clone();
    match &files[..] {
        [folder] if folder.is_dir() => certbot::run(folder),
        [] => cert_manager::of_cluster(&Cluster::new(access), namespace.as_deref()).await,
        _ => cert_manager::of_files(&files, namespace.as_deref()),
    }
}

fn tell_left_out(subject: impl Display, Problem { cause, fix, .. }: &Problem) {
    tell(&format!("{subject} is left out: {cause}"));
    tell(&format!("  fix: {fix}"));
}
