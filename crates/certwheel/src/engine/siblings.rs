//! The other certificates of a config. Their stores may remember a CA that the state has lost.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::Mutex;

use super::Certificate;

#[derive(Default)]
pub(super) struct Siblings {
    all: Vec<Arc<Certificate>>,
    /// For each state store that was searched, the one that was found. Each new certificate asks.
    found: Mutex<BTreeMap<Arc<str>, Option<Arc<Certificate>>>>,
}

impl Siblings {
    pub fn new(all: Vec<Arc<Certificate>>) -> Self {
        Self {
            all,
            found: Mutex::default(),
        }
    }

    /// Names one that shares its state with `own`, and has a leaf from a built-in CA.
    pub async fn with_leaf_of_a_ca(&self, own: &Certificate) -> Option<String> {
        let state: &Arc<str> = own.state_store.name();
        let mut found = self.found.lock().await;
        match found.get(state) {
            Some(None) => return None,
            Some(Some(other)) if has_leaf_of_a_ca(other).await => {
                return Some(other.spec.about.name.clone());
            }
            Some(Some(_)) | None => {}
        }
        let mut first: Option<Arc<Certificate>> = None;
        for other in &self.all {
            let shares_state: bool = other.state_store.name() == state && other.id != own.id;
            if shares_state && has_leaf_of_a_ca(other).await {
                first = Some(other.clone());
                break;
            }
        }
        found.insert(state.clone(), first.clone());
        first.map(|other| other.spec.about.name.clone())
    }
}

async fn has_leaf_of_a_ca(certificate: &Certificate) -> bool {
    for store in &certificate.stores {
        let held = store.observe().await;
        if held.is_ok_and(|held| held.ca_version.is_some()) {
            return true;
        }
    }
    false
}
