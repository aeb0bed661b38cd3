use std::collections::BTreeSet;

use x509_cert::ext::pkix::SubjectAltName;

use super::{Cert, Fingerprint, KeyType, Name, Subject};
use crate::time::SignedDuration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usages {
    pub server: bool,
    pub client: bool,
}

impl Default for Usages {
    fn default() -> Self {
        Self {
            server: true,
            client: true,
        }
    }
}

/// What a leaf should say.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub names: Vec<Name>,
    pub subject: Subject,
    pub usages: Usages,
    pub key_type: KeyType,
    /// Zero leaves it to an outside issuer.
    pub lifetime: SignedDuration,
}

impl Request {
    /// With the usual subject, usages and type of key.
    pub fn new(names: Vec<Name>, lifetime: SignedDuration) -> Self {
        Self {
            subject: Subject::for_names(&names),
            names,
            usages: Usages::default(),
            key_type: KeyType::default(),
            lifetime,
        }
    }

    /// As an ACME CA takes it, which decides the subject and the lifetime itself.
    pub fn of_names(names: Vec<Name>) -> Self {
        Self {
            names,
            subject: Subject::default(),
            usages: Usages {
                server: true,
                client: false,
            },
            key_type: KeyType::default(),
            lifetime: SignedDuration::ZERO,
        }
    }

    /// Stands for asking `issuer` for this. Records hold it, so its text never changes.
    pub(crate) fn digest(&self, issuer: &str) -> Fingerprint {
        let Self {
            names,
            subject,
            usages,
            key_type,
            lifetime,
        } = self;
        let settings = format!(
            "{issuer} {subject} {} {} {} {}",
            usages.server,
            usages.client,
            key_type.name(),
            lifetime.as_secs()
        );
        Fingerprint::of_parts(names.iter().map(ToString::to_string).chain([settings]))
    }

    /// A usage that is asked for and that `leaf` lacks, in the config's word.
    pub fn missing_usage(&self, leaf: &Cert) -> Option<&'static str> {
        let granted: Usages = leaf.usages();
        if self.usages.server && !granted.server {
            Some("server")
        } else if self.usages.client && !granted.client {
            Some("client")
        } else {
            None
        }
    }

    /// The setting that `leaf` does not meet, if any.
    pub fn unmet_by(&self, leaf: &Cert) -> Option<&'static str> {
        if self.names.iter().collect::<BTreeSet<_>>() != leaf.names().iter().collect() {
            Some("names")
        } else if self.subject != leaf.subject() {
            Some("subject")
        } else if self.usages != leaf.usages() {
            Some("usages")
        } else if self.key_type.name() != leaf.key_kind() {
            Some("keyType")
        } else {
            None
        }
    }

    /// As Kubernetes and cert-manager spell them.
    pub fn usage_names(&self) -> Vec<&'static str> {
        let all = [
            ("digital signature", true),
            ("key encipherment", self.key_type.name().starts_with("rsa")),
            ("server auth", self.usages.server),
            ("client auth", self.usages.client),
        ];
        all.into_iter()
            .filter_map(|(name, is_wanted)| is_wanted.then_some(name))
            .collect()
    }

    pub fn missing_name(&self, leaf: &Cert) -> Option<&Name> {
        let granted: BTreeSet<Name> = leaf.names().into_iter().collect();
        self.names.iter().find(|name| !granted.contains(name))
    }

    pub(super) fn alternative_names(&self) -> x509_cert::der::Result<Option<SubjectAltName>> {
        let names = self
            .names
            .iter()
            .map(Name::to_general)
            .collect::<Result<Vec<_>, _>>()?;
        Ok((!names.is_empty()).then_some(SubjectAltName(names)))
    }
}
