//! `deleteBudget`: a runaway controller is stopped after so many deletes.

use http::StatusCode;

use super::limit::{Limit, Standing};
use crate::k8s::status::Status;

/// The refusal for a request that would delete `wanted` objects more, if it does not fit.
pub fn check(limit: &Limit, standing: Standing, wanted: usize) -> Option<Status> {
    let Limit { name, max, per, .. } = limit;
    let shut = |why| Some(Status::new(StatusCode::FORBIDDEN, format!("delete budget \"{name}\" {why}")));
    let over = wanted > 0 && standing.used + wanted > *max as usize;
    if *max == 0 {
        return shut("has max 0, which protects what it matches; change the policy to delete it".into());
    }
    if limit.latch && (standing.latched || over) {
        return shut(format!(
            "({max} per {per}) was exceeded and is latched shut; reopen it with: kubepawl budget reset {name}"
        ));
    }
    let advice = if wanted > *max as usize {
        "delete fewer at once, or raise its max".to_owned()
    } else {
        format!("wait, or reopen it with: kubepawl budget reset {name}")
    };
    let message =
        format!("delete budget \"{name}\" ({max} per {per}) has no room for {wanted} more; {advice}");
    over.then(|| Status {
        retry_after: Some(standing.frees_in),
        ..Status::new(StatusCode::TOO_MANY_REQUESTS, message)
    })
}

/// The refusal for a collection delete whose objects could not be listed.
pub fn uncountable(limit: &Limit, why: &str) -> Status {
    let name = &limit.name;
    let message =
        format!("delete budget \"{name}\" cannot count this collection ({why}); delete the objects by name");
    Status::new(StatusCode::FORBIDDEN, message)
}
