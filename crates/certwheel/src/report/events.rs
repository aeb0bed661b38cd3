//! `events`: telling a cluster's users what happened, where `kubectl describe` shows it.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::record::Part;
use certwheel_core::time::{Timestamp, TimestampExt, relative};
use serde_json::json;
use tracing::warn;

use crate::cluster::kubeconfig::Credential;
use crate::cluster::{Cluster, Kind, MetadataOnly, Object, Right};
use crate::engine::Event;
use crate::settings::Setting;
use crate::settings::common::{SUBJECTS, kind, named, parse_key};

const MAX_MESSAGE: usize = 1_000;

#[derive(Clone, Debug)]
pub struct Events {
    pub object: Object,
    pub reason: Option<String>,
    pub on_bootstrap: Option<String>,
    pub on_rotation: Option<String>,
    pub on_failure: Option<String>,
    /// Who the Events say that they are from.
    pub component: Option<String>,
    /// With one, they go to the cluster that it leads to.
    pub remote: Option<Arc<Credential>>,
}

pub struct Notice {
    pub to: Events,
    /// Of the object. If it is not known, it is looked up.
    pub uid: Option<String>,
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
}

impl Events {
    pub fn on(object: Object) -> Self {
        Self {
            object,
            reason: None,
            on_bootstrap: None,
            on_rotation: None,
            on_failure: None,
            component: None,
            remote: None,
        }
    }

    pub fn rights(&self) -> Vec<Right> {
        if self.remote.is_some() {
            Vec::new()
        } else {
            [
                self.object.rights(&["get"]),
                self.place().rights(&["create"]),
            ]
            .concat()
        }
    }

    /// kubectl looks in `default` for the Events of a cluster-wide object.
    fn place(&self) -> Object {
        Object::new(
            &Kind::EVENT,
            if self.object.namespace.is_empty() {
                "default"
            } else {
                &self.object.namespace
            },
            "",
        )
    }

    /// A failure that goes on is told at its 1st, 2nd, 4th, 8th... try.
    pub fn notice(&self, name: &str, event: &Event<'_>) -> Option<Notice> {
        let (reason, message) = match event {
            Event::Rotated { stored, is_first } => {
                let (reason, chosen) = if *is_first {
                    ("CertificateIssued", &self.on_bootstrap)
                } else {
                    ("CertificateRotated", &self.on_rotation)
                };
                (
                    reason,
                    chosen.clone().unwrap_or_else(|| {
                        format!(
                            "{name}: {} is valid until {}",
                            stored.leaf.short(),
                            stored.not_after
                        )
                    }),
                )
            }
            Event::Failed(fault, not_after) if fault.count.is_power_of_two() => {
                let lead = self
                    .on_failure
                    .clone()
                    .unwrap_or_else(|| format!("{name}: {} failed:", fault.part.stage()));
                let left = not_after
                    .map(|end| {
                        format!(
                            "the certificate's end is {} ({end}): ",
                            relative(end, Timestamp::now())
                        )
                    })
                    .unwrap_or_default();
                (
                    "CertificateFailed",
                    format!("{lead} {left}{}", fault.problem),
                )
            }
            Event::Reloaded {
                part: Part::Escalate(_),
                reason,
            } => (
                "CertificateEscalated",
                format!("{name}: escalated, since {reason}"),
            ),
            Event::FoundInStore(problem) => ("CertificateTakenOver", format!("{name}: {problem}")),
            _ => return None,
        };
        Some(Notice {
            to: self.clone(),
            uid: None,
            is_warning: !matches!(event, Event::Rotated { .. }),
            reason: self.reason.clone().unwrap_or_else(|| reason.into()),
            message,
        })
    }
}

impl Notice {
    /// An Event that cannot be sent is only logged: it must not hold a rotation up.
    pub async fn send(self, cluster: &Cluster) {
        if let Err(problem) = self.try_to_send(cluster).await {
            warn!(event = "warning", fix = %problem.fix, "an Event was not sent: {}", problem.cause);
        }
    }

    async fn try_to_send(&self, local: &Cluster) -> Result<(), Problem> {
        let Self {
            reason, message, ..
        } = self;
        let Events {
            object,
            component,
            remote,
            ..
        } = &self.to;
        let now: Timestamp = Timestamp::now();
        let remote = if let Some(credential) = remote {
            Some(credential.connect(local).await?.0)
        } else {
            None
        };
        let cluster = remote.as_ref().unwrap_or(local);
        let uid = match self.uid.clone() {
            None => cluster
                .read::<MetadataOnly>(object)
                .await
                .ok()
                .flatten()
                .map(|found| found.metadata.uid),
            known => known,
        };
        let event = json!({
            "metadata": {"generateName": "certwheel-"},
            "involvedObject": {"apiVersion": object.kind.api_version(), "kind": object.kind.name, "namespace": object.namespace, "name": object.name, "uid": uid},
            "type": if self.is_warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": message.chars().take(MAX_MESSAGE).collect::<String>(),
            "source": {"component": component.as_deref().unwrap_or("certwheel")},
            "firstTimestamp": now.whole(),
            "lastTimestamp": now.whole(),
            "count": 1,
        });
        cluster.write(&self.to.place(), &event).await.map(drop)
    }
}

/// `own` is the certificate's Secret, if it has one.
pub fn read(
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
