//! The members of the CAs. Each has a small document beside its record, which hardly ever changes.
//! A member with no record has lost it, and so still counts at the gates.

use certwheel_core::Problem;
use certwheel_core::authority::{Seat, SourceId};
use certwheel_core::pki::Cert;
use certwheel_core::record::Record;
use certwheel_core::schedule::end_of_unknown_leaf;
use certwheel_core::spec::{About, Spec};
use certwheel_core::time::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{StateStore, decode, encode};

/// Hidden, so that it is not removed along with the records.
const PREFIX: &str = ".member.";
const VERSION: u32 = 1;

/// This is a stored format. Add fields with defaults; anything else needs a new [`VERSION`].
#[derive(Default, Serialize, Deserialize)]
pub struct Member {
    name: String,
    owner: String,
    /// The longest that it has asked for.
    lifetime: Option<SignedDuration>,
    #[serde(default, skip_serializing_if = "SourceId::is_built_in")]
    ca: SourceId,
}

pub fn member_id(document: &str) -> Option<&str> {
    document.strip_prefix(PREFIX)
}

fn document(id: &str) -> String {
    format!("{PREFIX}{id}")
}

impl StateStore {
    /// Comes before the first record that knows the CA, and before a leaf that lasts longer.
    pub async fn enrol(&self, id: &str, spec: &Spec, ca: SourceId) -> Result<(), Problem> {
        if !self.backend.has_members() {
            return Ok(());
        }
        let name: String = document(id);
        let mut member = Member {
            name: spec.about.name.clone(),
            owner: spec.about.owner.clone(),
            lifetime: spec.request.as_ref().map(|request| request.lifetime),
            ca,
        };
        let enrol = |bytes: &mut Option<Vec<u8>>| {
            let known: Option<Member> = bytes.as_ref().and_then(|it| decode(it, VERSION).ok());
            if let Some(known) = known {
                member.lifetime = member.lifetime.max(known.lifetime);
                if (known.lifetime, known.ca) == (member.lifetime, ca) {
                    return Ok(());
                }
            }
            *bytes = Some(encode(&member, VERSION)?);
            Ok(())
        };
        self.update_document(&name, enrol).await
    }

    /// Gives a lost record that is about to be retired the holds that it could have had.
    pub(super) async fn presume_holds(&self, id: &str, now: Timestamp) -> Result<(), Problem> {
        let Member { lifetime, ca, .. } = self.member(id).await?.unwrap_or_default();
        let Some((lifetime, (authority, _))) = lifetime.zip(self.ca(ca).await?) else {
            return Ok(());
        };
        let mut roots: Vec<Cert> = authority.trusted();
        for former in &authority.sent_back_to {
            roots.extend(
                self.ca(*former)
                    .await?
                    .iter()
                    .flat_map(|(it, _)| it.trusted()),
            );
        }
        let presume = |record: &mut Record| {
            if std::mem::take(&mut record.lost) {
                record.retired = true;
                record.authority = ca.is_built_in().then(|| authority.ca_version());
                for root in &roots {
                    record.hold_root(root.fingerprint(), end_of_unknown_leaf(lifetime, now));
                }
            }
        };
        self.update_record(id, presume).await.map(drop)
    }

    /// Comes before the record is removed.
    pub(super) async fn disenrol(&self, id: &str) -> Result<(), Problem> {
        if self.backend.has_members() {
            self.overwrite(&document(id), None).await?;
        }
        Ok(())
    }

    async fn member(&self, id: &str) -> Result<Option<Member>, Problem> {
        if !self.backend.has_members() {
            return Ok(None);
        }
        let bytes: Option<Vec<u8>> = self.backend.read(&document(id)).await?;
        Ok(bytes.map(|bytes| decode(&bytes, VERSION).unwrap_or_default()))
    }

    /// What stands for a record that does not exist.
    pub(super) async fn absent_record(&self, id: &str) -> Result<Record, Problem> {
        let Some(Member {
            name, owner, ca, ..
        }) = self.member(id).await?
        else {
            return Ok(Record::default());
        };
        Ok(Record {
            about: About {
                name: if name.is_empty() { id.into() } else { name },
                owner,
                ..About::default()
            },
            lost: true,
            seat: Some(Box::new(Seat {
                ca,
                ..Seat::default()
            })),
            ..Record::default()
        })
    }
}
