//! The tables, and the steps from each released version of them to the next.

use std::path::Path;

use anyhow::{bail, ensure};
use rusqlite::Connection;

use crate::store::error::Damaged;
use crate::store::files::LaterVersion;
use crate::store::job::begin;

/// A database's `user_version` is how many of these it has had. Never edit one that was released.
const MIGRATIONS: &[&str] = &[
    include_str!("1.sql"),
    include_str!("2.sql"),
    include_str!("3.sql"),
    include_str!("4.sql"),
    include_str!("5.sql"),
    include_str!("6.sql"),
    include_str!("7.sql"),
];

/// A higher one is no later release's, but a garbled header.
const MAX_VERSION: i64 = 1000;

/// Fills a new database.
pub fn create(db: &Connection) -> anyhow::Result<()> {
    apply(db, 0)
}

/// Brings an existing database up to date. One from a later release is an error, and is not touched.
pub fn upgrade(db: &mut Connection, path: &Path) -> anyhow::Result<()> {
    if version(db, path)? < MIGRATIONS.len() {
        let transaction = begin(db)?;
        apply(&transaction, version(&transaction, path)?)?;
        transaction.commit()?;
    }
    Ok(())
}

pub fn is_current(db: &Connection, path: &Path) -> anyhow::Result<bool> {
    Ok(version(db, path)? == MIGRATIONS.len())
}

fn version(db: &Connection, path: &Path) -> anyhow::Result<usize> {
    let found: i64 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    ensure!((1..=MAX_VERSION).contains(&found), Damaged("it has no format version"));
    let (found, known) = (found as u64, MIGRATIONS.len() as u64);
    if found > known {
        bail!(LaterVersion { path: path.into(), found, known });
    }
    Ok(found as usize)
}

fn apply(db: &Connection, from: usize) -> anyhow::Result<()> {
    for migration in &MIGRATIONS[from..] {
        db.execute_batch(migration)?;
    }
    Ok(db.pragma_update(None, "user_version", MIGRATIONS.len() as i64)?)
}
