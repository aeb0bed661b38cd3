//! A pod's annotations, checked. Admission, signing and the sidecar all read them here.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::grant::Holder;
use certwheel_core::pki::{KeyType, Name};
use certwheel_core::spec::{
    self, DEFAULT_VERIFY_TIMEOUT, Endpoint, Hello, Proof, RootsProof, Starttls,
};
use certwheel_core::text::{one_of, quote};
use certwheel_core::time::{SECOND, SignedDuration, parse_at_least, parse_duration};

use super::combinations::{check_conflicts, check_needs, check_without_verify};
use super::parse::{
    parse_absolute, parse_call, parse_command, parse_mount_path, parse_owner, parse_ports,
    parse_secret_key, parse_switch, words,
};
use super::{DEFAULT_AUTHORITY, INJECTED, autocert, folders};
use crate::cluster::secret::RENEW;
use crate::cluster::{Meta, parse_name};
use crate::os::command::{DEFAULT_TIMEOUT, Program};
use crate::os::signal::Signal;
use crate::os::users::Owner;
use crate::reload::signal::{Signaller, Target};
use crate::settings::common::Command;
use crate::settings::{ReloadSettings, VerifySettings};
use crate::store::files::parse_mode;
use crate::store::{Contents, Password, Pkcs12, parse_alias};
use crate::{reload, verify};

pub type Annotations = BTreeMap<String, String>;

pub(super) const PREFIX: &str = "certwheel.dev/";
pub(super) const KEYS: [&str; 33] = [
    "names",
    "trust-only",
    "authority",
    "common-name",
    "lifetime",
    "key-type",
    "mount-path",
    "owner",
    "mode",
    "formats",
    "keystore-password-secret",
    "keystore-alias",
    "keystore-legacy",
    "container",
    "preflight",
    "reload-process",
    "reload-pid-file",
    "reload-signal",
    "reload-exec",
    "reload-http",
    "hooks-configmap",
    "hooks-volume",
    "share-process-namespace",
    "verify-port",
    "verify-starttls",
    "verify-proxy-protocol",
    "verify-check-roots",
    "verify-exec",
    "verify-timeout",
    "escalate",
    "min-proof",
    "min-roots-proof",
    "once",
];
pub const MIN_ROOTS_PROOF: &str = "certwheel.dev/min-roots-proof";
/// No annotation: it is set for a pod that asked autocert.
pub(super) const LAYOUT: &str = "layout";
const MAX_NAMES: usize = 100;

pub struct Settings {
    /// By their key without the prefix.
    pub given: Annotations,
    pub authority: String,
    pub lifetime: Option<SignedDuration>,
    pub key_type: KeyType,
    pub mount_path: PathBuf,
    pub owner: Owner,
    pub mode: u32,
    pub contents: Contents,
    /// A Secret and the key in it.
    pub password: Option<(String, String)>,
    pub preflight: Option<Command>,
    pub reloads: Vec<Arc<dyn ReloadSettings>>,
    /// What one of the reloads sends.
    signal: Option<Signal>,
    pub shares_processes: Option<bool>,
    pub verify: Vec<Arc<dyn VerifySettings>>,
    pub verify_timeout: SignedDuration,
    /// The pod may be evicted.
    pub escalates: bool,
    pub min_proof: Proof,
    pub min_roots_proof: RootsProof,
    pub is_once: bool,
}

impl Settings {
    /// `None` if the pod asks for nothing.
    pub fn of_pod(pod: &Meta, honours_autocert: bool) -> Result<Option<Self>, Problem> {
        let all: &Annotations = &pod.annotations;
        let is_autocerts = all
            .get(autocert::STATUS)
            .is_some_and(|status| status == "injected")
            && !all.contains_key(INJECTED);
        if is_autocerts && !all.contains_key(&format!("{PREFIX}names")) {
            return Ok(None);
        }
        let mut given = if honours_autocert && !is_autocerts {
            autocert::translate(all)?
        } else {
            Annotations::new()
        };
        for (key, value) in all
            .iter()
            .filter(|(key, _)| *key != RENEW)
            .filter_map(|(key, value)| Some((key.strip_prefix(PREFIX)?, value)))
        {
            if KEYS.contains(&key) {
                given.insert(key.into(), value.trim().into());
            } else {
                let nearest = KEYS
                    .iter()
                    .min_by_key(|known| strsim::damerau_levenshtein(known, &key.to_lowercase()));
                let fix = format!(
                    "use {PREFIX}{}, or see docs/reference/pods.md for all",
                    nearest.unwrap_or(&KEYS[0])
                );
                return Err(Problem::new(
                    format!(
                        "the annotation {} is not known",
                        quote(&format!("{PREFIX}{key}"))
                    ),
                    fix,
                ));
            }
        }
        if given.is_empty() {
            Ok(None)
        } else {
            Self::read(given).map(Some)
        }
    }

    /// Whether all that it asks for is a restart when a Secret that it mounts is not reloaded.
    pub fn is_only_escalation(pod: &Meta) -> bool {
        let is_other = |(key, value): (&String, &String)| match key.strip_prefix(PREFIX) {
            Some("escalate") => value.trim() != "restart",
            Some(_) => key != RENEW,
            None => key.starts_with(autocert::PREFIX),
        };
        !pod.annotations.iter().any(is_other)
    }

    pub fn read(given: Annotations) -> Result<Self, Problem> {
        let read = Reader(&given);
        let is_trust_only: bool = read.get("trust-only", parse_switch)?.unwrap_or_default();
        check_needs(&given, is_trust_only)?;
        let is_once = read.get("once", parse_switch)?.unwrap_or_default();
        check_conflicts(&given, is_once, is_trust_only)?;
        read.get("hooks-configmap", parse_name)?;
        let password = read.get("keystore-password-secret", parse_secret_key)?;
        let verify: Vec<Arc<dyn VerifySettings>> = read.verify()?;
        let min_roots_proof: RootsProof = read
            .get("min-roots-proof", RootsProof::parse_minimum)?
            .unwrap_or_default();
        let escalates: bool = read
            .get("escalate", |text| one_of(text, &[("restart", true)]))?
            .unwrap_or_default();
        if verify.is_empty() {
            check_without_verify(escalates, min_roots_proof)?;
        }
        Ok(Self {
            authority: read
                .get("authority", parse_name)?
                .unwrap_or_else(|| DEFAULT_AUTHORITY.into()),
            lifetime: read.get("lifetime", parse_duration)?,
            key_type: read.get("key-type", str::parse)?.unwrap_or_default(),
            mount_path: read
                .get("mount-path", parse_mount_path)?
                .unwrap_or_else(|| "/var/run/certwheel".into()),
            owner: read.get("owner", parse_owner)?.unwrap_or_default(),
            mode: read.get("mode", parse_mode)?.unwrap_or(0o644),
            contents: read.contents(password.is_some(), is_trust_only)?,
            preflight: read.command("preflight")?,
            reloads: read.reloads()?,
            signal: read.signaller()?.map(|signaller| signaller.signal),
            shares_processes: read.get("share-process-namespace", parse_switch)?,
            verify,
            verify_timeout: read
                .get("verify-timeout", |text| parse_at_least(text, SECOND / 10))?
                .unwrap_or(DEFAULT_VERIFY_TIMEOUT),
            escalates,
            min_roots_proof,
            min_proof: read.get("min-proof", Proof::parse)?.unwrap_or_default(),
            password,
            is_once,
            given,
        })
    }

    /// The names and the common name, for this holder.
    pub fn names(&self, holder: &Holder<'_>) -> Result<(Vec<Name>, Option<Name>), Problem> {
        let parse = |text: &str| -> Result<Name, Problem> {
            let no_address = || {
                Problem::new(
                    "{podIP} has no value for a pod on the host's network",
                    "leave it out",
                )
            };
            let name = holder.expand(text).ok_or_else(no_address)?;
            let unknown = || {
                Problem::new(
                    format!("{} has an unknown placeholder", quote(text)),
                    "use {pod}, {namespace}, {podIP}, {serviceAccount} or {clusterDomain}",
                )
            };
            if name.contains('{') {
                Err(unknown())
            } else {
                name.parse()
            }
        };
        let list = |text: &str| {
            let mut names: Vec<Name> = Vec::new();
            for name in words(text).take(MAX_NAMES + 1).map(parse) {
                let name: Name = name?;
                if !names.contains(&name) {
                    names.push(name);
                }
            }
            let refusal = || {
                Problem::new(
                    "it lists no name, or more than 100",
                    "give 1 to 100, with commas between them",
                )
            };
            (1..=MAX_NAMES)
                .contains(&words(text).count())
                .then_some(names)
                .ok_or_else(refusal)
        };
        let read = Reader(&self.given);
        Ok((
            read.get("names", list)?.unwrap_or_default(),
            read.get("common-name", parse)?,
        ))
    }

    pub fn has_hooks(&self) -> bool {
        self.given.contains_key("hooks-configmap") || self.given.contains_key("hooks-volume")
    }

    pub fn signals(&self) -> bool {
        self.signal.is_some()
    }

    pub fn runs_commands(&self) -> bool {
        self.has_hooks()
            || self.preflight.is_some()
            || self.given.contains_key("reload-exec")
            || self.given.contains_key("verify-exec")
    }

    pub fn stops_to_reload(&self) -> bool {
        self.signal.is_some_and(Signal::is_stop)
    }
}

pub(super) fn refusal(key: &str, cause: &str, fix: &str) -> Problem {
    Problem::new(cause, fix).at(format!("{PREFIX}{key}"))
}

struct Reader<'a>(&'a Annotations);

impl Reader<'_> {
    fn get<T>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, Problem>,
    ) -> Result<Option<T>, Problem> {
        let checked = |text: &String| match text.as_str() {
            text if text.is_empty() || text.contains('\0') => {
                Err(Problem::new("it is empty, or holds a NUL", "give a value"))
            }
            text => parse(text),
        };
        self.0
            .get(key)
            .map(checked)
            .transpose()
            .map_err(|Problem { cause, fix, .. }| refusal(key, &cause, &fix))
    }

    fn contents(&self, has_password: bool, is_trust_only: bool) -> Result<Contents, Problem> {
        let is_pkcs12 = |word: &str| one_of(word, &[("combined", false), ("pkcs12", true)]);
        let formats: Vec<bool> = self
            .get("formats", |text| words(text).map(is_pkcs12).collect())?
            .unwrap_or_default();
        if is_trust_only && formats.contains(&false) {
            return Err(refusal(
                "formats",
                "`combined` needs a certificate",
                "leave it out",
            ));
        }
        let password = if has_password {
            Password::File(Path::new(folders::GIVEN).join("password"))
        } else {
            Password::Default
        };
        let pkcs12 = Pkcs12 {
            password,
            alias: self.get("keystore-alias", parse_alias)?,
            is_legacy: self.get("keystore-legacy", parse_switch)? == Some(true),
        };
        Ok(Contents {
            is_trust_only,
            names: self
                .0
                .get(LAYOUT)
                .map(|_| autocert::file_names())
                .unwrap_or_default(),
            combined: formats.contains(&false),
            pkcs12: formats.contains(&true).then_some(pkcs12),
            ..Contents::default()
        })
    }

    fn verify(&self) -> Result<Vec<Arc<dyn VerifySettings>>, Problem> {
        let hello = Hello {
            server_name: None,
            starttls: self.get("verify-starttls", Starttls::parse)?,
            proxy_protocol: self
                .get("verify-proxy-protocol", parse_switch)?
                .unwrap_or_default(),
            skips_roots: self.get("verify-check-roots", parse_switch)? == Some(false),
        };
        let mut all: Vec<Arc<dyn VerifySettings>> = Vec::new();
        for port in self.get("verify-port", parse_ports)?.unwrap_or_default() {
            all.push(Arc::new(spec::Target::Address(Endpoint {
                host: "127.0.0.1".into(),
                port,
                hello: hello.clone(),
            })));
        }
        if let Some(command) = self.command("verify-exec")? {
            all.push(Arc::new(verify::exec::Settings(command)));
        }
        Ok(all)
    }

    fn reloads(&self) -> Result<Vec<Arc<dyn ReloadSettings>>, Problem> {
        let mut all: Vec<Arc<dyn ReloadSettings>> = Vec::new();
        if let Some(signaller) = self.signaller()? {
            all.push(Arc::new(signaller));
        }
        if let Some(command) = self.command("reload-exec")? {
            all.push(Arc::new(reload::exec::Settings(command)));
        }
        if let Some(call) = self.get("reload-http", parse_call)? {
            all.push(Arc::new(call));
        }
        Ok(all)
    }

    fn signaller(&self) -> Result<Option<Signaller>, Problem> {
        let signal: Signal = self
            .get("reload-signal", str::parse)?
            .unwrap_or(Signal::HUP);
        let by_name = self.get("reload-process", |name| Ok(Target::Process(name.into())))?;
        let by_file = self
            .get("reload-pid-file", parse_absolute)?
            .map(Target::PidFileInPod);
        Ok(by_name
            .or(by_file)
            .map(|target| Signaller { signal, target }))
    }

    fn command(&self, key: &str) -> Result<Option<Command>, Problem> {
        let program: Option<Program> = self.get(key, parse_command)?;
        Ok(program.map(|program| Command {
            program,
            timeout: DEFAULT_TIMEOUT,
        }))
    }
}
