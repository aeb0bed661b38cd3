//! What a host may have in a leaf.

use serde::{Deserialize, Serialize};

use super::Host;
use crate::Problem;
use crate::grant::matches;
use crate::pki::{Csr, KeyType, Name, Request, Subject, Usages};
use crate::text::quote;
use crate::time::{SECOND, SignedDuration, human};

const SHOWN_PATTERNS: usize = 8;

/// What a host asks for beside the names in its request.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Wish {
    lifetime: SignedDuration,
    key_type: String,
    is_server: bool,
    is_client: bool,
}

impl Wish {
    pub fn of(request: &Request) -> Self {
        Self {
            lifetime: request.lifetime,
            key_type: request.key_type.name().into(),
            is_server: request.usages.server,
            is_client: request.usages.client,
        }
    }
}

impl Host {
    /// The subject is at most a common name that is allowed as a name, since servers take it for a login.
    pub fn grant(&self, csr: &Csr, wish: &Wish) -> Result<Request, Problem> {
        let (names, common_name) = csr.names()?;
        for name in names.iter().chain(&common_name) {
            self.check_name(name)?;
        }
        if names.is_empty() && common_name.is_none() {
            return Err(Problem::new("no name is asked for", "give at least one"));
        }
        if !(SECOND * 5..=self.max_lifetime).contains(&wish.lifetime) {
            return Err(Problem::new(
                format!("{} may not have that `lifetime`", self.title()),
                format!(
                    "ask for 5s to {}, or invite it again with another --max-lifetime",
                    human(self.max_lifetime)
                ),
            ));
        }
        // With neither, a leaf would be good for any purpose.
        if !wish.is_server && !wish.is_client {
            return Err(Problem::new("no usage is asked for", "give at least one"));
        }
        let subject: Subject = match &common_name {
            Some(name) => Subject::common(name)?,
            None => Subject::default(),
        };
        let request = Request {
            names,
            subject,
            usages: Usages {
                server: wish.is_server,
                client: wish.is_client,
            },
            key_type: wish.key_type.parse::<KeyType>()?,
            lifetime: wish.lifetime,
        };
        if !csr.is_within(&request) {
            return Err(Problem::new(
                "the request holds more than names and a common name, as the hub spells them",
                "leave `subject` out, or write only CN=NAME, in small letters",
            ));
        }
        Ok(request)
    }

    fn check_name(&self, name: &Name) -> Result<(), Problem> {
        if self.names.iter().any(|pattern| matches(pattern, name)) {
            return Ok(());
        }
        let shown: &[String] = &self.names[..self.names.len().min(SHOWN_PATTERNS)];
        Err(Problem::new(
            format!(
                "the name {} is not in the invitation of {}",
                quote(&name.to_string()),
                self.title()
            ),
            format!(
                "use a name like {}, or invite it again with that in --names",
                shown.join(", ")
            ),
        ))
    }
}
