//! Writes YAML. A string is left unquoted only if the reader beside this, and so kubectl, takes it for one.

use serde_json::Value;

use super::scalar::resolve;

/// Block YAML that reads back as `value`, here and in kubectl.
pub fn to_string(value: &Value) -> String {
    let mut text = String::new();
    write(&mut text, value, 0);
    text
}

fn write(out: &mut String, value: &Value, indent: usize) {
    let is_block = |value: &Value| match value {
        Value::Object(entries) => !entries.is_empty(),
        Value::Array(items) => !items.is_empty(),
        _ => false,
    };
    let pad = |position: usize| " ".repeat(if position == 0 { 0 } else { indent });
    match value {
        Value::Object(entries) if is_block(value) => {
            for (position, (key, value)) in entries.iter().enumerate() {
                let key = string(key);
                // A key this long must be announced, or a parser gives up looking for its colon.
                let key = if key.len() > 1000 { format!("? {key}\n{}", " ".repeat(indent)) } else { key };
                let gap = if is_block(value) { format!("\n{}", " ".repeat(indent + 2)) } else { " ".into() };
                out.extend([pad(position), key, ":".into(), gap]);
                write(out, value, indent + 2);
            }
        }
        Value::Array(items) if is_block(value) => {
            for (position, item) in items.iter().enumerate() {
                out.extend([pad(position), "- ".into()]);
                write(out, item, indent + 2);
            }
        }
        Value::String(text) if indent > 0 && fits_a_literal_block(text) => {
            out.push_str(if text.ends_with('\n') { "|\n" } else { "|-\n" });
            for line in text.lines() {
                out.extend([&" ".repeat(if line.is_empty() { 0 } else { indent }), line, "\n"]);
            }
        }
        Value::String(text) => out.extend([string(text), "\n".into()]),
        other => out.extend([other.to_string(), "\n".into()]),
    }
}

fn fits_a_literal_block(text: &str) -> bool {
    text.contains('\n')
        && text.starts_with(|c: char| c.is_ascii_graphic())
        && !text.ends_with("\n\n")
        && text.chars().all(|c| matches!(c, '\n' | ' '..='~'))
        && !text.lines().any(|line| line.ends_with(' '))
}

/// Quoted unless no YAML version could take it for anything but this string.
fn string(text: &str) -> String {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let is_quantity = unit != text && matches!(unit, "s" | "m" | "h" | "ms" | "Ki" | "Mi" | "Gi");
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._/-".contains(c));
    if is_quantity || is_word && resolve(text).is_none() {
        return text.into();
    }
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'"' && byte != b'\\') {
        return ["\"", text, "\""].concat();
    }
    let escape = |c: char| {
        if matches!(c, '"' | '\\' | '\n' | '\r' | '\t') {
            c.escape_default().to_string()
        } else if c.is_control()
            || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
        {
            format!("\\u{:04x}", u32::from(c))
        } else {
            c.into()
        }
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
