//! Errors and warnings in the forms that Kubernetes clients understand.

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};
use serde_json::json;

use super::body::{Document, Kind, Schema, field};
use super::encoding::Encoding;
use crate::text::escape::{Syntax, escape};

/// A failure that the proxy reports itself, as a `Status` object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub code: StatusCode,
    pub message: String,
    /// Makes client-go send the request again, so it is set only when nothing can have been applied.
    pub retry_after: Option<Duration>,
}

impl Status {
    pub fn new(code: StatusCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), retry_after: None }
    }

    pub fn to_response(&self) -> Response<Bytes> {
        let mut status = json!({
            "kind": "Status",
            "apiVersion": "v1",
            "metadata": {},
            "status": "Failure",
            "message": told(&self.message),
            "reason": reason(self.code),
            "code": self.code.as_u16(),
        });
        let mut response = Response::new(Bytes::new());
        *response.status_mut() = self.code;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if let Some(wait) = self.retry_after {
            let seconds = (wait.as_secs_f64().ceil() as u64).max(1);
            status["details"] = json!({"retryAfterSeconds": seconds});
            response.headers_mut().insert(RETRY_AFTER, seconds.into());
        }
        *response.body_mut() = format!("{status}\n").into();
        response
    }
}

/// A Status of the apiserver's, in its own encoding, with our explanation before its message.
pub fn explained(encoding: Option<Encoding>, status: Bytes, explanation: &str) -> Option<Bytes> {
    const STATUS: Schema = &[field(3, "message", Kind::Text)];
    let mut status = Document::read(encoding, status, STATUS).ok()?;
    let message =
        told(&format!("{explanation}. The apiserver said: {}", status.fields()["message"].as_str()?));
    status.set(&["message"], message.into()).ok()?;
    Some(status.bytes().clone())
}

/// A message for a client, with our prefix. It is escaped, since it quotes names and most clients print it as it is.
pub fn told(text: &str) -> String {
    format!("kubepawl: {}", escape(text, Syntax::Line))
}

/// A refusal for a caller that may be a coding agent, which would otherwise take it for a fault to work around.
pub fn deliberate(refusal: &str) -> String {
    let stop = if refusal.ends_with('.') { "" } else { "." };
    format!("{refusal}{stop} This limit is deliberate. Stop, and ask the person you work for how to go on.")
}

/// How one proxy tells another that a dry run passed only because it was one. A Warning is for people.
pub mod would_refuse {
    use http::{HeaderMap, HeaderName, HeaderValue};
    use percent_encoding::percent_decode;

    const NAME: HeaderName = HeaderName::from_static("kubepawl-would-refuse");
    const MAX_CHARS: usize = 1024;

    pub fn write(headers: &mut HeaderMap, reason: &str) {
        let value = crate::k8s::query::escape(&reason.chars().take(MAX_CHARS).collect::<String>());
        headers.extend(HeaderValue::try_from(value).map(|value| (NAME, value)));
    }

    pub fn read(headers: &HeaderMap) -> Option<String> {
        Some(percent_decode(headers.get(NAME)?.as_bytes()).decode_utf8_lossy().into())
    }
}

fn reason(code: StatusCode) -> &'static str {
    match code.as_u16() {
        400 | 414 | 431 => "BadRequest",
        401 => "Unauthorized",
        403 => "Forbidden",
        408 | 504 => "Timeout",
        413 => "RequestEntityTooLarge",
        429 => "TooManyRequests",
        502 | 503 => "ServiceUnavailable",
        _ => "InternalError",
    }
}

/// A `Warning` header's value. client-go takes any UTF-8 in one, but no control character.
pub fn warning(text: &str) -> HeaderValue {
    const MAX_CHARS: usize = 1024;
    let shown = match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => told(&text[..end]) + "...",
        None => told(text),
    };
    let value = format!("299 - \"{}\"", shown.replace('\\', r"\\").replace('"', "\\\""));
    HeaderValue::from_bytes(value.as_bytes()).unwrap_or(HeaderValue::from_static("299 - \"kubepawl\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_break_out_of_a_warning() {
        assert_eq!(warning("a\"b\\\r\nX: é"), r#"299 - "kubepawl: a\"b\\\\r\\nX: é""#);
        assert!(warning(&"x".repeat(9999)).len() < 1100);
    }

    #[test]
    fn a_name_stays_text_in_a_status_of_ours_and_in_one_that_we_explain() {
        let own = Status::new(StatusCode::FORBIDDEN, "é\x1b\n\u{202e}").to_response().into_body();
        let theirs = Bytes::from_static(br#"{"message": "\u001b\n\u202e"}"#);
        for status in [own, explained(Some(Encoding::Json), theirs, "é").unwrap()] {
            let status: serde_json::Value = serde_json::from_slice(&status).unwrap();
            let message = status["message"].as_str().unwrap();
            assert!(
                message.starts_with("kubepawl: é") && message.ends_with(r"\u{1b}\n\u{202e}"),
                "{message}"
            );
        }
    }

    #[test]
    fn a_wait_is_rounded_up_to_whole_seconds() {
        let retry_after = Some(Duration::from_millis(1200));
        let response =
            Status { retry_after, ..Status::new(StatusCode::TOO_MANY_REQUESTS, "x") }.to_response();
        let body: serde_json::Value = serde_json::from_slice(response.body()).unwrap();
        assert_eq!(response.headers()[RETRY_AFTER], "2");
        assert_eq!((&body["reason"], &body["code"]), (&json!("TooManyRequests"), &json!(429)));
    }
}
