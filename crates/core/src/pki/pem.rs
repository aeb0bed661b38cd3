//! The one reader of certificate and key files.
//!
//! It is lenient about everything that cannot change the meaning (encoding, line ends, indents,
//! text between blocks, DER or PKCS#7 in place of PEM) and strict about the rest: one damaged block refuses
//! the whole file, since half a chain or half a bundle would break handshakes.
//!
//! The libraries tell no positions, and pass over a block that has lost its first line. So `blocks`
//! finds the markers, and `normalize` puts each block that is wanted into the form that they read.

use std::ops::Range;

use pem_rfc7468::LineEnding;
use rustls_pki_types::pem::{PemObject, SectionKind};
use x509_cert::der::{Reader, SliceReader};
use zeroize::Zeroizing;

use super::ber::SEQUENCE;
use super::{Cert, PrivateKey, locked, pkcs7, pkcs12};
use crate::{Problem, text};

pub const MAX_BYTES: usize = 1 << 20;
const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";
const DASHES: &str = "-----";
/// Names the cipher of a key in the older encrypted form.
const CIPHER_HEADER: &str = "DEK-Info:";
/// The first bytes of Java's own two kinds of keystore.
const JAVA_KEYSTORES: [[u8; 4]; 2] = [[0xfe, 0xed, 0xfe, 0xed], [0xce; 4]];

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
        Content::Der(der) if pkcs7::is_pkcs7(&der) => return pkcs7::certificates(&der),
        Content::Der(der) => return certificates_in_der(&der),
        Content::Pem(blocks) => blocks,
    };
    let mut found: Vec<Cert> = Vec::new();
    for block in &blocks {
        match block.certificate() {
            Some(Ok(cert)) => found.push(cert),
            // Some CAs put PKCS#7 between the markers of a certificate.
            other => match block.pkcs7() {
                Some(der) => found.extend(pkcs7::certificates(&der)?),
                None => found.extend(other.transpose()?),
            },
        }
    }
    if found.is_empty() {
        Err(holds_no("certificate", &blocks))
    } else {
        Ok(found)
    }
}

/// One, or several that were joined. An editor may have added a line end.
fn certificates_in_der(der: &[u8]) -> Result<Vec<Cert>, Problem> {
    let refusal = || not_pem("certificate", der);
    let mut found: Vec<Cert> = Vec::new();
    let mut rest: &[u8] = der;
    while !rest.trim_ascii().is_empty() {
        let next = SliceReader::new(rest).and_then(|mut reader| reader.tlv_bytes());
        let next: &[u8] = next.map_err(|_| refusal())?;
        found.push(Cert::from_der(next).map_err(|_| refusal())?);
        rest = &rest[next.len()..];
    }
    if found.is_empty() {
        return Err(refusal());
    }
    Ok(found)
}

/// The one private key in a file, as PKCS#8, SEC1 or PKCS#1.
pub fn private_key(bytes: &[u8]) -> Result<PrivateKey, Problem> {
    let blocks = match load(bytes)? {
        Content::Der(der) if pkcs12::is_encrypted_key(&der) => {
            return Err(locked::refusal(locked::KEY, None));
        }
        Content::Der(der) => {
            return PrivateKey::from_der(&der).map_err(|_| not_pem("private key", &der));
        }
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

pub fn encode(label: &'static str, der: &[u8]) -> String {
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

    /// Its content, if that is PKCS#7.
    pub fn pkcs7(&self) -> Option<Zeroizing<Vec<u8>>> {
        if !["CERTIFICATE", pkcs7::LABEL, "CMS", "PKCS #7 SIGNED DATA"].contains(&&*self.label) {
            return None;
        }
        self.der().ok().filter(|der| pkcs7::is_pkcs7(der))
    }

    /// `None` if this block is something else.
    pub fn private_key(&self) -> Option<Result<PrivateKey, Problem>> {
        self.is_key().then(|| match &*self.label {
            _ if self.is_encrypted() => Err(locked::refusal(locked::KEY, None)),
            "OPENSSH PRIVATE KEY" => Err(Problem::new(
                "it holds an SSH key",
                "give the certificate's own TLS key",
            )),
            _ => PrivateKey::from_der(&self.der()?),
        })
    }

    pub fn is_key(&self) -> bool {
        self.label.ends_with("PRIVATE KEY")
    }

    pub fn is_encrypted(&self) -> bool {
        self.is_key() && (self.label.starts_with("ENCRYPTED") || self.cipher().is_some())
    }

    /// The value of its header, in the older form of an encrypted key.
    pub(super) fn cipher(&self) -> Option<&str> {
        if !self.is_key() {
            return None;
        }
        let (_, rest) = self.body.split_once(CIPHER_HEADER)?;
        let is_end = |c: char| c.is_whitespace() || c == '\\';
        rest.trim_start().split(is_end).next()
    }

    pub(super) fn to_text(&self) -> Zeroizing<String> {
        let Self { label, body, .. } = self;
        format!("{BEGIN}{label}{DASHES}{}{END}{label}{DASHES}\n", **body).into()
    }

    pub(super) fn der(&self) -> Result<Zeroizing<Vec<u8>>, Problem> {
        let after_headers = self.cipher().and_then(|last| self.body.split_once(last));
        let digits: &str = after_headers.map_or(&self.body, |(_, digits)| digits);
        decode(digits, self.is_key()).ok_or_else(|| {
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

pub(super) enum Content {
    Pem(Vec<Block>),
    Der(Zeroizing<Vec<u8>>),
}

pub(super) fn load(bytes: &[u8]) -> Result<Content, Problem> {
    if bytes.len() > MAX_BYTES {
        return Err(Problem::new(
            "it is larger than the limit of 1 MiB",
            "give a file that holds only the certificates or the key",
        ));
    }
    if JAVA_KEYSTORES.iter().any(|start| bytes.starts_with(start)) {
        return Err(Problem::new(
            "it is a Java keystore of the older kind, JKS or JCEKS",
            "convert it: keytool -importkeystore -srckeystore FILE -destkeystore NEW.p12",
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

fn not_pem(wanted: &str, bytes: &[u8]) -> Problem {
    if pkcs12::is_pkcs12(bytes) {
        return Problem::new(
            "it is PKCS#12, which is not read here",
            "unpack it: openssl pkcs12 -in FILE -nodes",
        );
    }
    Problem::new(
        format!("it holds no {wanted} in PEM, DER, PKCS#7 or PKCS#12"),
        "check the path, or copy the file again from its origin",
    )
}

fn holds_no(wanted: &str, blocks: &[Block]) -> Problem {
    let label = blocks.first().map_or("", |block| &block.label);
    let fix = match label {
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
