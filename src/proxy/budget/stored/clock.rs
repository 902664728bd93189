//! Wall-clock time that never goes back.
//!
//! When the wall clock is found behind the last time that was stored, the difference is added to it from
//! then on. So what is in a window stays there for the rest of its time: no less, and no more.

use std::time::Duration;

use rusqlite::Connection;

/// A time, or a length of time, in milliseconds.
pub type Millis = i64;

pub fn millis(length: Duration) -> Millis {
    length.as_millis().try_into().unwrap_or(Millis::MAX)
}

pub fn duration(length: Millis) -> Duration {
    Duration::from_millis(length.try_into().unwrap_or(0))
}

/// Call it inside a write transaction, or another process's later reading would look like a jump.
pub fn now(db: &Connection) -> rusqlite::Result<Millis> {
    let mut stored = db.prepare_cached("SELECT latest, ahead FROM clock")?;
    let (latest, ahead): (Millis, Millis) = stored.query_row([], |row| row.try_into())?;
    let now = jiff::Timestamp::now().as_millisecond() + ahead;
    if now < latest {
        db.execute("UPDATE clock SET ahead = ahead + ?", [latest - now])?;
    }
    Ok(now.max(latest))
}

/// Records that a row was written with this time, so that [`now`] never returns an earlier one.
pub fn stamp(db: &Connection, now: Millis) -> rusqlite::Result<()> {
    db.prepare_cached("UPDATE clock SET latest = ?1 WHERE latest < ?1")?.execute([now]).map(drop)
}
