//! The keys of the Kubernetes kinds.

use std::collections::BTreeMap;
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::text::quote;
use certwheel_core::time::{MINUTE, SignedDuration};

use super::description::{ReloadKind, StoreKind, TrustKind};
use super::reader::{Fields, Setting};
use crate::cluster::kubeconfig::Credential;
use crate::cluster::secret;
use crate::cluster::secret::Metadata;
use crate::cluster::{Kind, Object, parse_name};
use crate::reload::restart;
use crate::report::events::Events;

use crate::store::secret::Secret;
use crate::trust::ca_bundle;

/// What can own a Secret, or have Events.
const SUBJECTS: [&Kind; 7] = [
    &Kind::DEPLOYMENT,
    &Kind::STATEFUL_SET,
    &Kind::DAEMON_SET,
    &Kind::SERVICE,
    &Kind::POD,
    &Kind::SECRET,
    &Kind::CONFIG_MAP,
];

/// From the keys `namespace` and `name`.
pub fn named(fields: &Fields<'_>, kind: &'static Kind) -> Option<Object> {
    let namespace = namespace(fields);
    Some(Object {
        kind,
        name: name(fields)?,
        namespace: if *kind == Kind::SEED {
            String::new()
        } else {
            namespace?
        },
    })
}

pub fn namespace(fields: &Fields<'_>) -> Option<String> {
    fields.get("namespace").map_or_else(
        || Some(fields.whole.cluster().default_namespace().into()),
        |namespace| namespace.with(parse_name),
    )
}

pub fn touch_pods(fields: &Fields<'_>) -> bool {
    fields
        .get("touchPods")
        .and_then(Setting::boolean)
        .unwrap_or(true)
}

pub fn ca_bundle(setting: Setting<'_>) -> Option<TrustKind> {
    let fields = setting.fields(&["kind", "name"]);
    let (kind, name) = (kind(&fields, &ca_bundle::KINDS), name(&fields));
    Some(TrustKind::CaBundle {
        object: Object::new(kind?, "", &name?),
        is_optional: false,
    })
}

pub fn config_map(setting: Setting<'_>) -> Option<TrustKind> {
    let fields = setting.fields(&["namespace", "name", "key", "touchPods"]);
    let key = fields
        .get("key")
        .and_then(|key| key.with(parse_key))
        .unwrap_or_else(|| "ca.crt".into());
    Some(TrustKind::ConfigMap {
        key,
        touch_pods: touch_pods(&fields),
        object: named(&fields, &Kind::CONFIG_MAP)?,
    })
}

pub fn secret_store(setting: Setting<'_>) -> Option<StoreKind> {
    let fields = setting.fields(&[
        "namespace",
        "name",
        "labels",
        "annotations",
        "ownerRef",
        "formats",
        "touchPods",
    ]);
    let (labels, annotations) = (
        text_map(fields.get("labels"), parse_label),
        text_map(fields.get("annotations"), |text| Ok(text.into())),
    );
    let owner = fields
        .get("ownerRef")
        .map(|owner| owner.fields(&["kind", "name"]))
        .and_then(|owner| kind(&owner, &SUBJECTS).zip(name(&owner)));
    let (contents, touch_pods, object) = (
        super::kinds::contents(&fields),
        touch_pods(&fields),
        named(&fields, &Kind::SECRET)?,
    );
    let owner = owner.map(|(kind, name)| Object::new(kind, &object.namespace, &name));
    Some(StoreKind::Secret(Arc::new(Secret {
        object,
        metadata: Metadata {
            labels,
            annotations,
            owner,
        },
        contents,
        touch_pods,
    })))
}

pub fn secret_key(setting: Setting<'_>) -> Option<(Object, String)> {
    let fields = setting.fields(&["namespace", "name", "key"]);
    let key = fields
        .get("key")
        .and_then(|key| key.with(parse_key))
        .unwrap_or_else(|| "password".into());
    Some((named(&fields, &Kind::SECRET)?, key))
}

pub fn restart(setting: Setting<'_>) -> Option<ReloadKind> {
    let fields = setting.fields(&["kind", "namespace", "name", "interval"]);
    let interval = fields
        .get("interval")
        .and_then(|interval| interval.duration(SignedDuration::ZERO))
        .unwrap_or(MINUTE);
    Some(ReloadKind::Restart(
        named(&fields, kind(&fields, &restart::KINDS)?)?,
        interval,
    ))
}

/// `own` is the certificate's Secret, if it has one.
pub fn events(
    setting: Setting<'_>,
    own: Option<&Object>,
    credential: Option<&Arc<Credential>>,
) -> Option<Arc<Events>> {
    let fields = setting.fields(&["object", "reason", "messages", "component", "cluster"]);
    let component = fields
        .get("component")
        .and_then(|component| component.with(parse_key));
    let remote = fields
        .get("cluster")
        .filter(|cluster| cluster.one_of(&[("local", false), ("remote", true)]) == Some(true));
    let remote = remote.and_then(|cluster| {
        credential.cloned().or_else(|| {
            cluster.refuse(
                "only a kubeconfig leads to a remote cluster",
                "leave it out",
            )
        })
    });
    let reason = fields
        .get("reason")
        .and_then(|reason| reason.with(parse_key));
    let messages = fields
        .get("messages")
        .map(|messages| messages.fields(&["bootstrap", "rotated", "failed"]));
    let [on_bootstrap, on_rotation, on_failure] = ["bootstrap", "rotated", "failed"]
        .map(|key| Some(messages.as_ref()?.get(key)?.text()?.into()));
    let object = match own.filter(|_| fields.get("object").is_none() && remote.is_none()) {
        Some(own) => own.clone(),
        None => {
            let object = fields
                .require("object", "{kind: Deployment, name: web}")?
                .fields(&["kind", "namespace", "name"]);
            named(
                &object,
                kind(&object, &[&SUBJECTS[..], &[&Kind::SEED]].concat())?,
            )?
        }
    };
    Some(Arc::new(Events {
        object,
        reason,
        on_bootstrap,
        on_rotation,
        on_failure,
        component,
        remote,
    }))
}

fn name(fields: &Fields<'_>) -> Option<String> {
    fields.require("name", "web")?.with(parse_name)
}

fn kind(fields: &Fields<'_>, kinds: &[&'static Kind]) -> Option<&'static Kind> {
    fields.require("kind", kinds[0].name)?.one_of(
        &kinds
            .iter()
            .map(|kind| (kind.name, *kind))
            .collect::<Vec<_>>(),
    )
}

fn text_map(
    setting: Option<Setting<'_>>,
    parse_value: fn(&str) -> Result<String, Problem>,
) -> BTreeMap<String, String> {
    let entry = |entry: Setting<'_>| {
        let (prefix, name) = entry.key().split_once('/').unwrap_or(("a", entry.key()));
        if secret::is_own_key(entry.key()) {
            return entry.refuse("certwheel.dev/ is certwheel's own prefix", "choose another");
        }
        entry.check(
            parse_name(prefix)
                .and_then(|_| parse_key(name))
                .and_then(|name| parse_label(&name)),
        )?;
        Some((entry.key().to_owned(), entry.with(parse_value)?))
    };
    setting
        .map(Setting::entries)
        .unwrap_or_default()
        .into_iter()
        .filter_map(entry)
        .collect()
}

fn parse_key(text: &str) -> Result<String, Problem> {
    if (1..=128).contains(&text.len())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    {
        return Ok(text.into());
    }
    Err(Problem::new(
        format!("Kubernetes does not take {} here", quote(text)),
        "use up to 128 letters, digits, hyphens, underscores and dots",
    ))
}

fn parse_label(text: &str) -> Result<String, Problem> {
    if text.is_empty()
        || (text.len() <= 63
            && parse_key(text).is_ok()
            && text.trim_matches(['-', '_', '.']) == text)
    {
        return Ok(text.into());
    }
    Err(Problem::new(
        format!("Kubernetes does not take {} here", quote(text)),
        "use up to 63 letters and digits, with hyphens, underscores or dots inside",
    ))
}
