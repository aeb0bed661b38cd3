//! Which certificates a command is about: all in a state folder or a CA's Secret, those that a
//! config names, or the controller's objects.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::authority::{Consumer, SourceId};
use certwheel_core::record::Record;
use certwheel_core::spec::About;
use certwheel_core::text::quote;

use crate::cluster::secret;
use crate::cluster::{Access, Cluster, parse_name};
use crate::config::{Config, Demand, Surroundings};
use crate::controller::state::{OfHosts, OfObjects};
use crate::failure::Failure;
use crate::inject::DEFAULT_AUTHORITY;
use crate::model::CertificateBuilder;
use crate::os::files::resolve;
use crate::settings::Home;
use crate::state::{Folder, StateStore};

#[derive(clap::Args)]
pub struct PlaceFlags {
    /// The folder of the CA and the records [default: $STATE_DIRECTORY, else ~/.local/state/certwheel]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    #[command(flatten)]
    access: Access,
}

#[derive(clap::Args)]
pub struct ScopeFlags {
    /// The certificates of this config, and their CA
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The CA that is kept in this Secret, and its certificates
    #[arg(long, value_name = "NAME", value_parser = parse_name, conflicts_with_all = ["config", "state"])]
    ca_secret: Option<String>,
    /// The controller's objects under this Authority
    #[arg(long, value_name = "NAME", value_parser = parse_name, conflicts_with_all = ["config", "state", "ca_secret"])]
    authority: Option<String>,
    /// The controller's objects in every namespace. With -n alone, those in that one
    #[arg(long, short = 'A', conflicts_with_all = ["config", "state", "ca_secret", "namespace"])]
    all_namespaces: bool,
    #[command(flatten)]
    place: PlaceFlags,
}

/// Which of the controller's objects are meant.
pub struct Objects {
    state_store: Arc<StateStore>,
    /// Hosts are in no namespace.
    hosts: Option<Arc<StateStore>>,
    pub authority: Option<String>,
    pub is_everywhere: bool,
}

pub struct Scope {
    pub objects: Option<Objects>,
    pub builder: CertificateBuilder,
    /// The state stores that may hold a CA.
    pub authorities: Vec<Arc<StateStore>>,
    /// The config's certificates, by state store and id.
    pub described: Option<BTreeMap<(Arc<str>, String), Described>>,
}

pub struct Described {
    name: String,
    /// Of its source, which its `run` may not have taken up yet.
    pub ca: Option<SourceId>,
}

/// A record, and where it is.
#[derive(Clone)]
pub struct Found {
    pub state_store: Arc<StateStore>,
    pub id: String,
    /// If it is unreadable, an empty one that is named after its id.
    pub record: Record,
    pub unreadable: Option<Problem>,
}

impl PlaceFlags {
    pub fn builder(&self) -> CertificateBuilder {
        let state = self
            .state
            .clone()
            .map_or_else(Folder::default_path, Ok)
            .map(|path| resolve(&path));
        CertificateBuilder::new(state, Arc::new(Cluster::new(self.access.clone())))
    }
}

impl ScopeFlags {
    pub fn open(&self) -> Result<Scope, Failure> {
        let mut builder = self.place.builder();
        let namespace: Option<String> = self.place.access.namespace.clone();
        let authority: Option<String> = self.authority.clone();
        let names_a_place =
            self.config.is_some() || self.ca_secret.is_some() || self.place.state.is_some();
        if !names_a_place && (namespace.is_some() || authority.is_some() || self.all_namespaces) {
            let name = namespace
                .as_ref()
                .map_or("the cluster".into(), |name| format!("namespace {name}"));
            let is_everywhere: bool = namespace.is_none();
            let backend = OfObjects::new(
                builder.cluster.clone(),
                namespace.unwrap_or_default(),
                authority.clone(),
            );
            let hosts = || Arc::new(OfHosts::of_objects(&builder.cluster, authority.as_deref()));
            let objects = Some(Objects {
                hosts: is_everywhere.then(hosts),
                state_store: Arc::new(StateStore::new(&name, Box::new(backend))),
                authority,
                is_everywhere,
            });
            return Ok(Scope {
                objects,
                builder,
                authorities: Vec::new(),
                described: None,
            });
        }
        let Some(path) = &self.config else {
            let in_secret = |name: &String| {
                Home::in_secret(secret::object(builder.cluster.default_namespace(), name))
            };
            let home = self.ca_secret.as_ref().map_or(Home::StateFolder, in_secret);
            return Scope::of_home(builder, home);
        };
        let config = Config::load(path, Surroundings::of(&builder), Demand::CertificatesOrHub)?;
        if config.source.is_some() {
            return Scope::of_folder(builder);
        }
        let mut authorities: Vec<Arc<StateStore>> = Vec::new();
        let mut described: BTreeMap<(Arc<str>, String), Described> = BTreeMap::new();
        for description in &config.certificates {
            let state_store = builder
                .state_store(description.home())
                .map_err(Failure::usage)?;
            described.insert(
                (
                    state_store.name().clone(),
                    config.origin.record_id(description),
                ),
                Described {
                    name: description.name.clone(),
                    ca: description.source.ca(),
                },
            );
            if description.source.ca().is_some()
                && !authorities
                    .iter()
                    .any(|known| Arc::ptr_eq(known, &state_store))
            {
                authorities.push(state_store);
            }
        }
        Ok(Scope {
            objects: None,
            builder,
            authorities,
            described: Some(described),
        })
    }
}

impl Scope {
    pub fn of_folder(builder: CertificateBuilder) -> Result<Self, Failure> {
        Self::of_home(builder, Home::StateFolder)
    }

    fn of_home(mut builder: CertificateBuilder, home: Home) -> Result<Self, Failure> {
        Ok(Self {
            objects: None,
            authorities: vec![builder.state_store(home).map_err(Failure::usage)?],
            builder,
            described: None,
        })
    }

    /// Where hosts and devices would be. A config names none.
    pub fn hosts(&self) -> Option<&Arc<StateStore>> {
        match &self.objects {
            Some(objects) => objects.hosts.as_ref(),
            None if self.described.is_some() => None,
            None => self.authorities.iter().find(|it| it.has_hosts()),
        }
    }

    /// Where the controller has its invitations, if the command is about that.
    pub async fn controller_hub(&self) -> Result<Option<StateStore>, Problem> {
        let Some(objects) = &self.objects else {
            return Ok(None);
        };
        let authority: &str = objects.authority.as_deref().unwrap_or(DEFAULT_AUTHORITY);
        OfHosts::of_controller(&self.builder.cluster, authority)
            .await
            .map(Some)
    }

    /// By name. One that the config names but no run has seen has an empty record.
    pub async fn certificates(&self) -> Result<Vec<Found>, Problem> {
        let named = |name: &str| Record {
            about: About {
                name: name.into(),
                ..About::default()
            },
            ..Record::default()
        };
        let mut all: Vec<Found> = Vec::new();
        let of_objects = self
            .objects
            .iter()
            .flat_map(|it| it.hosts.iter().chain([&it.state_store]));
        for state_store in self.builder.state_stores.values().chain(of_objects) {
            let mut records: BTreeMap<String, Result<Record, Problem>> = state_store
                .consumers()
                .await?
                .into_iter()
                .map(|Consumer { id, record }| (id, record))
                .collect();
            records.retain(|_, record| !record.as_ref().is_ok_and(|record| record.retired));
            if let Some(described) = &self.described {
                let here = described
                    .iter()
                    .filter(|((home, _), _)| home == state_store.name());
                records = here
                    .map(|((_, id), Described { name, .. })| {
                        (
                            id.clone(),
                            records.remove(id).unwrap_or_else(|| Ok(named(name))),
                        )
                    })
                    .collect();
            }
            all.extend(records.into_iter().map(|(id, record)| Found {
                state_store: state_store.clone(),
                unreadable: record.as_ref().err().cloned(),
                record: record.unwrap_or_else(|_| named(&id)),
                id,
            }));
        }
        all.sort_by(|a, b| a.name().cmp(b.name()));
        if let Some(state_store) = self.hosts().filter(|_| all.is_empty())
            && state_store.hub_state().await?.pin.is_some()
        {
            return Ok(all);
        }
        match (self.authorities.first(), &self.objects) {
            (Some(state_store), _) if all.is_empty() => {
                Err(not_here("are no certificates", state_store))
            }
            (
                _,
                Some(Objects {
                    state_store,
                    is_everywhere: false,
                    ..
                }),
            ) if all.is_empty() => Err(Problem::new(
                format!("there are no such certificates in {}", state_store.name()),
                "use -A for every namespace, or --config for those of `certwheel run`",
            )),
            _ => Ok(all),
        }
    }

    /// The records that `wanted` names, by name or by id, or else all.
    pub async fn select(&self, wanted: Option<&str>) -> Result<Vec<Found>, Failure> {
        let mut chosen = self.certificates().await?;
        let names: Vec<String> = chosen
            .iter()
            .take(10)
            .map(|found| quote(found.name()))
            .collect();
        let is_in_one_namespace = self
            .objects
            .as_ref()
            .is_some_and(|objects| !objects.is_everywhere);
        let is_named = |found: &Found, wanted: &str| {
            let short = found
                .id
                .split_once('/')
                .map(|(_, name)| name)
                .filter(|_| is_in_one_namespace);
            found.is_of(wanted)
                || found.name() == wanted
                || found.id == wanted
                || short == Some(wanted)
        };
        let has_hosts: bool = chosen.iter().any(|it| it.record.about.remote.is_some());
        let or_host: &str = if has_hosts {
            ", or name a host as host/NAME"
        } else {
            ""
        };
        chosen.retain(|found| wanted.is_none_or(|wanted| is_named(found, wanted)));
        if names.is_empty() && self.objects.is_none() {
            let fix: &str = "start `certwheel run` on a host that has joined";
            return Err(Problem::new("no host has a certificate yet", fix).into());
        } else if names.is_empty() {
            return Err(Problem::new(
                "there are no certificates in the cluster",
                "use --config for those of `certwheel run`",
            )
            .into());
        } else if chosen.is_empty() {
            let cause = format!(
                "there is no certificate {}",
                quote(wanted.unwrap_or_default())
            );
            return Err(Failure::usage(Problem::new(
                cause,
                format!("choose from {}{or_host}", names.join(", ")),
            )));
        }
        chosen
            .iter()
            .find_map(|found| found.unreadable.clone())
            .map_or(Ok(chosen), |problem| Err(problem.into()))
    }
}

impl Found {
    pub fn name(&self) -> &str {
        &self.record.about.name
    }

    /// Whether it belongs to `host/NAME` or `device/NAME`.
    pub fn is_of(&self, title: &str) -> bool {
        let remote = self.record.about.remote.as_ref();
        remote.is_some_and(|remote| remote.title.to_string() == title)
    }

    /// `None` for a record in a cluster or of another machine, where that cannot be seen.
    pub fn is_kept(&self) -> Option<bool> {
        if self.record.about.remote.is_some() {
            return None;
        }
        self.state_store.is_alive(&self.record.about.owner)
    }

    /// The end of a line which says that something was asked for.
    pub fn note_on_delay(&self) -> &'static str {
        match self.is_kept() {
            Some(false) => "; no `certwheel run` is running for it, so the next one will do it",
            Some(true) | None => "",
        }
    }

    pub fn not_running(&self) -> Problem {
        if self.record.about.generation.is_some() {
            return Problem::new(
                format!(
                    "{} has not reported on {} yet",
                    self.record.about.owner_title(),
                    quote(self.name())
                ),
                "check that it is running",
            );
        }
        Problem::new(
            format!("no `certwheel run` is running for {}", quote(self.name())),
            "start it, or run it with --once",
        )
    }

    /// The record as it is now.
    pub async fn reread(&self) -> Result<Record, Problem> {
        Ok(self.state_store.record(&self.id).await?.0)
    }
}

pub fn not_here(lack: &str, state_store: &StateStore) -> Problem {
    Problem::new(
        format!("there {lack} in {}", state_store.name()),
        "give the --state or --config that `certwheel run` uses, as the same user; or --ca-secret; or for the controller -n or -A",
    )
}
