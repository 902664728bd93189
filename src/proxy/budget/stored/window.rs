//! The objects that count against a limit: those deleted, and those that requests in flight may delete.

use std::collections::HashSet;
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, Result, params};

use super::clock::{self, Millis};
use super::limits::Record;
use crate::policy::rules::limit::{Claim, Standing};

/// A claim's objects, each once.
pub struct Objects<'a> {
    known: HashSet<&'a str>,
    unknown: usize,
}

impl<'a> Objects<'a> {
    pub fn of(claim: &'a Claim) -> Self {
        let known = claim.uids.iter().flatten().map(String::as_str).collect();
        Self { known, unknown: claim.uids.iter().filter(|uid| uid.is_none()).count() }
    }

    pub fn count(&self) -> usize {
        self.known.len() + self.unknown
    }

    pub fn uids(&self) -> impl Iterator<Item = Option<&'a str>> {
        self.known.iter().copied().map(Some).chain(std::iter::repeat_n(None, self.unknown))
    }
}

/// One limit's window, as long as the policy at hand has it, at one moment.
pub struct Window<'a> {
    pub db: &'a Connection,
    pub record: &'a Record,
    pub per: Millis,
    pub now: Millis,
}

impl Window<'_> {
    /// Where the claim stands in the window. `latched` is left for the caller to fill in.
    pub fn standing(&self, claim: &Claim) -> Result<Standing> {
        let objects = Objects::of(claim);
        let (used, wanted) = (self.used()?, objects.count() - self.repeats(&objects)?);
        Ok(Standing {
            used,
            in_flight: self.in_flight(&objects)?,
            wanted,
            latched: false,
            frees_in: self.time_until_gone((used + wanted).saturating_sub(claim.limit.max as usize))?,
        })
    }

    pub fn used(&self) -> Result<usize> {
        let count =
            |sql| self.db.prepare_cached(sql)?.query_row([self.record.id, self.start()], |row| row.get(0));
        // Unless another policy has a longer window, few rows have expired and not been pruned.
        let used: i64 = if self.per >= self.record.keep {
            self.record.spent - count("SELECT count(*) FROM spends WHERE limit_id = ? AND at <= ?")?
        } else {
            count("SELECT count(*) FROM spends WHERE limit_id = ? AND at > ?")?
        };
        Ok(used as usize)
    }

    /// A repeat keeps the time of its first delete, so retries cannot hold a window full.
    pub fn charge(&self, objects: &Objects<'_>) -> Result<()> {
        let mut insert = self.db.prepare_cached(
            "INSERT INTO spends (limit_id, uid, at) VALUES (?1, ?2, ?3)
             ON CONFLICT DO UPDATE SET at = ?3 WHERE at <= ?4",
        )?;
        for uid in objects.uids() {
            insert.execute(params![self.record.id, uid, self.now, self.start()])?;
        }
        clock::stamp(self.db, self.now)
    }

    /// Deletes at or before this time have left the window.
    pub fn start(&self) -> Millis {
        self.now - self.per
    }

    /// How many of these objects the window has counted already.
    fn repeats(&self, objects: &Objects<'_>) -> Result<usize> {
        let mut query =
            self.db.prepare_cached("SELECT 1 FROM spends WHERE limit_id = ? AND uid = ? AND at > ?")?;
        let each = objects.known.iter().map(|uid| query.exists(params![self.record.id, uid, self.start()]));
        each.map(|found| found.map(usize::from)).sum()
    }

    fn in_flight(&self, except: &Objects<'_>) -> Result<usize> {
        let mut query = self.db.prepare_cached("SELECT 1 FROM flights WHERE limit_id = ? AND uid = ?")?;
        let each = except.known.iter().map(|uid| query.exists(params![self.record.id, uid]));
        let own: usize = each.map(|found| found.map(usize::from)).sum::<Result<_>>()?;
        Ok((self.record.flying as usize).saturating_sub(own))
    }

    /// The time until `count` deletes have left the window. If it holds fewer, that is the window's whole length.
    fn time_until_gone(&self, count: usize) -> Result<Duration> {
        if count == 0 {
            return Ok(Duration::ZERO);
        }
        let sql = "SELECT at FROM spends WHERE limit_id = ? AND at > ? ORDER BY at LIMIT 1 OFFSET ?";
        let values = [self.record.id, self.start(), count as i64 - 1];
        let last = self.db.prepare_cached(sql)?.query_row(values, |row| row.get(0)).optional()?;
        Ok(clock::duration(last.unwrap_or(self.now) - self.start()))
    }
}

/// Removes what has left the longest window that the limit has had.
pub fn prune(db: &Connection, record: &Record, now: Millis) -> Result<()> {
    let mut delete = db.prepare_cached("DELETE FROM spends WHERE limit_id = ? AND at <= ?")?;
    delete.execute([record.id, now - record.keep]).map(drop)
}

/// The same for every limit of every cluster, for those that are no longer in use.
pub fn prune_all(db: &Connection, now: Millis) -> Result<()> {
    let sql = "DELETE FROM spends WHERE rowid IN
               (SELECT spends.rowid FROM limits CROSS JOIN spends ON limit_id = id AND at <= ? - keep)";
    db.execute(sql, [now]).map(drop)
}

pub fn empty(db: &Connection, record: &Record) -> Result<()> {
    db.execute("DELETE FROM spends WHERE limit_id = ?", [record.id]).map(drop)
}
