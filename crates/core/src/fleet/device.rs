//! A device cannot report, so its record is made up as its leaf is signed.

use super::{Entry, Host};
use crate::Problem;
use crate::expiry::End;
use crate::order::Checked;
use crate::pki::{Cert, Fingerprint, fingerprints};
use crate::reason::Reason;
use crate::record::{Delivery, Record, Stored};
use crate::time::Timestamp;

/// A device has one certificate.
pub const DEVICE_CERTIFICATE: &str = "leaf";

impl Host {
    /// `roots` are those that the device is given with the leaf.
    pub fn note_device_leaf(
        &mut self,
        leaf: &Checked,
        roots: &[Cert],
        now: Timestamp,
    ) -> Result<(), Problem> {
        self.note_signed(DEVICE_CERTIFICATE, leaf, now)?;
        let entry: &mut Entry = self.entry(DEVICE_CERTIFICATE)?;
        entry.given_roots.retain(|(end, _)| now < *end);
        entry
            .given_roots
            .push((leaf.not_after, fingerprints(roots)));
        let cert: &Cert = &leaf.chain[0];
        entry.record.stored = Some(Stored {
            leaf: cert.fingerprint(),
            chain: None,
            root: leaf.root,
            bundle: fingerprints(roots),
            names: cert.names().iter().map(ToString::to_string).collect(),
            key_kind: cert.key_kind(),
            issued_at: now,
            lifetime_asked: None,
            not_after: leaf.not_after,
            renew_at: None,
            warning: None,
            is_tried: false,
            has_worked: false,
            ends: vec![End::of_device(cert)],
        });
        entry.record.delivery = Some(Delivery::new(Vec::new(), Reason::Requested, now));
        Ok(())
    }
}

impl Entry {
    /// Nothing shows which of its valid leaves it has, so it counts as having the roots of each.
    pub(super) fn device_record(&self, now: Timestamp) -> Record {
        let mut record: Record = self.record.clone();
        let valid = || self.given_roots.iter().filter(|(end, _)| now < *end);
        let is_everywhere = |root: &Fingerprint| valid().all(|(_, roots)| roots.contains(root));
        let stored = record.stored.iter().flat_map(|stored| &stored.bundle);
        record.in_effect = stored.copied().filter(is_everywhere).collect();
        record
    }
}
