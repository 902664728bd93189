//! The few calls that a restore makes, with the apiserver's own words for what it rejects, and one limit on all waits.

use std::cell::{Cell, OnceCell};
use std::time::Duration;

use http::{Method, StatusCode};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use super::managers::UNFINISHED;
use crate::cluster::client::{Client, Failure, Rejected};
use crate::k8s::fields::text;
use crate::k8s::object::ACCEPT_JSON;
use crate::k8s::query::escape;

/// A request has as long as `--timeout`, within these. The longer outlasts a webhook's usual 10 s.
const SHORTEST_REQUEST: Duration = Duration::from_secs(3);
const LONGEST_REQUEST: Duration = Duration::from_secs(12);
/// What controllers still get in each step once the timeout is used up.
const LAST_CHANCE: Duration = Duration::from_secs(2);
const KUBE_SYSTEM: &str = "/api/v1/namespaces/kube-system";

/// The cluster, as the user.
pub struct Api<'a> {
    pub(in crate::undo) client: Client<'a>,
    /// When all waits for deletions end.
    pub(super) deadline: Instant,
    step_began: Cell<Instant>,
    /// Set once the apiserver has stopped answering. Nothing more is sent then.
    silence: OnceCell<String>,
}

impl<'a> Api<'a> {
    /// `patience` starts now.
    pub fn new(client: Client<'a>, patience: Duration) -> Self {
        let (mut client, now) = (client.patient(), Instant::now());
        client.timeout = patience.clamp(SHORTEST_REQUEST, LONGEST_REQUEST);
        // A longer one could overflow the clock.
        let deadline = now + patience.min(Duration::from_secs(u32::MAX.into()));
        Self { client, deadline, step_began: Cell::new(now), silence: OnceCell::new() }
    }

    /// Empty if the user may not read it.
    pub async fn cluster_uid(&self) -> anyhow::Result<String> {
        match self.get(KUBE_SYSTEM).await {
            Err(rejected) if !rejected.is(StatusCode::FORBIDDEN) => Err(rejected.into()),
            found => Ok(text(&found.ok().flatten().unwrap_or_default()["metadata"]["uid"]).into()),
        }
    }

    pub(in crate::undo) fn check_is_answering(&self) -> Result<(), Rejected> {
        self.silence.get().map_or(Ok(()), |why| Err(Rejected::because(why)))
    }

    pub(in crate::undo) async fn get(&self, url: &str) -> Result<Option<Value>, Rejected> {
        match self.call(Method::GET, url, ACCEPT_JSON, String::new()).await {
            Err(rejected) if rejected.is(StatusCode::NOT_FOUND) => Ok(None),
            other => other.map(Some),
        }
    }

    pub(super) async fn create(&self, url: &str, manager: &str, json: String) -> Result<Value, Rejected> {
        self.call(Method::POST, &format!("{url}?fieldManager={}", escape(manager)), ACCEPT_JSON, json).await
    }

    /// A step on the way to a restored object. A list is a JSON patch, and anything else a merge patch.
    pub(super) async fn patch(&self, url: &str, patch: &Value) -> Result<Value, Rejected> {
        self.patch_as(url, UNFINISHED, patch).await
    }

    pub(super) async fn patch_as(&self, url: &str, manager: &str, patch: &Value) -> Result<Value, Rejected> {
        let form =
            if patch.is_array() { "application/json-patch+json" } else { "application/merge-patch+json" };
        self.call(Method::PATCH, &format!("{url}?fieldManager={}", escape(manager)), form, patch.to_string())
            .await
    }

    pub(super) fn begin_step(&self) {
        self.step_began.set(Instant::now());
    }

    /// When to stop waiting for a controller that should need no more than `limit`.
    pub(super) fn within(&self, limit: Duration) -> Instant {
        (Instant::now() + limit).min(self.deadline.max(self.step_began.get() + LAST_CHANCE))
    }

    /// Reads the object again until `is_done`, or it has gone, and returns what it last was.
    pub(super) async fn wait(
        &self,
        url: &str,
        mut live: Value,
        until: Instant,
        is_done: impl Fn(&Value) -> bool,
    ) -> Result<Option<Value>, Rejected> {
        let start = Instant::now();
        while !is_done(&live) && Instant::now() < until {
            let pause = (start.elapsed() / 4).clamp(Duration::from_millis(20), Duration::from_secs(1));
            sleep(pause.min(until - Instant::now())).await;
            let Some(next) = self.get(url).await? else { return Ok(None) };
            live = next;
        }
        Ok(Some(live))
    }

    async fn call(
        &self,
        method: Method,
        url: &str,
        form: &'static str,
        body: String,
    ) -> Result<Value, Rejected> {
        self.call_within(self.client.timeout, method, url, form, body).await
    }

    /// For a request that may take longer than others.
    pub(in crate::undo) async fn call_within(
        &self,
        limit: Duration,
        method: Method,
        url: &str,
        form: &'static str,
        body: String,
    ) -> Result<Value, Rejected> {
        self.check_is_answering()?;
        let mut client = self.client.clone();
        client.timeout = client.timeout.max(limit);
        let answer = match client.send_as(form, method, url, body).await {
            Ok(answer) => answer,
            Err(failure) => return Err(self.failed(failure).await),
        };
        answer.accepted()
    }

    /// Stops the restore if the apiserver is silent. One slow webhook is no reason to, while there is time.
    pub(in crate::undo) async fn failed(&self, failure: Failure) -> Rejected {
        if matches!(failure, Failure::Other(_)) && (Instant::now() >= self.deadline || !self.answers().await)
        {
            self.silence.get_or_init(|| format!("the apiserver does not answer: {failure}"));
        }
        self.check_is_answering().err().unwrap_or_else(|| Rejected::because(failure.to_string()))
    }

    async fn answers(&self) -> bool {
        let probe = self.client.send_as(ACCEPT_JSON, Method::GET, KUBE_SYSTEM, String::new());
        self.silence.get().is_none() && matches!(timeout(SHORTEST_REQUEST, probe).await, Ok(Ok(_)))
    }
}
