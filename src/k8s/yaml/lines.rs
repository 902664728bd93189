//! A short cut through the block YAML that kubectl and cloud tools write, a line at a time.
//!
//! The parser reads a character at a time, which for a kubeconfig of many clusters takes as long as the rest of a
//! start. It still gets each value that is more than a word, and any text that is laid out in another way.

use std::ops::Range;

use serde_json::Value;
use serde_json::value::Index;

use super::flat::{Cells, NO_KEY};
use super::scalar::resolve;

const MAX_INDENT: usize = 40;
const MAX_KEY: usize = 200;
/// Each key is compared with those before it, since only the parser knows what a repeated one means.
const MAX_OPEN_KEYS: usize = 200;

/// What the parser would make of the text. `None` if only the parser can tell.
pub fn read(source: &str) -> Option<Cells> {
    // The parser also ends a line at these.
    if memchr::memchr2(b'\r', b'\0', source.as_bytes()).is_some() {
        return None;
    }
    let next = if source.starts_with("---\n") { 4 } else { 0 };
    let mut reader = Reader { source, line: None, next, keys: Vec::new(), cells: Cells::for_source(source) };
    reader.advance();
    reader.mapping(NO_KEY, reader.line?.indent)?;
    reader.line.is_none().then_some(reader.cells)
}

/// A line that is neither blank nor a comment.
#[derive(Clone, Copy)]
struct Line<'a> {
    indent: usize,
    /// From the end of the indent.
    text: &'a str,
    /// Where `text` is in the source.
    start: usize,
}

struct Reader<'a> {
    source: &'a str,
    line: Option<Line<'a>>,
    /// Where the line after it starts.
    next: usize,
    /// Those so far, of each mapping that is open.
    keys: Vec<&'a str>,
    cells: Cells,
}

impl<'a> Reader<'a> {
    fn advance(&mut self) {
        self.line = None;
        while self.line.is_none() && self.next < self.source.len() {
            let rest = &self.source[self.next..];
            let whole = &rest[..memchr::memchr(b'\n', rest.as_bytes()).unwrap_or(rest.len())];
            let indent = whole.bytes().take_while(|byte| *byte == b' ').count();
            let line = Line { indent, text: &whole[indent..], start: self.next + indent };
            self.line = Some(line).filter(|line| !line.text.is_empty() && !line.text.starts_with('#'));
            self.next += whole.len() + 1;
        }
    }

    fn mapping(&mut self, own_key: Range<usize>, indent: usize) -> Option<()> {
        let (mapping, outer_keys) = (self.cells.open(own_key), self.keys.len());
        while let Some(line) = self.line.filter(|line| line.indent == indent) {
            let (name, value) = split_entry(line.text).filter(|_| indent <= MAX_INDENT)?;
            if self.keys.len() >= MAX_OPEN_KEYS || self.keys[outer_keys..].contains(&name) {
                return None;
            }
            self.keys.push(name);
            self.advance();
            let key = line.start..line.start + name.len();
            match self.line {
                _ if !value.is_empty() => self.leaf(key, line, value, name)?,
                Some(next) if next.indent >= indent && next.text.starts_with("- ") => {
                    self.sequence(key, next.indent)?;
                }
                Some(next) if next.indent > indent => self.mapping(key, next.indent)?,
                _ => self.cells.push_json(key, &Value::Null),
            }
        }
        self.keys.truncate(outer_keys);
        self.cells.close_mapping(mapping);
        Some(())
    }

    fn sequence(&mut self, key: Range<usize>, indent: usize) -> Option<()> {
        let list = self.cells.open(key);
        while let Some(line) = self.line.filter(|line| line.indent == indent && line.text.starts_with("- ")) {
            let text = &line.text[2..];
            if split_entry(text).is_some() {
                self.line = Some(Line { indent: indent + 2, text, start: line.start + 2 });
                self.mapping(NO_KEY, indent + 2)?;
            } else {
                self.advance();
                self.leaf(NO_KEY, line, text, 0)?;
            }
        }
        self.cells.close_list(list);
        Some(())
    }

    /// The value that begins with the end of `line`. It is at `index` in what the parser makes of its entry or item.
    fn leaf(&mut self, key: Range<usize>, line: Line<'_>, value: &str, index: impl Index) -> Option<()> {
        let goes_on = |reader: &Self| reader.line.is_some_and(|next| next.indent > line.indent);
        if is_word(value) && !goes_on(self) {
            let end = line.start + line.text.len();
            match resolve(value) {
                Some(resolved) => self.cells.push_json(key, &resolved),
                None => self.cells.push_text(key, end - value.len()..end),
            }
            return Some(());
        }
        while goes_on(self) {
            self.advance();
        }
        let end = self.line.map_or(self.source.len(), |next| next.start - next.indent);
        let alone = " ".repeat(line.indent) + &self.source[line.start..end];
        self.cells.push_json(key, super::parse_one(&alone).ok()??.to_json().get(index)?);
        Some(())
    }
}

/// The key, if it is plain text, and the rest of the line.
fn split_entry(text: &str) -> Option<(&str, &str)> {
    // A key is shorter than `split_once` takes to prepare its search.
    let (key, value) = match text.as_bytes().windows(2).position(|pair| pair == b": ") {
        Some(colon) => (&text[..colon], &text[colon + 2..]),
        None => (text.strip_suffix(':')?, ""),
    };
    (key.len() <= MAX_KEY && is_word(key) && resolve(key).is_none()).then_some((key, value))
}

/// Whether nothing in it has a meaning to YAML.
fn is_word(text: &str) -> bool {
    // With no early exit, so that it is vectorised: certificates are nine tenths of a kubeconfig.
    let is_plain = |byte: u8| {
        let is_letter = (byte | 0x20).wrapping_sub(b'a') < 26;
        // From `-` to `:` are the digits, the dot and the slash.
        is_letter | (b'-'..=b':').contains(&byte) | (byte == b'+') | (byte == b'=') | (byte == b'_')
    };
    !matches!(text, "" | "-" | "---" | "...")
        && !text.starts_with(':')
        && !text.ends_with(':')
        && text.bytes().fold(true, |all, byte| all & is_plain(byte))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::k8s::{arbitrary, yaml};

    fn read(text: &str) -> Option<Value> {
        Some(super::read(text)?.with_source(text.into()).root().to_json())
    }

    #[test]
    fn of_a_repeated_key_the_later_counts() {
        let text = "a:\n  b: first\n  c:\n    b: inner\n  b: second\n";
        assert_eq!(yaml::parse_first(text.into()).unwrap().root().get("a").get("b").text(), "second");
    }

    fn by_the_parser(text: &str) -> Option<Value> {
        Some(yaml::parse(text).ok()?.first()?.to_json())
    }

    #[test]
    fn what_cloud_tools_write_takes_the_short_cut() {
        let text = "---
# prod
preferences: {}
users:
- name: arn:aws:eks:eu-west-1:1:cluster/a
  user:
    exec:
      args:
      - --region
      - \"1\"
      env: null
      installHint: Install the plugin by following
        https://example.com/how
      provideClusterInfo: true
- name: me@azure
  user:
    hint: |2

      # not a comment
";
        assert_eq!(read(text).unwrap(), by_the_parser(text).unwrap());
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20_000, ..arbitrary::seeded() })]

        #[test]
        fn any_lines_mean_what_they_mean_to_the_parser(
            lines in prop::collection::vec(
                r#"( {0,4}|  )(- )?(a: |b: |a:|a:|no: |<<: )?(w|w|-|--x|no|010|a:b|&x|&x w|\*x|\||\|\+|>1|"w|w"|# c|w # c|\[|\]|\{\}|---|\.\.\.|\t|\? w)?"#,
                1..6,
            )
        ) {
            let text = format!("a:\n{}\n", lines.join("\n"));
            if let Some(value) = read(&text) {
                prop_assert_eq!(Some(value), by_the_parser(&text));
            }
        }
    }

    proptest! {
        #![proptest_config(arbitrary::seeded())]

        #[test]
        fn what_is_written_reads_back_or_is_left_to_the_parser(value in arbitrary::json()) {
            let value = json!({"key": value});
            prop_assert!(read(&yaml::to_string(&value)).is_none_or(|read| read == value));
        }
    }
}
