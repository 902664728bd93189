//! The shared limits that a sidecar counts by itself, because it may not use their Leases.
//!
//! To refuse every delete would stop a healthy controller for a missing Role, and to pass them all would stop nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::policy::rules::limit::{Claim, Limit};

/// How often such a Lease is tried again.
const RETRY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Alone {
    /// By the limit's name: when its Lease was last tried, and what was wrong.
    limits: Mutex<BTreeMap<String, (Instant, String)>>,
    /// Those whose Lease was latched when it was last read. The loss of a right must not open them.
    latched: Mutex<BTreeSet<String>>,
}

impl Alone {
    pub fn why(&self, name: &str) -> Option<String> {
        self.limits.lock().get(name).map(|(_, why)| why.clone())
    }

    /// The limit as it is counted now.
    pub fn limit(&self, limit: &Limit) -> Limit {
        Limit { shared: limit.shared && self.why(&limit.name).is_none(), ..limit.clone() }
    }

    pub fn claims(&self, claims: &[Claim]) -> Vec<Claim> {
        claims
            .iter()
            .map(|claim| Claim { limit: self.limit(&claim.limit), uids: claim.uids.clone() })
            .collect()
    }

    pub fn saw_latch(&self, name: &str, is_shut: bool) {
        let mut latched = self.latched.lock();
        _ = if is_shut { latched.insert(name.into()) } else { latched.remove(name) };
    }

    /// Says whether its Lease was latched.
    pub fn begin(&self, name: &str, why: &str) -> bool {
        if self.limits.lock().insert(name.into(), (Instant::now(), why.into())).is_none() {
            tracing::warn!(limit = name, why, "a shared limit is counted in this pod alone");
        }
        self.latched.lock().remove(name)
    }

    /// True for one caller in each interval.
    pub fn is_due(&self, name: &str) -> bool {
        let mut limits = self.limits.lock();
        let due = limits.get_mut(name).filter(|(tried, _)| tried.elapsed() >= RETRY);
        due.map(|(tried, _)| *tried = Instant::now()).is_some()
    }

    pub fn end(&self, name: &str) {
        self.limits.lock().remove(name);
        tracing::info!(limit = name, "a limit is shared again");
    }
}
