//! The keys of store `secret`.

use std::collections::BTreeMap;
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::pki::Fingerprint;
use certwheel_core::spec::Place;
use certwheel_core::text::quote;

use super::{InSecret, Secret};
use crate::cluster::secret::{self, Metadata};
use crate::cluster::{Kind, Object, parse_name};
use crate::engine::Store;
use crate::settings::common::{SUBJECTS, kind, name, named, parse_key, touch_pods};
use crate::settings::{self, Environment, Fields, Needs, Output, Setting, StoreSettings};
use crate::store::{Contents, formats};

pub const KIND: settings::Kind<dyn StoreSettings> = settings::Kind::new("secret", read);

fn read(setting: Setting<'_>) -> Option<Arc<dyn StoreSettings>> {
    let fields: Fields<'_> = setting.fields(&[
        "namespace",
        "name",
        "labels",
        "annotations",
        "ownerRef",
        "formats",
        "touchPods",
    ]);
    let labels = text_map(fields.get("labels"), parse_label);
    let annotations = text_map(fields.get("annotations"), |text| Ok(text.into()));
    let owner: Option<(&Kind, String)> = fields.get("ownerRef").and_then(|owner| {
        let owner: Fields<'_> = owner.fields(&["kind", "name"]);
        kind(&owner, &SUBJECTS).zip(name(&owner))
    });
    let contents: Contents = formats::contents(&fields);
    let touch_pods: bool = touch_pods(&fields);
    let object: Object = named(&fields, &Kind::SECRET)?;
    let owner: Option<Object> =
        owner.map(|(kind, name)| Object::new(kind, &object.namespace, &name));
    Some(Arc::new(Secret {
        object,
        metadata: Metadata {
            labels,
            annotations,
            owner,
        },
        contents,
        touch_pods,
    }))
}

impl StoreSettings for Secret {
    fn needs(&self) -> Needs {
        let mut needs: Needs = self.contents.needs();
        needs.writes.push(Output::Object(self.object.clone()));
        needs.rights.extend(self.metadata.rights(&self.object));
        if self.touch_pods {
            needs.mounted.push(self.object.clone());
        }
        needs
    }

    fn build(self: Arc<Self>, environment: Environment<'_>) -> Box<dyn Store> {
        Box::new(InSecret(self, environment.cluster.clone()))
    }

    fn place(&self) -> Place {
        Place::Secret {
            namespace: self.object.namespace.clone(),
            name: self.object.name.clone(),
            is_supplied: false,
        }
    }

    fn identity(&self, _: &[u8]) -> (String, Fingerprint) {
        let digest = Fingerprint::of(self.object.to_string().as_bytes());
        (self.object.name.clone(), digest)
    }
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
