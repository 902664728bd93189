//! YAML bodies. What is spliced in is JSON, which is valid in both block and flow context.

use serde_json::Value;

use super::schema::Unreadable;
use crate::k8s::yaml::{self, Node};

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
    yaml::edit::set(bytes, &parse(bytes)?, path, &value.to_string())
}
