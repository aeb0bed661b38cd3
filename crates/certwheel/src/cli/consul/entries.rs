//! The JSON config of Consul's tool, and what each entry means in certwheel's terms.

use std::sync::Arc;

use certwheel_core::pki::{KeyType, MAX_NAMES, Name, Request, Usages};
use certwheel_core::time::{DAY, SECOND};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::cluster::secret::{self, Metadata};
use crate::cluster::{Cluster, Existence, Kind, Object, parse_name};
use crate::issuer::ca::built_in;
use crate::model::Description;
use crate::settings::{Home, TrustSettings};
use crate::store::Contents;
use crate::store::secret::Secret;
use crate::trust::ca_bundle;

pub struct Entry {
    name: String,
    hosts: Vec<String>,
    secret_name: String,
    secret_namespace: String,
}

/// As Go reads it: names match in any case, unknown ones are ignored, and `null` is empty.
pub fn parse(text: &str) -> serde_json::Result<Vec<Entry>> {
    fn field<T: DeserializeOwned + Default>(
        entry: &Map<String, Value>,
        name: &str,
    ) -> serde_json::Result<T> {
        let found = entry
            .iter()
            .find(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_null());
        found.map_or(Ok(T::default()), |(_, value)| {
            T::deserialize(value)
                .map_err(|error| serde::de::Error::custom(format!("{name}: {error}")))
        })
    }
    let entry = |entry: Option<Map<String, Value>>| {
        let entry = &entry.unwrap_or_default();
        Ok(Entry {
            name: field(entry, "name")?,
            hosts: field(entry, "tlsAutoHosts")?,
            secret_name: field(entry, "secretName")?,
            secret_namespace: field(entry, "secretNamespace")?,
        })
    };
    serde_json::from_str::<Option<Vec<_>>>(text)?
        .unwrap_or_default()
        .into_iter()
        .map(entry)
        .collect()
}

impl Entry {
    /// The error lists the faults in Consul's words.
    pub async fn describe(
        &self,
        cluster: &Cluster,
        deployment: &Object,
    ) -> Result<Description, String> {
        let trust = if self.name.is_empty() {
            Err(r#"config.Name cannot be """#.into())
        } else {
            self.trust(cluster).await
        };
        let empty = [
            ("SecretName", &self.secret_name),
            ("SecretNameSpace", &self.secret_namespace),
        ]
        .into_iter()
        .filter(|(_, value)| value.is_empty());
        let faults: Vec<String> = trust
            .clone()
            .err()
            .into_iter()
            .chain(empty.map(|(field, _)| format!(r#"config.{field} cannot be """#)))
            .collect();
        if !faults.is_empty() {
            return Err(faults.join(", "));
        }
        self.translate(trust?, deployment)
            .map_err(|problem| problem.to_string())
    }

    async fn trust(&self, cluster: &Cluster) -> Result<Vec<Arc<dyn TrustSettings>>, String> {
        let [mutating, validating] =
            [&Kind::MUTATING, &Kind::VALIDATING].map(|kind| Object::new(kind, "", &self.name));
        let objects = match tokio::join!(
            cluster.settled_existence(&mutating),
            cluster.settled_existence(&validating)
        ) {
            (Existence::Absent, Existence::Absent) => {
                return Err(format!(
                    r#"ValidatingWebhookConfiguration or MutatingWebhookConfiguration with name "{}" must exist in cluster"#,
                    self.name
                ));
            }
            // Consul's older charts have, and grant, the mutating kind only.
            (Existence::Present | Existence::Absent, Existence::Forbidden) => vec![mutating],
            _ => vec![mutating, validating],
        };
        let target = |object: Object| -> Arc<dyn TrustSettings> {
            Arc::new(ca_bundle::Settings {
                object,
                is_optional: true,
                opt_in: None,
            })
        };
        Ok(objects.into_iter().map(target).collect())
    }

    fn translate(
        &self,
        trust: Vec<Arc<dyn TrustSettings>>,
        deployment: &Object,
    ) -> Result<Description, certwheel_core::Problem> {
        if self.hosts.len() > MAX_NAMES {
            return Err(certwheel_core::Problem::new(
                "tlsAutoHosts has more than the limit of 1,000 names",
                "use fewer",
            ));
        }
        let names: Vec<Name> = self
            .hosts
            .iter()
            .map(|host| host.parse())
            .collect::<Result<_, _>>()?;
        let object = secret::object(
            &parse_name(&self.secret_namespace)?,
            &parse_name(&self.secret_name)?,
        );
        let metadata = Metadata {
            labels: [("managed-by".into(), "consul-k8s".into())].into(),
            // Kubernetes takes an owner in another namespace for gone, and deletes the Secret.
            owner: Some(deployment.clone()).filter(|owner| owner.namespace == object.namespace),
            ..Metadata::default()
        };
        let home = Home::Secret(Box::new((
            secret::object(&object.namespace, &format!("{}-ca", object.name)),
            metadata.clone(),
        )));
        let subject = "CN=Consul Webhook Certificates Service".parse()?;
        let source = built_in::Settings {
            home,
            ..Default::default()
        };
        Ok(Description {
            request: Some(Request {
                names,
                subject,
                usages: Usages::default(),
                key_type: KeyType::EcdsaP256,
                lifetime: DAY,
            }),

            // While the original still runs it takes our root out each second, so this also waits for its end.
            settle: Some(SECOND * 5),
            trust,
            store: vec![Arc::new(Secret {
                object,
                metadata,
                contents: Contents::default(),
                touch_pods: false,
            })],
            ..Description::new(&self.name, Arc::new(source))
        })
    }
}
