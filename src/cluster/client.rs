//! The one client for the proxy's and the commands' own calls. For a caller, it has that caller's rights and no more.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, DATE, RETRY_AFTER, USER_AGENT};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode};
use hyper::upgrade::Upgraded;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::body::Body;
use super::upstream::{Call, Lane, Observer, Upstream};
use crate::k8s::caller::{AUDIT_ID, OWN_AGENT, header_text, is_identity_header};
use crate::k8s::fields::items;
use crate::k8s::json;
use crate::k8s::object::{ACCEPT_JSON, ACCEPT_METADATA, Metadata, Object};
use crate::k8s::status::would_refuse;

/// The time limit of a lookup, which is the most that it can delay a delete.
pub const TIMEOUT: Duration = Duration::from_secs(3);
/// The time limit for one page of a list that a delete must wait for.
const PATIENT_TIMEOUT: Duration = Duration::from_secs(20);
const PATIENT_RETRIES: u32 = 5;
const MAX_RETRY_AFTER: u64 = 5;
pub const MAX_BYTES: usize = 64 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("the lookup got {0}")]
    Status(StatusCode),
    #[error("the lookup failed: {0}")]
    Other(String),
}

impl Failure {
    pub const NOT_FOUND: Self = Self::Status(StatusCode::NOT_FOUND);
    pub const FORBIDDEN: Self = Self::Status(StatusCode::FORBIDDEN);

    /// It quotes nothing, since serde's message could quote a Secret.
    pub fn unexpected() -> Self {
        Self::Other("the answer is not the JSON expected".into())
    }

    pub fn too_large() -> Self {
        Self::Other("the answer is too large".into())
    }

    pub fn silent(timeout: Duration) -> Self {
        Self::Other(format!("no answer within {timeout:?}"))
    }

    /// Whether the same request could succeed later.
    pub fn may_pass(&self) -> bool {
        let Self::Status(status) = self else { return true };
        !status.is_client_error() || matches!(*status, StatusCode::CONFLICT | StatusCode::TOO_MANY_REQUESTS)
    }

    /// A short form, for reports of what could not be read.
    pub fn briefly(&self) -> String {
        if *self == Self::FORBIDDEN { "not allowed".into() } else { self.to_string() }
    }
}

/// A failure in the apiserver's own words.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Rejected {
    /// `None` if there was no answer.
    pub status: Option<StatusCode>,
    pub message: String,
    /// The fields that a 422 names.
    pub fields: Vec<String>,
}

impl Rejected {
    pub fn because(message: impl Into<String>) -> Self {
        Self { status: None, message: message.into(), fields: Vec::new() }
    }

    pub fn is(&self, status: StatusCode) -> bool {
        self.status == Some(status)
    }
}

impl From<anyhow::Error> for Rejected {
    fn from(error: anyhow::Error) -> Self {
        Self::because(error.to_string())
    }
}

/// A whole answer, whatever its status.
pub struct Answer {
    pub status: StatusCode,
    pub body: Bytes,
    pub audit_id: Option<HeaderValue>,
    /// The apiserver's time.
    pub now: Timestamp,
    /// For a dry run through a proxy: why the proxy would have refused the real request.
    pub spared_refusal: Option<String>,
    /// In seconds.
    retry_after: Option<u64>,
}

impl Answer {
    fn success(self) -> Result<Self, Failure> {
        if self.status.is_success() { Ok(self) } else { Err(Failure::Status(self.status)) }
    }

    /// The apiserver's own words for a failure, if the body is a Status.
    pub fn message(&self) -> Option<String> {
        json::from_slice::<Value>(&self.body).ok()?["message"].as_str().map(String::from)
    }

    /// The object, or else the Status.
    pub fn accepted(self) -> Result<Value, Rejected> {
        let content = json::from_slice::<Value>(&self.body);
        if self.status.is_success() {
            // serde's message could quote a Secret.
            return content.map_err(|_| Rejected::because("the answer is not JSON"));
        }
        let content = content.unwrap_or_default();
        let causes = items(&content["details"]["causes"]).iter();
        Err(Rejected {
            status: Some(self.status),
            message: self.message().unwrap_or_else(|| self.status.to_string()),
            fields: causes.filter_map(|cause| cause["field"].as_str().map(String::from)).collect(),
        })
    }

    pub fn json<T: DeserializeOwned>(self) -> Result<(T, Timestamp), Failure> {
        let Self { body, now, .. } = self.success()?;
        Ok((json::from_slice(&body).map_err(|_| Failure::unexpected())?, now))
    }
}

/// Makes requests as one caller.
#[derive(Clone)]
pub struct Client<'a> {
    upstream: &'a Upstream,
    headers: HeaderMap,
    pub observer: Option<&'a dyn Observer>,
    pub timeout: Duration,
    /// How often a request that gets 429 is sent again.
    retries: u32,
}

impl<'a> Client<'a> {
    /// With the kubeconfig's own credentials.
    pub fn own(upstream: &'a Upstream) -> Self {
        Self::new(upstream, &HeaderMap::new())
    }

    /// As whoever sent these headers.
    pub fn new(upstream: &'a Upstream, caller: &HeaderMap) -> Self {
        let identity = caller.iter().filter(|(name, _)| is_identity_header(name));
        let mut headers: HeaderMap = identity.map(|(name, value)| (name.clone(), value.clone())).collect();
        headers.insert(USER_AGENT, HeaderValue::from_static(OWN_AGENT));
        Self { upstream, headers, observer: None, timeout: TIMEOUT, retries: 0 }
    }

    pub fn with_headers(mut self, headers: impl IntoIterator<Item = (HeaderName, HeaderValue)>) -> Self {
        self.headers.extend(headers);
        self
    }

    /// For reads that matter more than their time. They wait as long as a 429 asks, and try again.
    pub fn patient(self) -> Self {
        Self { timeout: PATIENT_TIMEOUT, retries: PATIENT_RETRIES, ..self }
    }

    /// For a request that the caller asked for, so that the audit log names its program.
    pub fn under_agent_of(mut self, caller: &HeaderMap) -> Self {
        if let Some(agent) = caller.get(USER_AGENT) {
            self.headers.insert(USER_AGENT, agent.clone());
        }
        self
    }

    pub fn request(&self, url: &str, accept: &'static str) -> Result<Parts, Failure> {
        let (mut parts, ()) =
            Request::get(url).body(()).map_err(|error| Failure::Other(error.to_string()))?.into_parts();
        parts.headers = self.headers.clone();
        parts.headers.insert(ACCEPT, HeaderValue::from_static(accept));
        Ok(parts)
    }

    pub async fn exchange(&self, request: &Parts, body: Bytes) -> Result<Answer, Failure> {
        let (answer, body) = self.begin(request, body, MAX_BYTES).await?;
        Ok(Answer { body: body.as_full().cloned().ok_or_else(Failure::too_large)?, ..answer })
    }

    /// The body of a successful GET, and the apiserver's time. It is whole if it has at most `buffered` bytes.
    pub async fn stream(
        &self,
        url: &str,
        accept: &'static str,
        buffered: usize,
    ) -> Result<(Body, Timestamp), Failure> {
        let (answer, body) = self.begin(&self.request(url, accept)?, Bytes::new(), buffered).await?;
        Ok((body, answer.success()?.now))
    }

    /// Reads what [`Self::stream`] gave to its end.
    pub async fn rest_of(&self, body: Body) -> Result<Bytes, Failure> {
        let body = tokio::time::timeout(self.timeout, body.buffer(|size| size <= MAX_BYTES)).await;
        let body = body.map_err(|_| Failure::silent(self.timeout))?;
        body.map_err(|error| Failure::Other(error.to_string()))?
            .as_full()
            .cloned()
            .ok_or_else(Failure::too_large)
    }

    /// Sends the request, and again after a 429 if there are retries. The body is returned beside the [`Answer`].
    async fn begin(&self, request: &Parts, body: Bytes, buffered: usize) -> Result<(Answer, Body), Failure> {
        for retry in 0..self.retries {
            let (answer, rest) = self.attempt(request, body.clone(), buffered).await?;
            let wait = answer.retry_after.unwrap_or(1);
            // A throttled request gets plain text. A 429 with a Status says that the apiserver's cache of the type is
            // not ready, which passes at once or not at all.
            let is_stuck = retry > 0 && rest.as_full().is_some_and(|body| body.starts_with(b"{"));
            if answer.status != StatusCode::TOO_MANY_REQUESTS || wait > MAX_RETRY_AFTER || is_stuck {
                return Ok((answer, rest));
            }
            tokio::time::sleep(Duration::from_secs(wait)).await;
        }
        self.attempt(request, body, buffered).await
    }

    async fn attempt(
        &self,
        request: &Parts,
        body: Bytes,
        buffered: usize,
    ) -> Result<(Answer, Body), Failure> {
        let call = Call { lane: Lane::Short, is_lookup: true, observer: self.observer };
        let read = async {
            let (head, body) = self
                .upstream
                .send(request, body.into(), call)
                .await
                .map_err(|error| {
                    Failure::Other(error.to_status(&self.upstream.target.server, false).message)
                })?
                .into_parts();
            // A failure is read to its end, so that an HTTP/1.1 connection can be used again.
            let buffered = if head.status.is_success() { buffered } else { MAX_BYTES };
            let body = body
                .buffer(|size| size <= buffered)
                .await
                .map_err(|error| Failure::Other(error.to_string()))?;
            let audit_id = head.headers.get(AUDIT_ID).cloned();
            let spared_refusal = would_refuse::read(&head.headers);
            let retry_after = header_text(&head.headers, RETRY_AFTER).parse().ok();
            let answer = Answer {
                status: head.status,
                body: Bytes::new(),
                audit_id,
                spared_refusal,
                retry_after,
                now: server_time(&head.headers),
            };
            Ok((answer, body))
        };
        tokio::time::timeout(self.timeout, read).await.map_err(|_| Failure::silent(self.timeout))?
    }

    pub async fn send(&self, method: Method, url: &str, body: &Value) -> Result<Answer, Failure> {
        self.send_as(ACCEPT_JSON, method, url, body.to_string()).await
    }

    pub async fn send_as(
        &self,
        content_type: &'static str,
        method: Method,
        url: &str,
        body: String,
    ) -> Result<Answer, Failure> {
        let mut request = self.request(url, ACCEPT_JSON)?;
        request.method = method;
        request.headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        self.exchange(&request, body.into()).await
    }

    /// The whole of an object, or of a short list.
    pub async fn get(&self, url: &str) -> Result<Value, Failure> {
        Ok(self.json(url, ACCEPT_JSON).await?.0)
    }

    pub async fn metadata(&self, url: &str) -> Result<Metadata, Failure> {
        Ok(self.json::<Object>(url, ACCEPT_METADATA).await?.0.metadata)
    }

    /// The events of a watch, as they come. It has no time limit.
    pub async fn watch(&self, url: &str) -> Result<Body, Failure> {
        let call = Call { lane: Lane::LongRunning, is_lookup: true, observer: self.observer };
        let answer = self.upstream.send(&self.request(url, ACCEPT_METADATA)?, Body::empty(), call).await;
        let answer = answer.map_err(|error| Failure::Other(error.to_string()))?;
        if answer.status().is_success() {
            Ok(answer.into_body())
        } else {
            Err(Failure::Status(answer.status()))
        }
    }

    /// The connection of a GET whose headers ask for another protocol. It has no time limit.
    pub async fn upgrade(&self, url: &str) -> Result<Upgraded, Rejected> {
        let failed = |error: &dyn std::fmt::Display| Rejected::because(error.to_string());
        let call = Call { lane: Lane::Upgrade, is_lookup: true, observer: self.observer };
        let request = self.request(url, "*/*").map_err(|error| failed(&error))?;
        let answer = self.upstream.send(&request, Body::empty(), call).await;
        let answer =
            answer.map_err(|error| failed(&error.to_status(&self.upstream.target.server, false).message))?;
        let status = answer.status();
        if status == StatusCode::SWITCHING_PROTOCOLS {
            return hyper::upgrade::on(answer).await.map_err(|error| failed(&error));
        }
        // The apiserver's own refusals are a Status, and a kubelet's are plain text.
        let body = self.rest_of(answer.into_body()).await.unwrap_or_default();
        let told =
            json::from_slice::<Value>(&body).ok().and_then(|it| it["message"].as_str().map(String::from));
        let plain = || format!("{status}: {}", String::from_utf8_lossy(&body[..body.len().min(200)]).trim());
        Err(Rejected { status: Some(status), message: told.unwrap_or_else(plain), fields: Vec::new() })
    }

    /// The body of a successful GET, and the apiserver's time.
    pub async fn bytes(&self, url: &str, accept: &'static str) -> Result<(Bytes, Timestamp), Failure> {
        let answer = self.exchange(&self.request(url, accept)?, Bytes::new()).await?.success()?;
        Ok((answer.body, answer.now))
    }

    pub async fn json<T: DeserializeOwned>(
        &self,
        url: &str,
        accept: &'static str,
    ) -> Result<(T, Timestamp), Failure> {
        self.exchange(&self.request(url, accept)?, Bytes::new()).await?.json()
    }
}

/// The `Date` header, or our own clock without one.
fn server_time(headers: &HeaderMap) -> Timestamp {
    let date = headers.get(DATE).and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
    date.and_then(|time| time.try_into().ok()).unwrap_or_else(Timestamp::now)
}
