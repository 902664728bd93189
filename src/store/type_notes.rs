//! What one caller's deletes have learned of a cluster's types. It only spares lookups, so no failure is an error.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, params};

use super::Store;

/// In milliseconds. A minute short of the hour, since a list may be some seconds old when it is noted.
const LIFETIME: i64 = 59 * 60 * 1000;
/// The most places of all callers. Each `run` checks the table when it opens the store.
const MAX_ROWS: i64 = 128;
/// Later jobs wait behind this one, so it does not wait long for another process.
const PATIENCE: Duration = Duration::from_millis(100);

/// One caller's notes on one cluster.
#[derive(Clone)]
pub struct TypeNotes {
    pub store: Arc<Store>,
    pub caller: Vec<u8>,
}

/// The notes on one place.
pub struct Stored {
    pub text: String,
    /// In milliseconds since 1970.
    pub expires: i64,
}

impl Stored {
    /// When notes that are begun now expire.
    pub fn expiry() -> i64 {
        Timestamp::now().as_millisecond() + LIFETIME
    }
}

impl TypeNotes {
    /// Creates no store.
    pub async fn get(&self, place: &str) -> Option<Stored> {
        if !self.store.exists() {
            return None;
        }
        let (caller, place) = (self.caller.clone(), place.to_owned());
        let get = move |db: &mut Connection| {
            // The upper bound is for a clock that has been set back.
            let mut query = db.prepare_cached(
                "SELECT notes, expires FROM type_notes WHERE caller = ? AND place = ? AND expires BETWEEN ? AND ?",
            )?;
            let keys = params![caller, place, Timestamp::now().as_millisecond(), Stored::expiry()];
            Ok(query
                .query_row(keys, |row| Ok(Stored { text: row.get(0)?, expires: row.get(1)? }))
                .optional()?)
        };
        self.store.run(get).await.ok()?
    }

    /// Nobody waits for it.
    pub fn put(&self, place: &str, Stored { text, expires }: Stored) {
        let (caller, place) = (self.caller.clone(), place.to_owned());
        drop(self.store.run(move |db: &mut Connection| {
            db.busy_timeout(PATIENCE)?;
            db.execute("REPLACE INTO type_notes VALUES (?, ?, ?, ?)", params![caller, place, expires, text])?;
            db.execute(
                "DELETE FROM type_notes WHERE expires < ?
                 OR rowid IN (SELECT rowid FROM type_notes ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
                [Timestamp::now().as_millisecond(), MAX_ROWS],
            )?;
            Ok(())
        }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn notes_serve_their_own_caller_and_place_for_under_an_hour() {
        let dir = tempfile::tempdir().unwrap();
        let store = Arc::new(Store::new(Some(dir.path().into())));
        let [mine, theirs] = [1, 2].map(|caller| TypeNotes { store: store.clone(), caller: vec![caller] });
        store.run(|_: &mut Connection| Ok(())).await.unwrap();
        let hour = 3_600_000;
        for (begun_ago, is_served) in [(0, true), (hour / 2, true), (hour, false), (-hour, false)] {
            mine.put("a", Stored { text: "{}".into(), expires: Stored::expiry() - begun_ago });
            assert_eq!(mine.get("a").await.is_some(), is_served, "{begun_ago}");
            assert!(mine.get("b").await.is_none() && theirs.get("a").await.is_none());
        }
        for place in 0..=MAX_ROWS {
            mine.put(&place.to_string(), Stored { text: "{}".into(), expires: Stored::expiry() });
        }
        assert!(mine.get("0").await.is_none() && mine.get("1").await.is_some());
    }
}
