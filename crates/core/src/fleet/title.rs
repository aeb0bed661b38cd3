//! Naming hosts and devices, and their certificates.

use std::fmt;

use crate::Problem;
use crate::text::quote;

/// It is the value of a label, and one part of a file's name.
const MAX_NAME: usize = 63;

/// `host/NAME` or `device/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Title {
    /// It cannot run certwheel, and gets its leaves from `sign`.
    pub is_device: bool,
    pub name: String,
}

impl Title {
    pub fn host(name: &str) -> Self {
        Self {
            is_device: false,
            name: name.into(),
        }
    }

    pub fn device(name: &str) -> Self {
        Self {
            is_device: true,
            name: name.into(),
        }
    }

    pub fn kind(&self) -> &'static str {
        if self.is_device { "device" } else { "host" }
    }

    /// With `separator` between the kind and the name. The name is not checked.
    pub fn split(text: &str, separator: char) -> Option<Self> {
        match text.split_once(separator)? {
            ("host", name) => Some(Self::host(name)),
            ("device", name) => Some(Self::device(name)),
            _ => None,
        }
    }

    /// No record of this machine and no object has a colon in its id.
    pub fn consumer_id(&self, certificate: &str) -> String {
        format!("{}:{}/{certificate}", self.kind(), self.name)
    }

    /// With the id that the host itself has for the certificate.
    pub fn of_consumer(id: &str) -> Option<(Self, &str)> {
        let (title, certificate) = id.split_once('/')?;
        Some((Self::split(title, ':')?, certificate))
    }
}

impl fmt::Display for Title {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind(), self.name)
    }
}

/// Capitals count as small letters, as in a machine's own name.
pub fn parse_host_name(text: &str) -> Result<String, Problem> {
    let name: String = text.to_ascii_lowercase();
    let is_label = |label: &str| {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
        !label.is_empty() && label.trim_matches('-') == label && label.bytes().all(is_allowed)
    };
    if name.len() <= MAX_NAME && name.split('.').all(is_label) {
        return Ok(name);
    }
    Err(Problem::new(
        format!("{} is no usable name", quote(text)),
        "use up to 63 letters and digits, with inner hyphens and dots",
    ))
}
