//! Faults between settings that are each fine alone: two writers of one place.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use certwheel_core::Problem;

use super::description::{Description, Home, SourceKind, StoreKind, TrustKind};
use super::node::Place;
use crate::cluster::Object;
use crate::os::files::{resolve, shown};

pub fn find(certificates: &[(Place, Description)], state: Option<&Path>) -> Vec<(Place, Problem)> {
    let state: Option<PathBuf> = state.map(resolve);
    let mut faults: Vec<(Place, Problem)> = Vec::new();
    let mut folders: BTreeMap<PathBuf, &Description> = BTreeMap::new();
    let mut bundles: BTreeMap<PathBuf, &Description> = BTreeMap::new();
    for (place, description) in certificates {
        let mut refuse = |cause: String, fix: &str| {
            faults.push((*place, Problem::new(cause, fix).at(&description.name)))
        };
        for folder in description.folders() {
            let (path, name) = (resolve(&folder.path), shown(&folder.path));
            let is_written = |input: &&PathBuf| {
                folder
                    .contents
                    .files()
                    .any(|(file, _)| beside_links(input) == path.join(file))
            };
            if let Some(other) = folders.insert(path.clone(), description) {
                refuse(
                    format!("{name} is also a store of {}", other.name),
                    "give each its own folder",
                );
            } else if state
                .as_ref()
                .is_some_and(|state| state.starts_with(&path) && description.needs_state_folder())
            {
                refuse(
                    format!("the state folder, which holds the CA's key, is inside {name}"),
                    "choose another store, or another --state",
                );
            } else if path.ancestors().any(|part| part.exists() && !part.is_dir()) {
                refuse(
                    format!("{name} cannot be a folder, since a file is in its way"),
                    "move the file, or choose another folder",
                );
            } else if let Some(input) = description.inputs().into_iter().find(is_written) {
                refuse(
                    format!("its store would overwrite its source {}", shown(input)),
                    "store it elsewhere; a supplied pair needs no store",
                );
            }
        }
    }
    for (place, description) in certificates {
        let mut refuse = |cause: String, fix: &str| {
            faults.push((*place, Problem::new(cause, fix).at(&description.name)))
        };
        for file in description.trust_files() {
            let (path, name) = (beside_links(file), shown(file));
            let is_stored = |other: &&&Description| {
                other.folders().any(|folder| {
                    folder
                        .contents
                        .files()
                        .any(|(file, _)| path.ends_with(file))
                })
            };

            if let Some(other) = path
                .parent()
                .and_then(|parent| folders.get(parent))
                .filter(is_stored)
            {
                refuse(
                    format!(
                        "the trust file {name} is written by the store of {}",
                        other.name
                    ),
                    "choose another path",
                );
            } else if description
                .inputs()
                .into_iter()
                .any(|input| beside_links(input) == path)
            {
                refuse(
                    format!("the trust file {name} is also read by its source"),
                    "choose another path",
                );
            } else if let Some(other) = bundles
                .insert(path, description)
                .filter(|other| !is_built_in(other) || !is_built_in(description))
            {
                refuse(
                    format!(
                        "{name} is also a trust file of {}, which might drop a root that this one needs",
                        other.name
                    ),
                    "give each its own file",
                );
            }
        }
    }
    faults.extend(in_cluster(certificates));
    faults
}

fn in_cluster(certificates: &[(Place, Description)]) -> Vec<(Place, Problem)> {
    let homes = certificates.iter().filter_map(|(_, description)| {
        if let Home::Secret(home) = description.home() {
            Some(home.0)
        } else {
            None
        }
    });
    let homes: BTreeSet<Object> = homes.collect();
    let (mut faults, mut writers): (Vec<(Place, Problem)>, BTreeMap<&Object, &Description>) =
        Default::default();
    for (place, description) in certificates {
        let mut refuse = |cause: String, fix: &str| {
            faults.push((*place, Problem::new(cause, fix).at(&description.name)))
        };
        for object in description.store.iter().filter_map(StoreKind::secret) {
            if let Some(other) = writers.insert(object, description) {
                refuse(
                    format!("{object} is also a store of {}", other.name),
                    "give each its own Secret",
                );
            } else if homes.contains(object) {
                refuse(
                    format!("{object} would hold both a certificate and certwheel's state"),
                    "keep the CA in a Secret of its own, which no pod mounts",
                );
            } else if matches!(&description.source, SourceKind::Secret { secret, .. } if secret == object)
            {
                refuse(
                    format!("its store would overwrite its source, {object}"),
                    "store it elsewhere; a supplied pair needs no store",
                );
            }
        }
        for kind in &description.trust {
            let (TrustKind::CaBundle { object, .. } | TrustKind::ConfigMap { object, .. }) = kind
            else {
                continue;
            };
            if let Some(other) = writers
                .insert(object, description)
                .filter(|other| !is_built_in(other) || !is_built_in(description))
            {
                refuse(
                    format!(
                        "{object} is also a trust target of {}, which might drop a root that this one needs",
                        other.name
                    ),
                    "give each its own",
                );
            }
        }
    }
    faults
}

/// Its roots come and go for all its consumers at once, so they can share a trust target.
fn is_built_in(description: &Description) -> bool {
    matches!(description.source, SourceKind::BuiltIn { .. })
}

/// Follows links in the folder but not the file, which in a store is itself a link.
fn beside_links(file: &Path) -> PathBuf {
    file.parent()
        .zip(file.file_name())
        .map_or_else(|| file.into(), |(folder, name)| resolve(folder).join(name))
}
