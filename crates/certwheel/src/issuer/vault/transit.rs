//! Signer `transit`: the built-in CA's key in a Vault's Transit engine.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certwheel_core::pki::Fingerprint;
use certwheel_core::{Problem, ProblemKind};
use hyper::{Method, StatusCode};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::Data;
use super::client::{Failure, Server};
use super::login::Login;
use super::session::Session;
use super::settings::{CA, LOGIN, NAMESPACE, URL, access, mount, needs};
use crate::engine::KeySigner;
use crate::net::http::escape;
use crate::settings::{Fields, Key, Kind, Needs, Schema, Setting, Shape, SignerSettings};

pub const KIND: Kind<dyn SignerSettings> = Kind::new("transit", read).with_schema(Schema {
    about: "The Transit engine of a Vault.",
    keys: KEYS,
});
const KEYS: &[Key] = &[
    URL,
    CA,
    NAMESPACE,
    Key::optional(
        "mount",
        Shape::Text,
        "Where the engine is mounted. The default is transit.",
    ),
    LOGIN,
];
/// Someone may rotate the key in Vault, and a later version is not the root's.
const VERSION: u32 = 1;

struct Settings {
    server: Server,
    login: Login,
    mount: String,
}

struct Transit {
    session: Arc<Session>,
    mount: String,
}

#[derive(Deserialize)]
struct Described {
    keys: BTreeMap<u32, KeyVersion>,
}

#[derive(Deserialize)]
struct KeyVersion {
    public_key: String,
}

#[derive(Deserialize)]
struct Signed {
    signature: String,
}

fn read(setting: Setting<'_>) -> Option<Arc<dyn SignerSettings>> {
    let fields: Fields<'_> = setting.declared(KEYS);
    let mount: Option<String> = mount(&fields, "transit");
    let (server, login) = access(&fields)?;
    Some(Arc::new(Settings {
        server,
        login,
        mount: mount?,
    }))
}

impl SignerSettings for Settings {
    fn id(&self) -> Fingerprint {
        self.server.id_of(&self.mount)
    }

    fn needs(&self) -> Needs {
        needs(&self.server, &self.login)
    }

    fn build(self: Arc<Self>) -> Arc<dyn KeySigner> {
        Arc::new(Transit {
            session: Session::shared(&self.server, &self.login),
            mount: self.mount.clone(),
        })
    }
}

impl Transit {
    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<T, Failure> {
        let path: String = format!("{}/{path}", self.mount);
        self.session.call(method, &path, body.as_ref()).await
    }

    async fn describe(&self, name: &str) -> Result<Data<Described>, Failure> {
        self.call(Method::GET, &key_path(name), None).await
    }

    fn explain(&self, call: &str, name: &str, failure: Failure) -> Problem {
        let mount: &str = &self.mount;
        match failure {
            Failure::Other(problem) => problem.at(format!("the signer cannot {call}")),
            Failure::Refused(status, said) => {
                let cause: String =
                    format!("refuses to {call} with the key {name} in {mount} ({status}){said}");
                let fix: String = format!(
                    "check `mount` and that the key is there, and grant the rights on {mount}/keys/certwheel-* and {mount}/sign/certwheel-*"
                );
                self.session
                    .server
                    .problem(&cause, &fix)
                    .of_kind(ProblemKind::Forbidden)
            }
        }
    }
}

#[async_trait]
impl KeySigner for Transit {
    async fn create(&self, name: &str) -> Result<Vec<u8>, Problem> {
        let create = async {
            let body: Value = json!({"type": "ecdsa-p256"});
            self.call::<IgnoredAny>(Method::POST, &key_path(name), Some(body))
                .await?;
            self.describe(name).await
        };
        let mut described = create
            .await
            .map_err(|it| self.explain("create", name, it))?;
        let first: Option<KeyVersion> = described.data.keys.remove(&VERSION);
        Ok(first.map(|it| it.public_key.into()).unwrap_or_default())
    }

    async fn sign(&self, name: &str, message: &[u8]) -> Result<Vec<u8>, Problem> {
        let path: String = format!("sign/{}", escape(name));
        let body: Value = json!({
            "input": STANDARD.encode(message),
            "key_version": VERSION,
            "hash_algorithm": "sha2-256",
        });
        let signed: Result<Data<Signed>, Failure> =
            self.call(Method::POST, &path, Some(body)).await;
        let text: String = signed
            .map_err(|it| self.explain("sign", name, it))?
            .data
            .signature;
        // It is `vault:v1:` and base64. Anything else fails the check of the signature.
        let encoded: &str = text.rsplit(':').next().unwrap_or_default();
        Ok(STANDARD.decode(encoded).unwrap_or_default())
    }

    async fn destroy(&self, name: &str) -> Result<(), Problem> {
        let destroy = async {
            match self.describe(name).await {
                Err(Failure::Refused(StatusCode::NOT_FOUND, _)) => return Ok(()),
                outcome => outcome?,
            };
            let path: String = format!("{}/config", key_path(name));
            let body: Value = json!({"deletion_allowed": true});
            self.call::<IgnoredAny>(Method::POST, &path, Some(body))
                .await?;
            self.call::<IgnoredAny>(Method::DELETE, &key_path(name), None)
                .await
                .map(drop)
        };
        destroy
            .await
            .map_err(|it| self.explain("destroy", name, it))
    }

    async fn keep_alive(&self) {
        self.session.keep_alive().await;
    }
}

fn key_path(name: &str) -> String {
    format!("keys/{}", escape(name))
}
