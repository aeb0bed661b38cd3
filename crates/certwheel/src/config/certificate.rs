//! The keys of one certificate.

use certwheel_core::authority::Policy;
use certwheel_core::pki::{MAX_NAMES, Name, Request, Subject, Usages};
use certwheel_core::schedule::Renewal;
use certwheel_core::spec::{DEFAULT_VERIFY_TIMEOUT, Proof, RootsProof};
use certwheel_core::time::{DAY, MINUTE, SECOND, SignedDuration, human};

use super::description::{Description, Home, SourceKind, StoreKind};
use super::reader::{Fields, Setting};
use super::{kinds, objects, verify};
use crate::cluster::Object;
use crate::os::files::shown;
use crate::os::hooks::Hooks;

const MAX_PER_STAGE: usize = 64;
const REQUEST_KEYS: [&str; 5] = ["names", "subject", "usages", "keyType", "lifetime"];
const OTHER_KEYS: [&str; 13] = [
    "renewAt",
    "renewBefore",
    "source",
    "trust",
    "store",
    "reload",
    "verify",
    "escalate",
    "hooks",
    "events",
    "verifyTimeout",
    "minProof",
    "minRootsProof",
];

pub fn read(setting: Setting<'_>) -> Option<Description> {
    let name = setting.key();
    if name.is_empty() || name.len() > 253 || certwheel_core::text::printable(name) != name {
        setting.refuse::<()>(
            "this is no usable name for a certificate",
            "use 1 to 253 bytes of plain text",
        );
    }
    let fields = setting.fields(&[&REQUEST_KEYS[..], &OTHER_KEYS].concat());
    let kubeconfig = kubeconfig(&fields);
    let source = fields.get("source").map_or(
        Some((
            SourceKind::BuiltIn {
                policy: Policy::default(),
                bridge: true,
                home: Home::StateFolder,
            },
            None,
        )),
        |source| kinds::source(source, kubeconfig),
    );
    let credential = if let Some((SourceKind::Csr(settings), _)) = &source {
        settings.credential.clone()
    } else {
        None
    };
    let request = match &source {
        Some((source, _)) if !source.signs() => {
            fields.forbid(
                &REQUEST_KEYS,
                &format!("source `{}` decides this itself", source.name()),
            );
            None
        }
        None if fields.get("names").is_none() => None,
        _ => request(&fields, credential.is_some()),
    };
    if let (Some((SourceKind::Csr(_), _)), Some(lifetime)) = (&source, fields.get("lifetime"))
        && request
            .as_ref()
            .is_some_and(|request| request.lifetime < MINUTE * 10)
    {
        lifetime.refuse::<()>(
            "Kubernetes takes no request for less than 10m",
            "use at least that",
        );
    }
    let renewal = renewal(&fields, request.as_ref());
    let trust = stage(&fields, "trust", kinds::trust);
    let store = match &credential {
        Some(credential) => {
            fields.forbid(
                &["trust", "verify", "escalate"],
                "a kubeconfig's certificate is tried with its API server instead",
            );
            vec![StoreKind::Kubeconfig(credential.clone())]
        }
        None if kubeconfig.is_some() && source.is_none() => Vec::new(),
        None => stage(&fields, "store", kinds::store),
    };
    let (reload, escalate) = (
        stage(&fields, "reload", kinds::reload),
        stage(&fields, "escalate", kinds::reload),
    );
    let supplied_in: Option<&Object> = match &source {
        Some((SourceKind::Secret { secret, .. }, _)) => Some(secret),
        _ => None,
    };
    let secret: Option<Object> = store
        .iter()
        .find_map(StoreKind::secret)
        .or(supplied_in)
        .cloned();
    let verify = stage(&fields, "verify", |it| verify::read(it, secret.as_ref()));
    let hooks = fields.get("hooks").and_then(hooks);
    let verify_timeout = fields
        .get("verifyTimeout")
        .and_then(|timeout| timeout.duration(SECOND / 10))
        .unwrap_or(DEFAULT_VERIFY_TIMEOUT);
    let min_proof = fields
        .get("minProof")
        .and_then(|proof| proof.one_of(&Proof::ALL.map(|proof| (proof.name(), proof))))
        .unwrap_or_default();
    let min_roots_proof: RootsProof = fields
        .get("minRootsProof")
        .and_then(|proof| proof.with(RootsProof::parse_minimum))
        .unwrap_or_default();
    if fields.items("verify").is_empty() {
        refuse_without_verify(&fields, min_roots_proof);
    }
    let (source, settle) = source?;
    let events = fields
        .get("events")
        .and_then(|events| objects::events(events, secret.as_ref(), credential.as_ref()));
    if source.is_supplied() {
        fields.forbid(
            &["renewAt", "renewBefore"],
            "certwheel does not renew a supplied pair",
        );
    }
    if fields.items("store").is_empty()
        && !matches!(source, SourceKind::Files(_) | SourceKind::Secret { .. })
    {
        fields
            .require("store", "[{files: {dir: tls}}]")?
            .refuse::<()>("it is empty", "add a store, as in `[{files: {dir: tls}}]`");
    }
    Some(Description {
        name: name.into(),
        request,
        renewal,
        source,
        settle,
        trust,
        store,
        reload,
        escalate,
        verify,
        hooks,
        events,
        verify_timeout,
        min_proof,
        min_roots_proof,
    })
}

fn refuse_without_verify(fields: &Fields<'_>, min_roots_proof: RootsProof) -> Option<()> {
    match min_roots_proof {
        RootsProof::Verified => fields.get("minRootsProof")?.refuse(
            "only a `verify` target can show that",
            "add `verify`, or ask for `restarted`",
        ),
        RootsProof::Restarted => None,
        _ if fields.items("escalate").is_empty() => None,
        _ => fields.get("escalate")?.refuse(
            "it runs only when `verify` finds an old certificate, or a restart is asked for",
            "add `verify` or `minRootsProof: restarted`, or move it to `reload`",
        ),
    }
}

fn stage<T>(fields: &Fields<'_>, key: &str, read: impl Fn(Setting<'_>) -> Option<T>) -> Vec<T> {
    let items = fields.items(key);
    if let Some(surplus) = items.get(MAX_PER_STAGE) {
        return surplus
            .refuse(
                format!("it has more than the limit of {MAX_PER_STAGE} entries"),
                "use fewer",
            )
            .unwrap_or_default();
    }
    items.into_iter().filter_map(read).collect()
}

/// The store `kubeconfig`, if it is the only one.
fn kubeconfig<'a>(fields: &Fields<'a>) -> Option<Setting<'a>> {
    let [only] = fields.items("store")[..] else {
        return None;
    };
    only.sole_entry().filter(|kind| kind.key() == "kubeconfig")
}

/// A kubeconfig keeps what it does not state, and takes the signer's lifetime.
fn request(fields: &Fields<'_>, is_kubeconfig: bool) -> Option<Request> {
    let listed = fields.items("names");
    let mut names: Vec<Name> = Vec::new();
    if listed.len() > MAX_NAMES {
        fields.get("names")?.refuse::<()>(
            "it has more than the limit of 1,000 names",
            "split it into several certificates",
        );
    } else if listed.is_empty() && fields.get("subject").is_none() && !is_kubeconfig {
        fields
            .require("names", "[web.example.test]")
            .and_then(|names| names.refuse::<()>("it is empty", "give a name, or a `subject`"));
    } else {
        for name in listed.into_iter().filter_map(Setting::parse) {
            names.extend((!names.contains(&name)).then_some(name));
        }
    }
    Some(Request {
        subject: fields
            .get("subject")
            .and_then(Setting::parse)
            .unwrap_or_else(|| Subject::for_names(if is_kubeconfig { &[] } else { &names })),
        names,
        usages: fields.get("usages").and_then(usages).unwrap_or(Usages {
            server: !is_kubeconfig,
            client: true,
        }),
        key_type: fields
            .get("keyType")
            .and_then(Setting::parse)
            .unwrap_or_default(),
        lifetime: fields
            .get("lifetime")
            .and_then(|lifetime| lifetime.duration(SECOND * 5))
            .unwrap_or(if is_kubeconfig {
                SignedDuration::ZERO
            } else {
                DAY
            }),
    })
}

fn usages(setting: Setting<'_>) -> Option<Usages> {
    if setting.items().is_empty() {
        return setting.refuse("it is empty", "give server, client or both");
    }
    let is_server: Vec<bool> = setting
        .items()
        .into_iter()
        .filter_map(|usage| usage.one_of(&[("server", true), ("client", false)]))
        .collect();
    Some(Usages {
        server: is_server.contains(&true),
        client: is_server.contains(&false),
    })
}

fn renewal(fields: &Fields<'_>, request: Option<&Request>) -> Renewal {
    let before = |setting: Setting<'_>| {
        let margin: SignedDuration = setting.duration(SECOND)?;
        match request.filter(|request| {
            !request.lifetime.is_zero() && !Renewal::Before(margin).fits(request.lifetime)
        }) {
            Some(request) => setting.refuse(
                format!(
                    "{} leaves too little of the {} lifetime",
                    human(margin),
                    human(request.lifetime)
                ),
                "use at most nine tenths of it",
            ),
            None => Some(Renewal::Before(margin)),
        }
    };
    match (fields.get("renewAt"), fields.get("renewBefore")) {
        (Some(_), Some(second)) => second.refuse("`renewAt` is given too", "keep one of them"),
        (Some(share), None) => share.with(Renewal::parse_share),
        (None, margin) => margin.and_then(before),
    }
    .unwrap_or_default()
}

fn hooks(setting: Setting<'_>) -> Option<Hooks> {
    match setting.path()? {
        path if path.is_dir() => Some(Hooks(path)),
        path => setting.refuse(
            format!("{} is not a folder", shown(&path)),
            "give the folder that holds the hook scripts",
        ),
    }
}
