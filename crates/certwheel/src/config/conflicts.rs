//! Faults between settings that are each fine alone: two writers of one place.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use certwheel_core::Problem;

use crate::cluster::Object;
use crate::model::Description;
use crate::os::files::{resolve, shown};
use crate::settings::node::Place;
use crate::settings::{Output, StoreSettings, Supplied};

/// Who writes what, of the certificates that were checked so far.
#[derive(Default)]
struct Writers<'a> {
    /// The files of stores.
    stored: BTreeMap<PathBuf, &'a Description>,
    files: BTreeMap<PathBuf, &'a Description>,
    objects: BTreeMap<Object, &'a Description>,
    state_folder: Option<PathBuf>,
    state_secrets: BTreeSet<Object>,
}

/// Tells the stores that share a folder so, each to keep its set apart from the others.
pub fn separate_stores(certificates: &mut [(Place, Description)]) {
    let folder_of = |store: &Arc<dyn StoreSettings>| match store.needs().writes.first() {
        Some(Output::Folder(path, _)) => Some(resolve(path)),
        Some(Output::File(_) | Output::Object(_)) | None => None,
    };
    let mut by_folder: BTreeMap<PathBuf, Vec<&mut Arc<dyn StoreSettings>>> = BTreeMap::new();
    for store in certificates.iter_mut().flat_map(|(_, it)| &mut it.store) {
        if let Some(folder) = folder_of(store) {
            by_folder.entry(folder).or_default().push(store);
        }
    }
    for store in by_folder
        .into_values()
        .filter(|all| all.len() > 1)
        .flatten()
    {
        if let Some(apart) = store.beside_others() {
            *store = apart;
        }
    }
}

pub fn find(certificates: &[(Place, Description)], state: Option<&Path>) -> Vec<(Place, Problem)> {
    let homes = certificates
        .iter()
        .map(|(_, description)| description.home());
    let mut writers = Writers {
        state_folder: state.map(resolve),
        state_secrets: homes.filter_map(|home| home.secret().cloned()).collect(),
        ..Writers::default()
    };
    let mut faults: Vec<(Place, Problem)> = Vec::new();
    let mut note = |place: Place, name: &str, checked: Result<(), Problem>| {
        if let Err(problem) = checked {
            faults.push((place, problem.at(name)));
        }
    };
    for (place, description) in certificates {
        for output in description.needs_of_stores().writes {
            note(
                *place,
                &description.name,
                writers.add_store(description, output),
            );
        }
    }
    for (place, description) in certificates {
        for output in description.needs_of_trust().writes {
            note(
                *place,
                &description.name,
                writers.add_trust(description, output),
            );
        }
    }
    faults
}

impl<'a> Writers<'a> {
    fn add_store(&mut self, description: &'a Description, output: Output) -> Result<(), Problem> {
        match output {
            Output::Folder(path, names) => self.add_folder(description, &path, names),
            Output::File(path) => self.add_file(description, &path),
            Output::Object(secret) => self.add_secret(description, secret),
        }
    }

    fn add_trust(&mut self, description: &'a Description, output: Output) -> Result<(), Problem> {
        match output {
            Output::Folder(path, names) => self.add_folder(description, &path, names),
            Output::File(path) => self.add_file(description, &path),
            Output::Object(object) => match self.objects.insert(object.clone(), description) {
                Some(other) if !share_roots(description, other) => refuse(
                    format!(
                        "{object} is also a trust target of {}, which might drop a root that this one needs",
                        other.name
                    ),
                    "give each its own",
                ),
                _ => Ok(()),
            },
        }
    }

    fn add_folder(
        &mut self,
        description: &'a Description,
        folder: &Path,
        names: Vec<String>,
    ) -> Result<(), Problem> {
        let path: PathBuf = resolve(folder);
        let name: String = shown(folder);
        let is_written = |input: &PathBuf| {
            let input: PathBuf = beside_links(input);
            names.iter().any(|file| input == path.join(file))
        };
        let overwritten: Option<PathBuf> = description
            .source
            .needs()
            .reads
            .into_iter()
            .find(is_written);
        for file in &names {
            if let Some(other) = self.stored.insert(path.join(file), description) {
                return refuse(
                    format!(
                        "{name} is also a store of {}, and both write {file}",
                        other.name
                    ),
                    "give each its own folder, or its own `fileNames` for every file",
                );
            }
        }
        let holds_state: bool = self
            .state_folder
            .as_ref()
            .is_some_and(|it| it.starts_with(&path));
        if holds_state && description.needs_state_folder() {
            return refuse(
                format!("the state folder, which holds the CA's key, is inside {name}"),
                "choose another store, or another --state",
            );
        }
        if path.ancestors().any(|part| part.exists() && !part.is_dir()) {
            return refuse(
                format!("{name} cannot be a folder, since a file is in its way"),
                "move the file, or choose another folder",
            );
        }
        match overwritten {
            Some(input) => refuse(
                format!("its store would overwrite its source {}", shown(&input)),
                NEEDS_NO_STORE,
            ),
            None => Ok(()),
        }
    }

    fn add_file(&mut self, description: &'a Description, file: &Path) -> Result<(), Problem> {
        let path: PathBuf = beside_links(file);
        let name: String = shown(file);
        if let Some(other) = self.stored.get(&path) {
            return refuse(
                format!(
                    "the trust file {name} is written by the store of {}",
                    other.name
                ),
                "choose another path",
            );
        }
        let inputs: Vec<PathBuf> = description.source.needs().reads;
        if inputs.iter().any(|input| beside_links(input) == path) {
            return refuse(
                format!("the trust file {name} is also read by its source"),
                "choose another path",
            );
        }
        match self.files.insert(path, description) {
            Some(other) if !share_roots(description, other) => refuse(
                format!(
                    "{name} is also a trust file of {}, which might drop a root that this one needs",
                    other.name
                ),
                "give each its own file",
            ),
            _ => Ok(()),
        }
    }

    fn add_secret(&mut self, description: &'a Description, object: Object) -> Result<(), Problem> {
        if let Some(other) = self.objects.insert(object.clone(), description) {
            return refuse(
                format!("{object} is also a store of {}", other.name),
                "give each its own Secret",
            );
        }
        if self.state_secrets.contains(&object) {
            return refuse(
                format!("{object} would hold both a certificate and certwheel's state"),
                "keep the CA in a Secret of its own, which no pod mounts",
            );
        }
        match description.source.supplied() {
            Some(Supplied::Secret { secret, .. }) if secret == object => refuse(
                format!("its store would overwrite its source, {object}"),
                NEEDS_NO_STORE,
            ),
            _ => Ok(()),
        }
    }
}

const NEEDS_NO_STORE: &str = "store it elsewhere; a supplied pair needs no store";

fn refuse(cause: String, fix: &str) -> Result<(), Problem> {
    Err(Problem::new(cause, fix))
}

/// The roots of a CA with stages come and go for all its consumers at once, so they can share a target.
fn share_roots(one: &Description, other: &Description) -> bool {
    let is_of_hub = |it: &Description| it.source.name() == certwheel_core::fleet::SOURCE;
    let has_same_ca: bool = one.source.ca().is_some() && one.source.ca() == other.source.ca();
    has_same_ca || (is_of_hub(one) && is_of_hub(other))
}

/// Follows links in the folder but not the file, which in a store is itself a link.
fn beside_links(file: &Path) -> PathBuf {
    file.parent()
        .zip(file.file_name())
        .map_or_else(|| file.into(), |(folder, name)| resolve(folder).join(name))
}
