use std::fmt;
use std::str::FromStr;

use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::oid::db::rfc4519::{COMMON_NAME, COUNTRY_NAME, ORGANIZATION_NAME};
use x509_cert::der::{Tag, Tagged};
use x509_cert::name::Name as X509Name;

use super::{Name, distinguished};
use crate::Problem;
use crate::text::quote;

const MAX_COMMON_NAME: usize = 64;

/// A distinguished name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subject(pub(super) X509Name);

impl Subject {
    /// The first DNS name or address that fits in a common name. With none, the subject is empty.
    pub fn for_names(names: &[Name]) -> Self {
        names
            .iter()
            .filter(|name| matches!(name, Name::Dns(_) | Name::Ip(_)))
            .find_map(|name| format!("CN={name}").parse().ok())
            .unwrap_or_default()
    }

    /// Nothing but this common name.
    pub fn common(name: &Name) -> Result<Self, Problem> {
        format!("CN={}", escape_attribute(&name.to_string())).parse()
    }

    pub fn common_name(&self) -> Option<String> {
        self.values(COMMON_NAME).next()
    }

    pub fn organizations(&self) -> impl Iterator<Item = String> {
        self.values(ORGANIZATION_NAME)
    }

    fn values(&self, kind: ObjectIdentifier) -> impl Iterator<Item = String> {
        let attributes = self.0.iter().filter(move |attribute| attribute.oid == kind);
        attributes
            .filter_map(|attribute| distinguished::text_of(&attribute.value).map(String::from))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromStr for Subject {
    type Err = Problem;

    /// Reads RFC 4514 (`CN=web,O=a`), with or without spaces, and OpenSSL's `/O=a/CN=web`.
    fn from_str(text: &str) -> Result<Self, Problem> {
        let refuse = |cause: &str, fix: &str| {
            Problem::new(format!("the subject {} {cause}", quote(text)), fix)
        };
        let malformed = || {
            refuse(
                "is not a distinguished name",
                r"write it like CN=web,O=team, with a backslash before a comma or plus sign in a value",
            )
        };
        if text.len() > 2_048 {
            return Err(refuse("is longer than 2,048 bytes", "shorten it"));
        }
        let attributes: Vec<String> = match text.trim().strip_prefix('/') {
            Some(path) => path
                .rsplit('/')
                .map(|part| part.replace(',', "\\,").replace('+', "\\+"))
                .collect(),
            None => split_at_commas(text),
        };
        let tidy = |attribute: &String| {
            attribute
                .split_once('=')
                .map(|(key, value)| format!("{}={}", key.trim(), value.trim()))
        };
        let tidied: Vec<String> = attributes
            .iter()
            .map(tidy)
            .collect::<Option<_>>()
            .ok_or_else(malformed)?;
        let name = X509Name::from_str(&tidied.join(",")).map_err(|_| malformed())?;
        let found = name.iter().find_map(fault);
        match found {
            Some((cause, fix)) => Err(refuse(cause, fix)),
            None => Ok(Self(name)),
        }
    }
}

/// So that it stays one value in the text of a subject.
pub fn escape_attribute(value: &str) -> String {
    let escape = |c: char| {
        if ",+\"\\<>;=#".contains(c) {
            format!("\\{c}")
        } else {
            c.into()
        }
    };
    value.chars().map(escape).collect()
}

fn split_at_commas(text: &str) -> Vec<String> {
    let mut escaped = false;
    let is_separator = |c: char| {
        let separates = c == ',' && !escaped;
        escaped = c == '\\' && !escaped;
        separates
    };
    text.split(is_separator).map(str::to_owned).collect()
}

fn fault(attribute: &AttributeTypeAndValue) -> Option<(&'static str, &'static str)> {
    let tag = attribute.value.tag();
    let text = std::str::from_utf8(attribute.value.value()).unwrap_or("\0");
    let printable = |c: char| c.is_ascii_alphanumeric() || " '()+,-./:=?".contains(c);
    let fits = match tag {
        Tag::Utf8String => true,
        Tag::Ia5String => text.is_ascii(),
        Tag::PrintableString => text.chars().all(printable),
        _ => false,
    };
    if text.is_empty() {
        Some((
            "has an empty value",
            "fill it in or leave the attribute out",
        ))
    } else if !fits || text.contains(char::is_control) {
        Some((
            "has a character that its attribute cannot hold",
            "use plain text, and only ASCII in C, DC, serialNumber and emailAddress",
        ))
    } else if attribute.oid == COMMON_NAME && text.len() > MAX_COMMON_NAME {
        Some((
            "has a common name longer than 64 bytes",
            "shorten it, and put the full name in `names`",
        ))
    } else if attribute.oid == COUNTRY_NAME && text.len() != 2 {
        Some((
            "has a country that is not two letters",
            "use a code such as C=DE",
        ))
    } else {
        None
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&distinguished::show(&self.0))
    }
}
