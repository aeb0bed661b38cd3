//! Getting a token, and keeping it alive. A leaf has no lease, so it does not depend on the token.

use std::path::Path;
use std::time::{Duration, Instant};

use certwheel_core::pki::Fingerprint;
use certwheel_core::{Problem, ProblemKind};
use serde::Deserialize;
use serde_json::{Value, json};

use super::client::{Failure, Server};
use crate::settings::Input;

pub const OWN_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";
/// The chart mounts it, for the audience `vault`. The controller's usual token would give whoever
/// writes an Authority the controller's rights.
pub const CONTROLLER_ACCOUNT: &str = "/var/run/secrets/certwheel.dev/vault/token";
/// Vault locks an AppRole out at the fifth wrong secret, and forgets them after 15 minutes.
const MOST_REFUSALS: u32 = 3;
const LOCKOUT: Duration = Duration::from_secs(16 * 60);
const LONGEST_LEASE: Duration = Duration::from_secs(366 * 24 * 3_600);

#[derive(Clone, PartialEq)]
pub enum Login {
    Token(Input),
    AppRole {
        mount: String,
        role_id: String,
        secret_id: Input,
    },
    Kubernetes {
        mount: String,
        role: String,
        token: AccountToken,
    },
}

#[derive(Clone, PartialEq)]
pub enum AccountToken {
    Given(Input),
    /// Kubernetes mounts it here, so it ties certwheel to no machine.
    Mounted(&'static str),
}

/// What is known of logging in to one server in one way.
#[derive(Default)]
pub struct Tokens {
    token: Option<Token>,
    refusals: Option<Refusals>,
}

struct Token {
    value: String,
    /// `None` once renewing it gains nothing.
    renew_at: Option<Instant>,
    /// `None` if it has no end, or that is not known.
    ends: Option<Instant>,
    lease: Duration,
}

/// Of one AppRole secret.
struct Refusals {
    secret: Fingerprint,
    count: u32,
    last: Instant,
    problem: Problem,
}

#[derive(Deserialize)]
struct Granted {
    auth: Auth,
}

#[derive(Deserialize)]
struct Auth {
    client_token: String,
    lease_duration: u64,
    renewable: bool,
}

impl Login {
    /// As the settings give it.
    pub fn secret(&self) -> Option<&Input> {
        match self {
            Self::Token(secret)
            | Self::AppRole {
                secret_id: secret, ..
            }
            | Self::Kubernetes {
                token: AccountToken::Given(secret),
                ..
            } => Some(secret),
            Self::Kubernetes {
                token: AccountToken::Mounted(_),
                ..
            } => None,
        }
    }

    pub async fn read_secret(&self) -> Result<String, Problem> {
        let input: Input = match self {
            Self::Kubernetes {
                token: AccountToken::Mounted(path),
                ..
            } => Input::File(Path::new(path).into()),
            Self::Token(secret)
            | Self::AppRole {
                secret_id: secret, ..
            }
            | Self::Kubernetes {
                token: AccountToken::Given(secret),
                ..
            } => secret.clone(),
        };
        let secret: String = input.word().await?;
        // This also keeps a key, or a CA's state, from being sent by naming its Secret.
        let is_plain: bool = secret
            .bytes()
            .all(|byte| byte.is_ascii_graphic() && byte != b'"');
        if !is_plain || secret.starts_with("VAULT_TOKEN=") {
            return Err(Problem::new(
                "the token or secret id for Vault has a name, spaces, quotes, line breaks or other than ASCII in it",
                "put only its value in the file or Secret",
            ));
        }
        Ok(secret)
    }
}

impl Tokens {
    /// A token that should work. A given one is read anew each time, since an agent may replace it.
    pub async fn get(&mut self, server: &Server, login: &Login) -> Result<String, Problem> {
        let is_alive = |token: &&Token| token.ends.is_none_or(|end| Instant::now() < end);
        if let Some(token) = self.token.as_ref().filter(is_alive)
            && !matches!(login, Login::Token(_))
        {
            return Ok(token.value.clone());
        }
        let secret: String = login.read_secret().await?;
        let (mount, body): (&str, Value) = match login {
            Login::Token(_) => return Ok(secret),
            Login::AppRole { mount, role_id, .. } => {
                (mount, json!({"role_id": role_id, "secret_id": secret}))
            }
            Login::Kubernetes { mount, role, .. } => (mount, json!({"role": role, "jwt": secret})),
        };
        let secret = Fingerprint::of(secret.as_bytes());
        self.check_refusals(secret)?;
        match server
            .call(&format!("auth/{mount}/login"), None, Some(&body))
            .await
        {
            Ok(Granted { auth }) => {
                self.refusals = None;
                Ok(self.token.insert(Token::from(auth)).value.clone())
            }
            Err(Failure::Other(problem)) => Err(problem),
            Err(Failure::Refused(_, said)) => {
                let problem: Problem = refusal(server, login, &said);
                if let Login::AppRole { .. } = login {
                    self.note_refusal(secret, &problem);
                }
                Err(problem)
            }
        }
    }

    /// After Vault has said that `token` is no longer valid.
    pub fn forget(&mut self, token: &str) {
        self.token.take_if(|known| known.value == token);
    }

    /// Renews the token at half of its lease, so that a secret id with few uses, or a periodic
    /// token, lasts. At its longest life it is left to end, and the next order logs in again.
    pub async fn keep_alive(&mut self, server: &Server, login: &Login) {
        if let Login::Token(_) = login
            && let Ok(value) = login.read_secret().await
            && self.token.as_ref().is_none_or(|known| known.value != value)
        {
            self.token = Some(Token {
                value,
                renew_at: Some(Instant::now()),
                ends: None,
                lease: Duration::ZERO,
            });
        }
        let is_due = |token: &&mut Token| token.renew_at.is_some_and(|at| at <= Instant::now());
        let Some(token) = self.token.as_mut().filter(is_due) else {
            return;
        };
        let body: Value = json!({});
        match server
            .call("auth/token/renew-self", Some(&token.value), Some(&body))
            .await
        {
            Ok(Granted { auth }) => {
                let mut renewed = Token {
                    value: token.value.clone(),
                    ..Token::from(auth)
                };
                if renewed.lease < token.lease {
                    renewed.renew_at = None;
                }
                *token = renewed;
            }
            Err(Failure::Refused(..)) => token.renew_at = None,
            Err(Failure::Other(_)) => {
                token.renew_at = Some(Instant::now() + Duration::from_secs(20))
            }
        }
    }

    fn check_refusals(&mut self, secret: Fingerprint) -> Result<(), Problem> {
        self.refusals
            .take_if(|it| it.secret != secret || it.last.elapsed() > LOCKOUT);
        match &self.refusals {
            Some(refusals) if refusals.count >= MOST_REFUSALS => Err(refusals.problem.clone()),
            _ => Ok(()),
        }
    }

    fn note_refusal(&mut self, secret: Fingerprint, problem: &Problem) {
        let before: u32 = self.refusals.as_ref().map_or(0, |refusals| refusals.count);
        self.refusals = Some(Refusals {
            secret,
            count: before + 1,
            last: Instant::now(),
            problem: problem.clone(),
        });
    }
}

impl From<Auth> for Token {
    fn from(auth: Auth) -> Self {
        let now = Instant::now();
        let lease: Duration = Duration::from_secs(auth.lease_duration).min(LONGEST_LEASE);
        let has_end: bool = !lease.is_zero();
        Self {
            value: auth.client_token,
            renew_at: (has_end && auth.renewable).then(|| now + lease / 2),
            ends: has_end.then(|| now + lease),
            lease,
        }
    }
}

fn refusal(server: &Server, login: &Login, said: &str) -> Problem {
    let fix: &str = match login {
        Login::AppRole { .. } => {
            "check `roleId` and the login's `mount`, or give a new secret id; after five refusals Vault takes none for 15m, unless the role is unlocked under sys/locked-users"
        }
        Login::Kubernetes { .. } | Login::Token(_) => {
            "check the login's `role` and `mount`, and that the role is bound to this service account and audience"
        }
    };
    server
        .problem(&format!("refuses the login{said}"), fix)
        .of_kind(ProblemKind::Unauthenticated)
}
