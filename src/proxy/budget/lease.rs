//! Reads and changes a limit's Lease, by compare-and-swap.
//!
//! With `each: workload`, every workload has a tally of its own in the one Lease. So a Role can still name that Lease,
//! and need not let its holder take a leader's.

use std::time::{Duration, Instant};

use http::{Method, StatusCode};
use serde_json::{Value, json};

use super::tally::{Tally, VERSION};
use crate::cluster::client::{Answer, Client, Failure};
use crate::cluster::crypto::sha256;
use crate::cluster::upstream::Upstream;
use crate::k8s::fields::text;
use crate::k8s::object::ACCEPT_JSON;
use crate::k8s::owner;
use crate::k8s::request::Resource;
use crate::policy::rules::limit::Limit;

/// The namespace's tally. A workload's has a digest of the workload's name after this.
const ANNOTATION: &str = "kubepawl/budget";
const NAME_PREFIX: &str = "kubepawl-";
const LEASES: &str = "leases.coordination.k8s.io";
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
/// How long a change is retried while it conflicts with other replicas' changes.
const CONFLICT_TIMEOUT: Duration = Duration::from_secs(10);

/// The Leases of one namespace.
pub struct Leases<'a> {
    client: Client<'a>,
    namespace: &'a str,
}

/// Why a Lease cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Unusable {
    pub message: String,
    /// Whether it takes a person to mend it: a right or a token is missing, or the Lease is full.
    pub is_lasting: bool,
}

/// A latch that is shut.
pub struct Shut {
    pub namespace: String,
    pub limit: String,
    /// Empty if it is the whole namespace's.
    pub workload: String,
}

impl<'a> Leases<'a> {
    /// An empty namespace is all of them, for [`Self::shut`].
    pub fn new(upstream: &'a Upstream, namespace: &'a str) -> Self {
        Self { client: Client::own(upstream), namespace }
    }

    pub async fn shut(&self) -> Result<Vec<Shut>, Failure> {
        let (mut found, client) = (Vec::new(), self.client.clone().patient());
        let look = |leases: Vec<Value>| {
            for lease in &leases {
                let [namespace, name] = ["namespace", "name"].map(|key| text(&lease["metadata"][key]));
                let limit = name.strip_prefix(NAME_PREFIX).unwrap_or(name);
                found.extend(tallies(lease).into_iter().filter(|(_, tally)| tally.latched).map(
                    |(_, tally)| Shut {
                        namespace: namespace.into(),
                        limit: limit.into(),
                        workload: tally.workload,
                    },
                ));
            }
            true
        };
        client
            .list(&self.url(""), &format!("labelSelector={MANAGED_BY}%3Dkubepawl"), ACCEPT_JSON, look)
            .await?;
        Ok(found)
    }

    /// Opens the latch and empties the window: the namespace's, and that of `workload` or else of every workload.
    /// Says whether one was latched, or `None` if there is no such count.
    pub async fn reset(&self, name: &str, workload: Option<&str>) -> Result<Option<bool>, Unusable> {
        let reset = |lease: &mut Value, _| {
            let mut was_latched = (!lease.is_null() && workload.is_none()).then_some(false);
            for (key, mut tally) in tallies(lease) {
                // A damaged tally has lost its workload's name.
                let is_meant = |typed| key == key_of(typed) || owner::is_meant(&tally.workload, typed);
                if key == ANNOTATION || workload.is_none_or(is_meant) {
                    was_latched = was_latched.max(Some(tally.latched));
                    tally.reset();
                    put(lease, &key, &tally);
                }
            }
            was_latched
        };
        self.edit(name, reset).await
    }

    /// `edit` gets the apiserver's time, and runs again if another replica came first. If it changes nothing, nothing
    /// is written. `workload` is empty for the namespace's tally.
    pub async fn change<T>(
        &self,
        limit: &Limit,
        workload: &str,
        edit: impl Fn(&mut Tally, i64) -> T,
    ) -> Result<T, Unusable> {
        let key = key_of(workload);
        let change = |lease: &mut Value, now| {
            let mut tally = tally_at(lease, &key);
            // A latch that was shut for the whole namespace stays shut when its limit becomes one for each workload.
            let is_inherited = key != ANNOTATION && !tally.latched && tally_at(lease, ANNOTATION).latched;
            (tally.workload, tally.latched) = (workload.into(), tally.latched || is_inherited);
            tally.advance(Some(limit), now);
            let before = tally.clone();
            let result = edit(&mut tally, now);
            if tally != before {
                tally.latched &= !is_inherited;
                drop_idle_workloads(lease, now);
                put(lease, &key, &tally);
            }
            result
        };
        self.edit(&limit.name, change).await
    }

    /// Whether it could be both read and written now. Nothing is changed.
    pub async fn is_usable(&self, name: &str) -> bool {
        let Ok((lease, _)) = self.read(name).await else { return false };
        self.write(name, lease, "?dryRun=All").await.is_ok()
    }

    async fn edit<T>(&self, name: &str, edit: impl Fn(&mut Value, i64) -> T) -> Result<T, Unusable> {
        let start = Instant::now();
        loop {
            let (before, now) = self.read(name).await?;
            let mut lease = before.clone();
            let result = edit(&mut lease, now);
            if lease == before {
                return Ok(result);
            }
            match self.write(name, lease, "").await {
                Ok(()) => return Ok(result),
                Err(Failure::Status(StatusCode::CONFLICT)) if start.elapsed() < CONFLICT_TIMEOUT => {
                    // A random pause, so that the replicas do not collide again.
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(1..30))).await;
                }
                Err(failure) => return Err(self.unusable(name, &failure)),
            }
        }
    }

    /// The Lease, which is null if there is none, and the apiserver's time.
    async fn read(&self, name: &str) -> Result<(Value, i64), Unusable> {
        let read = async {
            let request = self.client.request(&self.url(&lease_name(name)), ACCEPT_JSON)?;
            match self.client.exchange(&request, Default::default()).await? {
                Answer { status: StatusCode::NOT_FOUND, now, .. } => Ok((Value::Null, now)),
                answer => answer.json::<Value>(),
            }
        };
        let (lease, now) = read.await.map_err(|failure| self.unusable(name, &failure))?;
        if tallies(&lease).iter().any(|(_, tally)| tally.version > VERSION) {
            let message = format!("{} was written by a later kubepawl; upgrade this one", self.label(name));
            return Err(Unusable { message, is_lasting: false });
        }
        Ok((lease, now.as_second()))
    }

    /// `lease` has the resourceVersion that was read, so the apiserver answers 409 if another replica wrote since.
    async fn write(&self, name: &str, mut lease: Value, query: &str) -> Result<(), Failure> {
        let (mut method, mut url) = (Method::PUT, self.url(&lease_name(name)));
        if lease["metadata"]["resourceVersion"].is_null() {
            let annotations = &lease["metadata"]["annotations"];
            let metadata = json!({"name": lease_name(name), "labels": {MANAGED_BY: "kubepawl"}, "annotations": annotations});
            lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata});
            (method, url) = (Method::POST, self.url(""));
        }
        self.client.send(method, &(url + query), &lease).await?.json::<Value>().map(drop)
    }

    fn url(&self, lease: &str) -> String {
        Resource::of(LEASES, self.namespace, lease).url()
    }

    fn label(&self, name: &str) -> String {
        format!("the Lease {} in namespace {}", lease_name(name), self.namespace)
    }

    fn unusable(&self, name: &str, failure: &Failure) -> Unusable {
        let is_full = *failure == Failure::Status(StatusCode::UNPROCESSABLE_ENTITY);
        let advice = if is_full {
            "Its annotations may be full; lower the limit's max, or shorten its per"
        } else {
            "It must be reachable, and the account (in a sidecar, the pod's) needs a Role there with \
             apiGroups [coordination.k8s.io], resources [leases] and verbs [get, create, update]"
        };
        let message = format!("{} cannot be used ({failure}). {advice}", self.label(name));
        // A sidecar with no token gets a 401 where the apiserver takes no anonymous requests.
        let is_denied = matches!(*failure, Failure::Status(StatusCode::FORBIDDEN | StatusCode::UNAUTHORIZED));
        Unusable { message, is_lasting: is_full || is_denied }
    }
}

fn lease_name(limit: &str) -> String {
    format!("{NAME_PREFIX}{limit}")
}

/// A workload's name may be too long for a key.
fn key_of(workload: &str) -> String {
    match workload {
        "" => ANNOTATION.into(),
        _ => format!("{ANNOTATION}-{}", &sha256(workload.as_bytes())[..12]),
    }
}

fn tally_at(lease: &Value, key: &str) -> Tally {
    // A damaged tally may have been latched, so a limit with a latch stays shut until it is reset.
    let read = |text| serde_json::from_str(text).unwrap_or_else(|_| Tally::damaged());
    lease["metadata"]["annotations"][key].as_str().map(read).unwrap_or_default()
}

/// Each with its key.
fn tallies(lease: &Value) -> Vec<(String, Tally)> {
    let keys = lease["metadata"]["annotations"].as_object().into_iter().flat_map(|all| all.keys());
    keys.filter(|key| key.starts_with(ANNOTATION)).map(|key| (key.clone(), tally_at(lease, key))).collect()
}

fn put(lease: &mut Value, key: &str, tally: &Tally) {
    lease["metadata"]["annotations"][key] = json!(tally).to_string().into();
}

/// Workloads come and go, and each leaves its tally behind.
fn drop_idle_workloads(lease: &mut Value, now: i64) {
    for (key, mut tally) in tallies(lease).into_iter().filter(|(key, _)| key != ANNOTATION) {
        tally.advance(None, now);
        if tally.is_idle()
            && let Some(annotations) = lease["metadata"]["annotations"].as_object_mut()
        {
            annotations.shift_remove(&key);
        }
    }
}
