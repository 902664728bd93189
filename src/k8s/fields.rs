//! Fields of untyped JSON. To Go, an absent one is empty.

use serde_json::Value;

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("")
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The field that a path such as `rules.undo.keep` names.
pub fn at<'a>(document: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(document, |parent, key| &parent[key])
}

/// Makes the field, and those above it, if they are absent.
pub fn at_mut<'a>(document: &'a mut Value, path: &str) -> &'a mut Value {
    path.split('.').fold(document, |parent, key| &mut parent[key])
}
