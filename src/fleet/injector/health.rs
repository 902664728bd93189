//! What the injector's metrics say: which pods are unprotected, and which of its own tasks fail.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use parking_lot::Mutex;

use super::assignment::Assignments;
use crate::cluster::client::Client;
use crate::fleet::roster;
use crate::telemetry::metrics::{Reading, by};
use crate::text::keyword::{Keyword, keywords};

const CENSUS_INTERVAL: Duration = Duration::from_secs(30);
/// So that a cluster with many labelled namespaces, each of which costs a list, is counted less often.
const CENSUS_SHARE: u32 = 20;
/// Not `namespace`, which Prometheus gives to the injector's own.
const NAMESPACE: &str = "pod_namespace";

keywords!(Task {
    Certificate = "certificate",
    Policies = "policies",
    Census = "census",
});

#[derive(Default)]
pub struct Health(Mutex<State>);

#[derive(Default)]
struct State {
    failing: BTreeSet<Task>,
    injected: u64,
    skipped: u64,
    /// By namespace.
    without_sidecar: BTreeMap<String, u64>,
}

impl Health {
    pub fn set_failing(&self, task: Task, is_failing: bool) {
        let failing = &mut self.0.lock().failing;
        _ = if is_failing { failing.insert(task) } else { failing.remove(&task) };
    }

    pub fn count_admission(&self, has_sidecar: bool) {
        let mut state = self.0.lock();
        *(if has_sidecar { &mut state.injected } else { &mut state.skipped }) += 1;
    }

    /// Only a list finds the pods that started while no injector answered.
    pub async fn take_census(&self, client: &Client<'_>, home: &str) -> Infallible {
        loop {
            let start = std::time::Instant::now();
            let found = roster::without_sidecar(client).await;
            self.set_failing(Task::Census, found.is_err());
            match found {
                Ok(pods) => {
                    let mut counts = BTreeMap::new();
                    let namespaces = pods.into_iter().map(|member| member.pod.namespace);
                    for namespace in
                        namespaces.filter(|namespace| namespace != home && namespace != "kube-system")
                    {
                        *counts.entry(namespace).or_default() += 1;
                    }
                    self.0.lock().without_sidecar = counts;
                }
                Err(failure) => {
                    tracing::warn!(error = failure.to_string(), "the pods with no sidecar were not counted")
                }
            }
            tokio::time::sleep(CENSUS_INTERVAL.max(start.elapsed() * CENSUS_SHARE)).await;
        }
    }

    pub fn readings(&self, policies: Option<&Assignments>, home: &str) -> Vec<Reading> {
        let state = self.0.lock();
        let failing = Task::ALL.iter().map(|task| (task.as_str(), state.failing.contains(task).into()));
        let unprotected = state.without_sidecar.iter().map(|(namespace, count)| (namespace.as_str(), *count));
        let invalid =
            policies.into_iter().flat_map(|all| all.problems(home)).map(|(namespace, _)| (namespace, 1));
        let admitted = [("injected", state.injected), ("skipped", state.skipped)];
        vec![
            by("injector_admissions_total", "Pods that were to get the sidecar", "outcome", admitted),
            by(
                "injector_pods_without_sidecar",
                "Pods that should have the sidecar, and have none",
                NAMESPACE,
                unprotected,
            ),
            by("injector_policy_invalid", "1 while a namespace's policy is not in use", NAMESPACE, invalid),
            by("injector_failing", "1 while a task of the injector fails", "task", failing),
        ]
    }
}
