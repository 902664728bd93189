//! A document as kubectl reads it. Its parser predates YAML 1.2, so syntax that only it accepts is rewritten first.

use std::ops::Range;

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, StructureStyle};
use serde_json::Value;

use super::{Error, MAX_DEPTH, Tags, only, parse_as};

/// Each costs a scan of the document.
const MAX_REWRITES: usize = 2000;

/// Some bytes of a text, and what takes their place.
type Rewrite = (Range<usize>, String);

/// Null if the document is empty.
pub fn read(document: &str) -> Result<Value, Error> {
    // kubectl ends every line, and takes NEL for the end of one.
    let mut text = document.replace('\u{85}', "\n");
    if !text.ends_with('\n') {
        text.push('\n');
    }
    if text.starts_with("---") {
        // The line of the marker is not part of the document, so a byte order mark may follow it.
        text = text.replacen("---#", "--- #", usize::from(text.starts_with("---#")));
        if let Some((marker, rest)) = text.split_once('\n') {
            text = format!("{marker}\n{}", rest.trim_start_matches('\u{feff}'));
        }
    }
    for _ in 0..MAX_REWRITES {
        let Some((range, new)) = next_rewrite(&text) else { break };
        text.replace_range(range, &new);
    }
    Ok(only(parse_as(&text, usize::MAX, MAX_DEPTH, Tags::All)?)?.map_or(Value::Null, |node| node.to_json()))
}

fn next_rewrite(text: &str) -> Option<Rewrite> {
    let mut is_flow = Vec::new();
    for event in Parser::new_from_str(text) {
        let in_flow = is_flow.last() == Some(&true);
        match event {
            Err(error) => return of_error(text, &error, in_flow),
            Ok((Event::SequenceStart { style, .. } | Event::MappingStart { style, .. }, _)) => {
                is_flow.push(style != StructureStyle::Block);
            }
            Ok((Event::SequenceEnd { .. } | Event::MappingEnd { .. }, _)) => _ = is_flow.pop(),
            // In `[echo, done:]` the colon is part of the word.
            Ok((Event::Scalar { value, style: ScalarStyle::Plain { .. }, .. }, span)) if in_flow => {
                let Range { start, end } = span.byte_range()?;
                if start < end && [":,", ":]", ":}"].iter().any(|next| text[end..].starts_with(next)) {
                    return Some((start..end + 1, Value::from(format!("{value}:")).to_string()));
                }
            }
            Ok(_) => {}
        }
    }
    None
}

fn of_error(text: &str, error: &ScanError, in_flow: bool) -> Option<Rewrite> {
    let at = error.marker().byte_offset()?;
    let rest = text.get(at..)?;
    let space_at = |offset: usize| (at + offset..at + offset, " ".to_owned());
    let after = |start: usize, skipped: fn(char) -> bool| {
        Some(rest.len() - rest.get(start..)?.trim_start_matches(skipped).len())
    };
    match error.kind() {
        ErrorKind::CommentNotSeparated if rest.starts_with('#') => Some(space_at(0)),
        // `|# note`
        ErrorKind::InvalidBlockScalarHeader => after(0, |c| "|>+-123456789".contains(c))
            .filter(|end| rest[*end..].starts_with('#'))
            .map(space_at),
        // `*name: value`
        ErrorKind::UnknownAnchor => after(1, |c| c.is_ascii_alphanumeric() || "_-".contains(c))
            .filter(|end| rest[*end..].starts_with(':'))
            .map(space_at),
        // `[cat, -]`
        ErrorKind::PlainScalarStartsWithDashFlowIndicator if rest.starts_with('-') => {
            Some((at..at + 1, "'-'".into()))
        }
        // `"it\'s"`
        ErrorKind::UnknownQuotedScalarEscape => {
            let mut escapes = rest.match_indices('\\').map(|(offset, _)| offset);
            while let Some(offset) = escapes.next() {
                match rest.as_bytes().get(offset + 1)? {
                    b'\'' => return Some((at + offset..at + offset + 1, String::new())),
                    b'\\' => _ = escapes.next(),
                    _ => {}
                }
            }
            None
        }
        // Between brackets, indentation means nothing.
        ErrorKind::TabInBlockIndentation if in_flow => {
            let start = text[..at].rfind('\n')? + 1;
            let end = text.len() - text[start..].trim_start_matches([' ', '\t']).len();
            text[start..end].contains('\t').then(|| (start..end, " ".repeat(end - start)))
        }
        _ => None,
    }
}
