//! Query strings, read as Go's `url.ParseQuery` reads them.

use std::borrow::Cow;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode_byte, utf8_percent_encode};

/// One `key=value` of a query.
pub struct Pair<'a> {
    pub key: Cow<'a, str>,
    pub value: Cow<'a, str>,
}

impl<'a> Pair<'a> {
    /// Decodes the text between two `&`. `None` is a pair that Go drops.
    pub fn parse(raw: &'a str) -> Option<Self> {
        if raw.is_empty() || raw.contains(';') {
            return None;
        }
        let (key, value) = raw.split_once('=').unwrap_or((raw, ""));
        Some(Self { key: unescape(key)?, value: unescape(value)? })
    }
}

/// The pairs that the apiserver sees, in order.
pub fn pairs(query: &str) -> impl Iterator<Item = Pair<'_>> {
    query.split('&').filter_map(Pair::parse)
}

/// The value that counts for every option but `dryRun`: the first.
pub fn first<'a>(query: &'a str, key: &str) -> Option<Cow<'a, str>> {
    pairs(query).find(|pair| pair.key == key).map(|pair| pair.value)
}

/// The pairs that pass a test, as they came.
pub fn only(query: &str, keep: impl Fn(&Pair<'_>) -> bool) -> String {
    query
        .split('&')
        .filter(|raw| Pair::parse(raw).is_some_and(|pair| keep(&pair)))
        .collect::<Vec<_>>()
        .join("&")
}

pub fn selectors(query: &str) -> String {
    only(query, |pair| matches!(&*pair.key, "labelSelector" | "fieldSelector"))
}

/// The query that lists what a collection delete would remove. It keeps options that we do not know, too.
pub fn list_options(query: &str) -> String {
    // A `limit` of 0 or less means none. It is dropped, so that the list can be paged.
    let is_unlimited =
        first(query, "limit").is_some_and(|limit| limit.parse::<i64>().is_ok_and(|limit| limit <= 0));
    only(query, |pair| pair.key != "watch" && !(is_unlimited && pair.key == "limit"))
}

/// A boolean option: everything but `0` and `false` is true, the empty string too.
pub fn is_true(value: &str) -> bool {
    value != "0" && !value.eq_ignore_ascii_case("false")
}

/// Whether every `%` is followed by two hex digits. Go rejects any other.
pub fn has_valid_escapes(text: &str) -> bool {
    let starts_with_hex =
        |rest: &str| matches!(rest.as_bytes(), [a, b, ..] if a.is_ascii_hexdigit() && b.is_ascii_hexdigit());
    text.split('%').skip(1).all(starts_with_hex)
}

/// Text as one path segment or query value.
pub fn escape(text: &str) -> String {
    const RESERVED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED).to_string()
}

/// A URL that means to the apiserver what `url` does, and that the `http` crate keeps whole.
pub fn escape_raw_url(url: &[u8]) -> Cow<'_, [u8]> {
    let is_lost = |byte: &u8| matches!(byte, b'#' | b' ' | b'"' | b'<' | b'>' | b'`' | 0x80..);
    if !url.iter().any(is_lost) {
        return url.into();
    }
    let escaped = url.iter().flat_map(|byte| {
        if is_lost(byte) { percent_encode_byte(*byte).as_bytes() } else { std::slice::from_ref(byte) }
    });
    escaped.copied().collect()
}

fn unescape(text: &str) -> Option<Cow<'_, str>> {
    if !text.contains(['%', '+']) {
        return Some(Cow::Borrowed(text));
    }
    has_valid_escapes(text)
        .then(|| percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queries_read_as_in_go() {
        for (query, expected) in [
            ("a=1&a=2", Some("1")),
            ("&%61=x+y%21", Some("x y!")),
            ("a", Some("")),
            ("a=b=c", Some("b=c")),
            ("A=1", None),
            ("a=1;b=2", None),
            ("a=%zz&a=2", Some("2")),
            ("a=%4", None),
        ] {
            assert_eq!(first(query, "a").as_deref(), expected, "{query}");
        }
    }
}
