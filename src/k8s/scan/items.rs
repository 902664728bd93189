//! Splits a list in JSON into its items, or a Table into its rows, as it streams in, so that only one is held at a time.

use super::sighting::Lost;
use super::skip::Skip;
use crate::k8s::json::Strings;

/// A position in a list.
#[derive(Default)]
pub struct ItemSplitter {
    /// All but the items. It is a list that has none.
    envelope: Vec<u8>,
    /// How much of the envelope comes before the first item.
    head: usize,
    strings: Strings,
    depth: usize,
    is_among_items: bool,
    /// The item that has begun, and how far it is from its end.
    item: Option<(Vec<u8>, Skip)>,
}

impl ItemSplitter {
    /// Returns the items that end in this chunk.
    pub fn feed(&mut self, mut bytes: &[u8]) -> Result<Vec<Vec<u8>>, Lost> {
        let mut items = Vec::new();
        while let [first, rest @ ..] = bytes {
            let Some((mut item, mut skip)) = self.item.take() else {
                self.between_items(*first)?;
                bytes = rest;
                continue;
            };
            let end = skip.feed(bytes);
            let (own, rest) = bytes.split_at(end.unwrap_or(bytes.len()));
            item.extend_from_slice(own);
            match end {
                Some(_) => items.push(item),
                None => self.item = Some((item, skip)),
            }
            bytes = rest;
        }
        Ok(items)
    }

    /// How many bytes it holds.
    pub fn held(&self) -> usize {
        self.envelope.len() + self.item.as_ref().map_or(0, |(item, _)| item.len())
    }

    /// It is valid JSON only if the list has ended.
    pub fn envelope(&self) -> &[u8] {
        &self.envelope
    }

    /// All that comes before the first item, once there has been one.
    pub fn head(&self) -> &[u8] {
        &self.envelope[..self.head]
    }

    fn between_items(&mut self, byte: u8) -> Result<(), Lost> {
        if self.is_among_items && byte != b']' {
            match byte {
                b'{' => self.item = Some((vec![byte], Skip::START)),
                b',' | b' ' | b'\n' | b'\r' | b'\t' => {}
                _ => return Err(Lost),
            }
            return Ok(());
        }
        self.is_among_items = false;
        match byte {
            _ if self.strings.take(byte) => {}
            b' ' | b'\n' | b'\r' | b'\t' => return Ok(()),
            b'{' | b'[' => {
                let is_after =
                    |key: &[u8]| matches!(self.envelope.strip_suffix(key), Some([.., b',' | b'{']));
                self.is_among_items =
                    byte == b'[' && self.depth == 1 && (is_after(b"\"items\":") || is_after(b"\"rows\":"));
                if self.is_among_items && self.head == 0 {
                    self.head = self.envelope.len() + 1;
                }
                self.depth += 1;
            }
            b'}' | b']' => self.depth = self.depth.checked_sub(1).ok_or(Lost)?,
            _ => {}
        }
        self.envelope.push(byte);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_gives_the_same_items_however_it_is_split() {
        let tricky = r#"{"a":"]}\"\\","items":[{}]}"#;
        for (list, items, envelope) in [
            (format!(r#"{{"items":[{tricky},{{}}],"n":1}}"#), &[tricky, "{}"][..], r#"{"items":[],"n":1}"#),
            ("{ \"k\" : \"a b\",\n \"items\" : [ {} ] }\n".into(), &["{}"], r#"{"k":"a b","items":[]}"#),
            (r#"{"items":null}"#.into(), &[], r#"{"items":null}"#),
            (r#"{"m":{"items":[{}]},"\"items":[{}]}"#.into(), &[], r#"{"m":{"items":[{}]},"\"items":[{}]}"#),
            (r#"{"items":[{},{"cut"#.into(), &["{}"], r#"{"items":["#),
        ] {
            for size in 1..=list.len() {
                let mut splitter = ItemSplitter::default();
                let found = list.as_bytes().chunks(size).flat_map(|chunk| splitter.feed(chunk).unwrap());
                let found: Vec<_> = found.map(|item| String::from_utf8(item).unwrap()).collect();
                assert_eq!(found, items, "{list} by {size}");
                assert_eq!(splitter.envelope(), envelope.as_bytes(), "{list} by {size}");
            }
        }
    }

    #[test]
    fn an_item_that_is_no_object_is_an_error() {
        assert!(ItemSplitter::default().feed(br#"{"items":[1]}"#).is_err());
    }
}
