//! One of certwheel's own objects. A newer release or other CRDs may have shaped it, so its spec
//! and its status are read apart: a fault in one fails neither the other nor a list.

use std::marker::PhantomData;

use certwheel_core::Problem;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::cluster::{JsonText, Meta};

#[derive(Deserialize)]
#[serde(bound = "")]
pub struct Resource<Spec, Status> {
    pub metadata: Meta,
    spec: Option<JsonText>,
    status: Option<JsonText>,
    #[serde(skip)]
    types: PhantomData<fn() -> (Spec, Status)>,
}

impl<Spec, Status> Resource<Spec, Status>
where
    Spec: DeserializeOwned + Default,
    Status: DeserializeOwned + Default,
{
    pub fn spec(&self) -> Result<Spec, Problem> {
        self.spec_as()
    }

    pub fn status(&self) -> Result<Status, Problem> {
        self.status_as()
    }

    pub fn has_status(&self) -> bool {
        self.status.is_some()
    }

    pub fn generation(&self) -> u64 {
        self.metadata.generation.unwrap_or_default()
    }

    /// Of its spec and status.
    pub fn bytes(&self) -> usize {
        self.spec
            .iter()
            .chain(&self.status)
            .map(JsonText::size)
            .sum()
    }

    /// A copy with other metadata.
    pub fn with_metadata(&self, metadata: Meta) -> Self {
        Self {
            metadata,
            spec: self.spec.clone(),
            status: self.status.clone(),
            types: PhantomData,
        }
    }

    /// For a few fields, whatever the others hold.
    pub(super) fn spec_as<T: DeserializeOwned + Default>(&self) -> Result<T, Problem> {
        read(self.spec.as_ref())
    }

    /// For a few fields, whatever the others hold.
    pub(super) fn status_as<T: DeserializeOwned + Default>(&self) -> Result<T, Problem> {
        read(self.status.as_ref())
    }
}

fn read<T: DeserializeOwned + Default>(part: Option<&JsonText>) -> Result<T, Problem> {
    let Some(part) = part else {
        return Ok(T::default());
    };
    part.parse().map_err(|error| {
        Problem::new(
            format!("it cannot be read: {error}"),
            "apply the CRDs of this certwheel",
        )
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::controller::api::certificate::RotatingCertificate;

    fn certificate(spec: Value, status: Value) -> RotatingCertificate {
        let object = json!({"metadata": {"name": "a"}, "spec": spec, "status": status});
        serde_json::from_str(&object.to_string()).unwrap()
    }

    #[test]
    fn a_field_that_cannot_be_read_hides_neither_the_record_nor_the_authority() {
        let spec =
            json!({"secretName": "s", "usages": ["newer"], "source": {"authority": {"name": "x"}}});
        let found = certificate(spec, json!({"notAfter": 7, "record": "r"}));
        assert!(found.spec().is_err());
        assert!(found.status().is_err());
        assert_eq!(found.outline().unwrap().source.authority(), Some("x"));
        assert_eq!(found.record(), Ok(Some("r".into())));
    }

    #[test]
    fn a_record_of_another_type_is_not_taken_for_none() {
        assert!(
            certificate(json!({}), json!({"record": {}}))
                .record()
                .is_err()
        );
        assert_eq!(certificate(json!({}), Value::Null).record(), Ok(None));
    }
}
