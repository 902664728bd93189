//! Shuts a full limit's latch, once it is sure that the request which met it would have deleted something.

use http::Response;

use super::rejection;
use crate::cluster::body::Body;
use crate::policy::rules::engine::Plan;
use crate::proxy::exchange::{Exchange, Failure};

/// Returns the apiserver's own rejection, if the request would have met one anyway.
pub async fn shut_unless_rejected(cx: &Exchange, plan: &Plan) -> Result<Option<Response<Body>>, Failure> {
    if plan.latches.is_empty() {
        return Ok(None);
    }
    if let Some(answer) = rejection::of(cx, &plan.request).await? {
        return Ok(Some(answer));
    }
    for limit in &plan.latches {
        if !cx.cluster.budget.latch(limit).await {
            continue;
        }
        tracing::warn!(
            limit = limit.name,
            context = cx.cluster.context(),
            "a delete budget's latch has shut"
        );
        cx.record_event("BudgetLatched", plan.refusal.as_ref().map_or(&limit.name, |status| &status.message));
    }
    Ok(None)
}
