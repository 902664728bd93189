//! The requests that wait for a grant, as `status` shows them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use parking_lot::Mutex;

/// What `status` shows of one.
#[derive(Clone)]
pub struct HeldRequest {
    pub context: String,
    pub verb: &'static str,
    pub object: String,
    pub namespace: String,
    pub user_agent: String,
    pub reason: String,
    pub until: Timestamp,
}

/// All waiting requests, by an ID that gives their order of arrival.
#[derive(Default)]
pub struct WaitingList(pub Mutex<BTreeMap<u64, HeldRequest>>);

impl WaitingList {
    pub fn all(&self) -> Vec<HeldRequest> {
        self.0.lock().values().cloned().collect()
    }
}
