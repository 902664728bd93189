//! YAML as Kubernetes reads it: version 1.1 scalars, where `no` is false and `0755` is 493.
//! Nodes keep their place in the text, for error messages and for edits that change nothing else.

pub mod edit;
pub mod manifest;
mod scalar;
mod write;

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use granit_parser::{Event, Parser, ScalarStyle, Span, StructureStyle};
use serde_json::{Map, Value};

use self::scalar::resolve;
pub use self::write::to_string;

const BYTE_ORDER_MARK: char = '\u{feff}';
/// The deepest nesting in a file that a person writes. A request's body has the larger limit of `k8s::json`.
const MAX_DEPTH: usize = 100;
/// What aliases may add to a text, in bytes of memory. It is what stops an alias bomb.
const MAX_COPIED: usize = 16 << 20;

/// Why a text could not be read, and where.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct Error {
    pub line: usize,
    pub message: String,
}

/// A value, with its place in the text.
#[derive(Clone, Debug)]
pub struct Node {
    pub content: Content,
    pub line: usize,
    /// A scalar's bytes, or where a collection starts.
    pub span: Range<usize>,
    /// Anchored, aliased or tagged: an edit here could mean something elsewhere.
    pub entangled: bool,
}

/// What a [`Node`] holds.
#[derive(Clone, Debug)]
pub enum Content {
    /// `plain` is unquoted text, which may spell a number, a boolean or null.
    Scalar {
        text: String,
        plain: bool,
    },
    Sequence(Vec<Node>),
    /// `indent` is the column of a block mapping's keys, and `None` between braces.
    Mapping {
        entries: Vec<(Node, Node)>,
        indent: Option<usize>,
    },
}

/// A file's text, whether it was saved as UTF-8 or, with a byte order mark, as UTF-16.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Error> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = rest.as_chunks();
        char::decode_utf16(pairs.iter().copied().map(unit))
            .collect::<Result<String, _>>()
            .ok()
            .filter(|_| odd.is_empty())
            .map(|text| Cow::Owned(text.trim_start_matches(BYTE_ORDER_MARK).into()))
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => str::from_utf8(bytes).ok().map(|text| Cow::Borrowed(text.trim_start_matches(BYTE_ORDER_MARK))),
    };
    text.ok_or_else(|| {
        let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        Error { line: valid.matches('\n').count() + 1, message: "the text is not UTF-8".into() }
    })
}

pub fn has_byte_order_mark(bytes: &[u8]) -> bool {
    matches!(bytes, [0xef, 0xbb, 0xbf, ..] | [0xff, 0xfe, ..] | [0xfe, 0xff, ..])
}

/// The first document of a file, or null.
pub fn parse_first(bytes: &[u8]) -> Result<Value, Error> {
    Ok(parse(&decode(bytes)?)?.first().map_or(Value::Null, Node::to_json))
}

/// Every document of a stream.
pub fn parse(text: &str) -> Result<Vec<Node>, Error> {
    parse_as(text, usize::MAX, MAX_DEPTH, Tags::Basic)
}

/// Fails once the nodes, copies included, take more than `max_memory` bytes.
pub fn parse_within(text: &str, max_memory: usize) -> Result<Vec<Node>, Error> {
    parse_as(text, max_memory, super::json::MAX_DEPTH, Tags::Basic)
}

/// Which tags a scalar may have. Outside a manifest, `!kube-system` is more likely a mistake than an empty string.
#[derive(Clone, Copy, PartialEq)]
enum Tags {
    Basic,
    All,
}

fn parse_as(text: &str, max_memory: usize, max_depth: usize, tags: Tags) -> Result<Vec<Node>, Error> {
    let mut documents = Vec::new();
    let mut open: Vec<(Node, usize, Option<Node>)> = Vec::new();
    let mut anchors = HashMap::<usize, Node>::new();
    let (mut copied, mut own) = (0, 0);
    // Twice our limit, so that our own check below fails first, with a clearer message.
    let options =
        granit_parser::options! { flow_nesting_limit: 2 * max_depth, block_nesting_limit: 2 * max_depth };
    for event in Parser::new_from_str_with_options(text, options) {
        let (event, span) =
            event.map_err(|error| Error { line: error.marker().line(), message: error.info() })?;
        let fail = |message: &str| Error { line: span.start.line(), message: message.into() };
        own += size_of::<Node>();
        if own + copied > max_memory {
            return Err(fail("it has too many values"));
        }
        let mut copy = |node: &Node, depth: usize| {
            let (weight, height) = node.measure();
            copied += weight;
            (copied <= MAX_COPIED && depth + height <= max_depth)
                .then(|| node.clone())
                .ok_or_else(|| fail("its aliases expand to too much"))
        };
        let anchor = event.anchor_id().unwrap_or(0);
        let entangled = anchor != 0 || event.tag().is_some();
        let new = |content| Node::new(content, &span, entangled);
        let (node, anchor) = match &event {
            Event::Scalar { value, style, tag, .. } => {
                let mut text = value.to_string();
                let plain = match tag
                    .as_ref()
                    .map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:"))
                    .as_ref()
                    .map(Option::as_deref)
                {
                    None => matches!(style, ScalarStyle::Plain { .. }),
                    Some(Some("str")) => false,
                    Some(Some("int" | "float" | "bool" | "null")) => true,
                    Some(_) if tags == Tags::Basic => return Err(fail("this tag is not supported")),
                    Some(Some("binary")) => {
                        let bytes = BASE64_STANDARD.decode(text.replace(['\r', '\n'], ""));
                        let decoded = bytes.ok().and_then(|bytes| String::from_utf8(bytes).ok());
                        text = decoded.ok_or_else(|| fail("this is not the base64 of a text"))?;
                        false
                    }
                    Some(_) => text == "<<",
                };
                (new(Content::Scalar { text, plain }), anchor)
            }
            Event::Alias { anchor_id, .. } => (
                copy(anchors.get(anchor_id).ok_or_else(|| fail("an alias refers to itself"))?, open.len())?,
                0,
            ),
            Event::SequenceStart { .. } | Event::MappingStart { .. } if open.len() >= max_depth => {
                return Err(fail("it is nested too deeply"));
            }
            Event::SequenceStart { .. } => {
                open.push((new(Content::Sequence(Vec::new())), anchor, None));
                continue;
            }
            Event::MappingStart { style, .. } => {
                let indent = (*style == StructureStyle::Block).then(|| span.start.col());
                open.push((new(Content::Mapping { entries: Vec::new(), indent }), anchor, None));
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                open.pop().map(|(node, anchor, _)| (node, anchor)).ok_or_else(|| fail("nothing ends here"))?
            }
            _ => continue,
        };
        if anchor != 0 {
            anchors.insert(anchor, copy(&node, 0)?);
        }
        match open.last_mut() {
            Some((Node { content: Content::Sequence(items), .. }, ..)) => items.push(node),
            Some((Node { content: Content::Mapping { entries, .. }, .. }, _, key)) => match key.take() {
                Some(key) => entries.push((key, node)),
                None if node.text().is_some() => *key = Some(node),
                None => return Err(fail("a key must be text")),
            },
            _ => documents.push(node),
        }
    }
    Ok(documents)
}

/// The one document of a file. A file with nothing in it has none.
pub fn parse_one(text: &str) -> Result<Option<Node>, Error> {
    only(parse(text)?)
}

fn only(documents: Vec<Node>) -> Result<Option<Node>, Error> {
    let mut documents = documents.into_iter().filter(|document| !document.is_null());
    match (documents.next(), documents.next()) {
        (only, None) => Ok(only),
        (_, Some(second)) => {
            Err(Error { line: second.line, message: "expected one document, found more".into() })
        }
    }
}

impl Node {
    fn new(content: Content, span: &Span, entangled: bool) -> Self {
        Self { content, line: span.start.line(), span: span.byte_range().unwrap_or(0..0), entangled }
    }

    /// Bytes in memory, and levels of nesting.
    fn measure(&self) -> (usize, usize) {
        let add = |(weight, height): (usize, usize), node: &Node| {
            let (more, below) = node.measure();
            (weight + more, height.max(below + 1))
        };
        let own = (size_of::<Self>(), 0);
        match &self.content {
            Content::Scalar { text, .. } => (own.0 + text.len(), 0),
            Content::Sequence(items) => items.iter().fold(own, add),
            Content::Mapping { entries, .. } => entries.iter().flat_map(|(k, v)| [k, v]).fold(own, add),
        }
    }

    /// A scalar as it was typed.
    pub fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.content, Content::Scalar { text, plain: true } if resolve(text) == Some(Value::Null))
    }

    /// A mapping's entries with `<<` merged in. Of two with one key, the later counts.
    pub fn entries(&self) -> Option<Vec<(&Node, &Node)>> {
        let Content::Mapping { entries, .. } = &self.content else { return None };
        let mut all = Vec::new();
        for (key, value) in entries {
            match (&key.content, &value.content) {
                (Content::Scalar { text, plain: true }, Content::Sequence(sources)) if text == "<<" => {
                    // In `<<: [a, b]` the earlier source wins, so it must come later here.
                    all.extend(sources.iter().rev().filter_map(Node::entries).flatten());
                }
                (Content::Scalar { text, plain: true }, Content::Mapping { .. }) if text == "<<" => {
                    all.extend(value.entries()?);
                }
                _ => all.push((key, value)),
            }
        }
        Some(all)
    }

    /// The JSON that kubectl and the apiserver make of it.
    pub fn to_json(&self) -> Value {
        match &self.content {
            Content::Scalar { text, plain } => {
                plain.then(|| resolve(text)).flatten().unwrap_or_else(|| text.as_str().into())
            }
            Content::Sequence(items) => items.iter().map(Node::to_json).collect(),
            Content::Mapping { .. } => {
                let key = |node: &Node| match node.to_json() {
                    Value::String(text) => text,
                    other => other.to_string(),
                };
                let entries = self.entries().unwrap_or_default();
                entries.into_iter().map(|(k, v)| (key(k), v.to_json())).collect::<Map<_, _>>().into()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::k8s::arbitrary;

    fn read(text: &str) -> Value {
        parse(text).unwrap()[0].to_json()
    }

    #[test]
    fn scalars_mean_what_they_mean_to_kubectl() {
        assert_eq!(
            read(
                "[no, 'no', 0755, '0755', 0x0, 0.0, -0, 1_000, 1e3, 089, 1.5, ~, 1:30, -inf, 2025-01-01, !!str 1]"
            ),
            json!([
                false,
                "no",
                493,
                "0755",
                0,
                0,
                0,
                1000,
                1000,
                89,
                1.5,
                null,
                "1:30",
                "-inf",
                "2025-01-01",
                "1"
            ])
        );
    }

    #[test]
    fn merge_keys_and_aliases_are_expanded() {
        assert_eq!(read("a: &a {p: 1, q: 2}\nb: {<<: *a, q: 3}")["b"], json!({"p": 1, "q": 3}));
    }

    #[test]
    fn alias_bombs_and_deep_nesting_are_refused() {
        let levels = (1..30).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9)));
        let bomb = format!("a0: &a0 x\n{}", levels.collect::<String>());
        assert!(parse(&bomb).unwrap_err().message.contains("aliases"));
        assert!(parse(&"- ".repeat(5000)).unwrap_err().message.contains("deeply"));
        assert!(parse("&a [*a]").is_err());
    }

    #[test]
    fn byte_order_marks_are_understood() {
        assert_eq!(decode(b"\xef\xbb\xbfa").unwrap(), "a");
        assert_eq!(decode(b"\xff\xfea\0").unwrap(), "a");
        assert_eq!(decode(b"\xfe\xff\xfe\xff\0a").unwrap(), "a");
        assert_eq!(decode(b"a\n\xe9").unwrap_err().line, 2);
        for file in [&b"\xef\xbb\xbfa: b"[..], b"\xff\xfea\0:\0 \0b\0"] {
            assert_eq!(parse_first(file).unwrap()["a"], "b");
        }
    }

    proptest! {
        #![proptest_config(arbitrary::seeded())]

        #[test]
        fn what_is_written_reads_back(value in arbitrary::json()) {
            let value = json!({"key": value, "k".repeat(1200): 1});
            prop_assert_eq!(read(&to_string(&value)), value);
        }
    }
}
