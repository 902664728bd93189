//! YAML bodies. What is spliced in is JSON, which is valid in both block and flow context.

use serde_json::Value;

use super::edit::splice;
use super::schema::Unreadable;
use crate::k8s::yaml::{self, Content, Node};

fn parse(bytes: &[u8]) -> Option<Node> {
    // These end a line for Go and not for our parser, so they could hide an option in a comment.
    let text =
        std::str::from_utf8(bytes).ok().filter(|text| !text.contains(['\u{85}', '\u{2028}', '\u{2029}']))?;
    // Far more than any real object needs, and it keeps the cost of a dense or aliased one in step with its size.
    let max_memory = (text.len() * 128).clamp(16 << 10, 16 << 20);
    let [document] = yaml::parse_within(text, max_memory).ok()?.try_into().ok()?;
    Some(document)
}

pub fn read(bytes: &[u8]) -> Result<Value, Unreadable> {
    parse(bytes)
        .map(|document| document.to_json())
        .ok_or(Unreadable::new("the body is not one YAML document of a size that can be read"))
}

pub fn set(bytes: &[u8], path: &[&str], value: &Value) -> Option<Vec<u8>> {
    set_in(bytes, &parse(bytes)?, path, value)
}

fn set_in(bytes: &[u8], node: &Node, path: &[&str], value: &Value) -> Option<Vec<u8>> {
    if node.entangled {
        return None;
    }
    let start = node.span.start;
    // With a space after each key's colon, as YAML wants.
    let json = |path: &[&str]| {
        path.iter().rfold(value.to_string(), |inner, name| format!("{{\"{name}\": {inner}}}"))
    };
    match (&node.content, path) {
        (Content::Mapping { entries, indent }, [name, rest @ ..]) => {
            match (entries.iter().rfind(|(key, _)| key.text() == Some(name)), indent) {
                (Some((key, child)), _) if child.span.is_empty() && child.is_null() => {
                    let colon =
                        key.span.end + bytes.get(key.span.end..)?.iter().position(|&byte| byte == b':')?;
                    splice(bytes, colon + 1..colon + 1, format!(" {}", json(rest)).as_bytes())
                }
                (Some((_, child)), _) => set_in(bytes, child, rest, value),
                (None, Some(indent)) => {
                    splice(bytes, start..start, format!("{name}: {}\n{:indent$}", json(rest), "").as_bytes())
                }
                (None, None) => {
                    let comma = if entries.is_empty() { "" } else { ", " };
                    splice(
                        bytes,
                        start + 1..start + 1,
                        format!("\"{name}\": {}{comma}", json(rest)).as_bytes(),
                    )
                }
            }
        }
        (Content::Sequence(items), []) if items.is_empty() => {
            let inner = value.as_array()?.iter().map(Value::to_string).collect::<Vec<_>>().join(", ");
            splice(bytes, start + 1..start + 1, inner.as_bytes())
        }
        (Content::Scalar { .. }, _) if !node.span.is_empty() => {
            splice(bytes, node.span.clone(), json(path).as_bytes())
        }
        _ => None,
    }
}
