//! The ConfigMaps of roots: an Authority's for pods that only need trust, and the controller's for sidecars.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certwheel_core::Problem;
use certwheel_core::facts::Written;
use certwheel_core::pki::{Cert, Fingerprint, pem};
use certwheel_core::record::Record;
use certwheel_core::time::{MINUTE, SECOND, SignedDuration, Timestamp};
use serde_json::Value;

use super::{Leader, Next, after};
use crate::cluster::config_map::ConfigMap;
use crate::cluster::{Cluster, Kind, MetadataOnly, Object, WatchEvent, WithJson, is_outage};
use crate::controller::authority::ResolvedAuthority;
use crate::controller::state::of_bundle::{DELIVERED, KEY, delivered_roots, digest};
use crate::engine::{Issuer, Key, Urgency};
use crate::inject::{AUTHORITY_LABEL, CONTROLLER_ROOTS};
use crate::lock::lock;
use crate::net;
use crate::reload::touch::touch;
use crate::store::java_truststore;

/// A truststore is salted, so only this digest tells that it is the one for the roots beside it.
const SEAL: &str = "internal.certwheel.dev/truststore";
const TRUSTSTORE: &str = "truststore.p12";
/// In place of an Authority's name, which has no underscore.
const SERVING: &str = "certwheel_serving";
const POLL: SignedDuration = SignedDuration::from_hours(1);

impl Leader {
    pub(super) fn note_bundle(&self, news: WatchEvent<'_, MetadataOnly>) {
        let Some((id, found)) = news.parts() else {
            return;
        };
        match found {
            Some(_) => lock(&self.bundles).insert(id.into()),
            None => lock(&self.bundles).remove(id),
        };
        self.scheduler
            .wake_as(Key::Bundle(id.into()), Urgency::ROUTINE);
    }

    /// Those that exist and those that should, in one namespace or all.
    pub(super) fn wake_bundles(&self, only: Option<&str>) {
        let is_meant = |namespace: &str| only.is_none_or(|only| only == namespace);
        let mut ids: BTreeSet<Arc<str>> = lock(&self.bundles)
            .iter()
            .filter(|id| is_meant(id.split('/').next().unwrap_or_default()))
            .cloned()
            .collect();
        for wanted in self
            .cache
            .authorities()
            .iter()
            .filter_map(|authority| authority.spec.config_map.as_ref())
        {
            let selected = self.cache.namespaces(|name, labels| {
                is_meant(name) && wanted.namespace_selector.selects(labels)
            });
            ids.extend(
                selected
                    .iter()
                    .map(|namespace| format!("{namespace}/{}", wanted.name).into()),
            );
        }
        let injected = self
            .cache
            .namespaces(|name, labels| is_meant(name) && self.cache.injects(name, labels));
        ids.extend(
            injected
                .iter()
                .map(|namespace| format!("{namespace}/{CONTROLLER_ROOTS}").into()),
        );
        for id in ids {
            self.scheduler.wake_as(Key::Bundle(id), Urgency::ROUTINE);
        }
    }

    /// One that carries the label stays current even where it is no longer asked for: pods may mount it.
    pub(super) async fn keep_bundle(&self, id: &str) -> Result<Next, Problem> {
        let object: Object = Kind::CONFIG_MAP.with_id(id);
        let Some(labels) = self.cache.labels(&object.namespace).await? else {
            return Ok(None);
        };
        let found: Option<WithJson<ConfigMap>> = self.cache.cluster.read(&object).await?;
        let owner: &str = found
            .as_ref()
            .and_then(|found| found.metadata.label(AUTHORITY_LABEL))
            .unwrap_or_default();
        let asking = self.cache.authorities().into_iter().filter(|authority| {
            let wanted = authority.spec.config_map.as_ref();
            wanted.is_some_and(|wanted| {
                wanted.name == object.name && wanted.namespace_selector.selects(&labels)
            })
        });
        let is_for_sidecars = object.name == CONTROLLER_ROOTS;
        // Of several that ask, the one that has it keeps it.
        let authority = asking
            .min_by_key(|authority| *authority.name != *owner)
            .or_else(|| self.cache.authority(owner).ok())
            .filter(|_| !is_for_sidecars);
        let label = match &authority {
            Some(authority) => &*authority.name,
            None if is_for_sidecars
                && (owner == SERVING || self.cache.injects(&object.namespace, &labels)) =>
            {
                SERVING
            }
            None => return Ok(None),
        };
        if found.is_some() && owner.is_empty() {
            return Err(Problem::new(
                format!("{object} exists, and certwheel did not create it"),
                format!(
                    "delete it, or label it {AUTHORITY_LABEL}={label} to have its {KEY} overwritten"
                ),
            ));
        }
        // The CA is read after the ConfigMap, so a stale leader cannot put older roots over newer ones.
        let roots = match &authority {
            None => self.cache.serving_roots(),
            Some(authority) => match authority
                .confirm(&Record::default(), Timestamp::now())
                .await
            {
                Ok(offer) => pem::bundle(&all_roots(authority, offer.roots())),
                Err(problem) if is_outage(&problem) => return Err(problem),
                // The Authority's status says why, and its recovery wakes this.
                Err(_) => String::new(),
            },
        };
        if roots.is_empty() {
            Ok(routine(MINUTE))
        } else {
            let wanted = authority
                .as_ref()
                .and_then(|it| it.spec.config_map.as_ref());
            let has_truststore: bool = wanted.is_some_and(|it| it.truststore == Some(true));
            self.write_bundle(&object, found, (&roots, has_truststore), label)
                .await
        }
    }

    /// One step: the roots, or else the touch of the pods and the note of it. The watch brings the next.
    async fn write_bundle(
        &self,
        object: &Object,
        found: Option<WithJson<ConfigMap>>,
        (roots, has_truststore): (&str, bool),
        label: &str,
    ) -> Result<Next, Problem> {
        let cluster: &Cluster = &self.cache.cluster;
        let is_new: bool = found.is_none();
        let holds_roots: bool = found.as_ref().is_some_and(|found| {
            let truststore: Option<String> =
                has_truststore.then(|| seal(roots, found.bytes(TRUSTSTORE)));
            found.text(KEY) == roots
                && found.metadata.label(AUTHORITY_LABEL) == Some(label)
                && found.metadata.annotations.get(SEAL) == truststore.as_ref()
        });
        if holds_roots && found.as_deref().and_then(delivered_roots).is_some() {
            return Ok(routine(POLL));
        } else if holds_roots {
            touch(cluster, object, &Timestamp::now().to_string()).await?;
        }
        let mut content: Value = WithJson::json_or_blank(found.as_ref(), object)?;
        content["data"][KEY] = roots.into();
        if !holds_roots {
            set_truststore(&mut content, has_truststore.then_some(roots))?;
        }
        content["metadata"]["labels"][AUTHORITY_LABEL] = label.into();
        content["metadata"]["annotations"][DELIVERED] = if holds_roots || is_new {
            digest(roots)
        } else {
            String::new()
        }
        .into();
        let has_lost = cluster.write(object, &content).await? == Written::Conflict;
        Ok(routine(if has_lost { SECOND } else { POLL }))
    }
}

/// Without roots of the Authority's own there are none, so that no ConfigMap ever lacks those.
fn all_roots(authority: &ResolvedAuthority, own: &[Cert]) -> Vec<Cert> {
    let mut all: Vec<Cert> = own.into();
    let (Some(wanted), Ok(rules)) = (&authority.spec.config_map, &authority.rules) else {
        return all;
    };
    let mut more: Vec<Cert> = rules.extra_roots.clone();
    if wanted.public_roots == Some(true) {
        more.extend_from_slice(&net::system_roots());
    }
    for root in more.into_iter().filter(|_| !own.is_empty()) {
        if !all.contains(&root) {
            all.push(root);
        }
    }
    all
}

/// `None` takes it out, if it is certwheel's.
fn set_truststore(content: &mut Value, roots: Option<&str>) -> Result<(), Problem> {
    let Some(roots) = roots else {
        let annotations = content["metadata"]["annotations"].as_object_mut();
        if annotations.and_then(|all| all.remove(SEAL)).is_some() {
            content["binaryData"]
                .as_object_mut()
                .and_then(|all| all.remove(TRUSTSTORE));
        }
        return Ok(());
    };
    let bytes: Vec<u8> = java_truststore(&pem::certificates(roots.as_bytes())?)?;
    content["metadata"]["annotations"][SEAL] = seal(roots, &bytes).into();
    content["binaryData"][TRUSTSTORE] = STANDARD.encode(bytes).into();
    Ok(())
}

fn seal(roots: &str, truststore: &[u8]) -> String {
    Fingerprint::of_parts([roots.as_bytes(), truststore]).short()
}

fn routine(pause: SignedDuration) -> Next {
    after(pause, Urgency::ROUTINE)
}
