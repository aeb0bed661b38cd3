//! Reading an object's JSON.

use serde_json::Value;

use crate::json::{items, text};

pub fn version(object: &Value) -> &str {
    text(&object["metadata"]["resourceVersion"])
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> &'a str {
    text(&object["metadata"]["annotations"][key])
}

/// `NAMESPACE/NAME`, or `NAME` for a cluster-wide object.
pub fn id_of(object: &Value) -> String {
    match ["namespace", "name"].map(|field| text(&object["metadata"][field])) {
        ["", name] => name.into(),
        parts => parts.join("/"),
    }
}

/// Its namespace and name, if the user is one.
pub fn service_account(user: &str) -> Option<(&str, &str)> {
    user.strip_prefix("system:serviceaccount:")?.split_once(':')
}

/// The condition of this type in an object's status.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"])
        .find(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}

/// That condition, if its status is `True`.
pub fn holding<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    Some(condition(object, kind)).filter(|found| found["status"] == "True")
}
