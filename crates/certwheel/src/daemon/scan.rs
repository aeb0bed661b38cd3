//! The poll of a large config. One thread looks at the metadata of every file each minute, and
//! wakes only the certificates that have a changed one. That costs a thirtieth of their passes.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use certwheel_core::pki::Fingerprint;
use certwheel_core::spec::RootsProof;
use certwheel_core::time::{MINUTE, SignedDuration};

use crate::engine::{Certificate, Handle, Key, Urgency};
use crate::model::Description;
use crate::settings::{Needs, Output};
use crate::state::record_document;

/// With fewer, each simply has a pass every minute.
const FROM_CERTIFICATES: usize = 100;
const EVERY: Duration = Duration::from_secs(60);
/// A pass still comes, between half of this and the whole.
const LONGEST_POLL: SignedDuration = SignedDuration::from_hours(4);

pub struct Scan(Vec<Scanned>);

struct Scanned {
    key: Key,
    files: Box<[Box<Path>]>,
    /// Of the files' metadata at the last look.
    digest: Option<u64>,
}

impl Scan {
    /// Takes over the poll of each certificate that depends on nothing but files.
    pub fn take_on(
        state: &Path,
        certificates: &mut [Certificate],
        descriptions: &[Description],
    ) -> Option<Self> {
        if certificates.len() < FROM_CERTIFICATES {
            return None;
        }
        let mut all: Vec<Scanned> = Vec::new();
        for (certificate, description) in certificates.iter_mut().zip(descriptions) {
            let Some(mut files) = all_that_it_sees(description) else {
                continue;
            };
            files.push(state.join(record_document(&certificate.id)));
            let jitter: f64 = Fingerprint::of(certificate.id.as_bytes()).fraction();
            certificate.spec.poll = LONGEST_POLL.mul_f64(0.5 + jitter / 2.0);
            all.push(Scanned {
                key: certificate.key(),
                files: files.into_iter().map(Into::into).collect(),
                digest: None,
            });
        }
        Some(Self(all))
    }

    /// Runs until it is dropped.
    pub async fn run(mut self, scheduler: Handle) {
        loop {
            tokio::time::sleep(EVERY).await;
            let look = tokio::task::spawn_blocking(move || {
                let changed: Vec<Key> = self.changed();
                (self, changed)
            });
            let Ok((scan, changed)) = look.await else {
                return;
            };
            self = scan;
            for key in changed {
                scheduler.wake_as(key, Urgency::ROUTINE);
            }
        }
    }

    /// At the first look, all.
    fn changed(&mut self) -> Vec<Key> {
        let mut changed: Vec<Key> = Vec::new();
        for scanned in &mut self.0 {
            let digest: Option<u64> = Some(digest(&scanned.files));
            if scanned.digest != digest {
                scanned.digest = digest;
                changed.push(scanned.key.clone());
            }
        }
        changed
    }
}

/// `None` if a pass may also find news in a server, a cluster, a process or a hook.
fn all_that_it_sees(description: &Description) -> Option<Vec<PathBuf>> {
    let needs: Needs = description.needs();
    let sees_more: bool = needs.server.is_some()
        || !needs.rights.is_empty()
        || !description.verify.is_empty()
        || description.hooks.is_some()
        || description.min_roots_proof == RootsProof::Restarted;
    if sees_more || description.source.poll() < MINUTE {
        return None;
    }
    let mut files: Vec<PathBuf> = needs.reads;
    for output in needs.writes {
        match output {
            Output::Folder(folder, names) => {
                files.extend(names.iter().map(|name| folder.join(name)));
                files.push(folder);
            }
            Output::File(path) => files.push(path),
            Output::Object(_) => return None,
        }
    }
    Some(files)
}

/// Any write, and any change of a mode or an owner, moves the time of change.
fn digest(files: &[Box<Path>]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for path in files {
        let found = path.metadata().ok();
        found
            .map(|it| (it.ino(), it.len(), it.mode(), it.ctime(), it.ctime_nsec()))
            .hash(&mut hasher);
    }
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn only_a_certificate_with_a_changed_file_is_woken() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        let key = |name: &str| Key::Certificate(name.into());
        let scanned = |name: &str| {
            fs::write(path(name), "1").unwrap();
            Scanned {
                key: key(name),
                files: [path(name).into()].into(),
                digest: None,
            }
        };
        let mut scan = Scan(["written", "closed", "removed", "left"].map(scanned).into());
        assert_eq!(scan.changed().len(), 4);
        assert_eq!(scan.changed(), []);
        fs::write(path("written"), "22").unwrap();
        fs::set_permissions(path("closed"), fs::Permissions::from_mode(0o400)).unwrap();
        fs::remove_file(path("removed")).unwrap();
        assert_eq!(scan.changed(), ["written", "closed", "removed"].map(key));
        assert_eq!(scan.changed(), []);
    }
}
