//! What people have allowed. Grants are in the store, so they need no running proxy, and reach every one.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{Row, params};

use super::{ClusterKey, Error, Store, begin, durably};
use crate::policy::rules::against::Against;
use crate::policy::rules::grant::Grant;
use crate::text::keyword::Keyword;

/// How long a grant lasts unless it says.
const DEFAULT_LENGTH: Duration = Duration::from_secs(300);
/// How long one stays on record after it has ended, in milliseconds.
const ON_RECORD: i64 = 30 * 24 * 3600 * 1000;

/// One cluster's grants.
#[derive(Clone)]
pub struct Grants {
    pub store: Arc<Store>,
    pub cluster: ClusterKey,
}

impl Grants {
    /// Gives the grant its ID and its times. Only a guard that is lifted for a stated `length` stays so when used.
    pub async fn add(&self, grant: Grant, length: Option<Duration>) -> Result<Grant, Error> {
        let (created, single_use) = (Timestamp::now(), grant.guard.is_empty() || length.is_none());
        let expires = created.checked_add(length.unwrap_or(DEFAULT_LENGTH)).unwrap_or(Timestamp::MAX);
        let grant = Grant { created, expires, single_use, ..grant };
        let cluster = self.cluster.clone();
        self.store.run(move |db: &mut rusqlite::Connection| insert(db, &cluster, &grant, None)).await
    }

    /// Grants that only one command can use.
    pub async fn add_used(&self, grants: Vec<Grant>, length: Duration, command: u128) -> Result<(), Error> {
        let (cluster, created) = (self.cluster.clone(), Timestamp::now());
        let expires = created.checked_add(length).unwrap_or(Timestamp::MAX);
        let add = move |db: &mut rusqlite::Connection| {
            let db = begin(db)?;
            for grant in &grants {
                let grant = Grant { created, expires, single_use: true, ..grant.clone() };
                insert(&db, &cluster, &grant, Some(command.to_string()))?;
            }
            Ok(db.commit()?)
        };
        self.store.run(add).await
    }

    /// Those in force, or with `ended` all that are on record. Creates no store.
    pub async fn list(&self, ended: bool) -> Result<Vec<Grant>, Error> {
        self.find(ended, None).await
    }

    /// Those in force, and those that this command has used.
    pub async fn usable_by(&self, command: u128) -> Result<Vec<Grant>, Error> {
        self.find(false, Some(command.to_string())).await
    }

    async fn find(&self, ended: bool, command: Option<String>) -> Result<Vec<Grant>, Error> {
        if !self.store.exists() {
            return Ok(Vec::new());
        }
        let cluster = self.cluster.0.clone();
        let list = move |db: &mut rusqlite::Connection| {
            let mut query = db.prepare_cached(
                "SELECT id, guard, uid, object, namespace, granted_by, created, expires, action, is_single_use,
                 used_by IS NOT NULL FROM grants WHERE cluster = ?1
                 AND (?2 OR ?3 BETWEEN created AND expires - 1 AND (used_by IS NULL OR used_by = ?4)) ORDER BY id",
            )?;
            let rows = query
                .query_map(params![cluster, ended, Timestamp::now().as_millisecond(), command], grant)?;
            Ok(rows.collect::<Result<_, _>>()?)
        };
        self.store.run(list).await
    }

    /// Marks all of these as used by a command, or none if one has ended or another command has used it.
    pub async fn spend(&self, ids: Vec<i64>, action: Against, command: u128) -> Result<bool, Error> {
        let spend = move |db: &mut rusqlite::Connection| {
            let (db, now) = (begin(db)?, Timestamp::now().as_millisecond());
            let update = "UPDATE grants SET used_by = ?1, action = ?2 WHERE id = ?3 AND expires > ?4
                AND (used_by IS NULL OR used_by = ?1 AND action = ?2)";
            for id in &ids {
                if db.execute(update, params![command.to_string(), action.as_str(), id, now])? == 0 {
                    return Ok(false);
                }
            }
            Ok(db.commit().map(|()| true)?)
        };
        self.store.run(move |db: &mut rusqlite::Connection| durably(db, &spend)).await
    }

    /// Takes them as they were before they were spent.
    pub async fn give_back(&self, grants: Vec<Grant>) -> Result<(), Error> {
        let give_back = move |db: &mut rusqlite::Connection| {
            for Grant { id, action, .. } in &grants {
                let action = action.map_or("", Against::as_str);
                db.execute("UPDATE grants SET used_by = NULL, action = ? WHERE id = ?", params![action, id])?;
            }
            Ok(())
        };
        self.store.run(give_back).await
    }

    /// Ends a grant now. Says whether it was in force.
    pub async fn revoke(&self, id: i64) -> Result<bool, Error> {
        if !self.store.exists() {
            return Ok(false);
        }
        let cluster = self.cluster.0.clone();
        let revoke = move |db: &mut rusqlite::Connection| {
            let update = "UPDATE grants SET expires = ?1 WHERE id = ?2 AND cluster = ?3 AND expires > ?1";
            durably(db, |db| {
                Ok(db.execute(update, params![Timestamp::now().as_millisecond(), id, cluster])? > 0)
            })
        };
        self.store.run(revoke).await
    }
}

/// The login name of whoever runs this process, for the record of a grant.
pub fn login_name() -> String {
    ["SUDO_USER", "USER", "LOGNAME"].into_iter().flat_map(std::env::var).next().unwrap_or_default()
}

fn insert(
    db: &rusqlite::Connection,
    cluster: &ClusterKey,
    grant: &Grant,
    used_by: Option<String>,
) -> anyhow::Result<Grant> {
    let Grant { guard, uid, object, namespace, by, single_use, .. } = grant;
    let (created, expires) = (grant.created.as_millisecond(), grant.expires.as_millisecond());
    let action = grant.action.map_or("", Against::as_str);
    db.execute("DELETE FROM grants WHERE expires < ?", [created - ON_RECORD])?;
    db.execute(
        "INSERT INTO grants (cluster, guard, uid, object, namespace, granted_by, created, expires, action,
         is_single_use, used_by) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        params![cluster.0, guard, uid, object, namespace, by, created, expires, action, single_use, used_by],
    )?;
    Ok(Grant { id: db.last_insert_rowid(), ..grant.clone() })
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
        action: Against::parse(&row.get::<_, String>(8)?),
        single_use: row.get(9)?,
        used: row.get(10)?,
    })
}
