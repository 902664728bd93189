//! Request bodies, read and edited as the apiserver reads them.
//!
//! Only the fields of a schema are looked at, and an edit is spliced into the caller's own bytes. So
//! unknown fields survive, and a body that the apiserver would reject is never tidied into a valid one.

mod cbor;
mod cbor_cursor;
pub mod hash;
mod json;
mod protobuf;
mod schema;
pub mod summary;
mod yaml;

use bytes::Bytes;
use serde_json::Value;

pub use self::schema::{Field, Kind, Schema, Unreadable, field};
use super::encoding::Encoding;

/// The largest body that the apiserver accepts.
pub const MAX_BYTES: usize = 3 << 20;

/// The largest body that takes only a few milliseconds to read and edit, however dense it is.
pub fn cheap_size(encoding: Option<Encoding>) -> usize {
    match encoding {
        Some(Encoding::Yaml | Encoding::Cbor) => 4 << 10,
        _ => 64 << 10,
    }
}

/// A body's bytes, with what they say for the fields of a schema.
#[derive(Clone, Debug)]
pub struct Document {
    encoding: Encoding,
    bytes: Bytes,
    schema: Schema,
    fields: Value,
}

impl Document {
    pub fn read(encoding: Option<Encoding>, bytes: Bytes, schema: Schema) -> Result<Self, Unreadable> {
        let encoding =
            encoding.ok_or(Unreadable::new("the Content-Type is not JSON, YAML, CBOR or protobuf"))?;
        let loose = match encoding {
            Encoding::Json => json::read(&bytes, schema),
            Encoding::Yaml => yaml::read(&bytes),
            Encoding::Cbor => cbor::read(&bytes),
            Encoding::Protobuf => protobuf::read(&bytes, schema),
        }?;
        let fields = select(&loose, &field(0, "the body", Kind::Message(schema)))?;
        Ok(Self { encoding, bytes, schema, fields })
    }

    /// The schema's fields that are set, each of the type that the schema gives it.
    pub fn fields(&self) -> &Value {
        &self.fields
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Sets one field, and reads the result back to be sure that no other has changed.
    pub fn set(&mut self, path: &[&str], value: Value) -> Result<(), Unreadable> {
        let bytes = match self.encoding {
            Encoding::Json => json::set(&self.bytes, path, &value),
            Encoding::Yaml => yaml::set(&self.bytes, path, &value),
            Encoding::Cbor => cbor::set(&self.bytes, path, &value),
            Encoding::Protobuf => protobuf::set(&self.bytes, self.schema, path, &value),
        };
        let mut expected = self.fields.clone();
        *path.iter().fold(&mut expected, |parent, name| &mut parent[name]) = value;
        *self = bytes
            .filter(|bytes| bytes.len() <= MAX_BYTES)
            .and_then(|bytes| Self::read(Some(self.encoding), bytes.into(), self.schema).ok())
            .filter(|edited| edited.fields == expected)
            .ok_or_else(|| Unreadable(format!("{} cannot be set safely in this body", path.join("."))))?;
        Ok(())
    }
}

/// Keeps what the schema names and checks its type. Null is unset, as it is in Go.
fn select(value: &Value, of: &Field) -> Result<Value, Unreadable> {
    let each =
        |items: &[Value], kind| items.iter().map(|item| select(item, &field(0, of.name, kind))).collect();
    match (of.kind, value) {
        (Kind::Int, _) if value.is_i64() => Ok(value.clone()),
        (Kind::Bool, Value::Bool(_)) | (Kind::Text, Value::String(_)) => Ok(value.clone()),
        (Kind::Texts, Value::Array(items)) => each(items, Kind::Text),
        (Kind::TextMap, Value::Object(entries)) if entries.values().all(Value::is_string) => {
            Ok(value.clone())
        }
        (Kind::Messages(schema), Value::Array(items)) => each(items, Kind::Message(schema)),
        (Kind::Message(schema), Value::Object(_) | Value::Null) => schema
            .iter()
            .filter(|field| !value[field.name].is_null())
            .map(|field| Ok((field.name, select(&value[field.name], field)?)))
            .collect(),
        _ => Err(Unreadable::wrong_type(of)),
    }
}
