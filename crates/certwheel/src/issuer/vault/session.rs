//! What all users of one login to one server share. It outlives a new config.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Instant;

use certwheel_core::pki::Fingerprint;
use certwheel_core::{Problem, ProblemKind};
use hyper::{Method, StatusCode};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use tokio::sync::Mutex;

use super::client::{Failure, Server};
use super::login::{Login, Tokens};
use super::roots::MountRoots;
use crate::lock::lock;

pub struct Session {
    pub server: Server,
    login: Login,
    tokens: Mutex<Tokens>,
    /// Which revision of a given token was last found to work, and when.
    pub token_check: Mutex<Option<(Option<Fingerprint>, Instant)>>,
    /// By their mount.
    pub roots: Mutex<BTreeMap<String, MountRoots>>,
}

impl Session {
    pub fn shared(server: &Server, login: &Login) -> Arc<Self> {
        static ALL: std::sync::Mutex<Vec<Weak<Session>>> = std::sync::Mutex::new(Vec::new());
        let mut all = lock(&ALL);
        all.retain(|session| session.strong_count() > 0);
        let mut living = all.iter().filter_map(Weak::upgrade);
        if let Some(session) = living.find(|it| it.server == *server && it.login == *login) {
            return session;
        }
        let session = Arc::new(Self {
            server: server.clone(),
            login: login.clone(),
            tokens: Mutex::default(),
            token_check: Mutex::default(),
            roots: Mutex::default(),
        });
        all.push(Arc::downgrade(&session));
        session
    }

    pub async fn keep_alive(&self) {
        // Whoever has the lock is using the token or renewing it.
        if let Ok(mut tokens) = self.tokens.try_lock() {
            tokens.keep_alive(&self.server, &self.login).await;
        }
    }

    /// With a token.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<T, Failure> {
        let Self { server, login, .. } = self;
        let mut said = String::new();
        // A token from a login may have been revoked, and then a new login helps.
        let tries: usize = match login {
            Login::Token(_) => 1,
            Login::AppRole { .. } | Login::Kubernetes { .. } => 2,
        };
        for _ in 0..tries {
            let token: String = self.tokens.lock().await.get(server, login).await?;
            match server.request(&method, path, Some(&token), body).await {
                Err(Failure::Refused(StatusCode::FORBIDDEN, text))
                    if self.is_invalid(&token).await =>
                {
                    said = text
                }
                outcome => return outcome,
            }
            self.tokens.lock().await.forget(&token);
        }
        let problem: Problem = server.problem(
            &format!("does not take the token: it has expired or was revoked, or has no right at all{said}"),
            "give a new one, with the `default` policy and the right to sign",
        );
        Err(problem.of_kind(ProblemKind::Unauthenticated).into())
    }

    /// Vault answers 403 both for a token that is gone and for one that lacks the right.
    pub async fn is_invalid(&self, token: &str) -> bool {
        let looking = self
            .server
            .call::<IgnoredAny>("auth/token/lookup-self", Some(token), None);
        matches!(
            looking.await,
            Err(Failure::Refused(StatusCode::FORBIDDEN, _))
        )
    }
}
