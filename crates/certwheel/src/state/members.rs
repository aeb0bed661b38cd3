//! The members of a built-in CA. Each has a small document beside its record, which never changes.
//! A member with no record has lost it, and so still counts at the gates.

use certwheel_core::Problem;
use certwheel_core::record::Record;
use certwheel_core::spec::About;
use serde::{Deserialize, Serialize};

use super::{Revision, StateStore, decode, encode};

/// Hidden, so that it is not removed along with the records.
const PREFIX: &str = ".member.";
const VERSION: u32 = 1;

/// This is a stored format. Add fields with defaults; anything else needs a new [`VERSION`].
#[derive(Default, Serialize, Deserialize)]
struct Member {
    name: String,
    owner: String,
}

pub fn member_id(document: &str) -> Option<&str> {
    document.strip_prefix(PREFIX)
}

fn document(id: &str) -> String {
    format!("{PREFIX}{id}")
}

impl StateStore {
    /// Comes before the first record that knows the CA.
    pub async fn enrol(&self, id: &str, about: &About) -> Result<(), Problem> {
        let name: String = document(id);
        if !self.backend.has_members() || self.backend.read(&name).await?.is_some() {
            return Ok(());
        }
        let member = Member {
            name: about.name.clone(),
            owner: about.owner.clone(),
        };
        let bytes: Vec<u8> = encode(&member, VERSION)?;
        let is_written: bool = self.backend.swap(&name, None, Some(bytes)).await?;
        if is_written || self.backend.read(&name).await?.is_some() {
            return Ok(());
        }
        Err(Problem::new("it keeps changing", "wait for the next try")
            .at(self.backend.place(&name)))
    }

    /// Comes before the record is removed.
    pub(super) async fn disenrol(&self, id: &str) -> Result<(), Problem> {
        let name: String = document(id);
        if self.backend.has_members()
            && let Some(bytes) = self.backend.read(&name).await?
        {
            let revision = Revision::of(&bytes);
            self.backend.swap(&name, Some(&revision), None).await?;
        }
        Ok(())
    }

    /// What stands for a record that does not exist.
    pub(super) async fn absent_record(&self, id: &str) -> Result<Record, Problem> {
        if !self.backend.has_members() {
            return Ok(Record::default());
        }
        let Some(bytes) = self.backend.read(&document(id)).await? else {
            return Ok(Record::default());
        };
        let Member { name, owner } = decode(&bytes, VERSION).unwrap_or_default();
        Ok(Record {
            about: About {
                name: if name.is_empty() { id.into() } else { name },
                owner,
                ..About::default()
            },
            lost: true,
            ..Record::default()
        })
    }
}
