//! Creating, changing and removing objects.

use certwheel_core::Problem;
use certwheel_core::facts::Written;
use hyper::{Method, StatusCode};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::call::{Answer, Call};
use super::{Cluster, Kind, METADATA, MetadataOnly, Object, WHOLE, decode};

impl Cluster {
    /// Creates `content`, or if it has a resource version replaces the object at that version.
    pub async fn write(&self, object: &Object, content: &Value) -> Result<Written, Problem> {
        Ok(self
            .save::<IgnoredAny>(object, content)
            .await?
            .map_or(Written::Conflict, |_| Written::Yes))
    }

    /// As [`Self::write`], but gives what was stored. `None` is a conflict.
    pub async fn save<T: DeserializeOwned>(
        &self,
        object: &Object,
        content: &Value,
    ) -> Result<Option<T>, Problem> {
        let sent: MetadataOnly = decode(object, content)?;
        let is_new: bool = sent.metadata.resource_version.is_empty();
        let all: Object = object.all(object.kind);
        let (verb, method, path) = if is_new {
            ("create", Method::POST, all.path())
        } else {
            ("update", Method::PUT, object.path())
        };
        match self
            .call(Call {
                verb,
                method,
                path,
                body: Some((WHOLE, content)),
                ..Call::get(object)
            })
            .await?
        {
            Answer::Done(stored) => Ok(Some(stored)),
            Answer::NotFound if is_new => Err(Problem::new(
                format!("cannot create {object}: its namespace or its kind does not exist"),
                "create the namespace, or correct its name",
            )),
            Answer::NotFound | Answer::Conflict => Ok(None),
        }
    }

    /// Replaces a subresource, such as `status`. Gives the new resource version, or `None` for a conflict.
    pub async fn put_part(
        &self,
        object: &Object,
        part: &str,
        content: &Value,
    ) -> Result<Option<String>, Problem> {
        let call = Call {
            object,
            verb: "update",
            method: Method::PUT,
            path: format!("{}/{part}", object.path()),
            body: Some((WHOLE, content)),
            accept: METADATA,
        };
        match self.call::<MetadataOnly>(call).await? {
            Answer::Done(stored) => Ok(Some(stored.metadata.resource_version)),
            Answer::NotFound | Answer::Conflict => Ok(None),
        }
    }

    /// For a custom resource, where the rest of the object may be left out.
    pub async fn put_status(
        &self,
        object: &Object,
        at: &str,
        status: &impl Serialize,
    ) -> Result<Option<String>, Problem> {
        let mut content: Value = object.blank();
        content["metadata"]["resourceVersion"] = at.into();
        content["status"] = serde_json::to_value(status).map_err(Problem::internal)?;
        self.put_part(object, "status", &content).await
    }

    /// It is an error if the object is not there.
    pub async fn annotate(&self, object: &Object, key: &str, value: &str) -> Result<(), Problem> {
        let patched = self
            .patch(object, &json!({"metadata": {"annotations": {key: value}}}))
            .await?;
        if patched == Written::Yes {
            Ok(())
        } else {
            Err(object.missing())
        }
    }

    /// A list is a JSON patch, and a map is a merge patch.
    pub async fn patch(&self, object: &Object, patch: &Value) -> Result<Written, Problem> {
        let format = if patch.is_array() {
            "application/json-patch+json"
        } else {
            "application/merge-patch+json"
        };
        let answer: Answer<IgnoredAny> = self
            .call(Call {
                verb: "patch",
                method: Method::PATCH,
                body: Some((format, patch)),
                ..Call::get(object)
            })
            .await?;
        Ok(if matches!(answer, Answer::Done(_)) {
            Written::Yes
        } else {
            Written::Conflict
        })
    }

    /// One that is not there is no error.
    pub async fn delete(&self, object: &Object) -> Result<(), Problem> {
        self.call::<IgnoredAny>(Call {
            verb: "delete",
            method: Method::DELETE,
            ..Call::get(object)
        })
        .await
        .map(drop)
    }

    /// Returns whether the pod is on its way out. It is not while its disruption budget forbids.
    pub async fn evict(&self, pod: &Object, uid: &str) -> Result<bool, Problem> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": pod.namespace, "name": pod.name},
            "deleteOptions": {"preconditions": {"uid": uid}},
        });
        let right = Object::new(&Kind::EVICTION, &pod.namespace, &pod.name);
        let call = Call {
            verb: "create",
            method: Method::POST,
            path: format!("{}/eviction", pod.path()),
            body: Some((WHOLE, &eviction)),
            ..Call::get(&right)
        };
        match self.exchange_once(&call).await?.into_parts() {
            (head, _) if head.status == StatusCode::TOO_MANY_REQUESTS => Ok(false),
            (head, body) => call.answer::<IgnoredAny>(head.status, &body).map(|_| true),
        }
    }
}
