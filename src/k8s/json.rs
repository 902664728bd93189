//! The one way to parse JSON that may hold a cluster's objects.
//!
//! serde_json stops at 128 levels, and the apiserver does not. Parsing, copying, comparing, writing and dropping a
//! value all recurse, so every thread that holds objects has a stack of [`STACK_BYTES`].

use serde::Deserialize;

/// Go's decoders take 10,000 levels, and a list, a watch or a review puts a few around an object.
pub const MAX_DEPTH: usize = 10_016;
/// Enough for [`MAX_DEPTH`] in an unoptimised build. Only what is touched takes memory.
pub const STACK_BYTES: usize = 128 << 20;

/// As `serde_json::from_slice`, up to [`MAX_DEPTH`].
pub fn from_slice<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> serde_json::Result<T> {
    let parse = |is_known_to_fit| {
        let mut parser = serde_json::Deserializer::from_slice(bytes);
        if is_known_to_fit {
            parser.disable_recursion_limit();
        }
        T::deserialize(&mut parser).and_then(|value| parser.end().map(|()| value))
    };
    // Nearly everything is shallow, and is spared the measuring.
    parse(false).or_else(|error| match depth(bytes) {
        0..128 => Err(error),
        128..=MAX_DEPTH => parse(true),
        _ => Err(serde::de::Error::custom(format_args!("it is nested over {MAX_DEPTH} levels deep"))),
    })
}

/// Follows the strings of a JSON text, a byte at a time.
#[derive(Default)]
pub(super) struct Strings {
    is_inside: bool,
    is_escaped: bool,
}

impl Strings {
    /// Whether this byte is part of a string, its quotes included.
    pub fn take(&mut self, byte: u8) -> bool {
        let was_inside = self.is_inside;
        self.is_inside ^= byte == b'"' && !self.is_escaped;
        self.is_escaped = was_inside && byte == b'\\' && !self.is_escaped;
        was_inside || self.is_inside
    }
}

fn depth(bytes: &[u8]) -> usize {
    let (mut strings, mut open, mut deepest) = (Strings::default(), 0_usize, 0);
    for byte in bytes.iter().filter(|byte| !strings.take(**byte)) {
        match byte {
            b'{' | b'[' => open += 1,
            b'}' | b']' => open = open.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(open);
    }
    deepest
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::k8s::body::{Document, Kind, Schema, field};
    use crate::k8s::encoding::Encoding;
    use crate::k8s::yaml;

    fn on_a_deep_stack(test: fn()) {
        std::thread::Builder::new().stack_size(STACK_BYTES).spawn(test).unwrap().join().unwrap();
    }

    fn nested(levels: usize) -> String {
        format!("{}1{}", r#"{"a":"#.repeat(levels), "}".repeat(levels))
    }

    #[test]
    fn what_is_within_the_limit_can_be_read_copied_compared_and_written() {
        on_a_deep_stack(|| {
            for levels in [1, 127, 128, 130, MAX_DEPTH] {
                let text = nested(levels);
                let value: Value = from_slice(text.as_bytes()).unwrap();
                assert!(value.clone() == value && serde_json::to_string(&value).unwrap() == text, "{levels}");
                assert!(yaml::to_string(&value).len() < 20_000 + text.len() * 2, "{levels}");
            }
        });
    }

    #[test]
    fn what_is_deeper_is_refused_and_brackets_in_strings_do_not_count() {
        for text in
            [nested(MAX_DEPTH + 1), "[".repeat(3 << 20), format!(r#"["]]\"]]",{}"#, nested(MAX_DEPTH))]
        {
            assert!(from_slice::<Value>(text.as_bytes()).unwrap_err().to_string().contains("10016 levels"));
        }
        assert_eq!(depth(br#"{"a": "[[\\", "b": ["\"{{"]}"#), 2);
    }

    #[test]
    fn a_body_is_read_past_a_deep_field_in_every_encoding() {
        on_a_deep_stack(|| {
            const SCHEMA: Schema = &[field(1, "name", Kind::Text)];
            let json = format!(r#"{{"spec":{},"name":"n"}}"#, nested(9_999));
            let block = format!("spec:\n{}1\nname: n1", "- ".repeat(9_999));
            let cbor = [b"\xa2\x64spec", &b"\xa1\x61a".repeat(9_999)[..], b"\x01\x64name\x61n"].concat();
            for (encoding, body, name) in [
                (Encoding::Json, json.clone().into_bytes(), "n"),
                (Encoding::Yaml, json.into_bytes(), "n"),
                (Encoding::Yaml, block.into_bytes(), "n1"),
                (Encoding::Cbor, cbor, "n"),
            ] {
                let document = Document::read(Some(encoding), body.into(), SCHEMA).unwrap();
                assert_eq!(document.fields()["name"], name, "{encoding:?}");
            }
        });
    }
}
