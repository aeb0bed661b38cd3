//! The one reader of certificate and key files.
//!
//! It is lenient about everything that cannot change the meaning (encoding, line ends, indents,
//! text between blocks, DER in place of PEM) and strict about the rest: one damaged block refuses
//! the whole file, since half a chain or half a bundle would break handshakes.
//!
//! The libraries tell no positions, and pass over a block that has lost its first line. So `blocks`
//! finds the markers, and `normalize` puts each block that is wanted into the form that they read.

use std::ops::Range;

use pem_rfc7468::LineEnding;
use rustls_pki_types::pem::{PemObject, SectionKind};
use x509_cert::der::{Reader, SliceReader};
use zeroize::Zeroizing;

use super::{Cert, PrivateKey};
use crate::{Problem, text};

pub const MAX_BYTES: usize = 1 << 20;
const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";
const DASHES: &str = "-----";
/// The first byte of any certificate, key or request in DER.
const SEQUENCE: u8 = 0x30;

pub struct Block {
    pub label: String,
    /// Where the block stands in the text, its markers included.
    pub span: Range<usize>,
    body: Zeroizing<String>,
    line: usize,
}

/// Every certificate in a file, in its order. There is at least one.
pub fn certificates(bytes: &[u8]) -> Result<Vec<Cert>, Problem> {
    let blocks = match load(bytes)? {
        Content::Der(der) => {
            return Ok(vec![
                Cert::from_der(&der).map_err(|_| not_pem("certificate"))?,
            ]);
        }
        Content::Pem(blocks) => blocks,
    };
    let found: Vec<Cert> = blocks
        .iter()
        .filter_map(Block::certificate)
        .collect::<Result<_, _>>()?;
    if found.is_empty() {
        Err(holds_no("certificate", &blocks))
    } else {
        Ok(found)
    }
}

/// The one private key in a file, as PKCS#8, SEC1 or PKCS#1.
pub fn private_key(bytes: &[u8]) -> Result<PrivateKey, Problem> {
    let blocks = match load(bytes)? {
        Content::Der(der) => return PrivateKey::from_der(&der).map_err(|_| not_pem("private key")),
        Content::Pem(blocks) => blocks,
    };
    let keys: Vec<PrivateKey> = blocks
        .iter()
        .filter_map(Block::private_key)
        .collect::<Result<_, _>>()?;
    match keys.split_first() {
        None => Err(holds_no("private key", &blocks)),
        Some((key, others)) if others.iter().all(|other| other == key) => Ok(key.clone()),
        Some(_) => Err(Problem::new(
            "it holds several private keys",
            "keep only the one that belongs to the certificate",
        )),
    }
}

/// The DER of the first certificate request in a file.
pub(super) fn request(bytes: &[u8]) -> Result<Vec<u8>, Problem> {
    let blocks = match load(bytes)? {
        Content::Der(der) => return Ok(der.to_vec()),
        Content::Pem(blocks) => blocks,
    };
    let found = blocks
        .iter()
        .find(|block| block.label.ends_with("CERTIFICATE REQUEST"));
    Ok(found
        .ok_or_else(|| holds_no("certificate request", &blocks))?
        .der()?
        .to_vec())
}

pub fn bundle(certificates: &[Cert]) -> String {
    certificates.iter().map(Cert::to_pem).collect()
}

pub(super) fn encode(label: &'static str, der: &[u8]) -> String {
    pem_rfc7468::encode_string(label, LineEnding::LF, der).expect("the label is a valid constant")
}

/// The PEM blocks in decoded text.
pub fn blocks(text: &str) -> Result<Vec<Block>, Problem> {
    let mut found: Vec<Block> = Vec::new();
    let mut position: usize = 0;
    let mut line: usize = 1;
    loop {
        let start = text[position..]
            .find(BEGIN)
            .map_or(text.len(), |offset| position + offset);
        let between = &text[position..start];
        if let Some(stray) = between.find(END) {
            return Err(truncated(
                line + between[..stray].matches('\n').count(),
                "has no BEGIN line",
            ));
        }
        line += between.matches('\n').count();
        if start == text.len() {
            // A file cut inside a BEGIN line must not pass for a shorter, whole one.
            let last = between.lines().last().unwrap_or_default().trim_start();
            let cut = !last.is_empty() && !between.ends_with('\n') && BEGIN.starts_with(last);
            return if cut {
                Err(truncated(line, "has no END line"))
            } else {
                Ok(found)
            };
        }
        let block =
            block_at(text, start, line).ok_or_else(|| truncated(line, "has no END line"))?;
        line += text[block.span.clone()].matches('\n').count();
        position = block.span.end;
        found.push(block);
    }
}

fn block_at(text: &str, start: usize, line: usize) -> Option<Block> {
    let (label, rest) = text[start + BEGIN.len()..].split_once(DASHES)?;
    let (body, rest) = rest.split_once(END)?;
    let rest = rest.strip_prefix(label)?.strip_prefix(DASHES)?;
    let whole = label.len() <= 64 && !label.contains('\n') && !body.contains(BEGIN);
    whole.then(|| Block {
        label: label.to_owned(),
        span: start..text.len() - rest.len(),
        body: body.to_owned().into(),
        line,
    })
}

impl Block {
    /// `None` if this block is something else.
    pub fn certificate(&self) -> Option<Result<Cert, Problem>> {
        let parse = |der: Zeroizing<Vec<u8>>| {
            // OpenSSL's trusted form appends its own settings to the certificate.
            let own = SliceReader::new(&der)
                .and_then(|mut reader| reader.tlv_bytes())
                .unwrap_or(&der);
            Cert::from_der(own)
        };
        matches!(
            &*self.label,
            "CERTIFICATE" | "X509 CERTIFICATE" | "TRUSTED CERTIFICATE"
        )
        .then(|| {
            self.der()
                .and_then(parse)
                .map_err(|problem| problem.at(format!("line {}", self.line)))
        })
    }

    /// `None` if this block is something else.
    pub fn private_key(&self) -> Option<Result<PrivateKey, Problem>> {
        self.label.ends_with("PRIVATE KEY").then(|| match &*self.label {
            label if label.starts_with("ENCRYPTED") || self.body.contains("ENCRYPTED") => Err(Problem::new(
                "the private key is encrypted",
                "store it without a passphrase: openssl pkey -in ENCRYPTED.key -out PLAIN.key",
            )),
            "OPENSSH PRIVATE KEY" => Err(Problem::new("it holds an SSH key", "give the certificate's own TLS key")),
            _ => PrivateKey::from_der(&self.der()?),
        })
    }

    pub(super) fn der(&self) -> Result<Zeroizing<Vec<u8>>, Problem> {
        decode(&self.body, self.label.ends_with("PRIVATE KEY")).ok_or_else(|| {
            Problem::new(
                format!(
                    "the {} block is not valid base64",
                    text::printable(&self.label)
                ),
                "copy the file again from its origin",
            )
        })
    }
}

enum Content {
    Pem(Vec<Block>),
    Der(Zeroizing<Vec<u8>>),
}

fn load(bytes: &[u8]) -> Result<Content, Problem> {
    if bytes.len() > MAX_BYTES {
        return Err(Problem::new(
            "it is larger than the limit of 1 MiB",
            "give a file that holds only the certificates or the key",
        ));
    }
    let text = Zeroizing::new(text::decode(bytes));
    if text.trim().is_empty() {
        return Err(Problem::new("it is empty", "check what writes it"));
    }
    let found = blocks(&text)?;
    if !found.is_empty() {
        return Ok(Content::Pem(found));
    }
    // A value copied out of a Kubernetes Secret, or PEM without its marker lines.
    if let Some(inner) = decode(&text, true).filter(|inner| !inner.is_empty()) {
        return load(&inner);
    }
    if bytes.first() != Some(&SEQUENCE) {
        text::refuse_nul(&text)?;
    }
    Ok(Content::Der(bytes.to_vec().into()))
}

/// What may be a secret is decoded in constant time, which is slower.
fn decode(body: &str, is_secret: bool) -> Option<Zeroizing<Vec<u8>>> {
    let label: &str = if is_secret {
        "PRIVATE KEY"
    } else {
        "CERTIFICATE"
    };
    let pem: Zeroizing<String> = normalize(label, body);
    let (_, der): (SectionKind, Vec<u8>) = PemObject::from_pem_slice(pem.as_bytes()).ok()?;
    Some(der.into())
}

/// A block with its markers on lines of their own. The library skips ASCII white space itself.
fn normalize(label: &str, body: &str) -> Zeroizing<String> {
    let pem = |body: &str| -> Zeroizing<String> {
        [BEGIN, label, DASHES, "\n", body, "\n", END, label, DASHES]
            .concat()
            .into()
    };
    if body.is_ascii() && !body.contains('\\') {
        return pem(body);
    }
    // Copying from JSON or an environment variable leaves line ends as backslash and n, and copying
    // from a web page leaves no-break spaces.
    let mut digits: Zeroizing<String> = body.replace("\\n", "").replace("\\r", "").into();
    digits.retain(|c| !c.is_whitespace());
    pem(&digits)
}

fn truncated(line: usize, lack: &str) -> Problem {
    Problem::new(
        format!("it is truncated: the block at line {line} {lack}"),
        "write the whole file again",
    )
}

fn not_pem(wanted: &str) -> Problem {
    Problem::new(
        format!("it holds no {wanted} in PEM or plain DER"),
        "check the path; unpack a PKCS#12 file with `openssl pkcs12 -in FILE -nodes`, and decrypt a key with `openssl pkey`",
    )
}

fn holds_no(wanted: &str, blocks: &[Block]) -> Problem {
    let label = blocks.first().map_or("", |block| &block.label);
    let fix = match label {
        "PKCS7" => "unpack it: openssl pkcs7 -print_certs -in FILE",
        "CERTIFICATE REQUEST" | "NEW CERTIFICATE REQUEST" => {
            "have the request signed, and give the certificate"
        }
        _ => "check that the certificate and key paths are right and not swapped",
    };
    Problem::new(
        format!(
            "it holds no {wanted}, but a {} block",
            text::printable(label)
        ),
        fix,
    )
}
