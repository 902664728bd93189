//! Printing. Text from a cluster or a client cannot move the cursor or forge a line.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::policy::read::Invalid;
use crate::text::escape::{Syntax, escape};
use crate::text::keyword::keywords;

keywords!(Format {
    Text = "text",
    Json = "json",
});

impl Format {
    pub fn print<T: Serialize>(self, value: &T, lines: impl FnOnce(&T) -> Vec<String>) -> anyhow::Result<()> {
        match self {
            Self::Json => print_json(&serde_json::to_string_pretty(value)?),
            Self::Text => print_lines(&lines(value)),
        }
    }
}

/// For what is not a user's text, or must stay byte for byte.
pub fn raw(text: &str) -> anyhow::Result<()> {
    let mut stdout = io::stdout();
    Ok(stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())?)
}

/// Prints a serialized document, and a line break.
pub fn print_json(json: &str) -> anyhow::Result<()> {
    raw(&(escape(json, Syntax::Json) + "\n"))
}

pub fn print_lines(lines: &[String]) -> anyhow::Result<()> {
    raw(&lines.iter().map(|line| escape(line.trim_end(), Syntax::Line) + "\n").collect::<String>())
}

/// One line on stderr.
pub fn note(text: &str) {
    note_lines([text]);
}

/// Prints an error. An invalid policy gets a line for each mistake. Any other line break came from a name or a server,
/// and is escaped.
pub fn error(error: &anyhow::Error) {
    let text = format!("{error:#}");
    if error.chain().any(|cause| cause.is::<Invalid>()) { note_lines(text.lines()) } else { note(&text) }
}

/// On stderr. Later lines are indented.
pub fn note_lines<'a>(lines: impl IntoIterator<Item = &'a str>) {
    let lines: Vec<_> = lines.into_iter().map(|line| escape(line, Syntax::Line)).collect();
    _ = writeln!(io::stderr(), "kubepawl: {}", lines.join("\n  "));
}

/// On a terminal, puts this in the place of the last such line. An empty one clears it.
pub fn replace_line(line: &str) {
    if io::stderr().is_terminal() {
        _ = write!(io::stderr(), "\r\x1b[K{}", escape(line, Syntax::Line));
    }
}

/// A line on the terminal that tells how far slow work has come. It goes when this is dropped.
pub struct Progress(Instant);

impl Progress {
    pub fn new() -> Self {
        Self(Instant::now())
    }

    pub fn show(&self, line: &str) {
        if self.0.elapsed() > Duration::from_millis(300) {
            replace_line(line);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.show("");
    }
}

/// Whether the error is only that our reader, such as `head`, has had enough.
pub fn is_closed(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
