//! Refuses what hyper accepts and Go's server rejects. We would forward such a request in a valid form, so it could
//! delete something through the proxy that it could not delete directly.

use http::header::{EXPECT, HOST, TRANSFER_ENCODING};
use http::{Method, Request, StatusCode, Uri, Version};

use crate::cluster::body::Body;
use crate::cluster::upstream::Error;
use crate::k8s::query::has_valid_escapes;
use crate::k8s::request::{Action, RequestInfo};
use crate::k8s::status::Status;
use crate::proxy::exchange::{Exchange, Failure, Handler, Reply};

/// The most that the `http` crate can hold.
pub const MAX_URL_BYTES: usize = u16::MAX as usize - 1;
/// What the listener puts in the place of a longer URL, which hyper would refuse without a Status.
pub const URL_TOO_LONG: &str = "/kubepawl/url-too-long";
/// Well under what hyper refuses by itself, so that the refusal can be a Status.
const MAX_HEADER_BYTES: usize = 256 << 10;
/// Newer versions of Go ignore the whole of a longer query, and older ones do not.
const MAX_QUERY_PAIRS: usize = 10_000;

/// The layer that refuses a malformed request before any rule sees it.
pub struct RefuseMalformed<H>(pub H);

impl<H: Handler> Handler for RefuseMalformed<H> {
    async fn handle(&self, cx: &Exchange, request: Request<Body>) -> Reply {
        check(cx.info(), &request)?;
        let is_decodable = has_valid_escapes(request.uri().path());
        match self.0.handle(cx, request).await {
            // Over HTTP/2, Go resets the stream where it would otherwise answer 400.
            Err(Failure::Upstream(Error::Broken(_))) if !is_decodable => Err(bad_escape().into()),
            reply => reply,
        }
    }
}

fn bad(message: &str) -> Status {
    Status::new(StatusCode::BAD_REQUEST, message)
}

fn bad_escape() -> Status {
    bad("the URL's path has a % that two hex digits do not follow; write it as %25")
}

pub fn check(info: &RequestInfo, request: &Request<Body>) -> Result<(), Status> {
    let size: usize = request.headers().iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    if size > MAX_HEADER_BYTES {
        let message = "the request's headers are over 256 KiB";
        return Err(Status::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, message));
    }
    if request.uri().path() == URL_TOO_LONG {
        return Err(Status::new(StatusCode::URI_TOO_LONG, "the request's URL is over 64 KiB"));
    }
    if request.method() == Method::CONNECT {
        return Err(bad("this is not an HTTP proxy; use it as the server in a kubeconfig"));
    }
    if request.version() < Version::HTTP_2 {
        check_http1(request)?;
    }
    check_url(info, request.uri())
}

fn check_http1(request: &Request<Body>) -> Result<(), Status> {
    let values = |name| request.headers().get_all(name).into_iter().map(|value| value.as_bytes());
    let is_host_byte = |byte: &u8| byte.is_ascii_alphanumeric() || b"!$%&'()*+,-.:;=[]_~".contains(byte);
    let hosts = values(HOST).count();
    if hosts > 1
        || hosts == 0 && request.version() == Version::HTTP_11
        || !values(HOST).flatten().all(is_host_byte)
    {
        return Err(bad("the request needs one valid Host header"));
    }
    if values(TRANSFER_ENCODING).count() > 1
        || !values(TRANSFER_ENCODING).all(|coding| coding.eq_ignore_ascii_case(b"chunked"))
    {
        return Err(bad("the only Transfer-Encoding that the apiserver takes is chunked"));
    }
    if values(EXPECT)
        .any(|expectation| !expectation.is_empty() && !expectation.eq_ignore_ascii_case(b"100-continue"))
    {
        return Err(bad("the only Expect that the apiserver takes is 100-continue"));
    }
    Ok(())
}

/// What a request would do must not depend on who reads its URL.
pub fn check_url(info: &RequestInfo, uri: &Uri) -> Result<(), Status> {
    // For any verb: with its query ignored, it would lose its `dryRun`, or the selector that a guard has checked.
    if uri.query().is_some_and(|query| query.split('&').count() > MAX_QUERY_PAIRS) {
        return Err(bad("the query has over 10,000 parameters, and some apiservers would ignore them all"));
    }
    if info.action != Action::Delete {
        return Ok(());
    }
    if !has_valid_escapes(uri.path()) {
        return Err(bad_escape());
    }
    if info.is_ambiguous() {
        return Err(bad(
            "the URL has . or .. in its path, and a gateway that resolved them would delete something else",
        ));
    }
    Ok(())
}
