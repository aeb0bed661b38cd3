//! The key of a pending order, as a document beside its certificate's record.

use certwheel_core::Problem;
use certwheel_core::order::{SavedOrder, VERSION};

use super::{StateStore, decode, encode};

const PREFIX: &str = "order.";

pub fn is_order_document(name: &str) -> bool {
    name.starts_with(PREFIX)
}

fn document(id: &str) -> String {
    format!("{PREFIX}{id}.json")
}

impl StateStore {
    /// One that cannot be understood counts as lost, so that a new order is placed.
    pub async fn saved_order(&self, id: &str) -> Result<Option<SavedOrder>, Problem> {
        let bytes: Option<Vec<u8>> = self.backend.read(&document(id)).await?;
        Ok(bytes.and_then(|bytes| decode(&bytes, VERSION).ok()))
    }

    /// `None` removes it. The record says which order counts, so a rival's write may stand.
    pub async fn save_order(&self, id: &str, order: Option<&SavedOrder>) -> Result<(), Problem> {
        let bytes: Option<Vec<u8>> = order.map(|order| encode(order, VERSION)).transpose()?;
        self.overwrite(&document(id), bytes).await
    }
}
