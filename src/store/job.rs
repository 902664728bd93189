//! Work on the database, and the transactions that it runs in.

use rusqlite::{Connection, Transaction, TransactionBehavior};

/// Work on the database. It runs again if the database turns out to be damaged and is replaced.
pub trait Job<T>: FnMut(&mut Connection) -> anyhow::Result<T> + Send + 'static {}

impl<T, F: FnMut(&mut Connection) -> anyhow::Result<T> + Send + 'static> Job<T> for F {}

/// Takes the write lock at once. A reader that asked for it later could fail without waiting.
pub fn begin(db: &mut Connection) -> rusqlite::Result<Transaction<'_>> {
    db.transaction_with_behavior(TransactionBehavior::Immediate)
}

/// What `work` commits survives a loss of power. Other commits survive only the death of the process.
pub fn durably<T>(
    db: &mut Connection,
    work: impl FnOnce(&mut Connection) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    db.pragma_update(None, "synchronous", "FULL")?;
    let result = work(db);
    db.pragma_update(None, "synchronous", "NORMAL")?;
    result
}
