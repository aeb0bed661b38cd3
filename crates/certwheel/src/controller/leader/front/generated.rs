//! The objects that the controller makes for other people's, and keeps as they should be.

use certwheel_core::{Problem, ProblemKind};
use serde_json::{Value, json};

use crate::cluster::{
    Cluster, Kind, Meta, MetadataOnly, Object, OwnerReference, decode, is_outage,
};

/// The label of each. Its value is an [`Origin`], or `issuer`.
pub const DECLARED_BY: &str = "certwheel.dev/declared-by";
/// On a RotatingCertificate: why what it is made from is not acted on, as a [`Problem`].
pub const REFUSAL: &str = "internal.certwheel.dev/refusal";
/// On a RotatingCertificate: its Certificate's `certwheel.dev/renew`. Its own is for `certwheel renew`.
pub const PASSED_RENEW: &str = "internal.certwheel.dev/renew";
const TRIES: usize = 4;

/// What a RotatingCertificate is made for.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Certificate,
    /// The Ingresses and Gateways that name one Secret.
    Route,
}

impl Origin {
    pub fn label(self) -> &'static str {
        match self {
            Self::Certificate => "certificate",
            Self::Route => "ingress",
        }
    }

    /// Of the RotatingCertificate, for that of the Certificate or Secret. The ending keeps it apart
    /// from those that users write and `import` prints.
    pub fn name(self, of: &str) -> String {
        format!("{of}.{}", self.label())
    }

    /// The reverse of [`Self::name`]. Both take an id too.
    pub fn stem(self, name: &str) -> Option<&str> {
        name.strip_suffix(self.label())?.strip_suffix('.')
    }

    pub fn of(object: &Meta) -> Option<Self> {
        let is_its = |origin: &Self| {
            object.label(DECLARED_BY) == Some(origin.label()) && origin.stem(&object.name).is_some()
        };
        [Self::Certificate, Self::Route].into_iter().find(is_its)
    }
}

pub fn refusal(object: &Meta) -> Option<Problem> {
    serde_json::from_str(object.annotation(REFUSAL)).ok()
}

/// Whether it is a Certificate that certwheel or cert-manager made for an Ingress or a Gateway.
pub fn is_shim(certificate: &Meta) -> bool {
    let is_route = |owner: &OwnerReference| {
        let group: Option<&str> = owner.api_version.split('/').next();
        let is_its = |kind: &&Kind| owner.kind == kind.name && group == Some(kind.group);
        [&Kind::INGRESS, &Kind::GATEWAY].iter().any(is_its)
    };
    certificate.controller().is_some_and(is_route)
}

pub struct Generated {
    pub object: Object,
    pub label: &'static str,
    /// Each with its uid. The first is its controller.
    pub owners: Vec<(Object, String)>,
    /// `None` takes one out. Any other stays as it is.
    pub annotations: Vec<(String, Option<String>)>,
}

impl Generated {
    /// A RotatingCertificate. `name` is that of the Certificate or Secret.
    pub fn certificate(origin: Origin, namespace: &str, name: &str) -> Self {
        Self {
            object: Object::new(&Kind::CERTIFICATE, namespace, &origin.name(name)),
            label: origin.label(),
            owners: Vec::new(),
            annotations: vec![(REFUSAL.into(), None)],
        }
    }

    /// Gives it `spec`, or else the reason why not, so that `status`, metrics and notifications
    /// show that. Returns the object, or the reason.
    pub async fn keep_or_refuse(
        mut self,
        cluster: &Cluster,
        spec: Result<Value, Problem>,
        secret: &str,
    ) -> Result<Result<Value, Problem>, Problem> {
        let problem: Problem = match spec {
            Ok(spec) => match self.keep(cluster, &spec).await {
                Err(problem) if !is_outage(&problem) => problem,
                outcome => return outcome.map(Ok),
            },
            Err(problem) => problem,
        };
        self.annotations = vec![(REFUSAL.into(), Some(json!(problem).to_string()))];
        // The spec that it had stays, since a CA's gates count it by that.
        let stand_in: Value = json!({"secretName": secret, "source": {"external": {}}});
        match self.write(cluster, &stand_in, false).await {
            Err(outage) if is_outage(&outage) => Err(outage),
            Ok(_) => Ok(Err(problem)),
            Err(Problem { cause, fix, .. }) => {
                tracing::warn!(event = "warning", fix, "{cause}");
                Ok(Err(problem))
            }
        }
    }

    /// Returns the object as it is stored.
    pub async fn keep(&self, cluster: &Cluster, spec: &Value) -> Result<Value, Problem> {
        self.write(cluster, spec, true).await
    }

    /// One that the controller has neither made nor taken over stays.
    pub async fn delete(&self, cluster: &Cluster) -> Result<(), Problem> {
        match cluster.read::<MetadataOnly>(&self.object).await? {
            Some(found) if found.metadata.label(DECLARED_BY) == Some(self.label) => {
                tracing::info!(
                    event = "deleted",
                    "nothing asks for {} any more",
                    self.object
                );
                cluster.delete(&self.object).await
            }
            _ => Ok(()),
        }
    }

    async fn write(
        &self,
        cluster: &Cluster,
        spec: &Value,
        replaces_spec: bool,
    ) -> Result<Value, Problem> {
        let object: &Object = &self.object;
        for _ in 0..TRIES {
            let found: Option<Value> = cluster.read(object).await?;
            if let Some(found) = &found
                && !self.is_ours(&decode::<MetadataOnly>(object, found)?.metadata)
            {
                return Err(Problem::new(
                    format!("{object} exists, and certwheel did not create it"),
                    "delete or rename one of them",
                ));
            }
            let mut content: Value = found.clone().unwrap_or_else(|| object.blank());
            if replaces_spec || found.is_none() {
                content["spec"] = spec.clone();
            }
            self.fill(&mut content["metadata"]);
            if found.as_ref() == Some(&content) {
                return Ok(content);
            }
            if let Some(stored) = cluster.save(object, &content).await? {
                return Ok(stored);
            }
        }
        let cause: String = format!("{object} keeps changing");
        Err(Problem::new(cause, "wait for the next try").of_kind(ProblemKind::Unavailable))
    }

    fn is_ours(&self, found: &Meta) -> bool {
        match *self.object.kind == Kind::CERT_MANAGER_CERTIFICATE {
            true => is_shim(found),
            false => found.label(DECLARED_BY) == Some(self.label),
        }
    }

    fn fill(&self, metadata: &mut Value) {
        metadata["labels"][DECLARED_BY] = self.label.into();
        for (key, value) in &self.annotations {
            if let Some(value) = value {
                metadata["annotations"][key] = value.as_str().into();
            } else if let Some(all) = metadata
                .get_mut("annotations")
                .and_then(Value::as_object_mut)
            {
                all.remove(key);
            }
        }
        let reference = |(index, (owner, uid)): (usize, &(Object, String))| json!({"apiVersion": owner.kind.api_version(), "kind": owner.kind.name, "name": owner.name, "uid": uid, "controller": index == 0});
        if !self.owners.is_empty() {
            metadata["ownerReferences"] = self.owners.iter().enumerate().map(reference).collect();
        }
    }
}
