//! What each notifier has been told, as a document beside the records.

use certwheel_core::Problem;
use certwheel_core::notify::{Ledger, VERSION};

use super::{Revision, StateStore, decode, encode};

fn document(id: &str) -> String {
    format!("notify.{id}.json")
}

impl StateStore {
    /// One that cannot be understood counts as empty, so that what stands is told again.
    pub async fn ledger(&self, id: &str) -> Result<Ledger, Problem> {
        let bytes: Option<Vec<u8>> = self.backend.read(&document(id)).await?;
        let ledger: Option<Ledger> = bytes.and_then(|bytes| decode(&bytes, VERSION).ok());
        Ok(ledger.unwrap_or_default())
    }

    /// A replica's write may stand in its place, since it has seen the same.
    pub async fn save_ledger(&self, id: &str, ledger: &Ledger) -> Result<(), Problem> {
        let name: String = document(id);
        let before: Option<Vec<u8>> = self.backend.read(&name).await?;
        let expected: Option<Revision> = before.as_deref().map(Revision::of);
        let after: Vec<u8> = encode(ledger, VERSION)?;
        self.backend
            .swap(&name, expected.as_ref(), Some(after))
            .await?;
        Ok(())
    }
}
