//! A hub's own documents: its key, its state, and the log of what it signed.

use certwheel_core::Problem;
use certwheel_core::fleet::{HubState, Title, VERSION};
use certwheel_core::pki::{Cert, Fingerprint, KeyType, PrivateKey};
use certwheel_core::time::{Timestamp, TimestampExt};
use serde::{Deserialize, Serialize};

use super::{MAX_UPDATE_TRIES, Revision, StateStore, Unreadable, decode, encode};

pub const HUB_DOCUMENT: &str = "hub.json";
pub const HUB_KEY_DOCUMENT: &str = "hub-key.json";
/// `serve`, among the owners of a state folder.
pub const HUB_OWNER: &str = "hub";

/// This is a stored format.
#[derive(Serialize, Deserialize)]
struct HubKey {
    key: PrivateKey,
}

/// One line of the log.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SignedLeaf {
    pub time: Timestamp,
    #[serde(rename = "for")]
    pub holder: String,
    /// The id of its record there.
    pub certificate: String,
    pub names: Vec<String>,
    pub subject: String,
    pub serial: String,
    pub fingerprint: Fingerprint,
    pub root: Option<Fingerprint>,
    pub not_after: Timestamp,
}

impl SignedLeaf {
    pub fn new(
        holder: &Title,
        certificate: &str,
        leaf: &Cert,
        root: Option<Fingerprint>,
        now: Timestamp,
    ) -> Self {
        Self {
            time: now.whole(),
            holder: holder.to_string(),
            certificate: certificate.into(),
            names: leaf.names().iter().map(ToString::to_string).collect(),
            subject: leaf.subject().to_string(),
            serial: leaf.serial(),
            fingerprint: leaf.fingerprint(),
            root,
            not_after: leaf.not_after(),
        }
    }
}

impl StateStore {
    /// It is made if there has never been one.
    pub async fn hub_key(&self) -> Result<PrivateKey, Problem> {
        let was_there: bool = self.hub_state().await?.pin.is_some();
        let place: String = self.backend.place(HUB_KEY_DOCUMENT);
        let unusable = |what: &str| {
            let state: String = self.backend.place(HUB_DOCUMENT);
            Problem::new(
                format!("the hub's key in {place} is {what}, and hosts know the hub by it"),
                format!(
                    "restore it from a backup; or delete it and {state}, and have every host join again"
                ),
            )
        };
        let read_or_make = |bytes: &mut Option<Vec<u8>>| match bytes.as_deref() {
            Some(bytes) => match decode::<HubKey>(bytes, VERSION) {
                Ok(found) => Ok(found.key),
                Err(Unreadable::Damaged) => Err(unusable("damaged")),
                Err(Unreadable::Newer(problem)) => Err(problem.at(&place)),
            },
            None if was_there => Err(unusable("missing")),
            None => {
                let key: PrivateKey = PrivateKey::generate(KeyType::default())?;
                *bytes = Some(encode(&HubKey { key: key.clone() }, VERSION)?);
                Ok(key)
            }
        };
        self.update_document(HUB_KEY_DOCUMENT, read_or_make).await
    }

    /// Empty where there is no hub. One that is damaged, or a copy, counts as restored just now.
    pub async fn hub_state(&self) -> Result<HubState, Problem> {
        if !self.backend.has_hosts() {
            return Ok(HubState::default());
        }
        Ok(self.read_hub_state().await?.0)
    }

    pub async fn update_hub_state(
        &self,
        change: impl Fn(&mut HubState),
    ) -> Result<HubState, Problem> {
        let _turn = self.changing_hub.lock().await;
        for _ in 0..MAX_UPDATE_TRIES {
            let (mut state, revision) = self.read_hub_state().await?;
            change(&mut state);
            if Some(Revision::of(&encode(&state, VERSION)?)) == revision {
                return Ok(state);
            }
            let new_mark: Option<String> = self.backend.make_mark().await?;
            let old_mark: Option<String> = std::mem::replace(&mut state.mark, new_mark.clone());
            let bytes: Vec<u8> = encode(&state, VERSION)?;
            let swap = self
                .backend
                .swap(HUB_DOCUMENT, revision.as_ref(), Some(bytes));
            let is_stored: bool = swap.await?;
            if let Some(unused) = if is_stored { old_mark } else { new_mark } {
                self.backend.remove_mark(&unused).await;
            }
            if is_stored {
                return Ok(state);
            }
        }
        Err(self.keeps_changing(HUB_DOCUMENT))
    }

    async fn read_hub_state(&self) -> Result<(HubState, Option<Revision>), Problem> {
        let mut unmarked: Option<Revision> = None;
        loop {
            let Some(bytes) = self.backend.read(HUB_DOCUMENT).await? else {
                return Ok((HubState::default(), None));
            };
            let revision: Revision = Revision::of(&bytes);
            let (mut state, is_sound): (HubState, bool) = match decode::<HubState>(&bytes, VERSION)
            {
                Ok(state) => match &state.mark {
                    Some(mark) => (state.clone(), self.backend.has_mark(mark).await?),
                    None => (state, true),
                },
                Err(Unreadable::Damaged) => (HubState::default(), false),
                Err(Unreadable::Newer(problem)) => {
                    return Err(problem.at(self.backend.place(HUB_DOCUMENT)));
                }
            };
            // A writer may have removed the mark since the document was read.
            if !is_sound && unmarked.replace(revision) != Some(revision) {
                continue;
            }
            if !is_sound {
                state.note_restored(self.backend.now());
            }
            return Ok((state, Some(revision)));
        }
    }

    /// Comes before anybody gets the leaf.
    pub async fn log_signed(&self, leaf: &SignedLeaf) -> Result<(), Problem> {
        let line: String = serde_json::to_string(leaf).map_err(Problem::internal)?;
        self.backend.log_signed(line).await
    }
}
