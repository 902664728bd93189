//! The proxy's own reads. They carry a caller's identity, so they have that caller's rights and no more.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, DATE, USER_AGENT};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Request, StatusCode};
use jiff::Timestamp;
use serde::de::DeserializeOwned;

use super::{Call, Lane, Observer, Upstream};
use crate::body::Body;
use crate::k8s::caller::is_identity_header;
use crate::k8s::object::List;
use crate::k8s::query::escape;

/// What a delete may be delayed by.
pub const TIMEOUT: Duration = Duration::from_secs(3);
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
}

#[derive(Clone)]
pub struct Lookup<'a> {
    upstream: &'a Upstream,
    identity: HeaderMap,
    pub observer: Option<&'a dyn Observer>,
    pub timeout: Duration,
}

impl<'a> Lookup<'a> {
    /// As whoever sent these headers.
    pub fn new(upstream: &'a Upstream, caller: &HeaderMap) -> Self {
        let identity = caller
            .iter()
            .filter(|(name, _)| is_identity_header(name))
            .map(|(name, value)| (name.clone(), value.clone()));
        Self { upstream, identity: identity.collect(), observer: None, timeout: TIMEOUT }
    }

    pub fn request(&self, url: &str, accept: &'static str) -> Result<Parts, Failure> {
        let (mut parts, ()) =
            Request::get(url).body(()).map_err(|error| Failure::Other(error.to_string()))?.into_parts();
        parts.headers = self.identity.clone();
        parts.headers.insert(ACCEPT, HeaderValue::from_static(accept));
        parts
            .headers
            .insert(USER_AGENT, HeaderValue::from_static(concat!("kubepawl/", env!("CARGO_PKG_VERSION"))));
        Ok(parts)
    }

    /// The body of a 200, and the apiserver's time.
    pub async fn bytes(&self, url: &str, accept: &'static str) -> Result<(Bytes, Timestamp), Failure> {
        let call = Call { lane: Lane::Short, is_lookup: true, observer: self.observer };
        let request = self.request(url, accept)?;
        let read = async {
            let response = self.upstream.send(&request, Body::empty(), call).await;
            let (head, body) = response
                .map_err(|e| Failure::Other(e.to_status(&self.upstream.target.server, false).message))?
                .into_parts();
            let body = body
                .buffer(|size| size <= MAX_BYTES)
                .await
                .map_err(|error| Failure::Other(error.to_string()))?;
            match body.as_full() {
                _ if head.status != StatusCode::OK => Err(Failure::Status(head.status)),
                Some(bytes) => Ok((bytes.clone(), server_time(&head.headers))),
                None => Err(Failure::Other("the answer is too large".into())),
            }
        };
        tokio::time::timeout(self.timeout, read)
            .await
            .map_err(|_| Failure::Other(format!("no answer within {:?}", self.timeout)))?
    }

    pub async fn json<T: DeserializeOwned>(
        &self,
        url: &str,
        accept: &'static str,
    ) -> Result<(T, Timestamp), Failure> {
        let (bytes, now) = self.bytes(url, accept).await?;
        // serde's message could quote a Secret.
        serde_json::from_slice(&bytes)
            .map(|value| (value, now))
            .map_err(|_| Failure::Other("the answer is not the JSON expected".into()))
    }

    /// Pages through a list until it ends, or `page` returns false. Returns the apiserver's time.
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        selectors: &str,
        accept: &'static str,
        mut page: impl FnMut(Vec<T>) -> bool,
    ) -> Result<Timestamp, Failure> {
        let mut from = String::new();
        loop {
            let parts = [format!("limit={PAGE}").as_str(), selectors, &from]
                .into_iter()
                .filter(|part| !part.is_empty())
                .collect::<Vec<_>>()
                .join("&");
            let (list, now) = self.json::<List<T>>(&format!("{path}?{parts}"), accept).await?;
            if !page(list.items.unwrap_or_default()) || list.metadata.r#continue.is_empty() {
                return Ok(now);
            }
            from = format!("continue={}", escape(&list.metadata.r#continue));
        }
    }
}

/// The `Date` header, or our own clock without one.
pub fn server_time(headers: &HeaderMap) -> Timestamp {
    let date = headers.get(DATE).and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
    date.and_then(|time| time.try_into().ok()).unwrap_or_else(Timestamp::now)
}
