//! Masks an answer as it streams. It holds one object at a time, and passes on nothing that it has not decoded.

use super::holder::Holder;
use super::mask::{MAX_HELD, Undecodable};
use super::object;
use crate::k8s::scan::{Inflater, ItemSplitter, Lost, Skip};

/// A position in an answer.
pub struct Masker {
    gzip: Option<Inflater>,
    plain: Plain,
}

/// A position in its JSON.
struct Plain {
    holder: Holder,
    framing: Framing,
}

enum Framing {
    /// One object, or the events of a watch: the one that has begun, and how far it is from its end.
    Documents(Option<(Vec<u8>, Skip)>),
    List {
        splitter: ItemSplitter,
        has_begun: bool,
    },
}

impl Masker {
    pub fn new(holder: Holder, is_list: bool, is_gzipped: bool) -> Self {
        let list = Framing::List { splitter: ItemSplitter::default(), has_begun: false };
        let framing = if is_list { list } else { Framing::Documents(None) };
        Self { gzip: is_gzipped.then(Inflater::default), plain: Plain { holder, framing } }
    }

    /// What can be passed on now. It is never gzipped.
    pub fn feed(&mut self, chunk: &[u8]) -> Result<Vec<u8>, Undecodable> {
        let (mut out, mut result) = (Vec::with_capacity(chunk.len()), Ok(()));
        let mut feed = |bytes: &[u8]| {
            result = self.plain.feed(bytes, &mut out);
            result.map_err(|_| Lost)
        };
        let inflated = match &mut self.gzip {
            Some(inflater) => inflater.feed(chunk, feed),
            None => feed(chunk),
        };
        result.and(inflated.map_err(|_| Undecodable("has damaged gzip"))).map(|()| out)
    }

    /// The rest, once the answer has ended.
    pub fn finish(&self) -> Result<Vec<u8>, Undecodable> {
        let mut out = Vec::new();
        match &self.plain.framing {
            Framing::Documents(None) => {}
            Framing::Documents(Some(_)) => return Err(Undecodable("ends inside an object")),
            Framing::List { splitter, .. } if splitter.envelope().is_empty() => {}
            Framing::List { splitter, has_begun } => {
                // What follows the items is decoded as a list of its own.
                let (start, skipped): (&[u8], _) =
                    if *has_begun { (br#"{"items":["#, splitter.head().len()) } else { (b"", 0) };
                let rest = [start, &splitter.envelope()[skipped..]].concat();
                crate::k8s::json::from_slice::<serde::de::IgnoredAny>(&rest)
                    .map_err(|_| Undecodable("ends inside a list"))?;
                object::mask(self.plain.holder, &rest, &mut out)?;
                out.drain(..start.len());
                out.push(b'\n');
            }
        }
        Ok(out)
    }
}

impl Plain {
    fn feed(&mut self, mut bytes: &[u8], out: &mut Vec<u8>) -> Result<(), Undecodable> {
        let held = match &mut self.framing {
            Framing::Documents(open) => {
                while let [first, rest @ ..] = bytes {
                    let Some((document, skip)) = open else {
                        match first {
                            b'{' => *open = Some((vec![b'{'], Skip::START)),
                            _ if first.is_ascii_whitespace() => out.push(*first),
                            _ => return Err(Undecodable::NOT_OBJECTS),
                        }
                        bytes = rest;
                        continue;
                    };
                    let end = skip.feed(bytes);
                    let (own, rest) = bytes.split_at(end.unwrap_or(bytes.len()));
                    document.extend_from_slice(own);
                    if end.is_some() {
                        object::mask(self.holder, document, out)?;
                        *open = None;
                    }
                    bytes = rest;
                }
                open.as_ref().map_or(0, |(document, _)| document.len())
            }
            Framing::List { splitter, has_begun } => {
                for item in splitter.feed(bytes)? {
                    if std::mem::replace(has_begun, true) {
                        out.push(b',');
                    } else {
                        // What comes before the items is decoded as a list that ends there.
                        object::mask(self.holder, &[splitter.head(), b"]}"].concat(), out)?;
                        out.truncate(out.len() - 2);
                    }
                    object::mask(self.holder, &item, out)?;
                }
                splitter.held()
            }
        };
        if held > MAX_HELD { Err(Undecodable::TOO_LARGE) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::k8s::secrets::mask::ENCODED_MASK;

    const SECRET: &str = r#"{"metadata":{"name":"]}\""},"data":{"a":"VALUE"}}"#;

    fn masked(answer: &[u8], is_list: bool, is_gzipped: bool, piece: usize) -> Result<String, Undecodable> {
        let (mut masker, mut out) = (Masker::new(Holder::Secret, is_list, is_gzipped), Vec::new());
        for piece in answer.chunks(piece) {
            out.extend(masker.feed(piece)?);
        }
        out.extend(masker.finish()?);
        Ok(String::from_utf8(out).unwrap())
    }

    #[test]
    fn only_the_values_change_however_the_answer_is_split() {
        for (is_list, shape) in [
            (false, "@"),
            (false, "{\"type\":\"ADDED\",\"object\":@}\n{\"object\":{\"rows\":[{\"object\":@}]}}"),
            (true, r#"{"kind":"SecretList","items":[@,@],"metadata":{"continue":"c"}}"#),
            (true, r#"{"kind":"Table","rows":[{"cells":[1],"object":@},{"object":null}]}"#),
            (true, r#"{"data":{"a":"VALUE"},"items":[@],"object":@}"#),
            (true, r#"{"items":[]}"#),
            (true, "@"),
        ] {
            let answer = shape.replace('@', SECRET) + "\n";
            let mut zipper = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
            zipper.write_all(answer.as_bytes()).unwrap();
            let (zipped, expected) = (zipper.finish().unwrap(), Ok(answer.replace("VALUE", ENCODED_MASK)));
            for piece in 1..=answer.len() {
                assert_eq!(masked(answer.as_bytes(), is_list, false, piece), expected, "by {piece}");
                assert_eq!(masked(&zipped, is_list, true, piece), expected, "by {piece}");
            }
        }
    }

    #[test]
    fn an_answer_that_is_cut_short_or_is_no_object_is_an_error() {
        let list = format!(r#"{{"items":[{SECRET},{SECRET}]}}"#);
        let cut = (1..list.len()).map(|length| &list[..length]);
        for answer in cut.chain(["data: VALUE", "[{}]", "\"VALUE\""]) {
            for is_list in [false, true] {
                assert!(masked(answer.as_bytes(), is_list, false, 7).is_err(), "{answer}");
            }
        }
    }
}
