//! A config, built and ready to be taken on.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::pki::Fingerprint;

use crate::config::{Config, Demand, Faults, Surroundings};
use crate::engine::Certificate;
use crate::model::{CertificateBuilder, Child, Description};
use crate::os::open_files;
use crate::os::this_machine;
use crate::report::notify::{Notifier, Subjects, Subscription};
use crate::settings::Home;

pub struct Plan {
    pub config: Config,
    /// With the state stores that the config adds.
    pub builder: CertificateBuilder,
    /// In the order of the config.
    pub certificates: Vec<Certificate>,
    /// The ids of those that the command of `run -- COMMAND` uses.
    pub of_child: BTreeSet<Arc<str>>,
}

impl Plan {
    /// It looks at many paths, of which any may hang.
    pub fn build(
        config: Config,
        mut builder: CertificateBuilder,
        child: Option<&Child>,
    ) -> Result<Self, Problem> {
        let mut certificates: Vec<Certificate> = Vec::with_capacity(config.certificates.len());
        let mut of_child: BTreeSet<Arc<str>> = BTreeSet::new();
        for description in &config.certificates {
            let child = child.filter(|_| description.is_used_beside(&config.certificates[0]));
            let identity = builder.identity(&config.origin, description)?;
            of_child.extend(child.map(|_| identity.id.clone()));
            certificates.push(builder.build(&config.origin, description, identity, child)?);
        }
        Ok(Self {
            config,
            builder,
            certificates,
            of_child,
        })
    }

    /// Reads and builds on another thread, so that rotations and signals go on meanwhile.
    pub async fn reread(
        path: PathBuf,
        builder: CertificateBuilder,
        child: Option<Child>,
    ) -> Result<Self, Faults> {
        let build = move || -> Result<Self, Faults> {
            let config: Config =
                Config::load(&path, Surroundings::of(&builder), Demand::Certificates)?;
            Ok(Self::build(config, builder, child.as_ref())?)
        };
        let thread = tokio::task::spawn_blocking(build);
        let plan: Self = thread.await.map_err(Problem::internal)??;
        Ok(plan.connected().await?)
    }

    pub async fn connected(self) -> Result<Self, Problem> {
        let descriptions: &[Description] = &self.config.certificates;
        if descriptions.iter().any(|it| !it.needs().rights.is_empty()) {
            self.builder.cluster.connect().await?;
        }
        if descriptions.len() > open_files::FEW_CERTIFICATES {
            open_files::raise();
        }
        Ok(self)
    }

    /// One for each notifier, however often it is named.
    pub fn subscriptions(&self) -> Vec<Subscription> {
        let mut all: BTreeMap<String, Subscription> = BTreeMap::new();
        for (certificate, description) in self.certificates.iter().zip(&self.config.certificates) {
            let everywhere = self.config.notify.iter().map(|it| (it, true));
            let own = description.notify.iter().map(|it| (it, false));
            for (notifier, is_for_all) in everywhere.chain(own) {
                let begin = || self.subscription(notifier, is_for_all, certificate, description);
                let subscription = all.entry(notifier.identity()).or_insert_with(begin);
                if let Subjects::Only(ids) = &mut subscription.subjects {
                    ids.insert(certificate.id.clone());
                    let ca = description.source.ca();
                    ids.extend(ca.map(|ca| certificate.state_store.name_of_ca(ca)));
                }
            }
        }
        all.into_values().collect()
    }

    /// Its ledger lives with the record of the `first` certificate that it is told of.
    fn subscription(
        &self,
        notifier: &Arc<Notifier>,
        is_for_all: bool,
        first: &Certificate,
        description: &Description,
    ) -> Subscription {
        // Every record in a Secret has the same owner.
        let owner: &str = match description.home() {
            Home::StateFolder => &first.spec.about.owner,
            Home::Secret(_) => &first.id,
        };
        Subscription {
            notifier: notifier.clone(),
            subjects: if is_for_all {
                Subjects::All
            } else {
                Subjects::Only(BTreeSet::new())
            },
            sender: this_machine(),
            state_store: first.state_store.clone(),
            id: Fingerprint::of_parts([owner, &notifier.identity()]).short(),
        }
    }
}
