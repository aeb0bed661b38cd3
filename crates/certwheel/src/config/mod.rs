//! From a config file, or from flags, to checked descriptions of certificates.

mod certificate;
mod conflicts;
mod schema;

#[cfg(test)]
mod tests;

mod yaml;

use std::fmt;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::pki::Fingerprint;

pub use self::schema::json_schema;
use crate::cluster::Cluster;
use crate::issuer::{self, ca::built_in};
use crate::model::{CertificateBuilder, Description, Origin};
use crate::os::files::{self, problem, shown};
use crate::report::notify::Notifier;
use crate::settings::node::{self, Node, Place};
use crate::settings::{Fields, Home, Reader, Setting, SourceSettings};
use crate::state::is_joined;
use crate::supplier;

const VERSION: &str = "1";
const MAX_BYTES: usize = 4 << 20;
const MAX_CERTIFICATES: usize = 10_000;
const MAX_SHOWN_FAULTS: usize = 100;

pub struct Config {
    pub origin: Origin,
    pub certificates: Vec<Description>,
    /// For all of them.
    pub notify: Vec<Arc<Notifier>>,
    /// What signs for a hub.
    pub source: Option<Arc<dyn SourceSettings>>,
}

/// What a file has to describe.
#[derive(Clone, Copy, PartialEq)]
pub enum Demand {
    Certificates,
    /// It has a `source` in their place.
    Hub,
    /// Whichever its keys show.
    CertificatesOrHub,
    /// The controller's file has only `notify`.
    Nothing,
}

/// What a config's defaults come from, and what it must not collide with.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub cluster: &'a Arc<Cluster>,
    pub state: Option<&'a Path>,
}

impl<'a> Surroundings<'a> {
    pub fn of(builder: &'a CertificateBuilder) -> Self {
        Self {
            cluster: &builder.cluster,
            state: builder.state.as_deref().ok(),
        }
    }
}

/// Everything that is wrong with a config, each problem naming its place.
#[derive(Debug)]
pub struct Faults(pub Vec<Problem>);

impl Faults {
    /// For a config that a running process has read again.
    pub fn log_refusal(&self) {
        for Problem { cause, fix, .. } in self.0.iter().take(20) {
            tracing::warn!(event = "config-refused", %fix, "the config stays as it was: {cause}");
        }
    }
}

impl Config {
    pub fn load(path: &Path, around: Surroundings<'_>, demand: Demand) -> Result<Self, Faults> {
        Self::parse(&Self::read_text(path)?, path, around, demand)
    }

    pub fn empty(owner: &str) -> Self {
        Self {
            origin: Origin::of(owner, Fingerprint::of(b"")),
            certificates: Vec::new(),
            notify: Vec::new(),
            source: None,
        }
    }

    pub fn source_of_hub(&self) -> Arc<dyn SourceSettings> {
        let built_in = || -> Arc<dyn SourceSettings> { Arc::new(built_in::Settings::default()) };
        self.source.clone().unwrap_or_else(built_in)
    }

    /// Its own, and those of each certificate.
    pub fn notifiers(&self) -> impl Iterator<Item = &Arc<Notifier>> {
        let of_certificates = self.certificates.iter().flat_map(|it| &it.notify);
        self.notify.iter().chain(of_certificates)
    }

    pub fn read_text(path: &Path) -> Result<String, Problem> {
        let bytes = File::open(path)
            .and_then(|file| files::read_up_to(file, MAX_BYTES))
            .map_err(|error| problem("read", path, &error))?;
        if bytes.len() > MAX_BYTES {
            return Err(Problem::new(
                "it is larger than the limit of 4 MiB",
                "split it into several configs",
            )
            .at(shown(path)));
        }
        Ok(certwheel_core::text::decode(&bytes))
    }

    pub fn parse(
        text: &str,
        path: &Path,
        around: Surroundings<'_>,
        demand: Demand,
    ) -> Result<Self, Faults> {
        // Only the folder is resolved: in a ConfigMap volume the file is a link that keeps changing.
        let absolute = std::path::absolute(path).map_err(|error| problem("find", path, &error))?;
        let folder = files::resolve(absolute.parent().unwrap_or(&absolute));
        let owner = shown(&folder.join(absolute.file_name().unwrap_or_default()));
        // Text that was copied from a web page has no-break spaces in place of plain ones.
        let root = yaml::parse(&text.replace('\u{a0}', " "))
            .map_err(|fault| Faults::at(&shown(path), vec![fault]))?;
        let mut config = Self::read(&root, owner, &folder, around, demand)
            .map_err(|faults| Faults::at(&shown(path), faults))?;
        config.origin.version = Fingerprint::of(text.as_bytes());
        Ok(config)
    }

    /// `certificates` is what stands under that key in a file. The caller names the owner.
    pub fn from_flags(certificates: Node, around: Surroundings<'_>) -> Result<Self, Faults> {
        let folder = std::env::current_dir()
            .map_err(|error| problem("use", Path::new("the working folder"), &error))?;
        let root = Node::map(
            "run",
            [
                ("version", Some(Node::text("run", VERSION))),
                ("certificates", Some(certificates)),
            ],
        );
        Self::read(&root, String::new(), &folder, around, Demand::Certificates)
            .map_err(|faults| Faults::at("", faults))
    }

    fn read(
        root: &Node,
        owner: String,
        folder: &Path,
        around: Surroundings<'_>,
        demand: Demand,
    ) -> Result<Self, Vec<(Place, Problem)>> {
        let reader = Reader::new(folder, around.cluster);
        let fields: Fields<'_> =
            reader
                .root(root)
                .fields(&["version", "certificates", "notify", "source"]);
        let has_only_source: bool =
            fields.get("source").is_some() && fields.get("certificates").is_none();
        let demand: Demand = match demand {
            Demand::CertificatesOrHub | Demand::Nothing if has_only_source => Demand::Hub,
            demand => demand,
        };
        let is_joined: bool = around.state.is_some_and(is_joined);
        let mut certificates = read_certificates(&fields, demand, is_joined);
        conflicts::separate_stores(&mut certificates);
        let source = fields
            .get("source")
            .and_then(|it| source_of_hub(it, demand));
        let notify: Vec<Arc<Notifier>> = certificate::notifiers(&fields);
        let mut faults = reader.into_faults();
        faults.extend(conflicts::find(&certificates, around.state));
        if !faults.is_empty() {
            return Err(faults);
        }
        Ok(Self {
            notify,
            source,
            origin: Origin {
                owner,
                version: Fingerprint::of(b""),
                folder: folder.into(),
            },
            certificates: certificates
                .into_iter()
                .map(|(_, description)| description)
                .collect(),
        })
    }
}

fn source_of_hub(setting: Setting<'_>, demand: Demand) -> Option<Arc<dyn SourceSettings>> {
    if demand != Demand::Hub {
        return setting.refuse(
            "only `certwheel serve` takes a source at the top",
            "move it under each certificate",
        );
    }
    let source = issuer::staged::read(setting, &[issuer::KINDS, supplier::KINDS].concat())?;
    if source.ca().is_none() {
        let cause: String = format!("`{}` cannot sign for a hub's hosts", source.name());
        return setting.refuse(cause, "name a CA or an issuer, such as `ca` or `vault`");
    }
    if source
        .built_in()
        .is_some_and(|home| home != Home::StateFolder)
    {
        return setting.refuse(
            "a hub keeps its CA in its state folder",
            "leave `secret` out, or have the controller be the hub",
        );
    }
    Some(source)
}

fn read_certificates(
    fields: &Fields<'_>,
    demand: Demand,
    is_joined: bool,
) -> Vec<(Place, Description)> {
    if let Some(version) = fields
        .require("version", VERSION)
        .filter(|version| version.text().is_some_and(|text| text != VERSION))
    {
        return version
            .refuse(
                "this certwheel reads only version 1",
                "write `version: 1`, or upgrade certwheel",
            )
            .unwrap_or_default();
    }
    if demand == Demand::Hub {
        let fix: &str = "move them to a config of their own, for `certwheel run`";
        let surplus: Option<Setting<'_>> = fields.get("certificates");
        surplus.and_then(|it| it.refuse::<()>("`certwheel serve` keeps no certificates", fix));
        return Vec::new();
    }
    if demand == Demand::Nothing && fields.get("certificates").is_none() {
        return Vec::new();
    }
    let Some(all) = fields.require(
        "certificates",
        "{web: {names: [localhost], store: [{files: {dir: tls}}]}}",
    ) else {
        return Vec::new();
    };
    match all.entries() {
        entries if entries.is_empty() && !all.is_list() => all
            .refuse(
                "it describes no certificate",
                "add one under a name of your choice",
            )
            .unwrap_or_default(),
        entries if entries.len() > MAX_CERTIFICATES => all
            .refuse(
                "it has more than the limit of 10,000",
                "split it into several configs",
            )
            .unwrap_or_default(),
        entries => entries
            .into_iter()
            .filter_map(|entry| Some((entry.place(), certificate::read(entry, is_joined)?)))
            .collect(),
    }
}

impl Faults {
    fn at(file: &str, mut faults: Vec<(Place, Problem)>) -> Self {
        faults.sort_by_key(|(place, _)| *place);
        faults.dedup();
        let placed = |(place, problem): (Place, Problem)| match place {
            Place::Line(line, column) => problem.at(format!("{file}:{line}:{column}")),
            Place::Flag(flag) => problem.at(flag),
            Place::Object => problem,
        };
        Self(faults.into_iter().map(placed).collect())
    }
}

impl From<Problem> for Faults {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for problem in self.0.iter().take(MAX_SHOWN_FAULTS) {
            writeln!(f, "error: {}\n  fix: {}", problem.cause, problem.fix)?;
        }
        match self.0.len().saturating_sub(MAX_SHOWN_FAULTS) {
            0 => Ok(()),
            more => writeln!(f, "and {more} more"),
        }
    }
}
