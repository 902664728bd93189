//! Reads and changes a limit's Lease, by compare-and-swap.

use std::time::{Duration, Instant};

use http::{Method, StatusCode};
use serde_json::{Value, json};

use super::tally::{Tally, VERSION};
use crate::cluster::client::{Answer, Client, Failure};
use crate::cluster::upstream::Upstream;
use crate::k8s::object::ACCEPT_JSON;
use crate::k8s::request::Resource;
use crate::policy::rules::limit::Limit;

const ANNOTATION: &str = "kubepawl/budget";
/// How long a change is retried while it conflicts with other replicas' changes.
const CONFLICT_TIMEOUT: Duration = Duration::from_secs(10);

/// The Leases of one namespace.
pub struct Leases<'a> {
    client: Client<'a>,
    namespace: &'a str,
}

/// A Lease as it was read. `object` is null if there is none.
struct Read {
    object: Value,
    tally: Tally,
    now: i64,
}

impl<'a> Leases<'a> {
    pub fn new(upstream: &'a Upstream, namespace: &'a str) -> Self {
        Self { client: Client::own(upstream), namespace }
    }

    /// Opens the latch and empties the window. Says whether it was latched, or `None` if there is no such Lease.
    pub async fn reset(&self, name: &str) -> Result<Option<bool>, String> {
        let Read { object, .. } = self.read(name, None).await?;
        if object.is_null() {
            return Ok(None);
        }
        let reset = |tally: &mut Tally, _| {
            let was_latched = tally.latched;
            tally.reset();
            was_latched
        };
        self.change(name, None, reset).await.map(Some)
    }

    /// `edit` gets the apiserver's time, and runs again if another replica came first. If it changes nothing, nothing
    /// is written.
    pub async fn change<T>(
        &self,
        name: &str,
        limit: Option<&Limit>,
        edit: impl Fn(&mut Tally, i64) -> T,
    ) -> Result<T, String> {
        let start = Instant::now();
        loop {
            let Read { object, tally: before, now } = self.read(name, limit).await?;
            let mut tally = before.clone();
            let result = edit(&mut tally, now);
            if tally == before {
                return Ok(result);
            }
            match self.write(name, object, &tally).await {
                Ok(()) => return Ok(result),
                Err(Failure::Status(StatusCode::CONFLICT)) if start.elapsed() < CONFLICT_TIMEOUT => {
                    // A random pause, so that the replicas do not collide again.
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(1..30))).await;
                }
                Err(failure) => return Err(self.unusable(name, &failure)),
            }
        }
    }

    async fn read(&self, name: &str, limit: Option<&Limit>) -> Result<Read, String> {
        let read = async {
            let request = self.client.request(&self.url(&lease_name(name)), ACCEPT_JSON)?;
            match self.client.exchange(&request, Default::default()).await? {
                Answer { status: StatusCode::NOT_FOUND, now, .. } => Ok((Value::Null, now)),
                answer => answer.json::<Value>(),
            }
        };
        let (object, now) = read.await.map_err(|failure| self.unusable(name, &failure))?;
        let mut tally = match object["metadata"]["annotations"][ANNOTATION].as_str() {
            None => Tally::default(),
            // The damaged tally may have been latched, so a limit with a latch stays shut until it is reset.
            Some(text) => serde_json::from_str(text).unwrap_or_else(|_| Tally::damaged()),
        };
        if tally.version > VERSION {
            return Err(format!("{} was written by a later kubepawl; upgrade this one", self.label(name)));
        }
        tally.advance(limit, now.as_second());
        Ok(Read { object, tally, now: now.as_second() })
    }

    /// `object` has the resourceVersion that was read, so the apiserver answers 409 if another replica wrote since.
    async fn write(&self, name: &str, mut object: Value, tally: &Tally) -> Result<(), Failure> {
        let (mut method, mut url) = (Method::PUT, self.url(&lease_name(name)));
        if object.is_null() {
            let metadata =
                json!({"name": lease_name(name), "labels": {"app.kubernetes.io/managed-by": "kubepawl"}});
            object = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata});
            (method, url) = (Method::POST, self.url(""));
        }
        object["metadata"]["annotations"][ANNOTATION] = json!(tally).to_string().into();
        self.client.send(method, &url, &object).await?.json::<Value>().map(drop)
    }

    fn url(&self, lease: &str) -> String {
        Resource::of("leases.coordination.k8s.io", self.namespace, lease).url()
    }

    fn label(&self, name: &str) -> String {
        format!("the Lease {} in namespace {}", lease_name(name), self.namespace)
    }

    fn unusable(&self, name: &str, failure: &Failure) -> String {
        format!(
            "{} cannot be used ({failure}). It must be reachable, and the account (in a sidecar, the pod's) \
             needs a Role there with apiGroups [coordination.k8s.io], resources [leases] and verbs [get, create, update]",
            self.label(name)
        )
    }
}

fn lease_name(limit: &str) -> String {
    format!("kubepawl-{limit}")
}
