//! From an object's JSON to a type, with errors that never quote a Secret.

use std::ops::Deref;

use certwheel_core::Problem;
use certwheel_core::redact::first_words;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{JsonText, Kind, Object};

/// An object to change and write back. Read it as a `T`, and make the change in its JSON, so that
/// the fields which `T` does not know survive. It may hold a Secret, and so has no `Debug`.
#[derive(Clone)]
pub struct WithJson<T> {
    typed: T,
    text: JsonText,
}

impl<T> WithJson<T> {
    /// A copy to change. It is built only now, since most reads lead to no write.
    pub fn json(&self) -> Result<Value, Problem> {
        self.text.parse().map_err(Problem::internal)
    }

    /// What a write to `object` starts from.
    pub fn json_or_blank(found: Option<&Self>, object: &Object) -> Result<Value, Problem> {
        match found {
            Some(found) => found.json(),
            None => Ok(object.blank()),
        }
    }
}

impl<T> Deref for WithJson<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.typed
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for WithJson<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text: JsonText = JsonText::deserialize(deserializer)?;
        let typed: T = text.parse().map_err(D::Error::custom)?;
        Ok(Self { typed, text })
    }
}

/// For JSON that is at hand already. An error names `object`.
pub fn decode<T: DeserializeOwned>(object: &Object, json: &Value) -> Result<T, Problem> {
    T::deserialize(json).map_err(|error| unreadable(object, &error))
}

/// serde quotes the value that it could not read.
pub(super) fn unreadable(object: &Object, error: &serde_json::Error) -> Problem {
    let detail: String = if *object.kind == Kind::SECRET {
        ": a field is missing or of another type".into()
    } else {
        first_words(error.to_string().as_bytes())
    };
    Problem::new(
        format!("cannot read {object}{detail}"),
        "correct that field, or upgrade certwheel if a newer release wrote it",
    )
}

/// Go writes an empty list or map as `null`, unless it leaves the field out.
pub(super) fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Default + Deserialize<'de>,
{
    Ok(Option::<T>::deserialize(deserializer)?.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cluster::secret::{self, Secret};

    #[test]
    fn fields_that_the_type_lacks_are_kept_in_the_json() {
        let json = json!({"metadata": {"name": "a", "labels": null, "new": 1}, "data": {"k": "dg==", "empty": null}, "newer": [2]});
        let secret: WithJson<Secret> = decode(&secret::object("n", "a"), &json).unwrap();
        assert_eq!(secret.metadata.name, "a");
        assert_eq!(secret.value("k"), Some(&b"v"[..]));
        assert_eq!(secret.value("empty"), None);
        assert_eq!(secret.json().unwrap(), json);
    }

    #[test]
    fn an_error_quotes_other_objects_but_never_a_secret() {
        let json = json!({"data": "hunter"});
        let cause = |kind| {
            let outcome = decode::<WithJson<Secret>>(&Object::new(kind, "n", "a"), &json);
            outcome.err().unwrap().cause
        };
        assert!(cause(&Kind::CONFIG_MAP).contains("hunter"));
        assert!(!cause(&Kind::SECRET).contains("hunter"));
        assert!(cause(&Kind::SECRET).contains("Secret n/a"));
    }
}
