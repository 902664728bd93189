//! Writes YAML. A string is left unquoted only if the reader beside this, and so kubectl, takes it for one.

use serde_json::Value;

use super::scalar::resolve;

/// What lies deeper is not indented, or the text would grow with the square of the depth.
const MAX_INDENT: usize = 160;

/// Block YAML that reads back as `value`, here and in kubectl.
pub fn to_string(value: &Value) -> String {
    let mut text = String::new();
    write(&mut text, value, 0);
    text
}

fn is_block(value: &Value) -> bool {
    match value {
        Value::Object(entries) => !entries.is_empty(),
        Value::Array(items) => !items.is_empty(),
        _ => false,
    }
}

fn write_key(out: &mut String, key: &str, indent: usize) {
    let start = out.len();
    write_string(out, key);
    // YAML looks only 1024 characters ahead for a key's colon, so a longer key needs `? ` before it.
    if out.len() - start > 1000 {
        out.insert_str(start, "? ");
        out.push('\n');
        pad(out, indent);
    }
    out.push(':');
}

fn write_entry(out: &mut String, key: &str, value: &Value, indent: usize) {
    write_key(out, key, indent);
    out.push(if is_block(value) { '\n' } else { ' ' });
    pad(out, if is_block(value) { indent + 2 } else { 0 });
    write(out, value, indent + 2);
}

fn write(out: &mut String, value: &Value, indent: usize) {
    match value {
        _ if indent > MAX_INDENT => {
            write_flow(out, value);
            out.push('\n');
        }
        Value::Object(entries) if is_block(value) => {
            for (position, (key, value)) in entries.iter().enumerate() {
                pad(out, if position == 0 { 0 } else { indent });
                write_entry(out, key, value, indent);
            }
        }
        Value::Array(items) if is_block(value) => {
            for (position, item) in items.iter().enumerate() {
                pad(out, if position == 0 { 0 } else { indent });
                out.push_str("- ");
                write(out, item, indent + 2);
            }
        }
        Value::String(text) if indent > 0 && fits_a_literal_block(text) => {
            out.push_str(if text.ends_with('\n') { "|\n" } else { "|-\n" });
            for line in text.lines() {
                out.extend([&" ".repeat(if line.is_empty() { 0 } else { indent }), line, "\n"]);
            }
        }
        Value::String(text) => {
            write_string(out, text);
            out.push('\n');
        }
        other => out.extend([other.to_string(), "\n".into()]),
    }
}

/// All on one line.
fn write_flow(out: &mut String, value: &Value) {
    match value {
        Value::Object(entries) => {
            out.push('{');
            for (position, (key, value)) in entries.iter().enumerate() {
                out.push_str(if position == 0 { "" } else { ", " });
                // As in `write_key`, with a margin because escapes lengthen the key.
                out.push_str(if key.len() > 100 { "? " } else { "" });
                write_string(out, key);
                out.push_str(": ");
                write_flow(out, value);
            }
            out.push('}');
        }
        Value::Array(items) => {
            out.push('[');
            for (position, item) in items.iter().enumerate() {
                out.push_str(if position == 0 { "" } else { ", " });
                write_flow(out, item);
            }
            out.push(']');
        }
        Value::String(text) => write_string(out, text),
        other => out.push_str(&other.to_string()),
    }
}

fn pad(out: &mut String, width: usize) {
    out.extend(std::iter::repeat_n(' ', width));
}

fn fits_a_literal_block(text: &str) -> bool {
    text.contains('\n')
        && text.starts_with(|c: char| c.is_ascii_graphic())
        && !text.ends_with("\n\n")
        && text.chars().all(|c| matches!(c, '\n' | ' '..='~'))
        && !text.lines().any(|line| line.ends_with(' '))
}

/// Quoted unless no YAML version could take it for anything but this string.
fn write_string(out: &mut String, text: &str) {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let is_quantity = unit != text && matches!(unit, "s" | "m" | "h" | "ms" | "Ki" | "Mi" | "Gi");
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'/' | b'-'));
    if is_quantity || is_word && resolve(text).is_none() {
        return out.push_str(text);
    }
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'"' && byte != b'\\') {
        return out.extend(["\"", text, "\""]);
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
    out.extend(["\"", &text.chars().map(escape).collect::<String>(), "\""]);
}
