//! The list of keys that certwheel has had a signer make. A name is here before its key exists and
//! until that is destroyed, so no crash leaves a key behind that nobody knows of.

use certwheel_core::Problem;
use certwheel_core::authority::{Authority, RemoteKey, Root, SourceRef};
use certwheel_core::pki::Fingerprint;
use certwheel_core::time::{SignedDuration, Timestamp, TimestampExt};
use serde::{Deserialize, Serialize};
use tokio::sync::MutexGuard;

use super::StateStore;

const DOCUMENT: &str = "ca.keys.json";
const VERSION: u32 = 1;
/// How long a key's maker has to store its root. As long again passes before the key is destroyed.
const LEASE: SignedDuration = SignedDuration::from_mins(10);

/// This is a stored format. Add fields with defaults; anything else needs a new [`VERSION`].
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RemoteKeys {
    keys: Vec<Reservation>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reservation {
    pub key: RemoteKey,
    pub until: Timestamp,
    /// Set once the CA has been seen with it. Then only that root's retirement ends the key, and
    /// not a CA that was restored from before it.
    root: Option<Fingerprint>,
    /// Nobody may take it up again.
    is_doomed: bool,
}

impl StateStore {
    pub async fn turn_to_make_a_key(&self) -> MutexGuard<'_, ()> {
        self.making_key.lock().await
    }

    /// It takes over the name of a try that failed, so that an outage does not lengthen the list.
    pub async fn reserve_key(
        &self,
        name: String,
        signer: &SourceRef,
        now: Timestamp,
    ) -> Result<Reservation, Problem> {
        let is_free = |it: &Reservation| {
            it.root.is_none() && !it.is_doomed && it.until <= now && it.key.signer.id == signer.id
        };
        let reserve = |keys: &mut Vec<Reservation>| {
            let free: Option<Reservation> = keys
                .iter()
                .position(is_free)
                .map(|index| keys.remove(index));
            let reservation = Reservation {
                key: RemoteKey {
                    name: free.map_or_else(|| name.clone(), |free| free.key.name),
                    signer: signer.clone(),
                },
                until: now.plus(LEASE),
                root: None,
                is_doomed: false,
            };
            keys.push(reservation.clone());
            reservation
        };
        self.update_keys(reserve).await
    }

    pub async fn release_key(&self, key: &RemoteKey, now: Timestamp) -> Result<(), Problem> {
        self.update_key(key, |reservation| reservation.until = now)
            .await
    }

    pub async fn doom_key(&self, key: &RemoteKey) -> Result<(), Problem> {
        self.update_key(key, |reservation| reservation.is_doomed = true)
            .await
    }

    pub async fn forget_key(&self, key: &RemoteKey) -> Result<(), Problem> {
        self.update_keys(|keys| keys.retain(|it| it.key.name != key.name))
            .await
    }

    /// Those to destroy, going by the stored `authority`.
    pub async fn doomed_keys(
        &self,
        authority: &Authority,
        now: Timestamp,
    ) -> Result<Vec<RemoteKey>, Problem> {
        let judge = |keys: &mut Vec<Reservation>| {
            let mut doomed: Vec<RemoteKey> = Vec::new();
            for reservation in keys {
                let has_it = |root: &&Root| {
                    root.remote_key
                        .iter()
                        .any(|it| it.name == reservation.key.name)
                };
                if let Some(root) = authority.roots().find(has_it) {
                    reservation.root = Some(root.certificate.fingerprint());
                    continue;
                }
                reservation.is_doomed |= match reservation.root {
                    Some(root) => authority.has_retired(root),
                    None => now > reservation.until.plus(LEASE),
                };
                doomed.extend(reservation.is_doomed.then(|| reservation.key.clone()));
            }
            doomed
        };
        self.update_keys(judge).await
    }

    async fn update_key(
        &self,
        key: &RemoteKey,
        change: impl Fn(&mut Reservation),
    ) -> Result<(), Problem> {
        let is_it = |reservation: &&mut Reservation| reservation.key.name == key.name;
        self.update_keys(|keys| keys.iter_mut().filter(is_it).for_each(&change))
            .await
    }

    async fn update_keys<T>(
        &self,
        change: impl Fn(&mut Vec<Reservation>) -> T,
    ) -> Result<T, Problem> {
        let update = |list: &mut RemoteKeys| change(&mut list.keys);
        self.update_decoded(DOCUMENT, VERSION, damaged, update)
            .await
    }
}

fn damaged(place: &str) -> Problem {
    let fix: &str = "delete it, and then destroy the signer's retired keys yourself";
    Problem::new(format!("{place} is damaged"), fix)
}
