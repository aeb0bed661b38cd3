//! What an Authority allows: which namespaces, names and lifetimes.

use certwheel_core::Problem;
use certwheel_core::grant::{DEFAULT_PATTERNS, Holder};
use certwheel_core::pki::{Name, Request, Subject};
use certwheel_core::time::{SignedDuration, human};

use super::ResolvedAuthority;
use super::rules::Rules;
use crate::controller::api::Labels;

/// What a tenant asks to have in a leaf.
pub struct Wish {
    pub names: Vec<Name>,
    pub common_name: Option<Name>,
    pub lifetime: Option<SignedDuration>,
    pub default_lifetime: SignedDuration,
}

impl ResolvedAuthority {
    pub fn check_namespace(&self, namespace: &str, labels: &Labels) -> Result<(), Problem> {
        self.check_privacy(namespace)?;
        if self.spec.namespace_selector.selects(labels) {
            return Ok(());
        }
        Err(Problem::new(
            format!(
                "the Authority {} does not select namespace {namespace}",
                self.name
            ),
            "name another Authority, or have the namespace labelled to match its `namespaceSelector`",
        ))
    }

    fn check_privacy(&self, namespace: &str) -> Result<(), Problem> {
        if self
            .spec
            .namespace
            .as_ref()
            .is_none_or(|own| own == namespace)
        {
            return Ok(());
        }
        Err(Problem::new(
            format!(
                "the Authority {} is private to another namespace",
                self.name
            ),
            "name another Authority",
        ))
    }

    pub fn check_name(&self, holder: &Holder<'_>, name: &Name) -> Result<(), Problem> {
        let rules: &Rules = self.valid_rules()?;
        if self.spec.namespace.is_some() {
            return self.check_privacy(holder.namespace);
        }
        let mut patterns: Vec<String> = match &rules.patterns {
            Some(given) => given.clone(),
            // No ACME CA could check a name that only the cluster knows.
            None if self.is_acme() => Vec::new(),
            None => DEFAULT_PATTERNS.map(str::to_owned).into(),
        };
        let own = self.spec.allowed_names_by_namespace.get(holder.namespace);
        patterns.extend(own.into_iter().flatten().cloned());
        holder.may_have(name, &patterns)
    }

    /// For a pod or a CertificateSigningRequest, each of which brings a key of its own.
    pub fn check_signs_any_key(&self) -> Result<(), Problem> {
        if !self.is_acme() {
            return Ok(());
        }
        Err(self.about(&Problem::new(
            "an ACME CA rations its leaves, so it serves only RotatingCertificates",
            "mount the Secret of one, or name another Authority",
        )))
    }

    fn grant_names(&self, wish: Wish) -> Result<Request, Problem> {
        if wish.lifetime.is_some() {
            let problem = Problem::new(
                "an ACME CA decides the lifetime itself",
                "leave `lifetime` out",
            );
            return Err(self.about(&problem));
        }
        let mut names: Vec<Name> = wish.names;
        names.extend(wish.common_name.filter(|name| !names.contains(name)));
        if let Ok(issuer) = &self.issuer {
            issuer.settings.check_names(&names)?;
        }
        Ok(Request::of_names(names))
    }

    /// The subject is certwheel's own making: a common name that is allowed as a name, and no more.
    pub fn grant(&self, holder: &Holder<'_>, wish: Wish) -> Result<Request, Problem> {
        let Rules {
            shortest, longest, ..
        } = self.valid_rules()?;
        for name in wish.names.iter().chain(&wish.common_name) {
            self.check_name(holder, name)?;
        }
        if wish.names.is_empty() && wish.common_name.is_none() {
            return Err(Problem::new("no name is asked for", "give at least one"));
        }
        if self.is_acme() {
            return self.grant_names(wish);
        }
        let lifetime = wish
            .lifetime
            .unwrap_or(wish.default_lifetime.clamp(*shortest, *longest));
        self.check_lifetime(lifetime)?;
        let subject = wish
            .common_name
            .as_ref()
            .map_or_else(|| Ok(Subject::for_names(&wish.names)), Subject::common)?;
        let names = if wish.names.is_empty() {
            wish.common_name.into_iter().collect()
        } else {
            wish.names
        };
        Ok(Request {
            names,
            subject,
            usages: Default::default(),
            key_type: Default::default(),
            lifetime,
        })
    }

    /// A peer may take a subject's organization for a group, so only a private Authority signs one.
    pub fn grant_subject(&self, wish: Wish, subject: Subject) -> Result<Request, Problem> {
        if self.spec.namespace.is_none() {
            return Err(Problem::new(
                format!(
                    "the Authority {} is not private, so it signs no subject",
                    self.name
                ),
                "give commonName in place of subject",
            ));
        }
        let lifetime: SignedDuration = wish.lifetime.unwrap_or(wish.default_lifetime);
        self.check_lifetime(lifetime)?;
        Ok(Request {
            subject,
            ..Request::new(wish.names, lifetime)
        })
    }

    /// `None` for an ACME CA, which decides the lifetime itself.
    pub fn longest_lifetime(&self) -> Option<SignedDuration> {
        let longest = self
            .rules
            .as_ref()
            .map_or(SignedDuration::MAX, |it| it.longest);
        (!self.is_acme()).then_some(longest)
    }

    /// A host's names are those of its invitation, which only an administrator can make.
    pub fn check_for_host(&self, holder: &Holder<'_>, request: &Request) -> Result<(), Problem> {
        let common_name = request.subject.common_name().and_then(|it| it.parse().ok());
        for name in request.names.iter().chain(&common_name) {
            holder.refuse_api_server(name)?;
        }
        if let Ok(issuer) = &self.issuer {
            issuer.settings.check_names(&request.names)?;
        }
        self.check_lifetime(request.lifetime)
    }

    fn check_lifetime(&self, lifetime: SignedDuration) -> Result<(), Problem> {
        let rules: &Rules = self.valid_rules()?;
        if (rules.shortest..=rules.longest).contains(&lifetime) {
            return Ok(());
        }
        let (from, to) = (human(rules.shortest), human(rules.longest));
        let cause = format!(
            "the Authority {} does not allow a lifetime of {}",
            self.name,
            human(lifetime)
        );
        Err(Problem::new(cause, format!("ask for {from} to {to}")))
    }
}
