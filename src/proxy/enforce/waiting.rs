//! Requests that wait for a person to allow them.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until};

use crate::policy::rules::grant::Grant;
use crate::proxy::exchange::Exchange;
use crate::proxy::state::waiting::HeldRequest;

/// How soon a grant is noticed. Another process may have made it.
const POLL: Duration = Duration::from_millis(100);
/// Beyond so many, a request is refused at once.
const MAX_WAITING: usize = 1000;

/// One request's wait. It ends when this is dropped, as it is when the client leaves.
pub struct Waiting<'a> {
    cx: &'a Exchange,
    id: u64,
    deadline: Instant,
}

impl<'a> Waiting<'a> {
    pub fn begin(cx: &'a Exchange, wait: Duration, reason: &str) -> Option<Self> {
        let (target, mut waiting) = (cx.subject().target, cx.shared.held.0.lock());
        if waiting.len() >= MAX_WAITING {
            return None;
        }
        let request = HeldRequest {
            context: cx.cluster.context().into(),
            verb: cx.info().verb.as_str(),
            object: target.to_string(),
            namespace: target.namespace.into(),
            user_agent: cx.record.user_agent.clone(),
            reason: reason.into(),
            until: Timestamp::now().checked_add(wait).unwrap_or(Timestamp::MAX),
        };
        tracing::warn!(seconds = wait.as_secs(), reason, "a request is waiting to be allowed");
        let id = waiting.last_key_value().map_or(0, |(last, _)| last + 1);
        waiting.insert(id, request);
        Some(Self { cx, id, deadline: Instant::now() + wait })
    }

    /// Whether a grant or the policy has changed before the time is up or the proxy drains.
    pub async fn is_worth_judging_again(&self, grants: &[Grant], etag: &str) -> bool {
        let changed = async {
            loop {
                sleep(POLL).await;
                let now = self.cx.cluster.grants.list(false).await.unwrap_or_default();
                if now.iter().any(|grant| !grants.contains(grant))
                    || self.cx.shared.policies.current().etag != etag
                {
                    return;
                }
            }
        };
        tokio::select! {
            () = changed => true,
            () = sleep_until(self.deadline) => false,
            () = self.cx.shared.draining.cancelled() => false,
        }
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.cx.shared.held.0.lock().remove(&self.id);
    }
}
