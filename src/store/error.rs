//! Why the store cannot be used, and what to do about it.

use std::io;
use std::path::Path;

use rusqlite::ErrorCode;

/// A failure of the store, in words for a refusal, the log or `status`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text}")]
pub struct Error {
    text: String,
    /// A later release wrote the file, so waiting will not help.
    pub needs_upgrade: bool,
}

/// The database is not one, or not whole.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Damaged(pub &'static str);

/// Why the history's key cannot be had, and what to do about it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct KeyError(pub String);

impl Error {
    pub fn new(file: &Path, cause: &anyhow::Error) -> Self {
        if let Some(later) = cause.downcast_ref::<crate::store::files::LaterVersion>() {
            return Self { text: later.to_string(), needs_upgrade: true };
        }
        if cause.is::<KeyError>() {
            return Self::with_text(cause.to_string());
        }
        let advice = match code(cause) {
            Some(ErrorCode::DatabaseBusy) => "another kubepawl holds it; resume or end any that is suspended",
            _ => "check that its disk has room and can be written, or pass another --state-dir",
        };
        // An error of SQLite has a source that says the same again.
        let cause = if cause.is::<io::Error>() { format!("{cause:#}") } else { cause.to_string() };
        Self::with_text(format!("cannot use {} ({cause}); {advice}", file.display()))
    }

    pub(super) fn no_home(file: &str) -> Self {
        Self::with_text(format!("there is no home directory to keep {file} in; pass --state-dir"))
    }

    pub(super) fn stopped(file: &str) -> Self {
        Self::with_text(format!("the thread that writes {file} has stopped; restart kubepawl"))
    }

    fn with_text(text: String) -> Self {
        Self { text, needs_upgrade: false }
    }
}

/// What is wrong with the database's content, if that is what the error means.
pub fn damage(error: &anyhow::Error) -> Option<&'static str> {
    match code(error) {
        Some(ErrorCode::NotADatabase) => Some("it is not a database"),
        Some(ErrorCode::DatabaseCorrupt) => Some("it is cut short or garbled"),
        // SQLite has no code of its own for this.
        Some(ErrorCode::Unknown) if error.to_string().starts_with("unsupported file format") => {
            Some("its header is garbled")
        }
        _ => error.downcast_ref::<Damaged>().map(|damaged| damaged.0),
    }
}

fn code(error: &anyhow::Error) -> Option<ErrorCode> {
    match error.downcast_ref()? {
        rusqlite::Error::SqlInputError { error, .. } => Some(error.code),
        other => other.sqlite_error_code(),
    }
}
