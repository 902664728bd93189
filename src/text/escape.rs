//! Keeps text from users as text: printed, it cannot move the cursor, forge a line, reorder one or hide in it.

use std::fmt::Write;

/// What is being printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// One line for a person, without its line break.
    Line,
    /// A serialized document. It keeps its value.
    Json,
    /// A document from our own writer, which puts all but plain ASCII in double quotes.
    Yaml,
}

/// Replaces each character that acts on a terminal or a log viewer with an escape.
pub fn escape(text: &str, syntax: Syntax) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        // A document's strings have these escaped already, so any that is left is layout.
        let is_layout = syntax != Syntax::Line && c < ' ';
        if is_layout || !needs_escape(c) {
            escaped.push(c);
        } else if syntax == Syntax::Line {
            escaped.extend(c.escape_default());
        } else if syntax == Syntax::Yaml {
            _ = write!(escaped, "\\U{:08x}", u32::from(c));
        } else {
            for unit in c.encode_utf16(&mut [0; 2]) {
                _ = write!(escaped, "\\u{unit:04x}");
            }
        }
    }
    escaped
}

/// A command for a person to paste into a shell. It needs no [`escape`], so it is still the same once it is printed.
pub fn shell_command<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    words.into_iter().map(shell_word).collect::<Vec<_>>().join(" ")
}

/// One word of a [`shell_command`].
pub fn shell_word(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./=,:".contains(c);
    // shlex would quote the `=` of a flag and the commas of a list. Only zsh reads one: a `=` that starts a word.
    if !word.is_empty() && !word.starts_with('=') && word.chars().all(is_plain) {
        return word.into();
    }
    if !word.contains(needs_escape) {
        return shlex::try_quote(word).unwrap_or_default().into();
    }
    // printf works in sh and fish too, which lack `$'...'`. But a substitution drops the newlines at its end.
    let start = word.trim_end_matches('\n');
    let mut quoted = String::from("\"$(printf '");
    for (index, byte) in start.bytes().enumerate() {
        if is_plain(byte.into()) && (index, byte) != (0, b'-') {
            quoted.push(byte.into());
        } else {
            _ = write!(quoted, "\\{byte:03o}");
        }
    }
    quoted + "')\"" + &r"$'\n'".repeat(word.len() - start.len())
}

/// Whether a character is a control, or is invisible and changes how its neighbours are shown.
fn needs_escape(c: char) -> bool {
    let is_bidi =
        matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{206f}');
    let is_line_break = matches!(c, '\u{2028}' | '\u{2029}');
    let has_no_width =
        matches!(c, '\u{ad}' | '\u{180e}' | '\u{200b}'..='\u{200d}' | '\u{2060}'..='\u{2064}' | '\u{feff}');
    let is_annotation_or_tag = matches!(c, '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}');
    c.is_control() || is_bidi || is_line_break || has_no_width || is_annotation_or_tag
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_line_shows_controls_as_escapes_and_other_scripts_as_they_are() {
        let escaped = escape("a\n\x1b\u{9b}\u{202e}\u{2028} é हिन्दी 名", Syntax::Line);
        assert_eq!(escaped, r"a\n\u{1b}\u{9b}\u{202e}\u{2028} é हिन्दी 名");
    }

    #[test]
    fn a_printed_command_gives_a_shell_the_same_words() {
        let words =
            ["a=b,c", "", "é d", "'; $HOME `x` \"y\" \\ !", "-\x1b[2J\n'%s\\1\u{202e}é", "\t1", "a\n\n"];
        for (shell, words) in [("sh", &words[..6]), ("bash", &words)] {
            let printed = escape(&shell_command(words.iter().copied()), Syntax::Line);
            let script = format!(r"printf '%s\0' {printed}");
            let given = std::process::Command::new(shell).args(["-c", &script]).output().unwrap().stdout;
            assert_eq!(String::from_utf8(given).unwrap(), words.join("\0") + "\0", "{shell}: {printed}");
        }
    }

    #[test]
    fn json_keeps_its_value_and_its_layout() {
        let value = json!({"k\u{2066}": ["\\\u{202e}\n\x7f\u{85}\u{e0041}"]});
        let escaped = escape(&format!("{value:#}"), Syntax::Json);
        assert!(escaped.is_ascii() && !escaped.contains('\x7f'), "{escaped}");
        assert_eq!(escaped.lines().count(), 5);
        assert_eq!(serde_json::from_str::<Value>(&escaped).unwrap(), value);
    }
}
