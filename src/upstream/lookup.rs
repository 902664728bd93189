//! The proxy's own requests. They carry a caller's identity, so they have that caller's rights and no more.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, DATE, RETRY_AFTER, USER_AGENT, WARNING};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Call, Lane, Observer, Upstream};
use crate::k8s::caller::{AUDIT_ID, header_text, is_identity_header};
use crate::k8s::object::{ACCEPT_JSON, List};
use crate::k8s::query::{self, escape};
use crate::rules::decision::SPARED;

pub(super) const OWN_AGENT: &str = concat!("kubepawl/", env!("CARGO_PKG_VERSION"));
/// What a delete may be delayed by.
pub const TIMEOUT: Duration = Duration::from_secs(3);
/// The same for one page of a list that a delete must wait for.
const PATIENT_TIMEOUT: Duration = Duration::from_secs(20);
const PATIENT_RETRIES: u32 = 5;
const MAX_RETRY_AFTER: u64 = 5;
const MAX_BYTES: usize = 64 << 20;
const PAGE: usize = 500;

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

    /// Whether the same request could succeed later.
    pub fn may_pass(&self) -> bool {
        let Self::Status(status) = self else { return true };
        !status.is_client_error() || matches!(*status, StatusCode::CONFLICT | StatusCode::TOO_MANY_REQUESTS)
    }

    /// For a list of what could not be seen.
    pub fn briefly(&self) -> String {
        if *self == Self::FORBIDDEN { "not allowed".into() } else { self.to_string() }
    }
}

/// A whole answer, whatever its status.
pub struct Answer {
    pub status: StatusCode,
    pub body: Bytes,
    pub audit_id: Option<HeaderValue>,
    /// The apiserver's time.
    pub now: Timestamp,
    /// The refusal that a proxy on the way has spared this dry run.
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
        serde_json::from_slice::<Value>(&self.body).ok()?["message"].as_str().map(String::from)
    }

    pub fn json<T: DeserializeOwned>(self) -> Result<(T, Timestamp), Failure> {
        let Self { body, now, .. } = self.success()?;
        // serde's message could quote a Secret.
        let value = serde_json::from_slice(&body)
            .map_err(|_| Failure::Other("the answer is not the JSON expected".into()))?;
        Ok((value, now))
    }
}

/// Makes requests as one caller.
#[derive(Clone)]
pub struct Lookup<'a> {
    upstream: &'a Upstream,
    headers: HeaderMap,
    pub observer: Option<&'a dyn Observer>,
    pub timeout: Duration,
    /// How often a request that gets 429 is sent again.
    retries: u32,
}

impl<'a> Lookup<'a> {
    /// As whoever sent these headers.
    pub fn new(upstream: &'a Upstream, caller: &HeaderMap) -> Self {
        let identity = caller.iter().filter(|(name, _)| is_identity_header(name));
        let mut headers: HeaderMap = identity.map(|(name, value)| (name.clone(), value.clone())).collect();
        headers.insert(USER_AGENT, HeaderValue::from_static(OWN_AGENT));
        Self { upstream, headers, observer: None, timeout: TIMEOUT, retries: 0 }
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
        for _ in 0..self.retries {
            let answer = self.attempt(request, body.clone()).await?;
            let wait = answer.retry_after.unwrap_or(1);
            if answer.status != StatusCode::TOO_MANY_REQUESTS || wait > MAX_RETRY_AFTER {
                return Ok(answer);
            }
            tokio::time::sleep(Duration::from_secs(wait)).await;
        }
        self.attempt(request, body).await
    }

    async fn attempt(&self, request: &Parts, body: Bytes) -> Result<Answer, Failure> {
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
            let body = body
                .buffer(|size| size <= MAX_BYTES)
                .await
                .map_err(|error| Failure::Other(error.to_string()))?;
            let body =
                body.as_full().cloned().ok_or_else(|| Failure::Other("the answer is too large".into()))?;
            let audit_id = head.headers.get(AUDIT_ID).cloned();
            let mut warnings = head.headers.get_all(WARNING).iter().flat_map(|value| value.to_str());
            let spared_refusal = warnings.find_map(|text| {
                Some(text.split_once(SPARED)?.1.trim_end_matches('"').replace("\\\"", "\""))
            });
            let retry_after = header_text(&head.headers, RETRY_AFTER).parse().ok();
            Ok(Answer {
                status: head.status,
                body,
                audit_id,
                spared_refusal,
                retry_after,
                now: server_time(&head.headers),
            })
        };
        tokio::time::timeout(self.timeout, read)
            .await
            .map_err(|_| Failure::Other(format!("no answer within {:?}", self.timeout)))?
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

    /// Pages through a list until it ends, or `page` returns false. Options with a `limit` of their own get one
    /// page, as they do in a collection delete. Returns the apiserver's time.
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        options: &str,
        accept: &'static str,
        mut page: impl FnMut(Vec<T>) -> bool,
    ) -> Result<Timestamp, Failure> {
        let (mut pager, mut time) = (self.pager(path, options), Timestamp::now());
        while let Some((items, now)) = pager.next(accept, PAGE).await? {
            time = now;
            if !page(items) {
                break;
            }
        }
        Ok(time)
    }

    pub fn pager(&self, path: &str, options: &str) -> Pager<'_> {
        Pager { lookup: self, path: path.into(), options: Some(options.into()) }
    }
}

/// A list, a page at a time.
pub struct Pager<'a> {
    lookup: &'a Lookup<'a>,
    path: String,
    /// Of the next page, if there is one.
    options: Option<String>,
}

impl Pager<'_> {
    /// With the apiserver's time.
    pub async fn next<T: DeserializeOwned>(
        &mut self,
        accept: &'static str,
        limit: usize,
    ) -> Result<Option<(Vec<T>, Timestamp)>, Failure> {
        let Some(options) = self.options.take() else { return Ok(None) };
        // Of two limits, the first counts.
        let url = format!("{}?{}", self.path, format!("{options}&limit={limit}").trim_start_matches('&'));
        let (list, now) = self.lookup.json::<List<T>>(&url, accept).await?;
        if query::first(&options, "limit").is_none() && !list.metadata.r#continue.is_empty() {
            let starts = ["continue", "resourceVersion", "resourceVersionMatch"];
            let kept = query::only(&options, |pair| !starts.contains(&&*pair.key));
            self.options = Some(format!("{kept}&continue={}", escape(&list.metadata.r#continue)));
        }
        Ok(Some((list.items.unwrap_or_default(), now)))
    }
}

/// The `Date` header, or our own clock without one.
fn server_time(headers: &HeaderMap) -> Timestamp {
    let date = headers.get(DATE).and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
    date.and_then(|time| time.try_into().ok()).unwrap_or_else(Timestamp::now)
}
