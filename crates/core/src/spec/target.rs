//! Where a certificate should be served, and how to reach TLS there.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Target {
    Address(Endpoint),
    Service(Service),
    Pods(Pods),
    /// The user's own client, by the name of its program. Its arguments may hold a token.
    Exec(String),
}

impl Target {
    /// `None` for a command.
    pub fn hello(&self) -> Option<&Hello> {
        match self {
            Self::Address(endpoint) => Some(&endpoint.hello),
            Self::Service(service) => Some(&service.hello),
            Self::Pods(pods) => Some(&pods.hello),
            Self::Exec(_) => None,
        }
    }

    /// Whether a record of format version 1 can hold it.
    pub(crate) fn fits_version_1(&self) -> bool {
        match self {
            Self::Address(Endpoint { hello, .. }) | Self::Service(Service { hello, .. }) => {
                matches!(hello.starttls, None | Some(Starttls::Postgres))
            }
            Self::Pods(_) | Self::Exec(_) => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
    #[serde(flatten)]
    pub hello: Hello,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            host if host.contains(':') => write!(f, "[{host}]:{}", self.port),
            host => write!(f, "{host}:{}", self.port),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Service {
    pub namespace: String,
    pub name: String,
    /// A number or a name. A Service with one port needs none.
    pub port: Option<String>,
    #[serde(flatten)]
    pub hello: Hello,
}

/// Every pod that mounts a Secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pods {
    pub namespace: String,
    pub secret: String,
    /// A number, or the name of a container's port. `None` stands for the declared ports that speak TLS.
    pub port: Option<String>,
    #[serde(flatten)]
    pub hello: Hello,
}

/// How a handshake is opened, and what is looked for in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hello {
    pub server_name: Option<String>,
    pub starttls: Option<Starttls>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub proxy_protocol: bool,
    /// `checkRoots: false`: the server need not trust the stored roots.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skips_roots: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Starttls {
    Postgres,
    Mysql,
    Smtp,
    Imap,
    Pop3,
    Ldap,
}

impl Starttls {
    pub const ALL: [Self; 6] = [
        Self::Postgres,
        Self::Mysql,
        Self::Smtp,
        Self::Imap,
        Self::Pop3,
        Self::Ldap,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Postgres => "postgres",
            Self::Mysql => "mysql",
            Self::Smtp => "smtp",
            Self::Imap => "imap",
            Self::Pop3 => "pop3",
            Self::Ldap => "ldap",
        }
    }

    pub fn parse(text: &str) -> Result<Self, crate::Problem> {
        crate::text::one_of(text, &Self::ALL.map(|protocol| (protocol.name(), protocol)))
    }
}
