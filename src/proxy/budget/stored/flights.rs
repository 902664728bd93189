//! The marks on objects that requests in flight may delete.

use std::path::Path;

use rusqlite::{Connection, OptionalExtension, Result, Row, params};

use super::clock::{self, Millis};
use super::window::{Objects, Window};
use crate::store::presence;

/// Five times what the apiserver gives a request. A mark that is older belongs to a suspended process.
pub const LONGEST_REQUEST: Millis = 5 * 60_000;

/// One request in flight. It is the key of that request's rows in `flights`.
#[derive(Clone)]
pub struct Flight {
    pub owner: String,
    pub reservation: i64,
}

impl Flight {
    /// Marks the objects as in flight, except those that the window has counted already.
    pub fn mark(&self, window: &Window<'_>, objects: &Objects<'_>) -> Result<()> {
        let Window { db, record, now, .. } = *window;
        let mut insert = db.prepare_cached(
            "INSERT INTO flights (owner, reservation, limit_id, uid, at) SELECT ?1, ?2, ?3, ?4, ?5
             WHERE NOT EXISTS (SELECT 1 FROM spends WHERE limit_id = ?3 AND uid = ?4 AND at > ?6)",
        )?;
        for uid in objects.uids() {
            insert.execute(params![self.owner, self.reservation, record.id, uid, now, window.start()])?;
        }
        clock::stamp(db, now)
    }

    pub fn unmark(&self, db: &Connection) -> Result<()> {
        let mut delete = db.prepare_cached("DELETE FROM flights WHERE owner = ? AND reservation = ?")?;
        delete.execute(params![self.owner, self.reservation]).map(drop)
    }

    /// Counts its objects as deleted, at the latest time that they can have been.
    pub fn assume_deleted(&self, db: &Connection, now: Millis) -> Result<()> {
        let mut insert = db.prepare_cached(
            "INSERT INTO spends (limit_id, uid, at)
             SELECT limit_id, uid, min(?3, at + ?4) FROM flights WHERE owner = ?1 AND reservation = ?2
             ON CONFLICT DO UPDATE SET at = max(at, excluded.at)",
        )?;
        insert.execute(params![self.owner, self.reservation, now, LONGEST_REQUEST])?;
        clock::stamp(db, now)?;
        self.unmark(db)
    }
}

/// Counts as deleted the objects of requests whose process has ended or is suspended.
pub fn charge_orphans(db: &Connection, store_dir: &Path, now: Millis) -> Result<()> {
    let mut checked = String::new();
    while let Some((flight, since)) = oldest_of_next_owner(db, &checked)? {
        if since <= now - LONGEST_REQUEST || presence::has_ended(store_dir, &flight.owner) {
            flight.assume_deleted(db, now)?;
        } else {
            checked = flight.owner;
        }
    }
    Ok(())
}

/// The oldest flight of the next process after `after`. It is one index lookup, however many marks there are.
fn oldest_of_next_owner(db: &Connection, after: &str) -> Result<Option<(Flight, Millis)>> {
    let sql =
        "SELECT owner, reservation, at FROM flights WHERE owner > ? ORDER BY owner, reservation LIMIT 1";
    let read = |row: &Row<'_>| Ok((Flight { owner: row.get(0)?, reservation: row.get(1)? }, row.get(2)?));
    db.prepare_cached(sql)?.query_row([after], read).optional()
}
