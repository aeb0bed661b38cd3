//! One request, and what its answer means.

use certwheel_core::redact::first_words;
use certwheel_core::{Problem, ProblemKind};
use hyper::{Method, StatusCode};
use kube::core::Status;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::decode::unreadable;
use super::outage::{outage, unreachable};
use super::{Kind, Object, WHOLE};

const NO_OBJECT: &str = "the answer is no Kubernetes object";

pub(super) struct Call<'a> {
    pub object: &'a Object,
    /// As RBAC names it.
    pub verb: &'static str,
    pub method: Method,
    pub path: String,
    pub body: Option<(&'static str, &'a Value)>,
    pub accept: &'static str,
}

pub(super) enum Answer<T> {
    Done(T),
    NotFound,
    Conflict,
}

impl<'a> Call<'a> {
    pub fn get(object: &'a Object) -> Self {
        Self {
            object,
            verb: "get",
            method: Method::GET,
            path: object.path(),
            body: None,
            accept: WHOLE,
        }
    }

    pub fn answer<T: DeserializeOwned>(
        &self,
        status: StatusCode,
        body: &[u8],
    ) -> Result<Answer<T>, Problem> {
        if status.is_success() {
            if !body.trim_ascii_start().starts_with(b"{") {
                return Err(self.refusal(status, NO_OBJECT));
            }
            let found: T =
                serde_json::from_slice(body).map_err(|error| self.bad_answer(status, &error))?;
            return Ok(Answer::Done(found));
        }
        let failure: Option<Status> = serde_json::from_slice(body).ok();
        match (status, failure) {
            // A proxy's 404 must not pass for a Secret that is gone.
            (StatusCode::NOT_FOUND, Some(failure)) if failure.reason == "NotFound" => {
                Ok(Answer::NotFound)
            }
            (StatusCode::NOT_FOUND, None) if self.object.kind.group.contains('.') => {
                Err(not_installed(self.object.kind))
            }
            (StatusCode::CONFLICT, _) => Ok(Answer::Conflict),
            (_, failure) => Err(self.refusal(status, &failure.unwrap_or_default().message)),
        }
    }

    /// What is not even JSON comes from a proxy, or was cut short.
    pub fn bad_answer(&self, status: StatusCode, error: &serde_json::Error) -> Problem {
        if error.is_data() {
            unreadable(self.object, error)
        } else {
            self.refusal(status, NO_OBJECT)
        }
    }

    pub fn refusal(&self, status: StatusCode, message: &str) -> Problem {
        let Self { verb, object, .. } = self;
        let Kind {
            group, resource, ..
        } = object.kind;
        match status {
            StatusCode::FORBIDDEN
                if message.contains(" cannot ") && message.contains("API group") =>
            {
                let resource = if group.is_empty() {
                    (*resource).into()
                } else {
                    format!("{resource}.{group}")
                };
                let place = if object.namespace.is_empty() {
                    "in a ClusterRole".into()
                } else {
                    format!("in namespace {}", object.namespace)
                };
                let is_ours = *group == Kind::AUTHORITY.group;
                let hint = if is_ours {
                    ""
                } else {
                    "; `certwheel manifests` prints what a config needs in its own cluster"
                };
                let who = message
                    .split("User ")
                    .nth(1)
                    .and_then(|rest| rest.split(" cannot ").next())
                    .unwrap_or("this account");
                Problem::new(
                    format!("{who} may not {verb} {object}"),
                    format!("grant `{verb}` on `{resource}` {place}{hint}"),
                )
                .of_kind(ProblemKind::Forbidden)
            }
            StatusCode::UNAUTHORIZED => Problem::new(
                "the API server refuses these credentials",
                "renew the kubeconfig or the token",
            )
            .of_kind(ProblemKind::Unauthenticated),
            _ => {
                let cause = format!(
                    "cannot {verb} {object} ({status}){}",
                    first_words(message.as_bytes())
                );
                if !status.is_client_error() || status == StatusCode::TOO_MANY_REQUESTS {
                    return outage(cause);
                }
                let kind: ProblemKind = match status {
                    StatusCode::FORBIDDEN => ProblemKind::Forbidden,
                    _ => ProblemKind::Other,
                };
                Problem::new(cause, "correct the object or the config").of_kind(kind)
            }
        }
    }
}

/// Of a request that kube made.
pub(super) fn failure(object: &Object, verb: &'static str, error: &kube::Error) -> Problem {
    let call = Call {
        verb,
        ..Call::get(object)
    };
    match error {
        kube::Error::Api(status)
            if status.code == StatusCode::NOT_FOUND && object.kind.group.contains('.') =>
        {
            not_installed(object.kind)
        }
        kube::Error::Api(status) => {
            let code: StatusCode =
                StatusCode::from_u16(status.code).unwrap_or(StatusCode::BAD_GATEWAY);
            call.refusal(code, &status.message)
        }
        kube::Error::SerdeError(error) => call.bad_answer(StatusCode::OK, error),
        other => unreachable(other),
    }
}

pub(super) fn not_installed(kind: &Kind) -> Problem {
    Problem::new(
        format!(
            "the cluster does not know the kind {} of {}",
            kind.name,
            kind.api_version()
        ),
        "install its CustomResourceDefinition; certwheel's own come with its chart",
    )
    .of_kind(ProblemKind::NotInstalled)
}
