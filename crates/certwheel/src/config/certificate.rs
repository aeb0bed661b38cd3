//! The keys of one certificate.

use std::sync::Arc;

use certwheel_core::fleet::parse_host_name;
use certwheel_core::pki::{MAX_NAMES, Name, Request, Subject, Usages};
use certwheel_core::schedule::Renewal;
use certwheel_core::spec::{Proof, RootsProof};
use certwheel_core::time::{DAY, SECOND, SignedDuration, human};

use crate::cluster::Object;
use crate::cluster::kubeconfig::Credential;
use crate::issuer::ca::built_in;
use crate::model::Description;
use crate::os::files::shown;
use crate::os::hooks::Hooks;
use crate::report::events;
use crate::report::notify::{self, Notifier};
use crate::settings::{
    Fields, Home, Output, Role, Setting, SourceSettings, StoreSettings, Supplied,
};
use crate::{issuer, reload, store, supplier, trust, verify};

const MAX_PER_STAGE: usize = 64;
/// With more, the leaf's file could be too large to read back.
const MAX_BYTES_OF_NAMES: usize = 512 << 10;
const REQUEST_KEYS: [&str; 5] = ["names", "subject", "usages", "keyType", "lifetime"];
const OTHER_KEYS: [&str; 18] = [
    "reuseKey",
    "renewAt",
    "renewBefore",
    "source",
    "trust",
    "store",
    "preflight",
    "reload",
    "verify",
    "escalate",
    "turns",
    "hooks",
    "events",
    "notify",
    "warnBefore",
    "verifyTimeout",
    "minProof",
    "minRootsProof",
];

/// In a state folder that `is_joined`, the default source is the hub.
pub fn read(setting: Setting<'_>, is_joined: bool) -> Option<Description> {
    let name: &str = setting.key();
    if name.is_empty() || name.len() > 253 || certwheel_core::text::printable(name) != name {
        setting.refuse::<()>(
            "this is no usable name for a certificate",
            "use 1 to 253 bytes of plain text",
        );
    }
    let fields: Fields<'_> = setting
        .as_certificate()
        .fields(&[&REQUEST_KEYS[..], &OTHER_KEYS].concat());
    let source: Option<Arc<dyn SourceSettings>> = match fields.get("source") {
        Some(source) => issuer::staged::read(source, &[issuer::KINDS, supplier::KINDS].concat()),
        None if is_joined => Some(Arc::new(issuer::hub::Settings)),
        None => Some(Arc::new(built_in::Settings::default())),
    };
    let home: Option<Home> = source.as_ref().and_then(|source| source.built_in());
    if let (true, Some(Home::StateFolder), Some(setting)) = (is_joined, home, fields.get("source"))
    {
        setting.refuse::<()>(
            "this state folder has joined a hub, whose hosts would not trust a CA of this machine's",
            "leave `source` out to use the hub, or give another --state",
        );
    }
    // With a faulty source the other keys are still read, so that all faults show at once.
    let stand_in = || -> Arc<dyn SourceSettings> { Arc::new(built_in::Settings::default()) };
    let mut description = Description::new(name, source.clone().unwrap_or_else(stand_in));
    description.request = request_for(&fields, source.as_deref());
    description.renewal = renewal(&fields, description.request.as_ref());
    description.settle = fields
        .get("source")
        .and_then(|it| it.sole_entry()?.settle());
    description.hooks = fields.get("hooks").and_then(hooks);
    description.notify = notifiers(&fields);
    let warn_before: Option<Setting<'_>> = fields.get("warnBefore");
    description.warn_before = warn_before.and_then(|it| it.duration(SignedDuration::ZERO));
    read_stages(&fields, &mut description, source.is_some());
    read_proofs(&fields, &mut description);
    let source: Arc<dyn SourceSettings> = source?;
    description.turns = fields
        .get("turns")
        .and_then(|it| turns(it, &fields, &*source));
    description.reuses_key = reuses_key(&fields, &*source).unwrap_or_default();
    if source.role() == Role::IsFollowed {
        fields.forbid(
            &["renewAt", "renewBefore"],
            "certwheel does not renew a supplied pair",
        );
    }
    if fields.items("store").is_empty() && source.supplied().is_none() {
        fields
            .require("store", "[{files: {dir: tls}}]")?
            .refuse::<()>("it is empty", "add a store, as in `[{files: {dir: tls}}]`");
    }
    Some(description)
}

pub fn notifiers(fields: &Fields<'_>) -> Vec<Arc<Notifier>> {
    stage(fields, "notify", |it| it.read_kind(notify::KINDS))
}

fn read_stages(fields: &Fields<'_>, description: &mut Description, has_source: bool) {
    let credential: Option<Arc<Credential>> = description.source.credential().cloned();
    description.trust = stage(fields, "trust", |it| it.read_kind(trust::KINDS));
    description.store = stores(fields, credential.clone(), has_source);
    let preflight = stage(fields, "preflight", |it| {
        it.read_kind(reload::preflight::KINDS)
    });
    description.preflight = preflight.into_iter().map(Arc::unwrap_or_clone).collect();
    description.reload = stage(fields, "reload", |it| it.read_kind(reload::KINDS));
    description.escalate = stage(fields, "escalate", |it| it.read_kind(reload::KINDS));
    let secret: Option<Object> = own_secret(description);
    description.verify = stage(fields, "verify", |it| {
        verify::settings::read(it, secret.as_ref())
    });
    if let Some(setting) = fields.get("events").filter(|_| has_source) {
        description.events = events::read(setting, secret.as_ref(), credential.as_ref());
    }
}

fn stores(
    fields: &Fields<'_>,
    credential: Option<Arc<Credential>>,
    has_source: bool,
) -> Vec<Arc<dyn StoreSettings>> {
    if let Some(credential) = credential {
        fields.forbid(
            &["trust", "verify", "escalate"],
            "a kubeconfig's certificate is tried with its API server instead",
        );
        return vec![credential];
    }
    stage(fields, "store", |it| {
        // Its source has the fault, and this store has no other.
        if !has_source && it.peek(store::kubeconfig::KIND.name).is_some() {
            return None;
        }
        it.read_kind(store::KINDS)
    })
}

/// The Secret that the certificate is stored in, or else supplied by.
fn own_secret(description: &Description) -> Option<Object> {
    let writes: Vec<Output> = description.needs_of_stores().writes;
    match (
        writes.iter().find_map(Output::object),
        description.source.supplied(),
    ) {
        (Some(secret), _) => Some(secret.clone()),
        (None, Some(Supplied::Secret { secret, .. })) => Some(secret),
        (None, Some(Supplied::Files(_)) | None) => None,
    }
}

fn read_proofs(fields: &Fields<'_>, description: &mut Description) {
    if let Some(timeout) = fields
        .get("verifyTimeout")
        .and_then(|it| it.duration(SECOND / 10))
    {
        description.verify_timeout = timeout;
    }
    description.min_proof = fields
        .get("minProof")
        .and_then(|proof| proof.with(Proof::parse))
        .unwrap_or_default();
    description.min_roots_proof = fields
        .get("minRootsProof")
        .and_then(|proof| proof.with(RootsProof::parse_minimum))
        .unwrap_or_default();
    if fields.items("verify").is_empty() {
        refuse_without_verify(fields, description.min_roots_proof);
    }
}

fn turns(setting: Setting<'_>, fields: &Fields<'_>, source: &dyn SourceSettings) -> Option<String> {
    if source.name() != issuer::hub::KIND.name {
        return setting.refuse(
            "only a hub grants turns",
            "join one first, and leave `source` out or write `source: {hub: {}}`",
        );
    } else if fields.items("verify").is_empty() {
        return setting.refuse("only `verify` shows that a member is back", "add `verify`");
    }
    setting.with(parse_host_name)
}

fn reuses_key(fields: &Fields<'_>, source: &dyn SourceSettings) -> Option<bool> {
    let setting: Setting<'_> = fields.get("reuseKey")?;
    let is_wanted: bool = setting.boolean()?;
    if is_wanted && !source.may_reuse_key() {
        let cause: String = format!("source `{}` cannot keep a key", source.name());
        return setting.refuse(cause, "leave it out");
    }
    Some(is_wanted)
}

/// `source` is `None` if it has a fault.
fn request_for(fields: &Fields<'_>, source: Option<&dyn SourceSettings>) -> Option<Request> {
    let Some(source) = source else {
        return fields.get("names").and_then(|_| request(fields, false));
    };
    if source.role() != Role::Issues {
        let cause: String = format!("source `{}` decides this itself", source.name());
        fields.forbid(&REQUEST_KEYS, &cause);
        return None;
    }
    let request: Request = request(fields, source.credential().is_some())?;
    if let Some(names) = fields.get("names") {
        names.check(source.check_names(&request.names));
    }
    if source.signs_only_names() {
        return Some(names_only(fields, request));
    }
    if let (Some((shortest, cause)), Some(lifetime)) =
        (source.shortest_lifetime(), fields.get("lifetime"))
        && request.lifetime < shortest
    {
        lifetime.refuse::<()>(cause, "use at least that");
    }
    Some(request)
}

fn names_only(fields: &Fields<'_>, written: Request) -> Request {
    fields.forbid(&["subject"], "an ACME CA decides this itself");
    if let Some(lifetime) = fields.get("lifetime") {
        let fix: &str = "leave it out; some CAs have a `profile` with a shorter one";
        lifetime.refuse::<()>("an ACME CA decides the lifetime itself", fix);
    }
    let mut request: Request = Request::of_names(written.names);
    request.key_type = written.key_type;
    if fields.get("usages").is_some() {
        request.usages = written.usages;
    }
    request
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
    let bytes: usize = names.iter().map(|name| name.to_string().len()).sum();
    if bytes > MAX_BYTES_OF_NAMES {
        fields.get("names")?.refuse::<()>(
            "together they pass the limit of 512 KiB",
            "split it into several certificates; most clients refuse one past 64 KiB",
        );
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
