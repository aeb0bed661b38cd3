//! The ways to put a challenge where the CA finds it.

mod cloudflare;
mod exec;
mod listener;
mod rfc2136;
mod route;
mod settings;
mod webroot;

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::pki::{Fingerprint, Name};
use certwheel_core::time::SignedDuration;
use serde::{Deserialize, Serialize};

pub use self::listener::{ALPN, Listening, serve_http};
pub use self::settings::{KEYS, read};
use super::jose;
use crate::settings::{Input, Needs};

const WELL_KNOWN: &str = "/.well-known/acme-challenge/";
/// In seconds. Some providers take no less.
const TTL: u32 = 60;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Method {
    Http,
    TlsAlpn,
    Dns,
}

#[derive(Clone)]
pub struct Solver {
    pub method: Method,
    /// Beside a publisher, it is used only for a first certificate.
    listen: Option<SocketAddr>,
    pub publisher: Option<Arc<dyn Publisher>>,
    /// Others must take a challenge up before it can be seen.
    pub spreads_slowly: bool,
    /// What to look at when a challenge is not found.
    pub advice: &'static str,
}

/// It puts a challenge somewhere that outlasts this process. Both calls may be repeated.
#[async_trait]
pub trait Publisher: Send + Sync {
    /// The same for two that publish in the same place. Journals hold a digest of it.
    fn identity(&self) -> String;
    async fn add(&self, challenge: &Challenge) -> Result<(), Problem>;
    /// It leaves everything else in that place alone.
    async fn remove(&self, challenge: &Challenge) -> Result<(), Problem>;

    fn id(&self) -> String {
        Fingerprint::of(self.identity().as_bytes()).short()
    }

    fn needs(&self) -> Needs {
        Needs::default()
    }

    /// How much later than certwheel the CA may see a challenge.
    fn lag(&self) -> SignedDuration {
        SignedDuration::ZERO
    }

    fn credential(&self) -> Option<&Input> {
        None
    }

    fn check_name(&self, _name: &str) -> Result<(), Problem> {
        Ok(())
    }
}

/// None of it is secret: the CA fetches it in the clear.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Challenge {
    /// A DNS name with no wildcard, or an address.
    pub name: String,
    pub token: String,
    pub key_authorization: String,
    /// For dns-01: the name of the TXT record, after any CNAME.
    pub record: Option<String>,
}

impl Method {
    pub fn name(self) -> &'static str {
        match self {
            Self::Http => "http-01",
            Self::TlsAlpn => "tls-alpn-01",
            Self::Dns => "dns-01",
        }
    }
}

impl Solver {
    pub fn needs(&self) -> Needs {
        let mut needs: Needs = self.publisher.iter().map(|it| it.needs()).sum();
        needs.runs_here |= self.listen.is_some();
        needs
    }

    pub fn check_name(&self, name: &Name) -> Result<(), Problem> {
        let (cause, fix): (&str, &str) = match (name, self.method) {
            (Name::Uri(_) | Name::Email(_), _) => (
                "is no DNS name or address",
                "leave it out, or use another source",
            ),
            (Name::Ip(_), Method::Dns) => (
                "is an address, which DNS cannot prove",
                "use the solver `http` or `tlsAlpn`",
            ),
            (Name::Dns(host), Method::Http | Method::TlsAlpn) if host.starts_with('*') => (
                "is a wildcard, which only DNS can prove",
                "use the solver `dns`, which needs a config, or list the names",
            ),
            _ => {
                let mut publisher = self.publisher.iter();
                return publisher.try_for_each(|it| it.check_name(&name.to_string()));
            }
        };
        Err(Problem::new(format!("{name} {cause}"), fix))
    }

    /// It never stands in for the server of a webroot.
    pub fn as_for_renewals(&self) -> Self {
        Self {
            listen: self.listen.filter(|_| self.publisher.is_none()),
            ..self.clone()
        }
    }

    /// A server that cannot start without a certificate serves no webroot yet. So for a first one
    /// certwheel takes the port itself, if that is free.
    pub async fn listen(&self, is_first: bool) -> Result<Option<Listening>, Problem> {
        match (self.listen, &self.publisher) {
            (Some(address), None) => Listening::open(self.method, address).await.map(Some),
            (Some(address), Some(_)) if is_first => {
                Ok(Listening::open(self.method, address).await.ok())
            }
            _ => Ok(None),
        }
    }
}

impl Challenge {
    pub fn path(&self) -> String {
        format!("{WELL_KNOWN}{}", self.token)
    }

    pub fn record(&self) -> &str {
        self.record.as_deref().unwrap_or_default()
    }

    pub fn dns_value(&self) -> String {
        jose::encode(Fingerprint::of(self.key_authorization.as_bytes()))
    }

    /// An address cannot be a server name, so its reverse name stands in (RFC 8738).
    pub fn server_name(&self) -> String {
        match self.name.parse::<IpAddr>() {
            Ok(address) => hickory_proto::rr::Name::from(address)
                .to_ascii()
                .trim_end_matches('.')
                .into(),
            Err(_) => self.name.clone(),
        }
    }
}

impl fmt::Display for Challenge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.record {
            Some(record) => write!(f, "the value {} of TXT {record}", self.dns_value()),
            None => write!(f, "the challenge {}{}", self.name, self.path()),
        }
    }
}
