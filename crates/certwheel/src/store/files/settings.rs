//! The keys of store `files`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::pki::Fingerprint;
use certwheel_core::spec::Place;
use certwheel_core::text::quote;

use super::{Folder, InFolder, PRIVATE};
use crate::engine::Store;
use crate::os::command::Paths;
use crate::os::files::{SETGID, resolve};
use crate::os::users::Owner;
use crate::settings::{Environment, Fields, Kind, Needs, Output, Setting, StoreSettings};
use crate::store::{FileNames, formats};

pub const KIND: Kind<dyn StoreSettings> = Kind::new("files", read);

fn read(setting: Setting<'_>) -> Option<Arc<dyn StoreSettings>> {
    let fields: Fields<'_> = setting.fields(&["dir", "owner", "mode", "fileNames", "formats"]);
    let owner: Option<Owner> = fields.get("owner").and_then(Setting::parse);
    let mode: Option<u32> = fields.get("mode").and_then(|mode| mode.with(parse_mode));
    let folder = Folder {
        owner: owner.unwrap_or_default(),
        mode: mode.unwrap_or(PRIVATE),
        contents: formats::contents(&fields),
        path: fields.require("dir", "tls")?.path()?,
        set: None,
        renewal_request: None,
    };
    // Once a set has had neighbours, its hidden names stay as they are.
    let apart: Folder = folder.apart();
    let has_been_apart: bool = apart.layout().generation().is_some();
    Some(Arc::new(if has_been_apart { apart } else { folder }))
}

impl StoreSettings for Folder {
    fn needs(&self) -> Needs {
        let mut needs: Needs = self.contents.needs();
        let names: Vec<String> = self.contents.files().map(|(name, _)| name.into()).collect();
        needs.writes.push(Output::Folder(self.path.clone(), names));
        needs.reads.extend(self.renewal_request.clone());
        needs
    }

    fn build(self: Arc<Self>, environment: Environment<'_>) -> Box<dyn Store> {
        let state: Option<&Path> = environment.state_folder.as_deref().ok();
        let folder: Arc<Self> = match state.and_then(|state| self.rightful_owner(state)) {
            Some(owner) => Arc::new(Self {
                owner,
                ..Self::clone(&self)
            }),
            None => self,
        };
        Box::new(InFolder(folder, environment.cluster.clone()))
    }

    fn place(&self) -> Place {
        let names: &FileNames = &self.contents.names;
        Place::Files {
            dir: resolve(&self.path).to_string_lossy().into(),
            cert: names.cert.to_string(),
            ca: names.ca.to_string(),
            key: Some(names.key.to_string()),
        }
    }

    fn identity(&self, machine: &[u8]) -> (String, Fingerprint) {
        let path: PathBuf = resolve(&self.path);
        let label: String = path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into();
        let whole: Vec<u8> = [machine, path.as_os_str().as_encoded_bytes()].concat();
        match &self.set {
            Some(set) => (label, Fingerprint::of_parts([&whole, set.as_bytes()])),
            None => (label, Fingerprint::of(&whole)),
        }
    }

    /// The set that was there alone keeps its place, and with it its record.
    fn beside_others(&self) -> Option<Arc<dyn StoreSettings>> {
        let is_there: bool = self
            .layout()
            .data()
            .join(&*self.contents.names.cert)
            .exists();
        (!is_there).then(|| Arc::new(self.apart()) as Arc<dyn StoreSettings>)
    }

    fn paths(&self) -> Option<Paths> {
        let names: &FileNames = &self.contents.names;
        Some(Paths {
            cert: self.path.join(&*names.cert),
            key: self.path.join(&*names.key),
            ca: Some(self.path.join(&*names.ca)),
            password: None,
        })
    }
}

impl Folder {
    fn apart(&self) -> Self {
        Self {
            set: Some(Fingerprint::of(self.contents.names.cert.as_bytes()).short()),
            ..self.clone()
        }
    }

    /// One `sudo certwheel run` must not take the key from the user whose state and folder these are.
    fn rightful_owner(&self, state: &Path) -> Option<Owner> {
        if self.owner != Owner::default() || !rustix::process::geteuid().is_root() {
            return None;
        }
        let of_state = state.metadata().ok()?;
        let of_folder = self.path.metadata().ok()?;
        let is_theirs: bool = of_state.uid() != 0 && of_folder.uid() == of_state.uid();
        is_theirs.then(|| Owner {
            user: Some(of_state.uid()),
            group: (of_folder.mode() & SETGID == 0).then_some(of_state.gid()),
        })
    }
}

pub fn parse_mode(text: &str) -> Result<u32, Problem> {
    let digits = text.trim().trim_start_matches("0o");
    // This also refuses the decimal modes of Kubernetes manifests, such as 420, if they let others write.
    let is_sound = |mode: &u32| {
        *mode <= 0o777
            && mode & 0o400 != 0
            && mode & 0o002 == 0
            && (mode & 0o020 == 0 || mode & 0o040 != 0)
    };
    let mode = u32::from_str_radix(digits, 8).ok().filter(is_sound);
    mode.ok_or_else(|| {
        Problem::new(
            format!("{} is not a mode for a key", quote(text)),
            "write it in octal, such as 0600 or 0640: its owner must read it, and others must not write it",
        )
    })
}
