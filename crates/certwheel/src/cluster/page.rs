//! Reading a page of a list item by item. As a whole tree it would take ten times its size.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

/// Gives what the page holds besides its items.
pub(super) fn read(bytes: &[u8], visit: &mut dyn FnMut(&Value)) -> serde_json::Result<Value> {
    Part(visit).deserialize(&mut serde_json::Deserializer::from_slice(bytes))
}

/// The page, or its items.
struct Part<'a>(&'a mut dyn FnMut(&Value));

impl<'de> DeserializeSeed<'de> for Part<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Part<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut page: A) -> Result<Value, A::Error> {
        let mut rest = Value::Null;
        while let Some(key) = page.next_key::<String>()? {
            rest[&key] = if key == "items" {
                page.next_value_seed(Part(self.0))?
            } else {
                page.next_value()?
            };
        }
        Ok(rest)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        while let Some(item) = items.next_element::<Value>()? {
            (self.0)(&item);
        }
        Ok(Value::Null)
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }
}
