//! Turns every failure into a Status, and the decisions' warnings into headers.

use http::header::WARNING;
use http::{Request, StatusCode};

use crate::cluster::body::Body;
use crate::k8s::status::{Status, deliberate, warning, would_refuse};
use crate::policy::rules::decision::{Decision, HIDE_SECRETS, Mode, Outcome, drop_changes};
use crate::policy::rules::grace_period::GracePeriod;
use crate::policy::rules::rule::Rule;
use crate::proxy::exchange::{Exchange, Failure, Handler, Reply};

/// The layer above which there are only responses.
pub struct Rescue<H>(pub H);

impl<H: Handler> Handler for Rescue<H> {
    async fn handle(&self, cx: &Exchange, request: Request<Body>) -> Reply {
        let reply = self.0.handle(cx, request).await;
        // A refused request is not sent, so report no edits. The rules do this for their own refusals, but not for a
        // later one, such as a save that failed.
        if matches!(reply, Err(Failure::Refused(_))) {
            drop_changes(&mut cx.record.notes.lock().decisions);
        }
        let mut response = reply.unwrap_or_else(|failure| {
            let status = match failure {
                Failure::Refused(status) if is_a_limit(cx, &status) => {
                    Status { message: deliberate(&status.message), ..status }
                }
                other => cx.status_of(other),
            };
            status.to_response().map(Body::Full)
        });
        let notes = cx.record.notes.lock();
        // An enforcing rule gives `WouldRefuse` only to a dry run.
        let is_spared = |it: &&Decision| it.mode == Mode::Enforce && it.outcome == Outcome::WouldRefuse;
        if let Some(spared) = notes.decisions.iter().find(is_spared) {
            would_refuse::write(response.headers_mut(), &spared.reason);
        }
        if cx.policy().warnings {
            // If the delete failed anyway, do not warn that its grace period was raised.
            let failed = !response.status().is_success();
            let shown =
                notes.decisions.iter().filter(|decision| !(failed && decision.rule == GracePeriod::NAME));
            for text in shown.filter_map(|decision| decision.warning.as_ref()) {
                response.headers_mut().append(WARNING, warning(text));
            }
        }
        Ok(response)
    }
}

/// Whether the caller has met a limit that it is not meant to lift.
fn is_a_limit(cx: &Exchange, refusal: &Status) -> bool {
    let is_for_a_secret = || cx.record.notes.lock().decisions.iter().any(|it| it.rule == HIDE_SECRETS);
    refusal.code == StatusCode::FORBIDDEN && (cx.shared.is_strict() || is_for_a_secret())
}
