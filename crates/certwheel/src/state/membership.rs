//! What a host keeps of having joined: its key, and where and who its hub is.

use std::path::Path;

use certwheel_core::Problem;
use certwheel_core::fleet::VERSION;
use certwheel_core::pki::{Fingerprint, PrivateKey};
use serde::{Deserialize, Serialize};

use super::{StateStore, Unreadable, decode, encode};
use crate::os::files::{self, problem, shown};

const JOINED: &str = "joined.json";
/// The key of a join that has had no answer yet. An earlier membership stands until then.
const JOINING: &str = "joining.json";
const MAX_BYTES: usize = 64 << 10;

/// This is a stored format. Add fields with defaults; anything else needs a new [`VERSION`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Membership {
    pub address: String,
    pub pin: Fingerprint,
    /// The digest of the invitation that the key was made for.
    pub invitation: Fingerprint,
    pub name: String,
    pub key: PrivateKey,
}

pub fn is_joined(state: &Path) -> bool {
    state.join(JOINED).exists()
}

/// With what tells the file from a copy of it.
pub fn read_membership(state: &Path) -> Result<(Membership, std::fs::Metadata), Problem> {
    let path = state.join(JOINED);
    let read = || Ok((files::read(&path, MAX_BYTES)?, path.metadata()?));
    let (bytes, metadata) = read().map_err(|error: std::io::Error| match error.kind() {
        std::io::ErrorKind::NotFound => Problem::new(
            format!("{} has not joined a hub", shown(state)),
            "run `certwheel join`, as the same user and with the same --state",
        ),
        _ => problem("read", &path, &error),
    })?;
    match decode(&bytes, VERSION) {
        Ok(membership) => Ok((membership, metadata)),
        Err(Unreadable::Newer(problem)) => Err(problem.at(shown(&path))),
        Err(Unreadable::Damaged) => Err(Problem::new(
            format!("{} is damaged", shown(&path)),
            "invite this host again, and run `certwheel join`",
        )),
    }
}

impl StateStore {
    /// The membership that was made for this invitation, or else `fresh`, which it keeps.
    pub async fn begin_join(&self, fresh: Membership) -> Result<Membership, Problem> {
        let earlier = |bytes: &Option<Vec<u8>>| {
            let found: Option<Membership> = decode(bytes.as_ref()?, VERSION).ok();
            found.filter(|it| it.invitation == fresh.invitation)
        };
        if let Some(joined) = earlier(&self.backend.read(JOINED).await?) {
            return Ok(joined);
        }
        let keep = |bytes: &mut Option<Vec<u8>>| {
            let membership: Membership = earlier(bytes).unwrap_or_else(|| fresh.clone());
            *bytes = Some(encode(&membership, VERSION)?);
            Ok(membership)
        };
        self.update_document(JOINING, keep).await
    }

    pub async fn finish_join(&self, membership: &Membership) -> Result<(), Problem> {
        let keep = |bytes: &mut Option<Vec<u8>>| Ok(bytes.replace(encode(membership, VERSION)?));
        self.update_document(JOINED, keep).await?;
        self.remove_document(JOINING).await
    }
}
