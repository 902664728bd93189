//! `--hide-secrets`. Like `--read-only` it is a layer and not a rule, so that no policy, mode or grant can lift it.

use bytes::Bytes;
use futures_util::stream;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, ETAG, WARNING};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};

use crate::cluster::body::{Body, BoxError, inflate, is_gzipped};
use crate::cluster::upstream;
use crate::k8s::body::{Document, Kind, MAX_BYTES, Schema, field};
use crate::k8s::encoding::Encoding;
use crate::k8s::fields::text;
use crate::k8s::helm;
use crate::k8s::request::{Action, Verb};
use crate::k8s::secrets::request::{ask_for_json, has_mask, objection, patch_reads_values};
use crate::k8s::secrets::{Holder, Masker, SocketMasker, Undecodable, release, without_quotes};
use crate::k8s::status::Status;
use crate::policy::rules::decision::{Decision, HIDE_SECRETS, Mode, Outcome};
use crate::proxy::exchange::{Exchange, Handler, Reply, TunnelRewrite, buffer_answer};
use crate::proxy::upload::buffer;

/// So much of an answer is masked before any is sent, so that one that cannot be decoded gets a Status with the cause.
const FIRST_BYTES: usize = 64 << 10;
const WOULD_STORE_A_MASK: &str = "it would store a mask in place of a real value";

/// The layer that masks answers, and lets no mask be written.
pub struct HideSecrets<H>(pub H);

impl<H: Handler> Handler for HideSecrets<H> {
    async fn handle(&self, cx: &Exchange, request: Request<Body>) -> Reply {
        if cx.shared.hides_secrets {
            return Box::pin(self.hide(cx, request)).await;
        }
        self.0.handle(cx, request).await
    }
}

impl<H: Handler> HideSecrets<H> {
    async fn hide(&self, cx: &Exchange, mut request: Request<Body>) -> Reply {
        if let Some(why) = objection(cx.info()) {
            return Err(refuse(cx, why).into());
        }
        if cx.info().action == Action::Write {
            check_write(cx, &mut request).await?;
        }
        let Some(holder) = Holder::of(cx.subject().target) else { return self.0.handle(cx, request).await };
        ask_for_json(request.headers_mut());
        let mut response = self.0.handle(cx, request).await?;
        // Only in a change of a stored object does the apiserver, or its admission, have values to quote.
        let may_quote = cx.info().action.changes_objects()
            && cx.info().verb != Verb::Create
            && Holder::is_aimed_at(cx.subject().target);
        if may_quote {
            response.headers_mut().remove(WARNING);
        }
        match response.status() {
            StatusCode::SWITCHING_PROTOCOLS => {
                let mut masker = SocketMasker::new(holder);
                let mask = move |bytes: &[u8]| masker.feed(bytes).inspect_err(log).ok();
                response.extensions_mut().insert(TunnelRewrite::new(mask));
                Ok(response)
            }
            status if status.is_success() => masked_answer(cx, holder, response).await,
            _ if may_quote => failure_without_quotes(response).await,
            _ => Ok(response),
        }
    }
}

fn refuse(cx: &Exchange, why: &str) -> Status {
    let what = cx.info().resource().map_or(cx.info().path().into(), |target| target.to_string());
    let (context, verb) = (cx.cluster.context(), cx.info().verb.as_str());
    let message = format!("{context}: Secrets are hidden here, so this {verb} of {what} is refused: {why}");
    cx.record_decisions([Decision::new(HIDE_SECRETS, Mode::Enforce, Outcome::Refused, message.clone())]);
    Status::new(StatusCode::FORBIDDEN, message)
}

async fn check_write(cx: &Exchange, request: &mut Request<Body>) -> Result<(), Status> {
    let too_large = || Status::new(StatusCode::PAYLOAD_TOO_LARGE, "the body is over the apiserver's 3 MiB");
    let (body, target) = (buffer(request).await?.ok_or_else(too_large)?, cx.subject().target);
    if has_mask(request.headers(), &body) {
        return Err(refuse(cx, WOULD_STORE_A_MASK));
    }
    if cx.info().verb == Verb::Patch && Holder::is_aimed_at(target) && patch_reads_values(&body) {
        return Err(refuse(cx, "it copies or tests a hidden value"));
    }
    let Some((holder, written)) =
        Holder::of(target).and_then(|it| Some((it, release::masked_within(&body)?)))
    else {
        return Ok(());
    };
    if cx.info().verb != Verb::Update || !helm::is_record(target) {
        return Err(refuse(cx, WOULD_STORE_A_MASK));
    }
    // helm marks a revision as superseded or uninstalling by writing it back, and goes on even if that fails.
    const LABELS: Schema = &[field(1, "metadata", Kind::Message(&[field(11, "labels", Kind::TextMap)]))];
    let labels = Document::read(Encoding::of(request.headers()), body, LABELS).ok();
    let mut record = cx.client(request.headers()).get(&target.url()).await.map_err(|failure| {
        Status::new(StatusCode::SERVICE_UNAVAILABLE, format!("the stored {target} cannot be read: {failure}"))
    })?;
    let release = release::with_status_of(holder, text(&record["data"]["release"]), &written);
    let (release, labels) = release.zip(labels).ok_or_else(|| refuse(cx, WOULD_STORE_A_MASK))?;
    record["data"]["release"] = release.into();
    record["metadata"]["labels"] = labels.fields()["metadata"]["labels"].clone();
    let body = Bytes::from(record.to_string());
    request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    request.headers_mut().insert(CONTENT_LENGTH, body.len().into());
    *request.body_mut() = body.into();
    Ok(())
}

async fn masked_answer(cx: &Exchange, holder: Holder, response: Response<Body>) -> Reply {
    let (mut head, body) = response.into_parts();
    if Encoding::of(&head.headers) != Some(Encoding::Json) {
        return Ok(withheld(Undecodable("did not come as JSON")).map(Body::Full));
    }
    let is_list = matches!(cx.info().verb, Verb::List | Verb::DeleteCollection);
    let masker = Masker::new(holder, is_list, is_gzipped(&head.headers));
    for name in [CONTENT_LENGTH, CONTENT_ENCODING, ETAG] {
        head.headers.remove(name);
    }
    if cx.info().verb == Verb::Watch {
        return Ok(Response::from_parts(head, masked(body, masker, error_event)));
    }
    match masked(body, masker, |cause| Err(cause.into())).buffer(|size| size <= FIRST_BYTES).await {
        Ok(body) => Ok(Response::from_parts(head, body)),
        Err(error) => match error.downcast_ref() {
            Some(cause) => Ok(withheld(*cause).map(Body::Full)),
            None => Err(upstream::Error::Broken(error.to_string()).into()),
        },
    }
}

/// `on_error` gives the end of a body that cannot be decoded.
fn masked(body: Body, masker: Masker, on_error: fn(Undecodable) -> Result<Vec<u8>, BoxError>) -> Body {
    let next = move |state: Option<(Body, Masker)>| async move {
        let (mut body, mut masker) = state?;
        let (bytes, rest) = loop {
            match body.frame().await {
                None => break (masker.finish(), None),
                Some(Err(error)) => return Some((Err(error), None)),
                Some(Ok(frame)) => match masker.feed(&frame.into_data().unwrap_or_default()) {
                    Ok(bytes) if bytes.is_empty() => {}
                    Ok(bytes) => break (Ok(bytes), Some((body, masker))),
                    Err(cause) => break (Err(cause), None),
                },
            }
        };
        Some((bytes.inspect_err(log).or_else(on_error).map(|bytes| Frame::data(Bytes::from(bytes))), rest))
    };
    Body::boxed(StreamBody::new(stream::unfold(Some((body, masker)), next)))
}

fn log(cause: &Undecodable) {
    tracing::warn!(cause = cause.0, "an answer that could hold a Secret was withheld");
}

/// An answer and not a failure, since the apiserver has carried the request out.
fn withheld(cause: Undecodable) -> Response<Bytes> {
    Status::new(StatusCode::BAD_GATEWAY, cause.to_string()).to_response()
}

fn error_event(cause: Undecodable) -> Result<Vec<u8>, BoxError> {
    Ok([br#"{"type":"ERROR","object":"#, withheld(cause).body().trim_ascii_end(), b"}\n"].concat())
}

async fn failure_without_quotes(response: Response<Body>) -> Reply {
    let (mut head, body) = buffer_answer(response).await?.into_parts();
    let answer = body.as_full().and_then(|body| inflate(&head.headers, body, MAX_BYTES)).unwrap_or_default();
    let Some(status) = without_quotes(head.status, &answer) else {
        return Ok(Response::from_parts(head, body));
    };
    for name in [CONTENT_LENGTH, CONTENT_ENCODING] {
        head.headers.remove(name);
    }
    head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(Response::from_parts(head, Body::Full(format!("{status}\n").into())))
}
