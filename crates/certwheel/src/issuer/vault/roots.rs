//! The roots that a PKI mount holds. These calls need no token.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use certwheel_core::Problem;
use certwheel_core::pki::{Cert, Fingerprint, pem};
use certwheel_core::time::Timestamp;
use serde::Deserialize;

use super::Data;
use super::client::{Failure, Server};
use crate::net::http::escape;

/// How long the list is taken for current.
const LASTS: Duration = Duration::from_secs(20);
/// A failure is kept too, or a thousand certificates would each wait for a silent server in turn.
const FAILURE_LASTS: Duration = Duration::from_secs(1);
const MAX_ISSUERS: usize = 64;

#[derive(Default)]
pub struct MountRoots {
    /// By their id, which never stands for another certificate.
    issuers: BTreeMap<String, Cert>,
    /// Stands for the issuer that signs, unless a role names another.
    pub default: Option<Fingerprint>,
    /// How the last look went, and until when that stands.
    last: Option<(Result<(), Problem>, Instant)>,
}

#[derive(Deserialize)]
struct Listed {
    keys: Vec<String>,
    #[serde(default)]
    key_info: BTreeMap<String, Info>,
}

#[derive(Deserialize)]
struct Info {
    #[serde(default)]
    is_default: bool,
}

#[derive(Deserialize)]
struct Described {
    certificate: String,
}

impl MountRoots {
    /// A new root is listed before it signs, so it is trusted before any leaf has it.
    pub async fn get(
        &mut self,
        server: &Server,
        mount: &str,
        now: Timestamp,
    ) -> Result<Vec<Cert>, Problem> {
        match &self.last {
            Some((outcome, until)) if Instant::now() < *until => outcome.clone()?,
            _ => self.refresh(server, mount).await?,
        }
        let is_root = |cert: &&Cert| cert.is_self_signed() && now < cert.not_after();
        let roots: Vec<Cert> = self.issuers.values().filter(is_root).cloned().collect();
        if roots.is_empty() {
            return Err(server.problem(
                &format!("holds no valid root in the mount {mount}"),
                "give the root with `roots`, or import it into that mount",
            ));
        }
        Ok(roots)
    }

    /// Has the next look ask anew, unless the list is younger than `age`.
    pub fn forget(&mut self, age: Duration) {
        let is_old = |(outcome, until): &mut (Result<(), Problem>, Instant)| {
            outcome.is_ok() && *until + age <= Instant::now() + LASTS
        };
        self.last.take_if(is_old);
    }

    async fn refresh(&mut self, server: &Server, mount: &str) -> Result<(), Problem> {
        let outcome: Result<(), Problem> =
            self.list(server, mount)
                .await
                .map_err(|failure| match failure {
                    Failure::Other(problem) => problem,
                    Failure::Refused(status, said) => server.problem(
                        &format!("lists no issuer in the mount {mount} ({status}){said}"),
                        "check `mount`, and that a PKI engine with a CA is mounted there",
                    ),
                });
        let lasts: Duration = if outcome.is_ok() {
            LASTS
        } else {
            FAILURE_LASTS
        };
        self.last = Some((outcome.clone(), Instant::now() + lasts));
        outcome
    }

    async fn list(&mut self, server: &Server, mount: &str) -> Result<(), Failure> {
        let listed: Data<Listed> = server
            .call(&format!("{mount}/issuers?list=true"), None, None)
            .await?;
        let Listed {
            keys: ids,
            key_info,
        } = listed.data;
        let default = key_info.iter().find(|(_, info)| info.is_default);
        self.default = default.map(|(id, _)| Fingerprint::of(id.as_bytes()));
        if ids.len() > MAX_ISSUERS {
            let cause: String =
                format!("has more than the limit of {MAX_ISSUERS} issuers in {mount}");
            return Err(server.problem(&cause, "give the roots with `roots`").into());
        }
        self.issuers.retain(|id, _| ids.contains(id));
        for id in ids {
            if self.issuers.contains_key(&id) {
                continue;
            }
            let path: String = format!("{mount}/issuer/{}/json", escape(&id));
            let described: Data<Described> = server.call(&path, None, None).await?;
            let certificates: Vec<Cert> = pem::certificates(described.data.certificate.as_bytes())
                .map_err(|it| it.at("Vault's answer"))?;
            if let Some(certificate) = certificates.into_iter().next() {
                self.issuers.insert(id, certificate);
            }
        }
        Ok(())
    }
}
