//! Moves the latches of release 0.1's `budget.json` into the store.

use std::fs;
use std::path::Path;

use anyhow::Context;
use rusqlite::Connection;
use serde::Deserialize;

use crate::store::files::{self, Stored};
use crate::store::job::{begin, durably};

pub const FILE: &str = "budget.json";

/// The content of `budget.json`.
#[derive(Deserialize)]
struct Latches {
    latched: Vec<String>,
}

/// Which limits are to be shut.
pub enum Shut<'a> {
    Named(&'a str),
    /// The file is damaged, and this is the report of that.
    All(&'a str),
}

/// The file is renamed only after the commit, so a kill in between merely repeats this.
pub fn import(
    db: &mut Connection,
    file: &Path,
    shut: impl Fn(&Connection, Shut<'_>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    if !file.try_exists()? {
        return Ok(());
    }
    durably(db, |db| {
        let transaction = begin(db)?;
        let new_name = match files::inspect::<Latches>(file)? {
            Stored::Missing => return Ok(()),
            Stored::Found(Latches { latched }) => {
                for name in latched {
                    shut(&transaction, Shut::Named(&name))?;
                }
                file.with_added_extension("migrated")
            }
            Stored::Damaged(problem) => {
                let aside = files::name_aside(file);
                let report = files::damage_report(file, &problem, &aside);
                shut(&transaction, Shut::All(&report))?;
                tracing::warn!(report, "stored state was set aside");
                aside
            }
        };
        transaction.commit()?;
        // Another process may have got there first.
        let renamed =
            fs::rename(file, new_name).or_else(|error| if file.exists() { Err(error) } else { Ok(()) });
        renamed.with_context(|| format!("cannot rename {}", file.display()))
    })
}
