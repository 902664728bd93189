//! Errors and warnings in the forms that Kubernetes clients understand.

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};
use serde_json::json;

use super::body::{Document, Kind, Schema, field};
use super::encoding::Encoding;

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
            "message": format!("kubepawl: {}", self.message),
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
        format!("kubepawl: {explanation}. The apiserver said: {}", status.fields()["message"].as_str()?);
    status.set(&["message"], message.into()).ok()?;
    Some(status.bytes().clone())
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

/// A `Warning` header's value. Clients drop one with control characters, so those are spelled out.
pub fn warning(text: &str) -> HeaderValue {
    const MAX_CHARS: usize = 1024;
    let mut value = String::from("299 - \"kubepawl: ");
    for c in text.chars().take(MAX_CHARS) {
        match c {
            '"' | '\\' => value.extend(['\\', c]),
            ' '..='~' => value.push(c),
            _ => value.extend(['\\'].into_iter().chain(c.escape_default())),
        }
    }
    if text.chars().nth(MAX_CHARS).is_some() {
        value.push_str("...");
    }
    value.push('"');
    HeaderValue::try_from(value).unwrap_or(HeaderValue::from_static("299 - \"kubepawl\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_break_out_of_a_warning() {
        assert_eq!(warning("a\"b\\\r\nX: é"), r#"299 - "kubepawl: a\"b\\\\r\\nX: \\u{e9}""#);
        assert!(warning(&"x".repeat(9999)).len() < 1100);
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
