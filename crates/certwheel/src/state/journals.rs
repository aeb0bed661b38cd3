//! The journals of source `acme`, as documents beside the records.

use certwheel_core::Problem;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::StateStore;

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
        let update = |journal: &mut T| {
            change(journal);
            journal.clone()
        };
        self.update_decoded(&journal_document(id), JOURNAL_VERSION, damaged, update)
            .await
    }
}

/// It may hold an account's key, so a damaged one is never written over.
fn damaged(place: &str) -> Problem {
    let fix: &str = "restore it from a backup, or remove it, which loses any ACME account in it";
    Problem::new("it is damaged", fix).at(place)
}
