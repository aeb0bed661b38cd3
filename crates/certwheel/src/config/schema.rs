//! The JSON Schema of a config, for editors. A test holds its keys against those that `check` takes.

use certwheel_core::Problem;
use serde_json::{Value, json};

pub fn json_schema() -> Result<String, Problem> {
    let mut schema: Value =
        serde_saphyr::from_str(include_str!("schema.yaml")).map_err(Problem::internal)?;
    close_maps(&mut schema);
    serde_json::to_string_pretty(&schema).map_err(Problem::internal)
}

/// A map takes no other key, apart from the user's own `x-` keys.
fn close_maps(schema: &mut Value) {
    let Value::Object(keywords) = schema else {
        return;
    };
    keywords.values_mut().for_each(close_maps);
    if keywords.contains_key("properties") {
        keywords.insert("additionalProperties".into(), false.into());
        keywords.insert("patternProperties".into(), json!({"^x-": true}));
    }
}
