//! A host's line to its hub, which knows it by the key that it joined with.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use certwheel_core::fleet::Machine;
use certwheel_core::pki::Fingerprint;
use certwheel_core::{Problem, ProblemKind};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::link::{Line, TIMEOUT};
use super::pinned;
use super::protocol::{Admission, Answer, Caller, JOIN, Knock, Question, read_answer};
use crate::lock::lock;
use crate::net;
use crate::net::http::Connection;
use crate::os::files::{self, read_apart};
use crate::state::{Membership, read_membership};

pub struct ToHub {
    state: PathBuf,
    /// The id of its record.
    certificate: String,
    /// With the machine that it was opened for, which differs after a new join.
    open: Mutex<Option<(Machine, Arc<Hub>)>>,
    /// The last that a hub told, with that hub's pin.
    serial: Mutex<Option<(Fingerprint, u64)>>,
}

struct Hub {
    address: String,
    connection: Connection,
}

impl ToHub {
    pub fn new(state: &Path, certificate: &str) -> Self {
        Self {
            state: state.into(),
            certificate: certificate.into(),
            open: Mutex::default(),
            serial: Mutex::default(),
        }
    }

    fn hub(&self, membership: &Membership, machine: Machine) -> Result<Arc<Hub>, Problem> {
        let mut open = lock(&self.open);
        if let Some((_, hub)) = open.as_ref().filter(|(known, _)| *known == machine) {
            return Ok(hub.clone());
        }
        let hub: Arc<Hub> = Arc::new(Hub::of(membership)?);
        *open = Some((machine, hub.clone()));
        Ok(hub)
    }
}

#[async_trait]
impl Line for ToHub {
    /// The membership is read for each call, so that a new `join` needs no restart.
    async fn call(
        &self,
        route: &str,
        mut question: Question,
        limit: Duration,
    ) -> Result<Answer, Problem> {
        let read = |state: &Path| {
            let (membership, file) = read_membership(state)?;
            Ok((membership, this_machine(&file)))
        };
        let (membership, machine): (Membership, Machine) = read_apart(&self.state, read).await?;
        let hub: Arc<Hub> = self.hub(&membership, machine)?;
        question.caller = Some(Caller {
            host: membership.name,
            certificate: self.certificate.clone(),
            machine,
        });
        let told: Option<(Fingerprint, u64)> = *lock(&self.serial);
        let by_this_hub = told.filter(|(pin, _)| *pin == membership.pin);
        question.serial = by_this_hub.map(|(_, serial)| serial);
        let answer: Answer = hub.call(route, &question, limit).await?;
        if let Some(directions) = &answer.directions {
            *lock(&self.serial) = Some((membership.pin, directions.serial));
        }
        Ok(answer)
    }

    fn is_to_hub(&self) -> bool {
        true
    }
}

/// The secret is sent only to a hub that has shown the pinned key.
pub async fn join(membership: &Membership, secret: String) -> Result<Admission, Problem> {
    let knock = Knock {
        secret,
        name: membership.name.clone(),
    };
    Hub::of(membership)?.call(JOIN, &knock, TIMEOUT).await
}

impl Hub {
    fn of(membership: &Membership) -> Result<Self, Problem> {
        let tls = pinned::client_config(membership.key.clone(), membership.pin)?;
        Ok(Self {
            address: membership.address.clone(),
            connection: Connection::new(tls, &membership.address)?,
        })
    }

    async fn call<T: DeserializeOwned>(
        &self,
        route: &str,
        question: &impl Serialize,
        limit: Duration,
    ) -> Result<T, Problem> {
        let url: String = format!("https://{}{route}", self.address);
        let body: String = serde_json::to_string(question).map_err(Problem::internal)?;
        let outcome = self.connection.post(&url, body, limit).await;
        let (head, body) = outcome.map_err(|error| self.failure(&error))?;
        read_answer(head.status, &body, |cause| self.unreachable(cause))
    }

    fn failure(&self, error: &io::Error) -> Problem {
        if !net::is_certificate_refused(error) {
            return self.unreachable(net::describe(error));
        }
        let problem = Problem::new(
            format!(
                "the server at {} is not the hub of the join string: it has another key",
                self.address
            ),
            "check the address, and that no proxy ends TLS on the way. If the hub is new, join it",
        );
        problem.of_kind(ProblemKind::CertificateRefused)
    }

    fn unreachable(&self, cause: String) -> Problem {
        let problem = Problem::new(
            format!("the hub at {} cannot be reached: {cause}", self.address),
            "check that it is running, and the network to it; what is stored here stays in use",
        );
        problem.of_kind(ProblemKind::Unavailable)
    }
}

/// `file` is the membership. What cannot be read counts as empty.
fn this_machine(file: &Metadata) -> Machine {
    let read = |path: &str| files::read(Path::new(path), 256).unwrap_or_default();
    let identity: String = format!("{} {:?}", file.ino(), file.created().ok());
    Machine {
        disk: Fingerprint::of_parts([read("/etc/machine-id"), identity.into()]),
        boot: Fingerprint::of(&read("/proc/sys/kernel/random/boot_id")),
    }
}
