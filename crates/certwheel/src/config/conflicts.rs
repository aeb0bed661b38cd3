//! Faults between settings that are each fine alone: two writers of one place.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use certwheel_core::Problem;

use super::description::{Description, SourceKind};
use super::node::Place;
use crate::os::files::{resolve, shown};

pub fn find(certificates: &[(Place, Description)], state: Option<&Path>) -> Vec<(Place, Problem)> {
    let state: Option<PathBuf> = state.map(resolve);
    let mut faults: Vec<(Place, Problem)> = Vec::new();
    let mut folders: BTreeMap<PathBuf, &Description> = BTreeMap::new();
    let mut bundles: BTreeMap<PathBuf, &Description> = BTreeMap::new();
    for (place, description) in certificates {
        let mut refuse =
            |cause: String, fix: &str| faults.push((*place, Problem::new(cause, fix).at(&description.name)));
        for folder in description.folders() {
            let (path, name) = (resolve(&folder.path), shown(&folder.path));
            let is_written =
                |input: &&PathBuf| folder.contents.files().any(|(file, _)| beside_links(input) == path.join(file));
            if let Some(other) = folders.insert(path.clone(), description) {
                refuse(format!("{name} is also a store of {}", other.name), "give each its own folder");
            } else if state.as_ref().is_some_and(|state| state.starts_with(&path)) {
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
        let mut refuse =
            |cause: String, fix: &str| faults.push((*place, Problem::new(cause, fix).at(&description.name)));
        for file in description.trust_files() {
            let (path, name) = (beside_links(file), shown(file));
            let is_stored = |other: &&&Description| {
                other.folders().any(|folder| folder.contents.files().any(|(file, _)| path.ends_with(file)))
            };
            let is_built_in = |description: &Description| matches!(description.source, SourceKind::BuiltIn { .. });
            if let Some(other) = path.parent().and_then(|parent| folders.get(parent)).filter(is_stored) {
                refuse(
                    format!("the trust file {name} is written by the store of {}", other.name),
                    "choose another path",
                );
            } else if description.inputs().into_iter().any(|input| beside_links(input) == path) {
                refuse(format!("the trust file {name} is also read by its source"), "choose another path");
            } else if let Some(other) =
                bundles.insert(path, description).filter(|other| !is_built_in(other) || !is_built_in(description))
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
    faults
}

/// Follows links in the folder but not the file, which in a store is itself a link.
fn beside_links(file: &Path) -> PathBuf {
    file.parent().zip(file.file_name()).map_or_else(|| file.into(), |(folder, name)| resolve(folder).join(name))
}
