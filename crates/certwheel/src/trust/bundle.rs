//! Editing a PEM bundle that others also write to.

use certwheel_core::Problem;
use certwheel_core::pki::{Cert, Fingerprint, pem};
use certwheel_core::text;

pub struct Bundle {
    text: String,
    roots: Vec<(Fingerprint, std::ops::Range<usize>)>,
}

impl Bundle {
    pub fn parse(bytes: &[u8]) -> Result<Self, Problem> {
        let text = text::decode(bytes);
        let blocks = if bytes.len() > pem::MAX_BYTES {
            Vec::new()
        } else {
            pem::blocks(&text)?
        };
        let is_comment = |line: &str| line.trim().is_empty() || line.trim().starts_with('#');
        if blocks.is_empty() && (bytes.len() > pem::MAX_BYTES || !text.lines().all(is_comment)) {
            return Self::parse(pem::bundle(&pem::certificates(bytes)?).as_bytes());
        } else if blocks
            .iter()
            .any(|block| block.label.ends_with("PRIVATE KEY"))
        {
            return Err(Problem::new(
                "it holds a private key",
                "give a bundle of certificates only",
            ));
        }
        // Someone else's root need not be one that certwheel can read.
        let roots = blocks
            .iter()
            .filter_map(|block| {
                Some((block.certificate()?.ok()?.fingerprint(), block.span.clone()))
            })
            .collect();
        Ok(Self { text, roots })
    }

    pub fn roots(&self) -> Vec<Fingerprint> {
        self.roots.iter().map(|(root, _)| *root).collect()
    }

    /// Every other root, and every comment, stays where it is.
    pub fn changed(&self, add: &[Cert], drop: &[Fingerprint]) -> String {
        let mut text = self.text.clone();
        for (_, span) in self
            .roots
            .iter()
            .rev()
            .filter(|(root, _)| drop.contains(root))
        {
            text.replace_range(
                span.start..span.end + usize::from(text[span.end..].starts_with('\n')),
                "",
            );
        }
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        text.extend(
            add.iter()
                .filter(|root| !self.roots().contains(&root.fingerprint()))
                .map(Cert::to_pem),
        );
        text
    }
}

/// The certificates that are whole, whatever lies between them.
pub fn salvage(bytes: &[u8]) -> Vec<Cert> {
    const END: &str = "-----END CERTIFICATE-----";
    let text = text::decode(bytes);
    let blocks = text.split_inclusive(END).filter_map(|piece| {
        piece
            .rfind("-----BEGIN CERTIFICATE-----")
            .map(|start| &piece[start..])
    });
    blocks
        .flat_map(|block| pem::certificates(block.as_bytes()).unwrap_or_default())
        .collect()
}
