//! CBOR bodies. Kubernetes writes keys and strings as byte strings, and reads either kind.

use ciborium::Value as Cbor;
use serde_json::Value;

use super::schema::Unreadable;
use crate::k8s::json::MAX_DEPTH;
use crate::k8s::splice::nest;

const SELF_DESCRIBED: u64 = 55799;

fn parse(mut bytes: &[u8]) -> Option<Cbor> {
    ciborium::de::from_reader_with_recursion_limit(&mut bytes, MAX_DEPTH).ok().filter(|_| bytes.is_empty())
}

fn encode(value: &Cbor) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).ok().map(|()| bytes)
}

pub fn read(bytes: &[u8]) -> Result<Value, Unreadable> {
    // Once parsed, each byte of the body can take over a hundred bytes of memory.
    if bytes.len() > 256 << 10 {
        return Err(Unreadable::new("the body is CBOR of over 256 KiB"));
    }
    parse(bytes).map(|value| to_json(&value)).ok_or(Unreadable::new("the body is not valid CBOR"))
}

fn text(value: &Cbor) -> Option<&str> {
    value.as_text().or_else(|| std::str::from_utf8(value.as_bytes()?).ok())
}

fn to_json(value: &Cbor) -> Value {
    match value {
        Cbor::Null => Value::Null,
        Cbor::Bool(flag) => (*flag).into(),
        Cbor::Integer(n) if let Ok(n) = i64::try_from(*n) => n.into(),
        Cbor::Tag(SELF_DESCRIBED, inner) => to_json(inner),
        Cbor::Array(items) => items.iter().map(to_json).collect(),
        Cbor::Map(entries) => entries.iter().filter_map(|(k, v)| Some((text(k)?, to_json(v)))).collect(),
        // Whatever else is not text becomes a float. No schema has one, so it is reported as of the wrong type.
        other => text(other).map_or(0.5.into(), Value::from),
    }
}

pub fn set(bytes: &[u8], mut path: &[&str], value: &Value) -> Option<Vec<u8>> {
    // If encoding alone would change the body, it might also mend what the apiserver rejects.
    let mut root = parse(bytes).filter(|root| encode(root).is_some_and(|again| again == bytes))?;
    let mut node = &mut root;
    loop {
        match (node, path) {
            (Cbor::Tag(SELF_DESCRIBED, inner), _) => node = inner,
            (Cbor::Map(entries), [name, rest @ ..]) => {
                let at = entries.iter().rposition(|(key, _)| text(key) == Some(name)).unwrap_or_else(|| {
                    entries.push(((*name).into(), Cbor::Null));
                    entries.len() - 1
                });
                (node, path) = (&mut entries[at].1, rest);
            }
            (leaf, _) => {
                *leaf = Cbor::serialized(&nest(path, value)).ok()?;
                return encode(&root);
            }
        }
    }
}
