//! The steps that the encodings' edits share.

use serde_json::{Value, json};

/// `value` inside one object for each step of `path`.
pub fn nest(path: &[&str], value: &Value) -> Value {
    path.iter().rfold(value.clone(), |inner, name| json!({*name: inner}))
}

/// `bytes`, with `range` replaced.
pub fn splice(bytes: &[u8], range: std::ops::Range<usize>, with: &[u8]) -> Option<Vec<u8>> {
    Some([bytes.get(..range.start)?, with, bytes.get(range.end..)?].concat())
}

/// Where `part`, a slice of `whole`, lies in it.
pub fn range_in(whole: &[u8], part: &[u8]) -> std::ops::Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}
