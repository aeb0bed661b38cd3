//! The pairs that a store keeps out of the application's sight, for a rollback.
//!
//! This is a stored format: PEM, with each chain followed by its key.

use certwheel_core::pki::{Cert, Pair, PrivateKey, pem};

/// A folder gives such a name no link, and servers that load a whole folder pass over it.
pub const NAME: &str = ".certwheel-spares";
/// A Secret holds 1 MiB, and the way back must not cost the next renewal its room.
const MAX_PAIR: usize = 64 << 10;
const END_OF_PAIR: &str = "-----END PRIVATE KEY-----\n";

pub fn render(spares: &[Pair]) -> Option<Vec<u8>> {
    let mut text = String::new();
    for pair in spares {
        let chain: String = pem::bundle(pair.chain());
        if chain.len() <= MAX_PAIR {
            text += &chain;
            text += &pair.key().to_pem();
        }
    }
    (!text.is_empty()).then(|| text.into_bytes())
}

/// What is damaged is left out.
pub fn parse(bytes: &[u8]) -> Vec<Pair> {
    let pair = |text: &str| {
        let key: PrivateKey = pem::private_key(text.as_bytes()).ok()?;
        let chain: Vec<Cert> = pem::certificates(text.as_bytes()).ok()?;
        Pair::assemble(key, &chain).ok()
    };
    let text: &str = str::from_utf8(bytes).unwrap_or_default();
    text.split_inclusive(END_OF_PAIR).filter_map(pair).collect()
}
