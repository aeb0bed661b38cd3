//! Reading an object's JSON.

use serde_json::Value;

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

/// Empty for anything but a string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
