//! etcd's API v3, through its JSON gateway.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certwheel_core::Problem;
use http_body_util::BodyExt;
use serde_json::{Value, json};

use super::Snapshot;
use super::client::{Call, Client, refusal};
use crate::json::{bytes, items, text};

const AUTHENTICATION_IS_OFF: u64 = 9;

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
    let (mut head, mut answer) = attempt().await?;
    // The token may have run out, or be another member's.
    if !head.status.is_success() && client.token.lock().await.take().is_some() {
        (head, answer) = attempt().await?;
    }
    let value = |response: &Value| {
        response["response_range"]["kvs"]
            .get(0)
            .map(|entry| bytes(&entry["value"]))
    };
    let values: Vec<Option<Vec<u8>>> = items(&answer["responses"]).map(value).collect();
    let index = text(&answer["header"]["revision"])
        .parse()
        .ok()
        .filter(|_| values.len() == client.settings.keys.len());
    Ok(Snapshot {
        values,
        index: index.ok_or_else(|| refusal(&head, &answer))?,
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
        let (head, answer) = client
            .fetch(&Call {
                path: "/v3/auth/authenticate",
                body: Some(&body),
                authorization: None,
            })
            .await?;
        if answer["code"] != AUTHENTICATION_IS_OFF {
            *token = Some(
                answer["token"]
                    .as_str()
                    .ok_or_else(|| refusal(&head, &answer))?
                    .into(),
            );
        }
    }
    Ok(token.clone())
}
