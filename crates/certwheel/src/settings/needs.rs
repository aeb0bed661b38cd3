//! What a kind needs. Watches, RBAC, conflicts, the record's place and a tenant's limits follow
//! from it.

use std::path::PathBuf;

use crate::cluster::secret::Metadata;
use crate::cluster::{Object, Right};

#[derive(Debug, Default, PartialEq)]
pub struct Needs {
    /// Files that someone else writes. They are watched.
    pub reads: Vec<PathBuf>,
    /// No two certificates may write the same.
    pub writes: Vec<Output>,
    /// All that it may do in a cluster. The objects with `watch` are watched.
    pub rights: Vec<Right>,
    /// Secrets and ConfigMaps whose pods are touched after a change.
    pub mounted: Vec<Object>,
    /// It runs commands, or sends signals.
    pub runs_here: bool,
    /// Names the server that a source calls.
    pub server: Option<String>,
}

#[derive(Debug, PartialEq)]
pub enum Output {
    /// With the names of its files.
    Folder(PathBuf, Vec<String>),
    File(PathBuf),
    Object(Object),
}

impl Needs {
    pub fn reading(reads: Vec<PathBuf>) -> Self {
        Self {
            reads,
            ..Self::default()
        }
    }

    pub fn rights(rights: Vec<Right>) -> Self {
        Self {
            rights,
            ..Self::default()
        }
    }

    pub fn running_here() -> Self {
        Self {
            runs_here: true,
            ..Self::default()
        }
    }

    pub fn server(name: impl Into<String>) -> Self {
        Self {
            server: Some(name.into()),
            ..Self::default()
        }
    }

    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        self.reads.extend(other.reads);
        self.writes.extend(other.writes);
        self.rights.extend(other.rights);
        self.mounted.extend(other.mounted);
        self.runs_here |= other.runs_here;
        self.server = self.server.or(other.server);
        self
    }

    pub fn uses_this_machine(&self) -> bool {
        let is_local = |output: &Output| output.object().is_none();
        self.runs_here || !self.reads.is_empty() || self.writes.iter().any(is_local)
    }
}

impl std::iter::Sum for Needs {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Self::and)
    }
}

impl Output {
    pub fn object(&self) -> Option<&Object> {
        match self {
            Self::Object(object) => Some(object),
            Self::Folder(..) | Self::File(_) => None,
        }
    }
}

/// Where a certificate's record is kept, and the built-in CA with it.
#[derive(Clone, Debug, PartialEq)]
pub enum Home {
    StateFolder,
    Secret(Box<(Object, Metadata)>),
}

impl Home {
    pub fn in_secret(secret: Object) -> Self {
        Self::Secret(Box::new((secret, Metadata::default())))
    }

    pub fn beside(secret: &Object) -> Self {
        Self::in_secret(Object {
            name: format!("{}-certwheel", secret.name),
            ..secret.clone()
        })
    }

    pub fn secret(&self) -> Option<&Object> {
        match self {
            Self::Secret(home) => Some(&home.0),
            Self::StateFolder => None,
        }
    }
}
