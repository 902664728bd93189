//! `--read-only`. It is a layer and not a rule, so that no policy, mode or grant can lift it.

use http::header::UPGRADE;
use http::{Request, StatusCode};

use super::rules::read;
use crate::cluster::body::Body;
use crate::cluster::client::Client;
use crate::cluster::discovery::dry_run::honours_dry_run;
use crate::k8s::request::{Action, Verb};
use crate::k8s::status::Status;
use crate::policy::rules::decision::{Decision, Mode, Outcome, READ_ONLY};
use crate::policy::rules::request::{self, Head};
use crate::proxy::exchange::{Exchange, Handler, Reply};

/// The layer that lets only reads, reviews and true dry runs through.
pub struct ReadOnly<H>(pub H);

impl<H: Handler> Handler for ReadOnly<H> {
    async fn handle(&self, cx: &Exchange, request: Request<Body>) -> Reply {
        if !cx.shared.is_read_only || only_reads(cx.head(request.headers())) {
            return self.0.handle(cx, request).await;
        }
        let (asked, _) = Box::pin(read(cx, request)).await?;
        if let Some(status) = Box::pin(refusal(&cx.client(&asked.parts.headers), &asked)).await {
            cx.record_decisions([Decision::new(
                READ_ONLY,
                Mode::Enforce,
                Outcome::Refused,
                status.message.clone(),
            )]);
            return Err(status.into());
        }
        self.0.handle(cx, Request::from_parts(asked.parts, asked.body.into())).await
    }
}

fn only_reads(head: Head<'_>) -> bool {
    // Other servers have consoles of their own, which begin as a GET.
    let is_stream = head.info.verb == Verb::Watch || head.subject().target.subresource == "log";
    let is_tunnel = head.headers.get(UPGRADE).is_some_and(|protocol| protocol != "h2c") && !is_stream;
    matches!(head.info.action, Action::Read | Action::Review) && !is_tunnel && head.info.has_clean_path()
}

/// What a read-only proxy answers, if it does not pass the request.
pub async fn refusal(client: &Client<'_>, request: &request::Request) -> Option<Status> {
    let (head, target) = (request.head(), request.subject().target);
    if only_reads(head)
        || head.info.has_clean_path() && request.is_dry_run() && honours_dry_run(client, target).await
    {
        return None;
    }
    let verb = match (request.info.action, request.info.verb) {
        (Action::Exec | Action::Read, _) if head.info.has_clean_path() => "connect to",
        (_, Verb::Other) => "change",
        (_, verb) => verb.as_str(),
    };
    let what = request.info.resource().map_or(request.info.path().into(), |target| target.to_string());
    let part = if target.subresource.is_empty() { String::new() } else { format!("/{}", target.subresource) };
    let mut message =
        format!("{}: this proxy is read-only, and will not {verb} {what}{part}", request.context());
    if crate::k8s::query::first(request.query(), "dryRun").is_some() {
        message += "; the apiserver might not treat this request as the dry run that its query asks for";
    }
    Some(Status::new(StatusCode::FORBIDDEN, message))
}
