//! A sidecar's line to the controller, which knows it by the pod's token.

use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use certwheel_core::facts::Turn;
use certwheel_core::pki::pem;
use certwheel_core::{Problem, ProblemKind};
use hyper::{Method, Uri};
use serde::{Deserialize, Serialize};

use super::link::Line;
use super::protocol::{Answer, Grant, Question, read_answer};
use crate::net;
use crate::net::http::Client;
use crate::os::files::{read, read_pem, read_word};

const MAX_GRANT: usize = 4096;

#[derive(Clone, Serialize, Deserialize)]
pub struct Address {
    pub host: String,
    /// Of its Service. It is tried first, since a pod may have no cluster DNS.
    pub ip: Option<String>,
}

pub struct ToController {
    /// The pod may have replicas, so it reloads only when the controller says so.
    pub takes_turns: bool,
    pub address: Address,
    /// Holds the token and the controller's roots, which are read for each call.
    pub folder: PathBuf,
}

#[async_trait]
impl Line for ToController {
    async fn call(
        &self,
        route: &str,
        question: Question,
        limit: Duration,
    ) -> Result<Answer, Problem> {
        let roots = read_pem(&self.folder.join("ca.crt"), pem::certificates)?;
        let login: String = format!("Bearer {}", read_word(&self.folder.join("token"))?);
        let url: String = format!("https://{}{route}", self.address.host);
        let url: Uri = url.parse().map_err(Problem::internal)?;
        let body: String = serde_json::to_string(&question).map_err(Problem::internal)?;
        let send = async |address: Option<&str>| {
            let client = Client {
                roots: &roots,
                address,
                is_direct: true,
                headers: &[("authorization", &login)],
                ..Client::default()
            };
            client.fetch(&Method::POST, &url, body.clone(), limit).await
        };
        // The Service may have been made anew, with another address.
        let outcome = match send(self.address.ip.as_deref()).await {
            Err(error) if self.address.ip.is_some() => send(None).await.map_err(|_| error),
            outcome => outcome,
        };
        let unreachable = |cause: String| {
            let fix = "check that it is running, and that no NetworkPolicy keeps this pod from it";
            Problem::new(
                format!(
                    "the controller at {} cannot be reached: {cause}",
                    self.address.host
                ),
                fix,
            )
            .of_kind(ProblemKind::Unavailable)
        };
        let (head, body) = outcome.map_err(|error| unreachable(net::describe(&error)))?;
        read_answer(head.status, &body, unreachable)
    }

    fn turn(&self) -> Turn {
        if !self.takes_turns {
            return Turn::Free;
        }
        let bytes: Vec<u8> = read(&self.folder.join("turn"), MAX_GRANT).unwrap_or_default();
        let grant: Option<Grant> = serde_json::from_slice(&bytes).ok();
        Turn::Granted(grant.map(|grant| grant.asked))
    }
}
