//! JSON as Go decodes it into a struct: of duplicate scalars the last wins, and duplicate objects merge.

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::schema::{Kind, Schema, Unreadable};
use crate::k8s::json::from_slice;
use crate::k8s::splice::{nest, range_in, splice};

pub fn read(bytes: &[u8], schema: Schema) -> Result<Value, Unreadable> {
    let mut fields = Value::Null;
    serde_json::from_slice(bytes)
        .ok()
        .and_then(|raw| merge(&mut fields, raw, Kind::Message(schema)))
        .ok_or(Unreadable::new("the body is not valid JSON"))?;
    Ok(fields)
}

fn merge(into: &mut Value, raw: &RawValue, kind: Kind) -> Option<()> {
    if let Kind::Message(schema) = kind
        && raw.get().starts_with('{')
    {
        if !into.is_object() {
            *into = serde_json::Map::new().into();
        }
        for (key, raw) in entries(raw)? {
            if let Some(field) = schema.iter().find(|field| field.name == key) {
                merge(&mut into[key], raw, field.kind)?;
            }
        }
    } else if raw.get() == "-0" {
        // An integer to Go, and a float to serde.
        *into = 0.into();
    } else {
        *into = from_slice(raw.get().as_bytes()).ok()?;
    }
    Some(())
}

pub fn set(bytes: &[u8], mut path: &[&str], value: &Value) -> Option<Vec<u8>> {
    let mut raw: &RawValue = serde_json::from_slice(bytes).ok()?;
    while let ([name, rest @ ..], true) = (path, raw.get().starts_with('{')) {
        let entries = entries(raw)?;
        let Some((_, last)) = entries.iter().rfind(|(key, _)| key == name) else {
            let brace = range_in(bytes, raw.get().as_bytes()).end - 1;
            let comma = if entries.is_empty() { "" } else { "," };
            return splice(
                bytes,
                brace..brace,
                format!("{comma}\"{name}\":{}", nest(rest, value)).as_bytes(),
            );
        };
        (raw, path) = (last, rest);
    }
    splice(bytes, range_in(bytes, raw.get().as_bytes()), nest(path, value).to_string().as_bytes())
}

/// An object's entries in order, duplicates included.
fn entries(object: &RawValue) -> Option<Vec<(String, &RawValue)>> {
    /// Visits an object's entries in order, duplicates included.
    struct Entries;
    impl<'de> Visitor<'de> for Entries {
        type Value = Vec<(String, &'de RawValue)>;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }
    serde_json::Deserializer::from_str(object.get()).deserialize_map(Entries).ok()
}
