//! What the lookups for one request have in common.

use std::sync::Arc;
use std::time::Instant;

use crate::cluster::client::{Client, Failure};
use crate::cluster::upstream::Observer;
use crate::policy::Policy;
use crate::policy::rules::facts::Found;
use crate::policy::rules::request::Request;
use crate::proxy::exchange::Exchange;
use crate::proxy::state::cluster::Cluster;

/// Looks things up for one request.
pub struct Gatherer<'a> {
    pub cluster: &'a Cluster,
    pub request: &'a Request,
    pub policy: &'a Policy,
    /// When the request came, or was released. Lists made since then are fresh.
    pub arrived: Instant,
    pub observer: Option<Arc<dyn Observer>>,
    /// The command whose used grants still count.
    pub command: u128,
    /// Whether the request has been sent once, and what was judged had changed.
    pub is_retry: bool,
}

impl<'a> Gatherer<'a> {
    pub fn new(cx: &'a Exchange, request: &'a Request) -> Self {
        Self { observer: cx.shared_observer(), ..Self::unobserved(&cx.cluster, cx.policy(), request) }
    }

    pub fn unobserved(cluster: &'a Cluster, policy: &'a Policy, request: &'a Request) -> Self {
        Self {
            cluster,
            request,
            policy,
            arrived: Instant::now(),
            observer: None,
            command: 0,
            is_retry: false,
        }
    }

    pub fn client(&self) -> Client<'_> {
        let mut client = Client::new(&self.cluster.upstream, &self.request.parts.headers);
        client.observer = self.observer.as_deref();
        client
    }
}

pub fn found<T>(result: Result<T, Failure>) -> Found<T> {
    match result {
        Ok(found) => Found::Yes(found),
        Err(Failure::NOT_FOUND) => Found::No,
        Err(failure @ Failure::Status(status)) => {
            Found::Unknown { why: failure.to_string(), status: Some(status) }
        }
        Err(failure) => {
            Found::Unknown { why: failure.to_string(), status: Some(http::StatusCode::SERVICE_UNAVAILABLE) }
        }
    }
}
