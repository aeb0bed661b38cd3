//! The journals of source `acme`, as documents beside the records.

use certwheel_core::Problem;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{StateStore, Unreadable, decode, encode};

const JOURNAL_VERSION: u32 = 1;

pub fn journal_document(id: &str) -> String {
    format!("acme.{id}.json")
}

impl StateStore {
    /// Returns it as it is after `change`, which may be called several times. If that changes
    /// nothing, nothing is written.
    pub async fn update_journal<T>(&self, id: &str, change: impl Fn(&mut T)) -> Result<T, Problem>
    where
        T: Clone + Default + PartialEq + Serialize + DeserializeOwned,
    {
        let name: String = journal_document(id);
        let update = |bytes: &mut Option<Vec<u8>>| {
            let before: T = match bytes {
                Some(bytes) => read(bytes).map_err(|it| it.at(self.backend.place(&name)))?,
                None => T::default(),
            };
            let mut after: T = before.clone();
            change(&mut after);
            if after != before {
                *bytes = Some(encode(&after, JOURNAL_VERSION)?);
            }
            Ok(after)
        };
        self.update_document(&name, update).await
    }
}

/// It may hold an account's key, so a damaged one is never written over.
fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Problem> {
    decode(bytes, JOURNAL_VERSION).map_err(|unreadable| match unreadable {
        Unreadable::Newer(problem) => problem,
        Unreadable::Damaged => Problem::new(
            "it is damaged",
            "restore it from a backup, or remove it, which loses any ACME account in it",
        ),
    })
}
