//! Reading a page of a list item by item. As a whole tree it would take ten times its size.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor,
};

/// Gives the page's own metadata.
pub(super) fn read<T: DeserializeOwned>(
    bytes: &[u8],
    visit: &mut dyn FnMut(T),
) -> serde_json::Result<ListMeta> {
    serde_json::Deserializer::from_slice(bytes).deserialize_map(Page(visit))
}

struct Page<'a, T>(&'a mut dyn FnMut(T));

struct Items<'a, T>(&'a mut dyn FnMut(T));

impl<'de, T: DeserializeOwned> Visitor<'de> for Page<'_, T> {
    type Value = ListMeta;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut page: A) -> Result<ListMeta, A::Error> {
        let mut metadata = ListMeta::default();
        while let Some(key) = page.next_key::<String>()? {
            match key.as_str() {
                "items" => page.next_value_seed(Items(self.0))?,
                "metadata" => metadata = page.next_value()?,
                _ => {
                    page.next_value::<IgnoredAny>()?;
                }
            }
        }
        Ok(metadata)
    }
}

impl<'de, T: DeserializeOwned> DeserializeSeed<'de> for Items<'_, T> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de, T: DeserializeOwned> Visitor<'de> for Items<'_, T> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the items of a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<T>()? {
            (self.0)(item);
        }
        Ok(())
    }

    /// An empty list of metadata has `null` for its items.
    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}
