//! Turns a cached answer into the one that the apiserver would give this request.

use http::header::{
    CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, DATE, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH,
    LAST_MODIFIED,
};
use http::{HeaderMap, HeaderValue, Response, StatusCode};

use super::store::Answer;
use crate::cluster::body::Body;
use crate::k8s::caller::AUDIT_ID;

/// The response to a request with these headers: the stored answer, or a 304 if the caller has it.
pub fn to(request: &HeaderMap, Answer { mut status, mut headers, mut body }: Answer) -> Response<Body> {
    // The server adds the present date. An Audit-Id is echoed; without one, the fetch's own stays.
    headers.remove(DATE);
    if let Some(id) = request.get(AUDIT_ID) {
        headers.insert(AUDIT_ID, id.clone());
    }
    if status == StatusCode::OK && is_unchanged(request, &headers) {
        (status, body) = (StatusCode::NOT_MODIFIED, Default::default());
        for name in [CONTENT_TYPE, CONTENT_LENGTH, CONTENT_ENCODING] {
            headers.remove(name);
        }
    }
    let mut response = Response::new(Body::Full(body));
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

fn is_unchanged(request: &HeaderMap, answer: &HeaderMap) -> bool {
    fn text(value: Option<&HeaderValue>) -> Option<&str> {
        value?.to_str().ok()
    }
    if let Some(tags) = text(request.get(IF_NONE_MATCH)) {
        let strong = |tag: &str| tag.trim().trim_start_matches("W/").to_owned();
        return text(answer.get(ETAG))
            .is_some_and(|own| tags.split(',').any(|tag| strong(tag) == strong(own)));
    }
    let date = |value| httpdate::parse_http_date(text(value)?).ok();
    date(request.get(IF_MODIFIED_SINCE))
        .zip(date(answer.get(LAST_MODIFIED)))
        .is_some_and(|(since, modified)| modified <= since)
}
