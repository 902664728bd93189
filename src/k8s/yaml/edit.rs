//! Changes one value of a text, and no other byte.

use super::{Content, Node};
use crate::k8s::splice::splice;

/// Sets the key at `path` under `node` to `value`, which is YAML text already. `None` if that is not safe.
pub fn set(bytes: &[u8], node: &Node, path: &[&str], value: &str) -> Option<Vec<u8>> {
    if node.entangled {
        return None;
    }
    let start = node.span.start;
    // With a space after each key's colon, as YAML wants.
    let json =
        |path: &[&str]| path.iter().rfold(value.to_owned(), |inner, name| format!("{{\"{name}\": {inner}}}"));
    match (&node.content, path) {
        (Content::Mapping { entries, indent }, [name, rest @ ..]) => {
            match (entries.iter().rfind(|(key, _)| key.text() == Some(name)), indent) {
                // `key:` with nothing after it has no bytes to replace, so the value goes in after the colon.
                (Some((key, child)), _) if child.span.is_empty() && child.is_null() => {
                    let colon =
                        key.span.end + bytes.get(key.span.end..)?.iter().position(|&byte| byte == b':')?;
                    splice(bytes, colon + 1..colon + 1, format!(" {}", json(rest)).as_bytes())
                }
                (Some((_, child)), _) => set(bytes, child, rest, value),
                (None, Some(indent)) => {
                    let end = if memchr::memmem::find(bytes, b"\r\n").is_some() { "\r\n" } else { "\n" };
                    splice(
                        bytes,
                        start..start,
                        format!("{name}: {}{end}{:indent$}", json(rest), "").as_bytes(),
                    )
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
            let inner = value.strip_prefix('[')?.strip_suffix(']')?;
            splice(bytes, start + 1..start + 1, inner.as_bytes())
        }
        (Content::Scalar { .. }, _) if !node.span.is_empty() => {
            splice(bytes, node.span.clone(), json(path).as_bytes())
        }
        _ => None,
    }
}
