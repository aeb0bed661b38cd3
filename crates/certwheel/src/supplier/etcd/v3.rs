//! etcd's API v3, through its JSON gateway.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certwheel_core::Problem;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Snapshot;
use super::client::{Answer, Call, Client};

const AUTHENTICATION_IS_OFF: u64 = 9;

// The gateway leaves out every field that is empty or zero.

#[derive(Default, Deserialize)]
#[serde(default)]
struct TxnResponse {
    header: Header,
    responses: Vec<ResponseOp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Header {
    /// A 64-bit number, which the gateway writes as text.
    revision: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseOp {
    response_range: RangeResponse,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RangeResponse {
    kvs: Vec<KeyValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct KeyValue {
    /// In base64.
    value: String,
}

#[derive(Default, Deserialize)]
struct AuthenticateResponse {
    /// The gRPC status of a failure.
    code: Option<u64>,
    token: Option<String>,
}

/// One transaction reads all keys at one revision.
pub(super) async fn read(client: &Client) -> Result<Snapshot, Problem> {
    let ranges: Value = client
        .settings
        .keys
        .iter()
        .map(|key| json!({"request_range": {"key": STANDARD.encode(key)}}))
        .collect();
    let body = json!({"success": ranges});
    let attempt = async || {
        let token = token(client).await?;
        client
            .fetch(&Call {
                path: "/v3/kv/txn",
                body: Some(&body),
                authorization: token.as_deref(),
            })
            .await
    };
    let mut answer: Answer = attempt().await?;
    // The token may have run out, or be another member's.
    if !answer.head.status.is_success() && client.token.lock().await.take().is_some() {
        answer = attempt().await?;
    }
    let txn: TxnResponse = answer.read();
    if txn.responses.len() != client.settings.keys.len() {
        return Err(answer.refusal());
    }
    let value = |response: &ResponseOp| {
        let entry: &KeyValue = response.response_range.kvs.first()?;
        Some(STANDARD.decode(&entry.value).unwrap_or_default())
    };
    Ok(Snapshot {
        values: txn.responses.iter().map(value).collect(),
        index: txn.header.revision.parse().map_err(|_| answer.refusal())?,
    })
}

/// Whether `key` has changed after `revision`. `false` is a watch that failed.
pub(super) async fn wait(client: &Client, key: &str, revision: u64) -> bool {
    let request = json!({"create_request": {"key": STANDARD.encode(key), "start_revision": revision.saturating_add(1).to_string()}});
    let token = client.token.lock().await.clone();
    let Ok(mut body) = client
        .open(&Call {
            path: "/v3/watch",
            body: Some(&request),
            authorization: token.as_deref(),
        })
        .await
    else {
        return false;
    };
    // The first line only says that the watch is in place.
    let mut said: Vec<u8> = Vec::new();
    while let Some(Ok(frame)) = body.frame().await {
        said.extend(frame.data_ref().into_iter().flatten());
        match String::from_utf8_lossy(&said) {
            text if text.contains("\"events\"") => return true,
            text if text.contains("\"canceled\"")
                || text.contains("\"error\"")
                || text.len() > 4096 =>
            {
                break;
            }
            _ => {}
        }
    }
    false
}

async fn token(client: &Client) -> Result<Option<String>, Problem> {
    let mut token = client.token.lock().await;
    if let (None, Some((name, password))) = (&*token, client.login().await?) {
        let body = json!({"name": name, "password": password});
        let answer: Answer = client
            .fetch(&Call {
                path: "/v3/auth/authenticate",
                body: Some(&body),
                authorization: None,
            })
            .await?;
        let response: AuthenticateResponse = answer.read();
        if response.code != Some(AUTHENTICATION_IS_OFF) {
            *token = Some(response.token.ok_or_else(|| answer.refusal())?);
        }
    }
    Ok(token.clone())
}
