//! JSON that is kept as text, to be read as a type later. Unlike a `Value` it is one allocation.
//!
//! serde_json's `RawValue` would fail wherever serde buffers its input, as it does for a watch
//! event whose `object` comes before its `type`.

use std::fmt;

use serde::de::{DeserializeOwned, DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// It may hold a Secret, and so has no `Debug`.
#[derive(Clone)]
pub struct JsonText(Box<[u8]>);

impl JsonText {
    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        if let Ok(parsed) = serde_json::from_slice(&self.0) {
            return Ok(parsed);
        }
        // An error from a tree names no column, which would be of a text that the user never sees.
        let tree: Value = serde_json::from_slice(&self.0)?;
        T::deserialize(tree)
    }
}

impl<'de> Deserialize<'de> for JsonText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut text: Vec<u8> = Vec::new();
        Appender(&mut text).deserialize(deserializer)?;
        // Shrunk in place, each of the thousands that are kept would leave a hole in the heap.
        Ok(Self(text.as_slice().into()))
    }
}

/// Appends the value that it is given to the text.
struct Appender<'a>(&'a mut Vec<u8>);

impl Appender<'_> {
    fn scalar<E: Error>(self, value: impl Serialize) -> Result<(), E> {
        serde_json::to_writer(self.0, &value).map_err(E::custom)
    }

    fn close(self, bracket: u8) {
        self.0.pop_if(|last| *last == b',');
        self.0.push(bracket);
    }
}

impl<'de> DeserializeSeed<'de> for Appender<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Appender<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.scalar(())
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.0.push(b'[');
        while items.next_element_seed(Appender(self.0))?.is_some() {
            self.0.push(b',');
        }
        self.close(b']');
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        self.0.push(b'{');
        while fields.next_key_seed(Appender(self.0))?.is_some() {
            self.0.push(b':');
            fields.next_value_seed(Appender(self.0))?;
            self.0.push(b',');
        }
        self.close(b'}');
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_kind_of_value_survives() {
        let json = json!({"a\"": [1, -2, 2.5, null, true, [], {}, ","], "b": {"c": "\n\u{e9}\\"}});
        let text: JsonText = serde_json::from_str(&json.to_string()).unwrap();
        assert_eq!(text.parse::<Value>().unwrap(), json);
    }

    #[test]
    fn text_that_is_cut_short_is_told_from_a_wrong_type() {
        let cut = serde_json::from_str::<JsonText>(r#"{"a": [1, "#);
        assert!(cut.err().unwrap().is_eof());
    }
}
