//! http-01 in a cluster: an Ingress or an HTTPRoute leads one path to the controller's Service.

use std::net::IpAddr;
use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::pki::Fingerprint;
use serde_json::{Value, json};

use super::{Challenge, Publisher};
use crate::cluster::{Cluster, Kind, Object, parse_name};
use crate::settings::common::{name, namespace};
use crate::settings::{Fields, Key, Setting, Shape};

/// As the chart has them.
const SERVICE: &str = "certwheel";
const PORT: u16 = 8089;

pub const GATEWAY: &[Key] = &[
    Key::required("name", Shape::Name, "The Gateway's name."),
    Key::optional("namespace", Shape::Name, "The default is the controller's."),
    Key::optional(
        "sectionName",
        Shape::Name,
        "One of its listeners. The default is all.",
    ),
];

struct Route {
    cluster: Arc<Cluster>,
    parent: Parent,
}

enum Parent {
    IngressClass(String),
    /// As `parentRefs` has it.
    Gateway(Value),
}

pub fn read(fields: &Fields<'_>) -> Option<Arc<dyn Publisher>> {
    let parent: Parent = match fields.get("gateway") {
        Some(gateway) => Parent::Gateway(parent_ref(gateway)?),
        None => Parent::IngressClass(
            fields
                .require("ingressClass", "traefik")?
                .with(parse_name)?,
        ),
    };
    Some(Arc::new(Route {
        cluster: fields.whole.cluster().clone(),
        parent,
    }))
}

fn parent_ref(setting: Setting<'_>) -> Option<Value> {
    let fields: Fields<'_> = setting.declared(GATEWAY);
    let mut reference: Value = json!({
        "group": Kind::HTTP_ROUTE.group,
        "kind": "Gateway",
        "name": name(&fields)?,
        "namespace": namespace(&fields)?,
    });
    if let Some(section) = fields.get("sectionName") {
        reference["sectionName"] = section.with(parse_name)?.into();
    }
    Some(reference)
}

impl Route {
    fn object(&self, challenge: &Challenge) -> Object {
        let kind: &'static Kind = match self.parent {
            Parent::IngressClass(_) => &Kind::INGRESS,
            Parent::Gateway(_) => &Kind::HTTP_ROUTE,
        };
        let digest: String = Fingerprint::of_parts([&self.identity(), &challenge.token]).short();
        Object::new(
            kind,
            self.cluster.default_namespace(),
            &format!("certwheel-acme-{digest}"),
        )
    }

    /// Neither kind takes an address as a host, so its route is for any host.
    fn spec(&self, challenge: &Challenge) -> Value {
        let host: Option<&str> = Some(&*challenge.name).filter(|it| it.parse::<IpAddr>().is_err());
        match &self.parent {
            Parent::IngressClass(class) => {
                let backend: Value =
                    json!({"service": {"name": SERVICE, "port": {"number": PORT}}});
                let path: Value =
                    json!({"path": challenge.path(), "pathType": "Exact", "backend": backend});
                json!({"ingressClassName": class, "rules": [{"host": host, "http": {"paths": [path]}}]})
            }
            Parent::Gateway(reference) => {
                let backend: Value =
                    json!({"group": "", "kind": "Service", "name": SERVICE, "port": PORT});
                let path: Value = json!({"path": {"type": "Exact", "value": challenge.path()}});
                let rule: Value = json!({"matches": [path], "backendRefs": [backend]});
                json!({"parentRefs": [reference], "hostnames": host.as_slice(), "rules": [rule]})
            }
        }
    }
}

#[async_trait]
impl Publisher for Route {
    fn identity(&self) -> String {
        match &self.parent {
            Parent::IngressClass(class) => format!("ingress {class}"),
            Parent::Gateway(reference) => format!("gateway {reference}"),
        }
    }

    /// One that exists is this challenge's, by its name.
    async fn add(&self, challenge: &Challenge) -> Result<(), Problem> {
        let object: Object = self.object(challenge);
        let mut content: Value = object.blank();
        content["metadata"]["labels"] = json!({"app.kubernetes.io/managed-by": "certwheel"});
        content["spec"] = self.spec(challenge);
        self.cluster.write(&object, &content).await.map(drop)
    }

    async fn remove(&self, challenge: &Challenge) -> Result<(), Problem> {
        self.cluster.delete(&self.object(challenge)).await
    }
}
