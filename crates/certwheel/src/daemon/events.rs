//! `events`: telling a cluster's users what happened, where `kubectl describe` shows it.

use certwheel_core::record::Part;
use certwheel_core::time::{Timestamp, TimestampExt};
use serde_json::json;
use tracing::warn;

use crate::cluster::{Cluster, Kind, Object, Right, text};
use crate::engine::Event;

const MAX_MESSAGE: usize = 1_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Events {
    pub object: Object,
    pub reason: Option<String>,
    pub on_bootstrap: Option<String>,
    pub on_rotation: Option<String>,
    pub on_failure: Option<String>,
}

pub struct Notice {
    pub object: Object,
    /// Of the object. If it is not known, it is looked up.
    pub uid: Option<String>,
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
}

impl Events {
    pub fn on(object: Object) -> Self {
        Self { object, reason: None, on_bootstrap: None, on_rotation: None, on_failure: None }
    }

    pub fn rights(&self) -> Vec<Right> {
        [self.object.rights(&["get"]), self.object.all(&Kind::EVENT).rights(&["create"])].concat()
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
                        format!("{name}: {} is valid until {}", stored.leaf.short(), stored.not_after)
                    }),
                )
            }
            Event::Failed(fault) if fault.count.is_power_of_two() => {
                let lead = self.on_failure.clone().unwrap_or_else(|| format!("{name}: {} failed:", fault.part.stage()));
                ("CertificateFailed", format!("{lead} {}", fault.problem))
            }
            Event::Reloaded { part: Part::Escalate(_), reason } => {
                ("CertificateEscalated", format!("{name}: escalated, since {reason}"))
            }
            _ => return None,
        };
        Some(Notice {
            object: self.object.clone(),
            uid: None,
            is_warning: matches!(event, Event::Failed(_)),
            reason: self.reason.clone().unwrap_or_else(|| reason.into()),
            message,
        })
    }
}

impl Notice {
    /// An Event that cannot be sent is only logged: it must not hold a rotation up.
    pub async fn send(self, cluster: &Cluster) {
        let (Self { object, reason, message, .. }, now) = (&self, Timestamp::now());
        let uid = match self.uid.clone() {
            None => cluster.get(object).await.ok().flatten().map(|found| text(&found["metadata"]["uid"]).into()),
            known => known,
        };
        // That is where kubectl looks for the Events of a cluster-wide object.
        let namespace = if object.namespace.is_empty() { "default" } else { &object.namespace };
        let event = json!({
            "metadata": {"generateName": "certwheel-"},
            "involvedObject": {"apiVersion": object.kind.api_version(), "kind": object.kind.name, "namespace": object.namespace, "name": object.name, "uid": uid},
            "type": if self.is_warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": message.chars().take(MAX_MESSAGE).collect::<String>(),
            "source": {"component": "certwheel"},
            "firstTimestamp": now.whole(),
            "lastTimestamp": now.whole(),
            "count": 1,
        });
        if let Err(problem) = cluster.write(&Object::new(&Kind::EVENT, namespace, ""), &event).await {
            warn!(event = "warning", fix = %problem.fix, "an Event was not sent: {}", problem.cause);
        }
    }
}
