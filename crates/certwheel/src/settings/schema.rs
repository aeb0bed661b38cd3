//! An issuer's keys, declared once for the config and for the Authority's CRD.

use serde_json::{Map, Value, json};

/// As Kubernetes names its objects.
const NAME: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";

#[derive(Clone, Copy)]
pub struct Schema {
    /// What `kubectl explain` shows.
    pub about: &'static str,
    pub keys: &'static [Key],
}

#[derive(Clone, Copy)]
pub struct Key {
    name: &'static str,
    shape: Shape,
    about: &'static str,
    is_required: bool,
}

#[derive(Clone, Copy)]
pub enum Shape {
    Text,
    Flag,
    /// Of a Kubernetes object.
    Name,
    Url,
    /// Certificates: a file in a config, and PEM on an Authority.
    Roots,
    /// A password or a token: `NAMEFile` or `NAMESecret`. An Authority has only the second.
    Credential,
    Map(&'static [Key]),
    /// Exactly one of these.
    OneOf(&'static [Key]),
    /// An Authority does not have it.
    ConfigOnly,
}

impl Key {
    pub const fn required(name: &'static str, shape: Shape, about: &'static str) -> Self {
        Self {
            name,
            shape,
            about,
            is_required: true,
        }
    }

    pub const fn optional(name: &'static str, shape: Shape, about: &'static str) -> Self {
        Self {
            name,
            shape,
            about,
            is_required: false,
        }
    }

    pub const fn config_only(name: &'static str) -> Self {
        Self::optional(name, Shape::ConfigOnly, "")
    }

    pub(super) fn names_in_config(&self) -> Vec<String> {
        let name: &str = self.name;
        match self.shape {
            Shape::Credential => vec![format!("{name}File"), format!("{name}Secret")],
            _ => vec![name.into()],
        }
    }

    pub(super) fn name_on_authority(&self) -> Option<String> {
        match self.shape {
            Shape::ConfigOnly => None,
            Shape::Credential => Some(format!("{}Secret", self.name)),
            _ => Some(self.name.into()),
        }
    }

    fn open_api(&self) -> Value {
        let mut schema: Value = match self.shape {
            Shape::Text | Shape::ConfigOnly => json!({"type": "string"}),
            Shape::Flag => json!({"type": "boolean"}),
            Shape::Name => json!({"type": "string", "pattern": NAME, "maxLength": 253}),
            Shape::Url => json!({"type": "string", "pattern": "^https?://", "maxLength": 2048}),
            Shape::Roots => json!({"type": "string", "maxLength": 65_536}),
            Shape::Credential => secret_key(self.name),
            Shape::Map(keys) => object(keys),
            Shape::OneOf(keys) => {
                let mut choice: Value = object(keys);
                choice["minProperties"] = 1.into();
                choice["maxProperties"] = 1.into();
                choice
            }
        };
        schema["description"] = self.about.into();
        schema
    }
}

impl Schema {
    pub fn open_api(&self) -> Value {
        Key::optional("", Shape::Map(self.keys), self.about).open_api()
    }
}

fn object(keys: &[Key]) -> Value {
    let mut properties: Map<String, Value> = Map::new();
    let mut required: Vec<String> = Vec::new();
    for key in keys {
        let Some(name) = key.name_on_authority() else {
            continue;
        };
        if key.is_required {
            required.push(name.clone());
        }
        properties.insert(name, key.open_api());
    }
    let mut schema: Value = json!({"type": "object", "properties": properties});
    if !required.is_empty() {
        schema["required"] = required.into();
    }
    schema
}

fn secret_key(default: &str) -> Value {
    json!({
        "type": "object",
        "required": ["name"],
        "properties": {
            "name": Key::required("name", Shape::Name, "The Secret's name.").open_api(),
            "key": {
                "type": "string",
                "pattern": "^[-._a-zA-Z0-9]+$",
                "maxLength": 253,
                "description": format!("The key in it. The default is {default}."),
            },
        },
    })
}
