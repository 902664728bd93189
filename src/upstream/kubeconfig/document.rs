//! One kubeconfig file. kubectl refuses a file for a flaw in any entry, used or not, and so does this.

use std::fmt;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use foldhash::{HashSet, HashSetExt};
use serde_json::Value;

use self::Shape::{Any, Base64, Bool, Fields, List, Map, Named, Text};
use crate::k8s::fields::text;
use crate::k8s::yaml;

/// What a value must be for Go to decode it. Null and unknown fields always pass.
///
/// serde's derive would do, but its errors quote the value, and that may be a token.
enum Shape {
    Any,
    Text,
    Bool,
    Base64,
    List(&'static Shape),
    Map(&'static Shape),
    Fields(&'static [(&'static str, Shape)]),
    /// A list of `{name: NAME, KEY: value}`, in which no name comes twice.
    Named(&'static str, &'static Shape),
}

const EXTENSIONS: (&str, Shape) = ("extensions", Named("extension", &Any));

const CLUSTER: Shape = Fields(&[
    ("server", Text),
    ("tls-server-name", Text),
    ("insecure-skip-tls-verify", Bool),
    ("certificate-authority", Text),
    ("certificate-authority-data", Base64),
    ("proxy-url", Text),
    ("disable-compression", Bool),
    EXTENSIONS,
]);

const EXEC: Shape = Fields(&[
    ("command", Text),
    ("args", List(&Text)),
    ("env", List(&Fields(&[("name", Text), ("value", Text)]))),
    ("apiVersion", Text),
    ("installHint", Text),
    ("provideClusterInfo", Bool),
    ("interactiveMode", Text),
]);

const USER: Shape = Fields(&[
    ("client-certificate", Text),
    ("client-certificate-data", Base64),
    ("client-key", Text),
    ("client-key-data", Base64),
    ("token", Text),
    ("tokenFile", Text),
    ("as", Text),
    ("as-uid", Text),
    ("as-groups", List(&Text)),
    ("as-user-extra", Map(&List(&Text))),
    ("username", Text),
    ("password", Text),
    ("auth-provider", Fields(&[("name", Text), ("config", Map(&Text))])),
    ("exec", EXEC),
    EXTENSIONS,
]);

const CONTEXT: Shape = Fields(&[("cluster", Text), ("user", Text), ("namespace", Text), EXTENSIONS]);

const CONFIG: Shape = Fields(&[
    ("apiVersion", Text),
    ("kind", Text),
    ("preferences", Fields(&[("colors", Bool), EXTENSIONS])),
    ("clusters", Named("cluster", &CLUSTER)),
    ("users", Named("user", &USER)),
    ("contexts", Named("context", &CONTEXT)),
    ("current-context", Text),
    EXTENSIONS,
]);

/// The file's content. As in kubectl, YAML documents after the first do not count.
pub fn read(file: &Path) -> anyhow::Result<Value> {
    let document = std::fs::read(file).map_err(Into::into).and_then(|bytes| parse(&bytes));
    document.with_context(|| format!("cannot read the kubeconfig {}", file.display()))
}

pub fn parse(bytes: &[u8]) -> anyhow::Result<Value> {
    let source = yaml::decode(bytes)?;
    let document = match yaml::lines::read(&source) {
        Some(document) => document,
        None => yaml::parse(&source)?.first().map_or(Value::Null, yaml::Node::to_json),
    };
    ensure!(document.is_object() || document.is_null(), "it does not hold keys and values");
    check(&document, &CONFIG, &Place::Top)?;
    ensure!(matches!(text(&document["kind"]), "" | "Config"), "its kind is not Config");
    ensure!(matches!(text(&document["apiVersion"]), "" | "v1"), "its apiVersion is not v1");
    Ok(document)
}

/// As `value[key]`, but an entry has so few fields that a search is quicker than a hash.
pub fn field<'a>(value: &'a Value, key: &str) -> &'a Value {
    let found = value.as_object().and_then(|fields| fields.iter().find(|(own, _)| *own == key));
    found.map_or(&Value::Null, |(_, value)| value)
}

/// Whether Go would take it for a field that was never given.
pub fn is_unset(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_unset),
        Value::Number(_) => false,
    }
}

/// Base64 as Go reads it: line breaks and stray bits at the end are ignored, and spaces are not.
pub fn decode_base64(text: &str) -> Option<Vec<u8>> {
    let config = GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true);
    let engine = GeneralPurpose::new(&base64::alphabet::STANDARD, config);
    engine.decode(text).or_else(|_| engine.decode(text.replace(['\r', '\n'], ""))).ok()
}

/// Most are plain to see, and the certificates of many clusters take long to decode.
fn is_base64(text: &str) -> bool {
    let digits = text.strip_suffix("==").or(text.strip_suffix('=')).unwrap_or(text);
    // With no early exit, so that it is vectorised. The slash comes just before the digits.
    let is_digit =
        |byte: u8| ((byte | 0x20).wrapping_sub(b'a') < 26) | (b'/'..=b'9').contains(&byte) | (byte == b'+');
    text.len().is_multiple_of(4) && digits.bytes().fold(true, |all, byte| all & is_digit(byte))
        || decode_base64(text).is_some()
}

/// Where a value is. It is spelled out only for an error.
enum Place<'a> {
    Top,
    Key(&'a Self, &'a str),
    Item(&'a Self, usize),
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Top => Ok(()),
            Self::Key(Self::Top, key) => out.write_str(key),
            Self::Key(outer, key) => write!(out, "{outer}.{key}"),
            Self::Item(outer, index) => write!(out, "{outer}[{index}]"),
        }
    }
}

fn check(value: &Value, shape: &Shape, place: &Place<'_>) -> anyhow::Result<()> {
    match (shape, value) {
        (Any, _) | (_, Value::Null) | (Text, Value::String(_)) | (Bool, Value::Bool(_)) => {}
        (Base64, Value::String(data)) => ensure!(is_base64(data), "{place} is not base64"),
        (List(shape), Value::Array(items)) => {
            for (index, item) in items.iter().enumerate() {
                check(item, shape, &Place::Item(place, index))?;
            }
        }
        (Map(shape), Value::Object(entries)) => {
            entries.iter().try_for_each(|(key, entry)| check(entry, shape, &Place::Key(place, key)))?;
        }
        (Fields(fields), Value::Object(entries)) => {
            for (key, entry) in entries {
                if let Some((_, shape)) = fields.iter().find(|(known, _)| known == key) {
                    check(entry, shape, &Place::Key(place, key))?;
                }
            }
        }
        (Named(key, shape), Value::Array(items)) => {
            let mut names = HashSet::with_capacity(items.len());
            for (index, item) in items.iter().enumerate() {
                let own = Place::Item(place, index);
                check(item, &Fields(&[("name", Text)]), &own)?;
                check(field(item, key), shape, &Place::Key(&own, key))?;
                let name = text(field(item, "name"));
                ensure!(names.insert(name), "{place} has the name {name:?} twice; rename or remove one");
            }
        }
        (Text | Base64, _) => bail!("{place} must be text; put it in quotes"),
        (Bool, _) => bail!("{place} must be true or false, without quotes"),
        (List(_) | Named(..), _) => bail!("{place} must be a list"),
        (Map(_) | Fields(_), _) => bail!("{place} must hold keys and values"),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::k8s::arbitrary;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20_000, ..arbitrary::seeded() })]

        #[test]
        fn what_passes_for_base64_is_what_decodes(text in r"([AZaz09+/]{0,4}[=.:@\[`{ \né]?){0,2}={0,3}") {
            prop_assert_eq!(is_base64(&text), decode_base64(&text).is_some());
        }
    }
}
