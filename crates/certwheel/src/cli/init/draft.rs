//! The text of a new config.

use std::path::Path;

use certwheel_core::pki::Name;
use certwheel_core::text::printable;
use serde_json::Value;

use super::recipe::Recipe;

/// It is written beside the config.
pub const SCHEMA_FILE: &str = "certwheel.schema.json";

pub struct Draft<'a> {
    pub recipe: &'a Recipe,
    pub names: &'a [Name],
    /// Of the files, and absolute, since the server's own settings name it.
    pub dir: &'a Path,
    /// An ACME CA, which gives no roots and takes no lifetime.
    pub public_source: Option<Value>,
    pub address: &'a str,
    /// Where the names themselves lead to the server, so that the proof can go the clients' way.
    pub public_port: Option<&'a str>,
}

impl Draft<'_> {
    /// What to change in the server, line by line.
    pub fn server_settings(&self) -> Vec<String> {
        let dir: String = printable(&self.dir.to_string_lossy());
        let indented = |line: &&str| format!("  {}", line.replace("{dir}", &dir));
        let mut lines: Vec<String> = vec![format!("{}:", self.recipe.instruction)];
        lines.extend(self.recipe.serve.iter().map(indented));
        if self.public_source.is_none() {
            lines.push("To demand client certificates too, add:".into());
            lines.extend(self.recipe.mutual.iter().map(indented));
        }
        lines
    }

    pub fn render(&self) -> String {
        let mut text: String = format!("# yaml-language-server: $schema={SCHEMA_FILE}\n#\n");
        text += "# The paths and services below are those of Debian's packages.\n";
        for line in self.server_settings() {
            text += &format!("# {line}\n");
        }
        text += &format!("version: 1\ncertificates:\n  {}:\n", self.recipe.name);
        for line in self.keys() {
            text += &format!("    {line}\n");
        }
        text
    }

    fn keys(&self) -> Vec<String> {
        let names: Vec<String> = self.names.iter().map(|it| quoted(it.to_string())).collect();
        let mut lines: Vec<String> = vec![format!("names: [{}]", names.join(", "))];
        lines.extend(self.source());
        lines.push("store:".into());
        lines.push("  - files:".into());
        lines.push(format!("      dir: {}", quoted(self.dir.to_string_lossy())));
        lines.extend(self.recipe.store.iter().map(|it| format!("      {it}")));
        let cert: String = quoted(self.dir.join("tls.crt").to_string_lossy());
        let keys = self.recipe.keys.iter();
        lines.extend(keys.map(|line| line.replace("{cert}", &cert)));
        lines.push("# The proof: a handshake with each of these addresses must show the stored certificate.".into());
        lines.push("verify:".into());
        lines.extend(self.targets());
        lines
    }

    fn targets(&self) -> Vec<String> {
        let hosts: Vec<&str> = self.names.iter().filter_map(host_name).collect();
        let mut lines: Vec<String> = Vec::new();
        // A server may answer some names with another certificate. With an ACME CA, one target
        // asks for each name by itself.
        if hosts.is_empty() || self.public_source.is_some() {
            lines.push(self.target(self.address, None));
        } else {
            lines.extend(hosts.iter().map(|it| self.target(self.address, Some(it))));
        }
        if let Some(port) = self.public_port.filter(|_| !hosts.is_empty()) {
            lines.push("  # As clients call it. Remove this if a CDN or a proxy answers there with its own certificate.".into());
            lines.extend(
                hosts
                    .iter()
                    .map(|it| self.target(&format!("{it}:{port}"), None)),
            );
        }
        lines
    }

    fn target(&self, address: &str, server_name: Option<&str>) -> String {
        let mut keys: String = format!("address: {}", quoted(address));
        if let Some(protocol) = self.recipe.starttls {
            keys += &format!(", starttls: {protocol}");
        }
        if let Some(name) = server_name {
            keys += &format!(", serverName: {}", quoted(name));
        }
        format!("  - {{{keys}}}")
    }

    fn source(&self) -> Vec<String> {
        let Some(source) = &self.public_source else {
            let mut lines: Vec<String> = vec![
                "# With no `source`, the built-in CA signs, or the hub that this machine has joined."
                    .into(),
                format!("lifetime: {}", self.recipe.lifetime),
            ];
            if self.recipe.needs_same_key {
                lines.push(
                    "# Else a handshake during a renewal could meet the old leaf with the new key."
                        .into(),
                );
                lines.push("reuseKey: true".into());
            }
            return lines;
        };
        let yaml: String = serde_saphyr::to_string(source).unwrap_or_default();
        let mut lines: Vec<String> = vec!["source:".into()];
        lines.extend(yaml.lines().map(|line| format!("  {line}")));
        lines
    }
}

fn host_name(name: &Name) -> Option<&str> {
    match name {
        Name::Dns(name) if !name.starts_with('*') => Some(name),
        _ => None,
    }
}

/// A JSON string is a YAML one too.
fn quoted(text: impl Into<Value>) -> String {
    text.into().to_string()
}
