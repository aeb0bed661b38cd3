//! dns-01 by Cloudflare's API.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::redact::first_words;
use certwheel_core::time::SignedDuration;
use hyper::{Method, StatusCode, Uri};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Challenge, Publisher, TTL};
use crate::net;
use crate::net::http::{Client, escape};
use crate::settings::{Input, Key, Setting, Shape};

const API: &str = "https://api.cloudflare.com/client/v4";
const TIMEOUT: Duration = Duration::from_secs(30);
const EXISTS: [u32; 2] = [81_057, 81_058];
const IS_GONE: u32 = 81_044;
const RIGHTS: &str = "give the token the rights Zone Read and DNS Edit for that zone";

pub const KEYS: &[Key] = &[Key::required(
    "token",
    Shape::Credential,
    "A Secret in the controller's namespace with an API token that has Zone Read and DNS Edit.",
)];

struct Cloudflare {
    token: Input,
}

#[derive(Deserialize)]
struct Envelope {
    success: bool,
    #[serde(default)]
    errors: Vec<Error>,
    #[serde(default)]
    result: Value,
}

#[derive(Deserialize)]
struct Error {
    code: u32,
    message: String,
}

/// A zone or a record.
#[derive(Deserialize)]
struct Listed {
    id: String,
    #[serde(default)]
    content: String,
}

pub fn read(setting: Setting<'_>) -> Option<Arc<dyn Publisher>> {
    let token: Input = Input::credential(&setting.declared(KEYS), "token")?;
    Some(Arc::new(Cloudflare { token }))
}

impl Cloudflare {
    /// An error with one of the `harmless` codes is none.
    async fn call(
        &self,
        method: Method,
        path: &str,
        body: String,
        harmless: &[u32],
    ) -> Result<Value, Problem> {
        let url: Uri = format!("{API}{path}").parse().map_err(Problem::internal)?;
        let login: String = format!("Bearer {}", self.token.word().await?);
        if !login
            .bytes()
            .skip("Bearer ".len())
            .all(|byte| byte.is_ascii_graphic())
        {
            return Err(Problem::new(
                "Cloudflare's token is not one word",
                "give the token alone",
            ));
        }
        let client = Client {
            roots: &net::system_roots(),
            headers: &[
                ("authorization", &login),
                ("content-type", "application/json"),
            ],
            ..Client::default()
        };
        let (head, answer) = client
            .fetch(&method, &url, body, TIMEOUT)
            .await
            .map_err(|error| {
                let cause: String =
                    format!("Cloudflare cannot be reached: {}", net::describe(&error));
                Problem::new(cause, "check the network")
            })?;
        let Ok(Envelope {
            success,
            errors,
            result,
        }) = serde_json::from_slice(&answer)
        else {
            return Err(Problem::new(
                format!("Cloudflare answered {}", head.status),
                "wait until it is back",
            ));
        };
        if success || errors.iter().any(|it| harmless.contains(&it.code)) {
            return Ok(result);
        }
        let said: Vec<String> = errors.into_iter().map(|it| it.message).collect();
        let said: String = first_words(said.join(", ").as_bytes());
        let fix: &str = match head.status {
            StatusCode::TOO_MANY_REQUESTS => "wait until its rate limit has passed",
            _ => RIGHTS,
        };
        Err(Problem::new(
            format!("Cloudflare answered {}{said}", head.status),
            fix,
        ))
    }

    async fn list(&self, path: &str) -> Result<Vec<Listed>, Problem> {
        let result: Value = self.call(Method::GET, path, String::new(), &[]).await?;
        serde_json::from_value(result)
            .map_err(|_| Problem::new("Cloudflare sent no list", "wait until it is back"))
    }

    /// The path of the records of the nearest zone above `record`.
    async fn records(&self, record: &str) -> Result<String, Problem> {
        let mut zone: &str = record;
        while let Some((_, parent)) = zone.split_once('.') {
            if let Some(found) = self
                .list(&format!("/zones?name={}", escape(zone)))
                .await?
                .first()
            {
                return Ok(format!("/zones/{}/dns_records", escape(&found.id)));
            }
            zone = parent;
        }
        Err(Problem::new(
            format!("Cloudflare shows this token no zone for {record}"),
            RIGHTS,
        ))
    }
}

#[async_trait]
impl Publisher for Cloudflare {
    fn identity(&self) -> String {
        format!("cloudflare {}", self.token.name())
    }

    async fn add(&self, challenge: &Challenge) -> Result<(), Problem> {
        let records: String = self.records(challenge.record()).await?;
        let content: String = format!("\"{}\"", challenge.dns_value());
        let body: Value =
            json!({"type": "TXT", "name": challenge.record(), "content": content, "ttl": TTL});
        self.call(Method::POST, &records, body.to_string(), &EXISTS)
            .await
            .map(drop)
    }

    /// It finds the record by its value, since a kill may have lost its id.
    async fn remove(&self, challenge: &Challenge) -> Result<(), Problem> {
        let records: String = self.records(challenge.record()).await?;
        let query: String = format!(
            "{records}?type=TXT&per_page=5000&name={}",
            escape(challenge.record())
        );
        let value: String = challenge.dns_value();
        for record in self.list(&query).await? {
            if record.content.trim_matches('"') == value {
                let path: String = format!("{records}/{}", escape(&record.id));
                self.call(Method::DELETE, &path, String::new(), &[IS_GONE])
                    .await?;
            }
        }
        Ok(())
    }

    /// Each of its name servers is many machines, of which the check sees one.
    fn lag(&self) -> SignedDuration {
        SignedDuration::from_secs(10)
    }

    fn credential(&self) -> Option<&Input> {
        Some(&self.token)
    }
}
