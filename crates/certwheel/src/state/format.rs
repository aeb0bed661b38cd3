//! Every document is JSON with the version of its format.

use std::borrow::Cow;

use certwheel_core::Problem;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Serialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

pub(super) enum Unreadable {
    Damaged,
    Newer(Problem),
}

pub(super) fn encode<T: Serialize>(content: &T, version: u32) -> Result<Vec<u8>, Problem> {
    serde_json::to_vec(&Versioned { version, content }).map_err(Problem::internal)
}

/// serde's own message is dropped, because it may quote a key.
pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8], known: u32) -> Result<T, Unreadable> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }
    // A backup may have been through an editor.
    let text: Cow<'_, str> = str::from_utf8(bytes)
        .ok()
        .filter(|text| text.starts_with("{\""))
        .map_or_else(|| certwheel_core::text::decode(bytes).into(), Cow::from);
    match serde_json::from_str::<Header>(&text)
        .map_err(|_| Unreadable::Damaged)?
        .version
    {
        version if version > known => Err(Unreadable::Newer(Problem::new(
            format!("it has format version {version}, and this certwheel knows only up to {known}"),
            "upgrade certwheel",
        ))),
        _ => serde_json::from_str(&text).map_err(|_| Unreadable::Damaged),
    }
}
