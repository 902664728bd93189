//! The requests that a locked proxy could put to nobody, until `allow --pending` does.
//!
//! Each is a small file beside the database. They are worth nothing after minutes, and a file's name keeps a request
//! that is retried from being listed twice.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::files::{self, Stored, create_private_dir};
use super::key::ClusterKey;
use crate::policy::rules::against::Against;
use crate::policy::rules::grant::Grant;
use crate::text::keyword::Keyword;

const DIR: &str = "pending";
/// How long a request can be approved after it was refused.
pub const KEPT_FOR: Duration = Duration::from_secs(900);
/// More than a person would go through. The oldest make room.
const MAX_PENDING: usize = 100;

/// One request, or one command that was judged whole.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pending {
    pub server: ClusterKey,
    pub context: String,
    pub verb: String,
    pub object: String,
    pub namespace: String,
    pub user_agent: String,
    pub time: Timestamp,
    /// When it is refused. That is later than `time` if its guard waits.
    pub refuse_time: Timestamp,
    /// The refusal, which tells the impact.
    pub reason: String,
    pub question: String,
    pub action: String,
    pub needs: Vec<Need>,
}

/// What one grant would be for: an object, or a guard.
#[derive(Hash, Serialize, Deserialize)]
pub struct Need {
    guard: String,
    uid: String,
    object: String,
    namespace: String,
}

impl From<&Grant> for Need {
    fn from(grant: &Grant) -> Self {
        let Grant { guard, uid, object, namespace, .. } = grant.clone();
        Self { guard, uid, object, namespace }
    }
}

impl Pending {
    /// What a yes allows. None if its action is one of a later release's, since a grant without one is for any.
    pub fn grants(&self) -> Vec<Grant> {
        let grant = |Need { guard, uid, object, namespace }: &Need| {
            let [guard, uid, object, namespace] = [guard, uid, object, namespace].map(String::clone);
            Some(Grant {
                guard,
                uid,
                object,
                namespace,
                action: Some(Against::parse(&self.action)?),
                ..Grant::default()
            })
        };
        self.needs.iter().filter_map(grant).collect()
    }

    fn file_in(&self, store: &Path) -> PathBuf {
        let mut hasher = DefaultHasher::new();
        (&self.server.0, &self.action, &self.needs).hash(&mut hasher);
        // A guard is needed by many a request, so there the words tell them apart.
        self.needs.iter().any(|need| need.uid.is_empty()).then_some(&self.question).hash(&mut hasher);
        store.join(DIR).join(format!("{:016x}.json", hasher.finish()))
    }

    /// It blocks.
    pub fn add_to(&self, store: &Path) -> anyhow::Result<()> {
        create_private_dir(&store.join(DIR))?;
        all_in(store).iter().rev().skip(MAX_PENDING - 1).for_each(|old| old.remove_from(store));
        files::store(&self.file_in(store), self)
    }

    pub fn remove_from(&self, store: &Path) {
        _ = fs::remove_file(self.file_in(store));
    }
}

/// The oldest first. It blocks, and removes those whose time is up.
pub fn all_in(store: &Path) -> Vec<Pending> {
    let paths = fs::read_dir(store.join(DIR)).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut all = Vec::new();
    for path in paths.filter(|path| path.extension().is_some_and(|end| end == "json")) {
        let is_recent =
            |it: &Pending| it.refuse_time.checked_add(KEPT_FOR).is_ok_and(|end| end > Timestamp::now());
        match files::inspect(&path) {
            Ok(Stored::Found(pending)) if is_recent(&pending) => all.push(pending),
            Ok(_) => _ = fs::remove_file(path),
            Err(_) => {}
        }
    }
    all.sort_by_key(|pending| pending.time);
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pending(uid: usize, time: Timestamp) -> Pending {
        let needs = [serde_json::json!({"guard": "", "uid": uid.to_string(), "object": "", "namespace": ""})];
        serde_json::from_value(serde_json::json!({
            "server": "s", "context": "", "verb": "", "object": "", "namespace": "", "userAgent": "", "reason": "",
            "question": "", "action": "delete", "time": time, "refuseTime": time, "needs": needs,
        }))
        .unwrap()
    }

    #[test]
    fn a_request_is_kept_once_for_a_while_and_the_oldest_make_room() {
        let store = tempfile::tempdir().unwrap();
        for old_or_same in [
            pending(0, Timestamp::now() - KEPT_FOR),
            pending(1, Timestamp::now()),
            pending(1, Timestamp::now()),
        ] {
            old_or_same.add_to(store.path()).unwrap();
        }
        let uids = || all_in(store.path()).iter().map(|it| it.grants().remove(0).uid).collect::<Vec<_>>();
        assert_eq!(uids(), ["1"]);
        (2..=MAX_PENDING + 1).for_each(|uid| pending(uid, Timestamp::now()).add_to(store.path()).unwrap());
        assert_eq!((uids().len(), &*uids()[0]), (MAX_PENDING, "2"));
    }
}
