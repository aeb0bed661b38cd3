//! The flags of `run` for a certificate from an ACME CA.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::settings::node::Node;

#[derive(clap::Args)]
#[command(next_help_heading = "From an ACME CA")]
#[group(id = "acme")]
pub struct Flags {
    /// letsencrypt, letsencrypt-staging, or the URL of a directory
    #[arg(long = "acme", value_name = "DIRECTORY")]
    directory: Option<String>,
    /// Agree to the CA's terms of service
    #[arg(long, requires = "directory")]
    agree_to_terms: bool,
    /// The folder that the server on port 80 serves [default: listen on port 80]
    #[arg(long, requires = "directory", value_name = "DIR")]
    webroot: Option<String>,
    /// Do not fetch the challenge before the CA does
    #[arg(long, requires = "directory")]
    no_self_check: bool,
}

impl Flags {
    /// What would stand under `source`, with the flag to blame for each value.
    pub fn source(&self) -> Option<Node> {
        let directory = Node::text("--acme", self.directory.as_deref()?);
        let webroot: Option<Node> = self
            .webroot
            .as_deref()
            .map(|it| Node::text("--webroot", it));
        let http = Node::map("--webroot", [("webroot", webroot)]);
        let flag = |value: bool| Some(Node::text("--acme", &value.to_string()));
        let keys: [(&str, Option<Node>); 4] = [
            ("directory", Some(directory)),
            ("agreeToTerms", flag(self.agree_to_terms)),
            ("selfCheck", flag(!self.no_self_check)),
            ("solver", Some(Node::map("--acme", [("http", Some(http))]))),
        ];
        Some(Node::map(
            "--acme",
            [("acme", Some(Node::map("--acme", keys)))],
        ))
    }

    /// For a new config, which has no defaults in it and may lie elsewhere than the working folder.
    pub fn source_as_json(&self) -> Option<Value> {
        let mut acme: Value = json!({
            "directory": self.directory.as_deref()?,
            "agreeToTerms": self.agree_to_terms,
            "solver": {"http": {}},
        });
        if let Some(webroot) = &self.webroot {
            // A link stays one, since a deployment may point it at the next release.
            let webroot: PathBuf = std::path::absolute(webroot).unwrap_or_else(|_| webroot.into());
            acme["solver"]["http"]["webroot"] = webroot.to_string_lossy().into();
        }
        if self.no_self_check {
            acme["selfCheck"] = false.into();
        }
        Some(json!({"acme": acme}))
    }

    /// The self-check needs that too.
    pub fn reaches_its_names(&self) -> bool {
        self.directory.is_some() && !self.no_self_check
    }

    /// Its part of the owner's name, which is a stored format.
    pub fn identity(&self, folder: &Path) -> String {
        let Some(directory) = &self.directory else {
            return String::new();
        };
        let webroot: Option<PathBuf> = self
            .webroot
            .as_ref()
            .map(|it| folder.join(it).components().collect());
        let webroot: PathBuf = webroot.unwrap_or_default();
        format!(
            " acme {directory} {} {}",
            webroot.display(),
            self.no_self_check
        )
    }
}
