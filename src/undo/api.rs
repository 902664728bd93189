//! The few calls that a restore makes, with the apiserver's own words for what it rejects.

use std::time::Duration;

use http::{Method, StatusCode};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::k8s::object::ACCEPT_JSON;
use crate::upstream::lookup::Lookup;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Rejected {
    /// `None` if there was no answer.
    pub status: Option<StatusCode>,
    pub message: String,
    /// The fields that a 422 names.
    pub fields: Vec<String>,
}

/// The cluster, as the user.
pub struct Api<'a>(pub Lookup<'a>);

impl Rejected {
    pub fn because(message: impl Into<String>) -> Self {
        Self { status: None, message: message.into(), fields: Vec::new() }
    }

    pub fn is(&self, status: StatusCode) -> bool {
        self.status == Some(status)
    }
}

impl Api<'_> {
    pub async fn get(&self, url: &str) -> Result<Option<Value>, Rejected> {
        match self.call(Method::GET, url, None).await {
            Err(rejected) if rejected.is(StatusCode::NOT_FOUND) => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn create(&self, url: &str, object: &Value) -> Result<Value, Rejected> {
        self.call(Method::POST, url, Some(object)).await
    }

    pub async fn merge(&self, url: &str, patch: &Value) -> Result<Value, Rejected> {
        self.call(Method::PATCH, url, Some(patch)).await
    }

    /// Reads the object until `is_done`, and returns what it last was.
    pub async fn wait(
        &self,
        url: &str,
        limit: Duration,
        is_done: impl Fn(Option<&Value>) -> bool,
    ) -> Result<Option<Value>, Rejected> {
        let start = Instant::now();
        loop {
            let object = self.get(url).await?;
            if is_done(object.as_ref()) || start.elapsed() >= limit {
                return Ok(object);
            }
            sleep((start.elapsed() / 4).clamp(Duration::from_millis(50), Duration::from_secs(1))).await;
        }
    }

    async fn call(&self, method: Method, url: &str, body: Option<&Value>) -> Result<Value, Rejected> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { ACCEPT_JSON };
        let answer =
            self.0.send_as(content_type, method, url, body.map(Value::to_string).unwrap_or_default()).await;
        let answer = answer.map_err(|failure| Rejected::because(failure.to_string()))?;
        let content: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
        if answer.status.is_success() {
            return Ok(content);
        }
        let causes = content["details"]["causes"].as_array().into_iter().flatten();
        Err(Rejected {
            status: Some(answer.status),
            message: answer.message().unwrap_or_else(|| answer.status.to_string()),
            fields: causes.filter_map(|cause| cause["field"].as_str().map(String::from)).collect(),
        })
    }
}
