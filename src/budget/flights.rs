//! The marks on objects that requests in flight may delete.

use std::path::Path;

use rusqlite::{Connection, Result, params};

use super::clock::{self, Millis};
use super::limits::Record;
use super::window::Objects;
use crate::store::presence;

/// Five times what the apiserver gives a request. A mark that is older belongs to a suspended process.
pub const LONGEST_REQUEST: Millis = 5 * 60_000;

/// Names the marks of one request.
#[derive(Clone)]
pub struct Flight {
    pub owner: String,
    pub reservation: i64,
}

impl Flight {
    pub fn mark(&self, db: &Connection, record: &Record, objects: &Objects<'_>, now: Millis) -> Result<()> {
        let mut insert = db.prepare_cached(
            "INSERT INTO flights (owner, reservation, limit_id, uid, at) VALUES (?, ?, ?, ?, ?)",
        )?;
        for uid in objects.uids() {
            insert.execute(params![self.owner, self.reservation, record.id, uid, now])?;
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

/// Counts as deleted what nobody is going to settle.
pub fn charge_orphans(db: &Connection, store_dir: &Path, now: Millis) -> Result<()> {
    let mut owners = db.prepare_cached("SELECT owner, min(at) FROM flights GROUP BY owner")?;
    let owners: Vec<(String, Millis)> = owners.query_map([], |row| row.try_into())?.collect::<Result<_>>()?;
    for (owner, oldest) in owners {
        let until = if presence::has_ended(store_dir, &owner) { now } else { now - LONGEST_REQUEST };
        if oldest > until {
            continue;
        }
        let mut query = db.prepare("SELECT DISTINCT reservation FROM flights WHERE owner = ? AND at <= ?")?;
        let orphans: Vec<i64> =
            query.query_map(params![owner, until], |row| row.get(0))?.collect::<Result<_>>()?;
        for reservation in orphans {
            Flight { owner: owner.clone(), reservation }.assume_deleted(db, now)?;
        }
    }
    Ok(())
}
