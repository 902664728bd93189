//! What the store knows of each limit: its definition and its latch.

use rusqlite::{Connection, OptionalExtension, Result, Row, params};

use super::clock::{Millis, millis};
use crate::policy::rules::limit::Limit;

/// A row of `limits`.
pub struct Record {
    pub id: i64,
    pub name: String,
    pub max: Option<u32>,
    pub per: Option<Millis>,
    pub latch: bool,
    /// The longest `per` that any policy has given it. Deletes are remembered for that long.
    pub keep: Millis,
    pub latched: bool,
    /// The report of lost state, if that is why it is latched.
    pub damage: Option<String>,
    /// Its rows in `spends`, expired ones included.
    pub spent: i64,
    /// Its rows in `flights`.
    pub flying: i64,
}

impl Record {
    fn read(row: &Row<'_>) -> Result<Self> {
        Ok(Self {
            id: row.get("id")?,
            name: row.get("name")?,
            max: row.get("max")?,
            per: row.get("per")?,
            latch: row.get("latch")?,
            keep: row.get("keep")?,
            latched: row.get("latched")?,
            damage: row.get("damage")?,
            spent: row.get("spent")?,
            flying: row.get("flying")?,
        })
    }
}

pub fn find(db: &Connection, cluster: &str, name: &str) -> Result<Option<Record>> {
    let mut query = db.prepare_cached("SELECT * FROM limits WHERE cluster = ? AND name = ?")?;
    query.query_row([cluster, name], Record::read).optional()
}

pub fn all(db: &Connection, cluster: &str) -> Result<Vec<Record>> {
    let mut query = db.prepare_cached("SELECT * FROM limits WHERE cluster = ? ORDER BY name")?;
    query.query_map([cluster], Record::read)?.collect()
}

/// The latest loss of this cluster's state. A limit that has no row may have been latched before it.
pub fn damage(db: &Connection, cluster: &str) -> Result<Option<String>> {
    let sql = "SELECT report FROM damage WHERE cluster IS NULL OR cluster = ? ORDER BY rowid DESC";
    db.prepare_cached(sql)?.query_row([cluster], |row| row.get(0)).optional()
}

pub fn find_or_add(db: &Connection, cluster: &str, name: &str) -> Result<Record> {
    if let Some(record) = find(db, cluster, name)? {
        return Ok(record);
    }
    // After a loss of state a new row starts latched, since its latch may be what was lost.
    let damage = damage(db, cluster)?;
    db.query_row(
        "INSERT INTO limits (cluster, name, latched, damage) VALUES (?, ?, ?, ?) RETURNING *",
        params![cluster, name, damage.is_some(), damage],
        Record::read,
    )
}

/// Stores a limit's definition, if that has changed.
pub fn define(db: &Connection, cluster: &str, limit: &Limit) -> Result<Record> {
    let (record, per) = (find_or_add(db, cluster, &limit.name)?, millis(limit.per.0));
    if record.max == Some(limit.max) && record.per == Some(per) && record.latch == limit.latch {
        return Ok(record);
    }
    let sql =
        "UPDATE limits SET max = ?2, per = ?3, latch = ?4, keep = max(keep, ?3) WHERE id = ?1 RETURNING *";
    db.prepare_cached(sql)?.query_row(params![record.id, limit.max, per, limit.latch], Record::read)
}

pub fn shut(db: &Connection, record: &Record) -> Result<()> {
    db.execute("UPDATE limits SET latched = 1 WHERE id = ? AND NOT latched", [record.id]).map(drop)
}

pub fn open(db: &Connection, record: &Record) -> Result<()> {
    db.execute("UPDATE limits SET latched = 0, damage = NULL WHERE id = ?", [record.id]).map(drop)
}

/// Shuts every limit of a cluster, known or not, because its latches were lost.
pub fn shut_all(db: &Connection, cluster: &str, report: &str) -> Result<()> {
    db.execute("INSERT INTO damage (cluster, report) VALUES (?, ?)", [cluster, report])?;
    db.execute("UPDATE limits SET latched = 1, damage = ?2 WHERE cluster = ?1", [cluster, report]).map(drop)
}
