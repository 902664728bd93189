//! The pods that are yet to be forced, within a bound.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use http::HeaderMap;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::policy::rules::grace_period::GracePeriod;
use crate::proxy::pods::PodRemoval;

pub const MAX_PENDING: usize = 10_000;
/// Requests at once, so that a large collection does not flood the apiserver.
const MAX_AT_ONCE: usize = 16;

/// Who asked for a grace period of 0, and with what else.
pub struct ForceCaller {
    /// Its credentials, impersonation and User-Agent.
    pub headers: HeaderMap,
    pub peer: SocketAddr,
    /// Its choice of what happens to dependents.
    pub propagation: Value,
    pub settings: GracePeriod,
}

/// One pod's force.
#[derive(Clone)]
pub struct Force {
    pub pod: PodRemoval,
    pub uid: String,
    pub by: Arc<ForceCaller>,
}

/// What came of adding a force.
#[derive(Debug, PartialEq, Eq)]
pub enum Added {
    New,
    /// The pod was pending already, and now has this caller's newer credentials.
    Renewed,
    NoRoom,
}

/// One cluster's pending forces, by the pod's UID.
pub struct PendingForces {
    by_uid: Mutex<HashMap<String, Force>>,
    pub permits: Semaphore,
}

impl Default for PendingForces {
    fn default() -> Self {
        Self { by_uid: Mutex::default(), permits: Semaphore::new(MAX_AT_ONCE) }
    }
}

impl PendingForces {
    pub fn add(&self, force: Force) -> Added {
        let mut all = self.by_uid.lock();
        if all.len() >= MAX_PENDING && !all.contains_key(&force.uid) {
            return Added::NoRoom;
        }
        if all.insert(force.uid.clone(), force).is_some() { Added::Renewed } else { Added::New }
    }

    pub fn get(&self, uid: &str) -> Option<Force> {
        self.by_uid.lock().get(uid).cloned()
    }

    pub fn remove(&self, uid: &str) {
        self.by_uid.lock().remove(uid);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::request::Removal;

    #[test]
    fn a_pod_is_pending_once_and_only_so_many_are() {
        let (headers, peer) = (HeaderMap::new(), ([127, 0, 0, 1], 1).into());
        let by = Arc::new(ForceCaller {
            headers,
            peer,
            propagation: Value::Null,
            settings: GracePeriod::default(),
        });
        let pod = PodRemoval { removal: Removal::Object, namespace: "n".into(), name: "p".into() };
        let pending = PendingForces::default();
        let add = |uid: usize| pending.add(Force { pod: pod.clone(), uid: uid.to_string(), by: by.clone() });
        assert!((0..MAX_PENDING).all(|uid| add(uid) == Added::New));
        assert_eq!((add(0), add(MAX_PENDING)), (Added::Renewed, Added::NoRoom));
        pending.remove("0");
        assert_eq!(add(MAX_PENDING), Added::New);
    }
}
