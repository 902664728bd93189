//! What people have allowed. Grants are in the store, so they need no running proxy, and reach every one.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{Row, params};

use crate::rules::facts::Grant;
use crate::store::{ClusterKey, Error, Store};

/// How long a grant lasts unless it says.
pub const DEFAULT_LENGTH: Duration = Duration::from_secs(300);
/// How long one stays on record after it has ended, in milliseconds.
const ON_RECORD: i64 = 30 * 24 * 3600 * 1000;

/// One cluster's grants.
#[derive(Clone)]
pub struct Grants {
    pub store: Arc<Store>,
    pub cluster: ClusterKey,
}

impl Grants {
    /// Gives the grant its ID and its times.
    pub async fn add(&self, grant: Grant, length: Duration) -> Result<Grant, Error> {
        let created = Timestamp::now();
        let grant =
            Grant { created, expires: created.checked_add(length).unwrap_or(Timestamp::MAX), ..grant };
        let cluster = self.cluster.0.clone();
        let add = move |db: &mut rusqlite::Connection| {
            let Grant { guard, uid, object, namespace, by, .. } = &grant;
            let (created, expires) = (created.as_millisecond(), grant.expires.as_millisecond());
            db.execute("DELETE FROM grants WHERE expires < ?", [created - ON_RECORD])?;
            db.execute(
                "INSERT INTO grants (cluster, guard, uid, object, namespace, granted_by, created, expires)
                 VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                params![cluster, guard, uid, object, namespace, by, created, expires],
            )?;
            Ok(Grant { id: db.last_insert_rowid(), ..grant.clone() })
        };
        self.store.run(add).await
    }

    /// Those in force, or with `ended` all that are on record. Creates no store.
    pub async fn list(&self, ended: bool) -> Result<Vec<Grant>, Error> {
        if !self.store.exists() {
            return Ok(Vec::new());
        }
        let cluster = self.cluster.0.clone();
        let list = move |db: &mut rusqlite::Connection| {
            let mut query = db.prepare_cached(
                "SELECT id, guard, uid, object, namespace, granted_by, created, expires FROM grants
                 WHERE cluster = ?1 AND (?2 OR ?3 BETWEEN created AND expires - 1) ORDER BY id",
            )?;
            let rows = query.query_map(params![cluster, ended, Timestamp::now().as_millisecond()], grant)?;
            Ok(rows.collect::<Result<_, _>>()?)
        };
        self.store.run(list).await
    }

    /// Ends a grant now. Says whether it was in force.
    pub async fn revoke(&self, id: i64) -> Result<bool, Error> {
        if !self.store.exists() {
            return Ok(false);
        }
        let cluster = self.cluster.0.clone();
        let revoke = move |db: &mut rusqlite::Connection| {
            let update = "UPDATE grants SET expires = ?1 WHERE id = ?2 AND cluster = ?3 AND expires > ?1";
            crate::store::durably(db, |db| {
                Ok(db.execute(update, params![Timestamp::now().as_millisecond(), id, cluster])? > 0)
            })
        };
        self.store.run(revoke).await
    }
}

fn grant(row: &Row<'_>) -> rusqlite::Result<Grant> {
    let time =
        |index| row.get(index).map(|millis| Timestamp::from_millisecond(millis).unwrap_or(Timestamp::MAX));
    Ok(Grant {
        id: row.get(0)?,
        guard: row.get(1)?,
        uid: row.get(2)?,
        object: row.get(3)?,
        namespace: row.get(4)?,
        by: row.get(5)?,
        created: time(6)?,
        expires: time(7)?,
    })
}
