//! A hub's invitations, each as a document that is named after its digest.

use certwheel_core::Problem;
use certwheel_core::fleet::{Invitation, Place, VERSION};
use certwheel_core::pki::Fingerprint;

use super::{StateStore, decode, encode};

const INVITATION: &str = "invitation.";

fn invitation_document(digest: Fingerprint) -> String {
    format!("{INVITATION}{digest}.json")
}

impl StateStore {
    pub async fn add_invitation(&self, invitation: &Invitation) -> Result<(), Problem> {
        let add = |bytes: &mut Option<Vec<u8>>| {
            *bytes = Some(encode(invitation, VERSION)?);
            Ok(())
        };
        let name: String = invitation_document(invitation.digest);
        self.update_document(&name, add).await
    }

    /// The inner error is a refusal. `None` if there is no such invitation.
    pub async fn take_invitation(
        &self,
        digest: Fingerprint,
        take: impl Fn(&mut Invitation) -> Result<Place, Problem>,
    ) -> Result<Option<Result<(Invitation, Place), Problem>>, Problem> {
        let change = |bytes: &mut Option<Vec<u8>>| {
            let found: Option<Invitation> = bytes.as_ref().and_then(|it| decode(it, VERSION).ok());
            let Some(mut invitation) = found else {
                return Ok(None);
            };
            let taken: Result<Place, Problem> = take(&mut invitation);
            *bytes = Some(encode(&invitation, VERSION)?);
            Ok(Some(taken.map(|place| (invitation, place))))
        };
        self.update_document(&invitation_document(digest), change)
            .await
    }

    /// Returns those that it removed. One that cannot be understood stays.
    pub async fn remove_invitations(
        &self,
        is_meant: impl Fn(&Invitation) -> bool + Sync,
    ) -> Result<Vec<Invitation>, Problem> {
        let mut meant: Vec<Invitation> = Vec::new();
        let mut note = |_: &str, bytes: Result<Vec<u8>, Problem>| {
            let found: Option<Invitation> = bytes.ok().and_then(|it| decode(&it, VERSION).ok());
            meant.extend(found.filter(&is_meant));
        };
        let is_wanted = |name: &str| name.starts_with(INVITATION);
        self.backend.each_document(is_wanted, &mut note).await?;
        for invitation in &meant {
            let name: String = invitation_document(invitation.digest);
            self.remove_document(&name).await?;
        }
        Ok(meant)
    }
}
