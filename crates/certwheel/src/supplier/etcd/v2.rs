//! etcd's API v2.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certwheel_core::Problem;
use futures_util::future::try_join_all;
use http_body_util::BodyExt;
use serde::Deserialize;

use super::Snapshot;
use super::client::{Answer, Call, Client};
use crate::net::http::escape;

const KEY_NOT_FOUND: u64 = 100;
const MAX_ROUNDS: usize = 5;

/// A key's value, the index of its last change, and the store's index.
type Entry = (Option<Vec<u8>>, Option<u64>, u64);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GetResponse {
    error_code: Option<u64>,
    node: Node,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    /// A directory has none.
    value: Option<String>,
    modified_index: Option<u64>,
}

/// It cannot read several keys at once. But if no write came between the reads, or a second round
/// finds the keys unchanged, there was an instant at which they all held these values.
pub(super) async fn read(client: &Client) -> Result<Snapshot, Problem> {
    let mut before: Vec<Entry> = Vec::new();
    for _ in 0..MAX_ROUNDS {
        let entries: Vec<Entry> =
            try_join_all(client.settings.keys.iter().map(|key| get(client, key))).await?;
        let index = entries
            .iter()
            .map(|(.., index)| *index)
            .min()
            .unwrap_or_default();
        let is_unchanged = entries
            .iter()
            .map(|entry| entry.1)
            .eq(before.iter().map(|entry| entry.1));
        if is_unchanged || entries.iter().all(|entry| entry.2 == index) {
            return Ok(Snapshot {
                values: entries.into_iter().map(|(value, ..)| value).collect(),
                index,
            });
        }
        before = entries;
    }
    Err(Problem::new(
        "the keys in etcd keep changing",
        "check what writes them",
    ))
}

/// Whether `key` has changed after `index`. `false` is a watch that failed.
pub(super) async fn wait(client: &Client, key: &str, index: u64) -> bool {
    let path: String = format!(
        "{}?wait=true&waitIndex={}",
        path_of(key),
        index.saturating_add(1)
    );
    let login = login(client).await.ok().flatten();
    let Ok(mut body) = client
        .open(&Call {
            path: &path,
            body: None,
            authorization: login.as_deref(),
        })
        .await
    else {
        return false;
    };
    matches!(body.frame().await, Some(Ok(_)))
}

async fn get(client: &Client, key: &str) -> Result<Entry, Problem> {
    let path: String = format!("{}?quorum=true", path_of(key));
    let login = login(client).await?;
    let answer: Answer = client
        .fetch(&Call {
            path: &path,
            body: None,
            authorization: login.as_deref(),
        })
        .await?;
    let response: GetResponse = answer.read();
    if !answer.head.status.is_success() && response.error_code != Some(KEY_NOT_FOUND) {
        return Err(answer.refusal());
    }
    let index: u64 = answer
        .head
        .headers
        .get("x-etcd-index")
        .and_then(|index| index.to_str().ok()?.parse().ok())
        .ok_or_else(|| answer.refusal())?;
    let value: Option<Vec<u8>> = response.node.value.map(String::into_bytes);
    Ok((value, response.node.modified_index, index))
}

async fn login(client: &Client) -> Result<Option<String>, Problem> {
    Ok(client
        .login()
        .await?
        .map(|(user, password)| format!("Basic {}", STANDARD.encode(format!("{user}:{password}")))))
}

fn path_of(key: &str) -> String {
    key.split('/')
        .filter(|part| !part.is_empty())
        .fold("/v2/keys".into(), |path, part| {
            format!("{path}/{}", escape(part))
        })
}
