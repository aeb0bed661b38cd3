//! The signatures of CA certificates that were found good. Every store has its own copy of the
//! same few, and checking each anew was most of the work of a CA rotation.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use super::Fingerprint;

const MOST: usize = 256;

/// `signature` is a digest of a certificate and of the key that should have signed it.
pub(super) fn once(signature: Fingerprint, check: impl FnOnce() -> Option<bool>) -> Option<bool> {
    static GOOD: Mutex<BTreeSet<Fingerprint>> = Mutex::new(BTreeSet::new());
    let good = || GOOD.lock().unwrap_or_else(PoisonError::into_inner);
    if good().contains(&signature) {
        return Some(true);
    }
    if !check()? {
        return Some(false);
    }
    let mut good = good();
    if good.len() >= MOST {
        good.clear();
    }
    good.insert(signature);
    Some(true)
}

#[test]
fn only_a_good_signature_is_remembered() {
    let signature = Fingerprint::of(b"a test's own");
    for verdict in [None, Some(false), Some(false), Some(true)] {
        assert_eq!(once(signature, || verdict), verdict);
    }
    assert_eq!(once(signature, || unreachable!()), Some(true));
}
