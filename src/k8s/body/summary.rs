//! What tells one answer to a write from another: the object's version, and a hash of what it holds.
//!
//! It is made for every write, so it allocates nothing. JSON and protobuf are parsed only to the metadata's end.

use std::hash::{BuildHasher, Hasher};

use super::cbor_cursor::{ARRAY, Cursor, MAP};
use super::hash::{SEED, quick_hash};
use super::protobuf::{Wire, next_field};
use crate::k8s::encoding::{Encoding, PROTOBUF_MAGIC};
use crate::k8s::scan::Skip;

/// One object. Its texts are as the answer spells them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary<'a> {
    pub name: &'a str,
    /// Whether it has a `generateName`.
    pub is_generated: bool,
    /// The kind and name of its first owner.
    pub owner: Option<(&'a str, &'a str)>,
    /// A hash of its resourceVersion, if it has one.
    pub version: Option<u64>,
    /// A hash of all but `resourceVersion`, `generation` and `managedFields`, which never return to an earlier value.
    pub content: Option<u64>,
}

impl<'a> Summary<'a> {
    /// `None` unless it is an object in JSON, protobuf or CBOR.
    pub fn of(encoding: Option<Encoding>, object: &'a [u8]) -> Option<Self> {
        let (mut summary, mut content) = (Self::default(), SEED.build_hasher());
        match encoding? {
            Encoding::Json => summary.read_json(object, &mut content)?,
            Encoding::Protobuf => summary.read_protobuf(object, &mut content)?,
            Encoding::Cbor => content.write_u64(summary.read_cbor(Cursor(object))?),
            Encoding::Yaml => return None,
        }
        Some(Self { content: Some(content.finish()), ..summary })
    }

    pub fn hash_of_version(version: &[u8]) -> Option<u64> {
        (!version.is_empty()).then(|| quick_hash(version))
    }

    fn read_json(&mut self, object: &'a [u8], content: &mut impl Hasher) -> Option<()> {
        let mut json = Json(object);
        json.expect(b'{')?;
        while json.key()? != b"metadata" {
            json.value()?;
        }
        content.write(&object[..object.len() - json.0.len()]);
        json.expect(b'{')?;
        while let Some(key) = json.key() {
            let value = json.value()?;
            match key {
                b"resourceVersion" => self.version = Self::hash_of_version(value),
                b"name" => self.name = text(value),
                b"generateName" => self.is_generated = !value.is_empty(),
                b"ownerReferences" => self.owner = first_owner(Json(value)),
                _ => {}
            }
            if is_content(key) {
                content.write(key);
                content.write(value);
            }
        }
        content.write(json.0);
        Some(())
    }

    /// Returns the hash of the content.
    fn read_cbor(&mut self, mut cbor: Cursor<'a>) -> Option<u64> {
        (0..cbor.enter(MAP)?).try_fold(0u64, |sum, _| {
            let key = cbor.string()?;
            let value = if key == b"metadata" { self.read_cbor_metadata(&mut cbor)? } else { cbor.hash()? };
            Some(sum.wrapping_add(quick_hash((key, value))))
        })
    }

    fn read_cbor_metadata(&mut self, cbor: &mut Cursor<'a>) -> Option<u64> {
        (0..cbor.enter(MAP)?).try_fold(0u64, |sum, _| {
            let (key, mut value) = (cbor.string()?, *cbor);
            match key {
                b"resourceVersion" => self.version = Self::hash_of_version(value.string()?),
                b"name" => self.name = text(value.string()?),
                b"generateName" => self.is_generated = !value.string()?.is_empty(),
                b"ownerReferences" => self.owner = first_cbor_owner(value),
                _ => {}
            }
            let entry = quick_hash((key, cbor.hash()?));
            Some(if is_content(key) { sum.wrapping_add(entry) } else { sum })
        })
    }

    /// By the field numbers of `runtime.Unknown`, `ObjectMeta` and `OwnerReference`.
    fn read_protobuf(&mut self, object: &'a [u8], content: &mut impl Hasher) -> Option<()> {
        let mut rest = field(object.strip_prefix(PROTOBUF_MAGIC)?, 2)?;
        let (1, Wire::Bytes(mut metadata), _) = next_field(&mut rest)? else { return None };
        while !metadata.is_empty() {
            let (number, wire, whole) = next_field(&mut metadata)?;
            match (number, wire) {
                (1, Wire::Bytes(name)) => self.name = text(name),
                (2, Wire::Bytes(prefix)) => self.is_generated = !prefix.is_empty(),
                (6, Wire::Bytes(version)) => self.version = Self::hash_of_version(version),
                (13, Wire::Bytes(owner)) if self.owner.is_none() => {
                    self.owner = field(owner, 1).map(text).zip(field(owner, 3).map(text));
                }
                _ => {}
            }
            if !matches!(number, 6 | 7 | 17) {
                content.write(whole);
            }
        }
        content.write(rest);
        Some(())
    }
}

fn is_content(key_in_metadata: &[u8]) -> bool {
    !matches!(key_in_metadata, b"resourceVersion" | b"generation" | b"managedFields")
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap_or("")
}

fn field(mut message: &[u8], wanted: u32) -> Option<&[u8]> {
    loop {
        if let (number, Wire::Bytes(bytes), _) = next_field(&mut message)?
            && number == wanted
        {
            return Some(bytes);
        }
    }
}

fn first_owner(mut owners: Json<'_>) -> Option<(&str, &str)> {
    owners.expect(b'[')?;
    owners.expect(b'{')?;
    let (mut kind, mut name) = (None, None);
    while let Some(key) = owners.key() {
        match (key, owners.value()?) {
            (b"kind", value) => kind = Some(text(value)),
            (b"name", value) => name = Some(text(value)),
            _ => {}
        }
    }
    kind.zip(name)
}

fn first_cbor_owner(mut owners: Cursor<'_>) -> Option<(&str, &str)> {
    owners.enter(ARRAY).filter(|length| *length > 0)?;
    let (mut kind, mut name) = (None, None);
    for _ in 0..owners.enter(MAP)? {
        match owners.string()? {
            b"kind" => kind = owners.string().map(text),
            b"name" => name = owners.string().map(text),
            _ => _ = owners.hash()?,
        }
    }
    kind.zip(name)
}

/// What is still to be read of a document.
struct Json<'a>(&'a [u8]);

impl<'a> Json<'a> {
    fn expect(&mut self, byte: u8) -> Option<()> {
        self.0 = self.0.trim_ascii_start().strip_prefix(&[byte])?;
        Some(())
    }

    /// `None` at the end of a map.
    fn key(&mut self) -> Option<&'a [u8]> {
        _ = self.expect(b',');
        let key = self.string()?;
        self.expect(b':').map(|()| key)
    }

    /// A string comes without its quotes.
    fn value(&mut self) -> Option<&'a [u8]> {
        self.0 = self.0.trim_ascii_start();
        let length = match self.0.first()? {
            b'"' => return self.string(),
            b'{' | b'[' => {
                let mut skip = Skip::START;
                1 + skip.feed(&self.0[1..])?
            }
            _ => memchr::memchr2(b',', b'}', self.0)?,
        };
        self.0.split_off(..length)
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        self.expect(b'"')?;
        let mut end = 0;
        loop {
            end += memchr::memchr2(b'"', b'\\', self.0.get(end..)?)?;
            if self.0[end] == b'"' {
                return self.0.split_off(..=end).map(|string| &string[..end]);
            }
            end += 2;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn object(version: u8, value: &str) -> Value {
        json!({"data": {"metadata": "\"}\\"}, "metadata": {
            "name": "n", "generateName": "n", "resourceVersion": version.to_string(), "generation": version,
            "ownerReferences": [{"kind": "K", "controller": true, "name": "o"}, {"kind": "L", "name": "p"}],
            "managedFields": [{"time": version}], "labels": {"a": "b"},
        }, "spec": value})
    }

    fn protobuf(version: u8, value: &str) -> Vec<u8> {
        let field = |number: u8, bytes: &[u8]| {
            let key: &[u8] = if number < 16 { &[number << 3 | 2] } else { &[number << 3 | 2, 1] };
            [key, &[bytes.len() as u8], bytes].concat()
        };
        let owner = field(13, &[field(1, b"K"), field(3, b"o")].concat());
        let metadata = [
            field(1, b"n"),
            field(2, b"n"),
            field(6, &[version]),
            vec![7 << 3, version],
            owner,
            field(17, &[version]),
        ];
        let raw = [field(1, &metadata.concat()), field(2, value.as_bytes())].concat();
        [PROTOBUF_MAGIC, &field(1, b""), &field(2, &raw)].concat()
    }

    /// The apiserver's order of keys differs from one answer to the next.
    fn cbor(version: u8, value: &str) -> Vec<u8> {
        fn turn(value: &mut ciborium::Value, by: usize) {
            if let Some(entries) = value.as_map_mut() {
                let by_few = by % entries.len();
                entries.rotate_left(by_few);
                entries.iter_mut().for_each(|(_, value)| turn(value, by));
            }
        }
        let mut value = ciborium::Value::serialized(&object(version, value)).unwrap();
        turn(&mut value, version.into());
        let mut bytes = vec![0xd9, 0xd9, 0xf7];
        ciborium::into_writer(&value, &mut bytes).unwrap();
        bytes
    }

    #[test]
    fn an_object_that_returns_to_a_value_has_that_content_again_under_a_new_version() {
        type Encode = fn(u8, &str) -> Vec<u8>;
        let encodings: [(Encoding, Encode); 4] = [
            (Encoding::Json, |version, value| object(version, value).to_string().into()),
            (Encoding::Json, |version, value| format!("{:#}", object(version, value)).into()),
            (Encoding::Protobuf, protobuf),
            (Encoding::Cbor, cbor),
        ];
        for (encoding, encode) in encodings {
            let answers = [encode(1, "a"), encode(2, "b"), encode(3, "a")];
            let [first, other, again] = answers.each_ref().map(|it| Summary::of(Some(encoding), it).unwrap());
            assert_eq!((first.name, first.is_generated, first.owner), ("n", true, Some(("K", "o"))));
            assert!(first.content == again.content && first.content != other.content);
            assert!(first.version.is_some() && first.version != again.version);
            for cut in 0..answers[0].len() {
                assert_ne!(Summary::of(Some(encoding), &answers[0][..cut]), Some(first));
            }
        }
    }
}
