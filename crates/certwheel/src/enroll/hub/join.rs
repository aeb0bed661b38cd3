//! Binding a machine's key to a host, by an invitation.

use certwheel_core::Problem;
use certwheel_core::fleet::{Host, HubState, Invitation, Place, Title, parse_host_name};
use certwheel_core::pki::Fingerprint;
use certwheel_core::time::Timestamp;
use tracing::{info, warn};

use super::{Hub, Peer};
use crate::enroll::http::{Refusal, forbidden, unavailable};
use crate::enroll::protocol::{Admission, Knock};

impl Hub {
    pub async fn join(&self, peer: Peer, knock: Knock) -> Result<Admission, Refusal> {
        let digest: Fingerprint = Fingerprint::of(knock.secret.as_bytes());
        let host: Host = match self.joined_before(peer, digest, &knock.name).await? {
            Some(host) => host,
            None => self.admit(peer, digest, &knock.name).await?,
        };
        Ok(Admission {
            name: host.name,
            names: host.names,
        })
    }

    /// So a playbook can repeat its `join` long after the invitation has expired.
    async fn joined_before(
        &self,
        peer: Peer,
        digest: Fingerprint,
        name: &str,
    ) -> Result<Option<Host>, Refusal> {
        let Ok(name) = parse_host_name(name) else {
            return Ok(None);
        };
        let title: Title = Title::host(&name);
        let found: Option<Host> = self.state_store.host(&title).await.map_err(unavailable)?;
        let is_it = |host: &Host| host.key == Some(peer.key) && host.invitation == Some(digest);
        Ok(found.filter(is_it))
    }

    async fn admit(&self, peer: Peer, digest: Fingerprint, name: &str) -> Result<Host, Refusal> {
        let _turn = self.joining.lock().await;
        let now: Timestamp = self.platform.now();
        // The host's name is checked first, or else a machine that is refused would use a place up.
        let (invitation, place) = self.take_place(peer, digest, name, false).await?;
        let title: Title = Title::host(&place.host);
        let before: Option<Host> = self.state_store.host(&title).await.map_err(unavailable)?;
        invitation.admit(&place, before).map_err(forbidden)?;
        let (invitation, place) = self.take_place(peer, digest, name, true).await?;
        let note = |state: &mut HubState| state.note_addition(now);
        let noting = self.state_store.update_hub_state(note);
        noting.await.map_err(unavailable)?;
        let admit = |before: Option<Host>| invitation.admit(&place, before);
        let putting = self.state_store.put_host(&title, now, admit);
        let host: Host = putting.await.map_err(unavailable)?;
        self.note_change(title.clone());
        let address: String = peer.address.to_string();
        info!(event = "joined", address, "{title} has joined");
        Ok(host)
    }

    async fn take_place(
        &self,
        peer: Peer,
        digest: Fingerprint,
        name: &str,
        is_for_good: bool,
    ) -> Result<(Invitation, Place), Refusal> {
        let now: Timestamp = self.platform.now();
        let take = |invitation: &mut Invitation| match is_for_good {
            true => invitation.take(peer.key, name, now),
            false => invitation.clone().take(peer.key, name, now),
        };
        let taking = self.state_store.take_invitation(digest, take);
        let Some(taken) = taking.await.map_err(unavailable)? else {
            return Err(forbidden(Problem::new(
                "the hub knows no such invitation: it is altered, withdrawn or long expired",
                "copy the join string again, or have a new one made with `certwheel invite`",
            )));
        };
        // Its secret was right, so somebody else may have that.
        taken.map_err(|problem| {
            let address: String = peer.address.to_string();
            warn!(event = "join-refused", address, fix = %problem.fix, "{}", problem.cause);
            forbidden(problem)
        })
    }
}
