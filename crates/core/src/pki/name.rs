use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use idna::uts46::{AsciiDenyList, DnsLength, Hyphens, Uts46};
use x509_cert::der::asn1::Ia5String;
use x509_cert::ext::pkix::name::GeneralName;

use crate::Problem;
use crate::text::quote;

pub const MAX_NAMES: usize = 1_000;
const MAX_BYTES: usize = 2_048;

/// A subject alternative name, in the ASCII form that is signed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    Dns(String),
    Ip(IpAddr),
    Uri(String),
    Email(String),
}

impl FromStr for Name {
    type Err = Problem;

    /// The form decides the kind: `10.0.0.1`, `spiffe://a/b`, `ops@example.test`, `*.example.test`.
    fn from_str(text: &str) -> Result<Self, Problem> {
        parse(text.trim())
            .map_err(|(cause, fix)| Problem::new(format!("the name {} {cause}", quote(text)), fix))
    }
}

type Refusal = (&'static str, &'static str);

fn parse(text: &str) -> Result<Name, Refusal> {
    if text.is_empty() {
        return Err((
            "is empty",
            "give a DNS name, IP address, URI or e-mail address",
        ));
    }
    if text.len() > MAX_BYTES {
        return Err(("is longer than 2,048 bytes", "shorten it"));
    }
    let unbracketed = text
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    if let Ok(address) = unbracketed.unwrap_or(text).parse() {
        return Ok(Name::Ip(address));
    }
    if text.contains(char::is_whitespace) || (text.contains(',') && !text.contains("://")) {
        return Err(("holds a space or comma", "give each name on its own"));
    }
    if let Some((scheme, rest)) = text.split_once(':') {
        return uri(scheme, rest).map(|()| Name::Uri(text.to_owned()));
    }
    match text.split_once('@') {
        Some((mailbox, domain)) => email(mailbox, domain),
        None => dns(text).map(Name::Dns),
    }
}

fn uri(scheme: &str, rest: &str) -> Result<(), Refusal> {
    if !rest.starts_with("//") && !scheme.eq_ignore_ascii_case("urn") {
        return Err((
            "has a port or a prefix",
            "give the bare host name or address; write a URI as scheme://host/path",
        ));
    }
    let scheme_is_valid = scheme.starts_with(|c: char| c.is_ascii_alphabetic())
        && scheme
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    if !scheme_is_valid || matches!(rest, "" | "//") {
        return Err(("is not a whole URI", "write it as scheme://host/path"));
    }
    if !rest
        .chars()
        .all(|c| c.is_ascii_graphic() && !"<>\"{}|\\^`".contains(c))
    {
        return Err((
            "has characters that a URI may not hold",
            "percent-encode them, and write its host in the xn-- form",
        ));
    }
    Ok(())
}

fn email(mailbox: &str, domain: &str) -> Result<Name, Refusal> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || ".!#$%&'*+-/=?^_`{|}~".contains(c);
    if mailbox.is_empty()
        || mailbox.len() > 64
        || !mailbox.chars().all(allowed)
        || domain.contains('*')
    {
        return Err((
            "is not an e-mail address that a certificate can hold",
            "write mailbox@domain with an ASCII mailbox",
        ));
    }
    Ok(Name::Email(format!("{mailbox}@{}", dns(domain)?)))
}

fn dns(text: &str) -> Result<String, Refusal> {
    let (wildcard, host) = text
        .strip_prefix("*.")
        .map_or(("", text), |host| ("*.", host));
    if host.contains('*') {
        return Err((
            "has a misplaced wildcard",
            "use * only as the whole first label, as in *.example.test",
        ));
    }
    let invalid: Refusal = (
        "is not a valid DNS name",
        "use letters, digits and inner hyphens, with single dots between labels",
    );
    let ascii = Uts46::new()
        .to_ascii(
            host.as_bytes(),
            AsciiDenyList::EMPTY,
            Hyphens::CheckFirstLast,
            DnsLength::Ignore,
        )
        .map_err(|_| invalid)?;
    let host = ascii.strip_suffix('.').unwrap_or(&ascii);
    let label_is_valid = |label: &str| {
        !label.is_empty()
            && label
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
    };
    if !host.split('.').all(label_is_valid) {
        return Err(invalid);
    }
    if wildcard.len() + host.len() > 253 || host.split('.').any(|label| label.len() > 63) {
        return Err((
            "is too long for DNS",
            "keep each label within 63 bytes and the whole within 253",
        ));
    }
    if host
        .rsplit('.')
        .next()
        .is_some_and(|last| last.bytes().all(|byte| byte.is_ascii_digit()))
    {
        return Err((
            "is neither an IP address nor a DNS name",
            "write an IPv4 address as four numbers from 0 to 255, with no leading zeros",
        ));
    }
    Ok(format!("{wildcard}{host}"))
}

impl Name {
    /// Each once, in the order given.
    pub fn parse_distinct(texts: &[String]) -> Result<Vec<Self>, Problem> {
        let mut names: Vec<Self> = Vec::new();
        for text in texts {
            let name: Self = text.parse()?;
            if !names.contains(&name) {
                names.push(name);
            }
        }
        Ok(names)
    }

    /// Whether a client that dials `host` accepts this name.
    pub fn covers(&self, host: &str) -> bool {
        match self {
            Self::Ip(address) => host.parse() == Ok(*address),
            Self::Dns(name) => match (name.strip_prefix("*."), host.split_once('.')) {
                (Some(parent), Some((_, rest))) => parent.eq_ignore_ascii_case(rest),
                _ => name.eq_ignore_ascii_case(host),
            },
            Self::Uri(_) | Self::Email(_) => false,
        }
    }

    pub(super) fn to_general(&self) -> x509_cert::der::Result<GeneralName> {
        Ok(match self {
            Self::Dns(name) => GeneralName::DnsName(Ia5String::new(name)?),
            Self::Ip(address) => GeneralName::from(*address),
            Self::Uri(uri) => GeneralName::UniformResourceIdentifier(Ia5String::new(uri)?),
            Self::Email(address) => GeneralName::Rfc822Name(Ia5String::new(address)?),
        })
    }

    pub(super) fn from_general(name: &GeneralName) -> Option<Self> {
        match name {
            GeneralName::DnsName(name) => Some(Self::Dns(name.to_string())),
            GeneralName::UniformResourceIdentifier(uri) => Some(Self::Uri(uri.to_string())),
            GeneralName::Rfc822Name(address) => Some(Self::Email(address.to_string())),
            GeneralName::IpAddress(octets) => {
                let v4 = <[u8; 4]>::try_from(octets.as_bytes()).map(IpAddr::from);
                v4.or_else(|_| <[u8; 16]>::try_from(octets.as_bytes()).map(IpAddr::from))
                    .ok()
                    .map(Self::Ip)
            }
            _ => None,
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dns(text) | Self::Uri(text) | Self::Email(text) => f.write_str(text),
            Self::Ip(address) => address.fmt(f),
        }
    }
}
