//! Creates and server-side applies of Jobs and CronJobs.

use http::{HeaderMap, Request, Uri};
use serde_json::Value;

use super::exchange::{Exchange, Handler, Reply};
use super::upload::{buffer, replace_body};
use crate::body::Body;
use crate::k8s::encoding::Encoding;
use crate::k8s::job::{Job, JobKind};
use crate::k8s::object::ACCEPT_JSON;
use crate::k8s::query;
use crate::k8s::request::Verb;
use crate::k8s::status::Status;
use crate::rules::job_deadline::{self, Existing};
use crate::rules::settings::Mode;
use crate::upstream::lookup::Failure;

pub struct Jobs<H>(pub H);

impl<H: Handler> Handler for Jobs<H> {
    async fn handle(&self, cx: &Exchange, mut request: Request<Body>) -> Reply {
        if let Some(kind) = JobKind::written_by(cx.info(), request.headers())
            && let Some(mode) = cx.policy().rules.job_deadline.mode_for(cx.subject())
        {
            Box::pin(check(cx, kind, mode, &mut request)).await?;
        }
        self.0.handle(cx, request).await
    }
}

async fn check(cx: &Exchange, kind: JobKind, mode: Mode, request: &mut Request<Body>) -> Result<(), Status> {
    let Some(body) = buffer(request).await? else { return Ok(()) };
    let mut job = match Job::read(kind, Encoding::of(request.headers()), body.clone()) {
        Ok(job) if job.has_ttl_but_no_deadline() => job,
        Ok(_) => return Ok(()),
        Err(why) => return cx.abide_by(job_deadline::unreadable(mode, &why)),
    };
    let existing = match cx.info().verb {
        Verb::Patch => existing(cx, kind, &request.uri().clone(), &request.headers().clone()).await,
        _ => Existing::Nothing,
    };
    cx.abide_by(job_deadline::decide(&cx.policy().rules.job_deadline.settings, mode, &mut job, &existing))?;
    if *job.body() != body {
        replace_body(request, job.body().clone());
    }
    Ok(())
}

async fn existing(cx: &Exchange, kind: JobKind, uri: &Uri, caller: &HeaderMap) -> Existing {
    let manager = query::first(uri.query().unwrap_or(""), "fieldManager").unwrap_or_default();
    match cx.lookup(caller).json::<Value>(uri.path(), ACCEPT_JSON).await {
        Ok((object, _)) => match kind.deadline_of(&object) {
            Some(seconds) if kind.deadline_is_applied_by(&object, &manager) => {
                Existing::WithCallersDeadline(seconds)
            }
            Some(_) => Existing::WithOthersDeadline,
            None => Existing::WithoutDeadline,
        },
        Err(Failure::NOT_FOUND) => Existing::Nothing,
        Err(failure) => Existing::Unknown(failure.to_string()),
    }
}
