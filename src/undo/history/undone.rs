//! Which entries are still to be undone.

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, params};

use crate::store::{ClusterKey, Error, Store};

/// An undo is undone only by its ID, or each bare `undo` would take back the one before. `?1` is the time.
const CANDIDATE: &str = "undoes IS NULL AND +expires > ?1
    AND EXISTS (SELECT 1 FROM saves WHERE entry = entries.id AND state != 'writing')";

/// The last entry in the cluster that is not undone, or else the last to be undone, and whether it is undone.
pub async fn next_to_undo(
    store: &Store,
    cluster: ClusterKey,
    other_contexts: Vec<String>,
) -> Result<Option<(i64, bool)>, Error> {
    if !store.exists() {
        return Ok(None);
    }
    let job = move |db: &mut Connection| {
        let query = format!(
            "SELECT id, restored IS NOT NULL AS is_undone FROM entries WHERE cluster = ?2 AND {CANDIDATE}
             AND context NOT IN (SELECT value FROM json_each(?3))
             ORDER BY is_undone, restored DESC, updated DESC, id DESC LIMIT 1"
        );
        let values =
            params![Timestamp::now().as_millisecond(), cluster.0, serde_json::to_string(&other_contexts)?];
        Ok(db.query_row(&query, values, |row| row.try_into()).optional()?)
    };
    store.read(job).await
}

/// The ID and the context of a person's last entry that is not undone, if it is later than this one.
pub async fn open_after(store: &Store, id: i64) -> Result<Option<(i64, String)>, Error> {
    let job = move |db: &mut Connection| {
        let query = format!(
            "SELECT id, context FROM entries WHERE restored IS NULL AND NOT is_automatic AND {CANDIDATE}
             AND updated > (SELECT updated FROM entries WHERE id = ?2) ORDER BY updated DESC, id DESC LIMIT 1"
        );
        Ok(db.query_row(&query, [Timestamp::now().as_millisecond(), id], |row| row.try_into()).optional()?)
    };
    store.read(job).await
}

/// Newest first, the entries of a `run` that are not undone. Without `session`, it is the last that changed anything.
pub async fn open_in_session(
    store: &Store,
    session: Option<String>,
    cluster: Option<ClusterKey>,
) -> Result<Vec<i64>, Error> {
    if !store.exists() {
        return Ok(Vec::new());
    }
    let job = move |db: &mut Connection| {
        let chosen = format!("session != '' AND (?3 IS NULL OR cluster = ?3) AND {CANDIDATE}");
        let query = format!(
            "SELECT id FROM entries WHERE restored IS NULL AND {chosen}
             AND session = coalesce(?2, (SELECT session FROM entries WHERE {chosen} ORDER BY updated DESC, id DESC LIMIT 1))
             ORDER BY updated DESC, id DESC"
        );
        let values = params![Timestamp::now().as_millisecond(), session, cluster.as_ref().map(|key| &key.0)];
        Ok(db.prepare(&query)?.query_map(values, |row| row.get(0))?.collect::<Result<_, _>>()?)
    };
    store.read(job).await
}
