//! What is shown in place of a value, and how it is known again.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use memchr::memmem::Finder;
use serde_json::Value;

use crate::k8s::scan::Lost;

/// The same for every value, so that it tells neither a length nor which values are equal.
pub const MASK: &str = "hidden-by-kubepawl";
/// For the fields that hold base64.
pub const ENCODED_MASK: &str = "aGlkZGVuLWJ5LWt1YmVwYXds";

/// Why an answer could not be masked. It quotes nothing, since serde's message could quote a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("Secrets are hidden here, and this answer is withheld because it could hold one and {0}")]
pub struct Undecodable(pub &'static str);

impl Undecodable {
    pub const NOT_OBJECTS: Self = Self("is not the JSON of Kubernetes objects");
    pub const TOO_LARGE: Self = Self("has an object of over 32 MiB");
}

impl From<Lost> for Undecodable {
    fn from(_: Lost) -> Self {
        Self("is damaged, or is not a list")
    }
}

/// Far more than etcd takes for one object.
pub const MAX_HELD: usize = 32 << 20;

/// Masks every text and number. Keys, booleans and what is empty stay, so the shape can still be seen.
pub fn all_of(value: &mut Value, mask: &str) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(|field| all_of(field, mask)),
        Value::Array(items) => items.iter_mut().for_each(|item| all_of(item, mask)),
        Value::String(text) if text.is_empty() => {}
        Value::String(_) | Value::Number(_) => *value = mask.into(),
        Value::Bool(_) | Value::Null => {}
    }
}

/// Whether a mask is anywhere in these bytes: as it is, or within something that was put in base64 once or twice.
pub fn is_in(bytes: &[u8]) -> bool {
    static FORMS: LazyLock<Vec<Finder<'static>>> = LazyLock::new(|| {
        let once: Vec<_> = in_base64(MASK).collect();
        let twice: Vec<_> = once.iter().flat_map(|form| in_base64(form)).collect();
        [MASK.to_owned()]
            .iter()
            .chain(&once)
            .chain(&twice)
            .map(|form| Finder::new(form).into_owned())
            .collect()
    });
    FORMS.iter().any(|form| form.find(bytes).is_some())
}

/// The same for a decoded document, in which an escape or a line break cannot split a mask.
pub fn is_in_value(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().any(is_in_value),
        Value::Array(items) => items.iter().any(is_in_value),
        Value::String(text) => is_in(text.replace(['\r', '\n'], "").as_bytes()),
        _ => false,
    }
}

/// What base64 makes of a text at each of its three offsets, less the characters that depend on its neighbours.
fn in_base64(text: &str) -> impl Iterator<Item = String> {
    (0..3_usize).map(move |offset| {
        let encoded = BASE64_STANDARD_NO_PAD.encode([&[0; 2][..offset], text.as_bytes()].concat());
        encoded[(offset * 4).div_ceil(3)..(offset + text.len()) * 4 / 3].to_owned()
    })
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_STANDARD;

    use super::*;

    #[test]
    fn a_mask_is_found_at_every_offset_of_text_that_is_encoded_up_to_twice() {
        assert_eq!(BASE64_STANDARD.encode(MASK), ENCODED_MASK);
        for (inner, outer) in (0..9).map(|n| ("abc"[..n % 3].to_owned(), "xyz"[..n / 3].to_owned())) {
            for (word, is_mask) in [(MASK, true), ("hidden-by-kubectl!", false)] {
                let plain = format!("{inner}{word}@db");
                let once = outer.clone() + &BASE64_STANDARD.encode(&plain);
                for form in [BASE64_STANDARD.encode(&once), once, plain] {
                    assert_eq!(is_in(form.as_bytes()), is_mask, "{form}");
                }
            }
        }
    }
}
