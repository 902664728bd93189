//! Protobuf bodies. An edit appends a field, which overrides a scalar and merges into a message.

use prost::encoding::{decode_varint, encode_varint};
use serde_json::{Value, json};

use super::schema::{Field, Kind, Schema, Unreadable, field};
use crate::k8s::encoding::PROTOBUF_MAGIC;
use crate::k8s::splice::{range_in, splice};

/// The envelope's field that holds the object.
const RAW: u32 = 2;

/// A field's value as it is on the wire. Values of a fixed width are only skipped.
pub(super) enum Wire<'a> {
    Varint(u64),
    Bytes(&'a [u8]),
    Fixed,
}

/// Takes a field off the start of a message: its number, its value, and all of its bytes.
pub(super) fn next_field<'a>(message: &mut &'a [u8]) -> Option<(u32, Wire<'a>, &'a [u8])> {
    let before = *message;
    let key = decode_varint(message).ok()?;
    let number = u32::try_from(key >> 3).ok().filter(|number| (1..1 << 29).contains(number))?;
    // The wire types: a varint, 64 bits, a length and bytes, 32 bits.
    let wire = match key & 7 {
        0 => Wire::Varint(decode_varint(message).ok()?),
        1 => message.split_off(..8).map(|_| Wire::Fixed)?,
        2 => {
            let length = usize::try_from(decode_varint(message).ok()?).ok()?;
            Wire::Bytes(message.split_off(..length)?)
        }
        5 => message.split_off(..4).map(|_| Wire::Fixed)?,
        _ => return None,
    };
    Some((number, wire, &before[..before.len() - message.len()]))
}

fn walk(mut message: &[u8]) -> Option<Vec<(u32, Wire<'_>, &[u8])>> {
    std::iter::from_fn(|| (!message.is_empty()).then(|| next_field(&mut message))).collect()
}

/// The object inside the envelope, and the bytes of the field that holds it.
fn open_envelope(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let envelope = bytes.strip_prefix(PROTOBUF_MAGIC).filter(|envelope| !envelope.is_empty())?;
    // Of a repeated field, Go keeps the last.
    match walk(envelope)?.into_iter().rfind(|(number, ..)| *number == RAW) {
        Some((_, Wire::Bytes(raw), whole)) => Some((raw, whole)),
        Some(_) => None,
        None => Some((&[], &bytes[bytes.len()..])),
    }
}

pub fn read(bytes: &[u8], schema: Schema) -> Result<Value, Unreadable> {
    let mut fields = Value::Null;
    open_envelope(bytes)
        .and_then(|(raw, _)| merge(&mut fields, Wire::Bytes(raw), Kind::Message(schema)))
        .ok_or(Unreadable::new("the body is not valid protobuf"))?;
    Ok(fields)
}

fn merge(into: &mut Value, wire: Wire<'_>, kind: Kind) -> Option<()> {
    let decode = |wire, kind| {
        let mut value = Value::Null;
        merge(&mut value, wire, kind).map(|()| value)
    };
    let mut push = |item| match into.as_array_mut() {
        Some(items) => items.push(item),
        None => *into = json!([item]),
    };
    match (kind, wire) {
        (Kind::Texts, wire) => push(decode(wire, Kind::Text)?),
        (Kind::Messages(schema), wire) => push(decode(wire, Kind::Message(schema))?),
        (Kind::TextMap, wire) => {
            const ENTRY: Schema = &[field(1, "key", Kind::Text), field(2, "value", Kind::Text)];
            let entry = decode(wire, Kind::Message(ENTRY))?;
            let [key, value] = ["key", "value"].map(|part| entry[part].as_str().unwrap_or(""));
            into[key] = value.into();
        }
        (Kind::Int, Wire::Varint(n)) => *into = n.cast_signed().into(),
        (Kind::Bool, Wire::Varint(n)) => *into = (n != 0).into(),
        (Kind::Text, Wire::Bytes(text)) => *into = std::str::from_utf8(text).ok()?.into(),
        (Kind::Message(schema), Wire::Bytes(message)) => {
            if into.is_null() {
                *into = json!({});
            }
            for (number, wire, _) in walk(message)? {
                if let Some(field) = schema.iter().find(|field| field.number == number) {
                    merge(&mut into[field.name], wire, field.kind)?;
                }
            }
        }
        _ => return None,
    }
    Some(())
}

pub fn set(bytes: &[u8], schema: Schema, path: &[&str], value: &Value) -> Option<Vec<u8>> {
    let (raw, whole) = open_envelope(bytes)?;
    let edited = [raw, &encode(schema, path, value)?].concat();
    splice(bytes, range_in(bytes, whole), &delimited(RAW, &edited))
}

fn encode(schema: Schema, path: &[&str], value: &Value) -> Option<Vec<u8>> {
    let (name, rest) = path.split_first()?;
    let &Field { number, kind, .. } = schema.iter().find(|field| field.name == *name)?;
    let text = |value: &Value| Some(delimited(number, value.as_str()?.as_bytes()));
    match kind {
        Kind::Message(inner) => Some(delimited(number, &encode(inner, rest, value)?)),
        Kind::Text => text(value),
        Kind::Texts => Some(value.as_array()?.iter().map(text).collect::<Option<Vec<_>>>()?.concat()),
        Kind::Int => {
            let mut bytes = Vec::new();
            prost::encoding::int64::encode(number, &value.as_i64()?, &mut bytes);
            Some(bytes)
        }
        Kind::Bool | Kind::TextMap | Kind::Messages(_) => None,
    }
}

fn delimited(number: u32, content: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_varint(u64::from(number) << 3 | 2, &mut bytes);
    encode_varint(content.len() as u64, &mut bytes);
    bytes.extend(content);
    bytes
}
