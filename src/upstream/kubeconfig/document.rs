//! One kubeconfig file. kubectl refuses a file for a flaw in any entry, used or not, and so does this.

use std::fmt;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use foldhash::{HashSet, HashSetExt};
use serde_json::Value;

use self::Shape::{Any, Base64, Bool, Fields, List, Map, Named, Text};
use crate::k8s::yaml;
use crate::k8s::yaml::flat::{Flat, Kind, Part};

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
pub fn read(file: &Path) -> anyhow::Result<Flat> {
    let document = std::fs::read(file).map_err(Into::into).and_then(checked);
    document.with_context(|| format!("cannot read the kubeconfig {}", file.display()))
}

/// In a form that can be changed and compared.
pub fn parse(bytes: &[u8]) -> anyhow::Result<Value> {
    Ok(checked(bytes.into())?.root().to_json())
}

fn checked(bytes: Vec<u8>) -> anyhow::Result<Flat> {
    let document = yaml::parse_first(bytes)?;
    let root = document.root();
    ensure!(matches!(root.kind(), Kind::Mapping | Kind::Null), "it does not hold keys and values");
    check(root, &CONFIG, &Place::Top)?;
    ensure!(matches!(root.get("kind").text(), "" | "Config"), "its kind is not Config");
    ensure!(matches!(root.get("apiVersion").text(), "" | "v1"), "its apiVersion is not v1");
    Ok(document)
}

/// Whether Go would take it for a field that was never given.
pub fn is_unset(value: Part<'_>) -> bool {
    match value.kind() {
        Kind::Null => true,
        Kind::Bool(flag) => !flag,
        Kind::Text(text) => text.is_empty(),
        Kind::List => value.items().next().is_none(),
        Kind::Mapping => value.entries().all(|(_, field)| is_unset(field)),
        Kind::Number(_) => false,
    }
}

pub fn is_json_unset(value: &Value) -> bool {
    is_unset(Flat::from_json(value).root())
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

fn check(value: Part<'_>, shape: &Shape, place: &Place<'_>) -> anyhow::Result<()> {
    match (shape, value.kind()) {
        (Any, _) | (_, Kind::Null) | (Text, Kind::Text(_)) | (Bool, Kind::Bool(_)) => {}
        (Base64, Kind::Text(data)) => ensure!(is_base64(data), "{place} is not base64"),
        (List(shape), Kind::List) => {
            for (index, item) in value.items().enumerate() {
                check(item, shape, &Place::Item(place, index))?;
            }
        }
        (Map(shape), Kind::Mapping) => {
            value.entries().try_for_each(|(key, entry)| check(entry, shape, &Place::Key(place, key)))?;
        }
        (Fields(fields), Kind::Mapping) => {
            for (key, entry) in value.entries() {
                if let Some((_, shape)) = fields.iter().find(|(known, _)| *known == key) {
                    check(entry, shape, &Place::Key(place, key))?;
                }
            }
        }
        (Named(key, shape), Kind::List) => {
            let mut names = HashSet::with_capacity(value.items().count());
            for (index, item) in value.items().enumerate() {
                let own = Place::Item(place, index);
                check(item, &Fields(&[("name", Text)]), &own)?;
                check(item.get(key), shape, &Place::Key(&own, key))?;
                let name = item.get("name").text();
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
