//! The budget as the store has it, for when no proxy answers.

use std::path::Path;

use anyhow::{anyhow, ensure};
use serde::Serialize;

use crate::admin::answers::Reset;
use crate::admin::status_answer::Limit;
use crate::app::budget_location::{BudgetLocation, LastProxy};
use crate::app::state_dir;
use crate::cli::flags::Cluster;
use crate::cluster::upstream::kubeconfig::Source;
use crate::cluster::upstream::target::Target;
use crate::fleet::manifest::layout::STATE_VOLUME;
use crate::proxy::budget::stored::{Budget, Remembered, Summary};
use crate::store::ClusterKey;
use crate::store::migrations::one_context;

/// A budget that has something stored.
pub struct Offline {
    budget: Budget,
    cluster: ClusterKey,
    /// `--context`.
    context: Option<String>,
    summary: Summary,
}

/// Those fields of a proxy's status that do not describe the proxy.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredStatus {
    pub running: bool,
    pub upstream: StoredUpstream,
    pub damaged_files: Vec<String>,
    pub limits: Vec<Limit>,
}

/// The cluster whose budget it is.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredUpstream {
    pub server: String,
    pub context: Option<String>,
}

impl Offline {
    /// Fails with `absent` if nothing is stored. It also fails in a sidecar that is not known to run: the startup probe
    /// is `status`, which waits for the proxy itself.
    pub async fn open(
        state_dir: &Path,
        flags: &Cluster,
        absent: anyhow::Error,
        is_running: bool,
    ) -> anyhow::Result<Self> {
        let last = LastProxy::read(state_dir);
        let in_sidecar = Path::new(STATE_VOLUME).is_dir() || last.as_ref().is_some_and(|last| last.sidecar);
        ensure!(is_running || !in_sidecar, absent);
        let Some(location) = locate(state_dir, last, flags) else { return Err(absent) };
        let budget = location.budget();
        let summary = budget.summary().await.map_err(|error| anyhow!("{absent}. And {error}"))?;
        ensure!(!summary.limits.is_empty() || summary.damage.is_some(), absent);
        Ok(Self { budget, cluster: location.cluster, context: flags.context.clone(), summary })
    }

    pub fn status(&self) -> StoredStatus {
        let limit = |it: &Remembered| Limit {
            name: it.name.clone(),
            used: it.used as u64,
            max: it.max.map(Into::into),
            per: it.per.map(|per| per.to_string()),
            latched: it.latched,
            ..Limit::default()
        };
        StoredStatus {
            running: false,
            upstream: StoredUpstream { server: self.cluster.0.clone(), context: self.context.clone() },
            damaged_files: self.summary.damage.iter().cloned().collect(),
            limits: self.summary.limits.iter().map(limit).collect(),
        }
    }

    pub async fn reset(&self, name: &str) -> anyhow::Result<Reset> {
        let names: Vec<_> = self.summary.limits.iter().map(|limit| limit.name.as_str()).collect();
        // A damaged store has lost the limits' names, so then any name is accepted.
        ensure!(
            names.contains(&name) || self.summary.damage.is_some(),
            "no proxy answers, and the store has no limit {name:?} for {}; it has {names:?}",
            self.cluster.0
        );
        let was_latched =
            self.budget.reset(name).await.map_err(|error| anyhow!("{name} was not reset: {error}"))?;
        Ok(Reset { name: name.into(), was_latched })
    }

    pub fn cluster(&self) -> &str {
        &self.cluster.0
    }
}

/// The budget of the proxy that last held the directory, unless the flags name a cluster.
fn locate(state_dir: &Path, last: Option<LastProxy>, flags: &Cluster) -> Option<BudgetLocation> {
    let load = |file: Option<&Path>, context: Option<&str>| Source::find(file, context).ok()?.load().ok();
    let is_named = flags.kubeconfig.is_some() || flags.context.is_some();
    let through_last = |last: LastProxy, target: Option<&Target>| {
        let named = target.filter(|target| target.server_behind_proxy().is_some()).map(Target::cluster_key);
        LastProxy { cluster: named.unwrap_or(last.cluster), ..last }.budget_location(state_dir)
    };
    if last.is_some() && !is_named {
        return Some(through_last(last?, load(Some(&state_dir.join("kubeconfig")), None).as_ref()));
    }
    // Latches that have yet to be migrated must not go to another context's cluster.
    let context = flags.context.clone().or_else(|| one_context::name(state_dir).filter(|_| last.is_none()));
    let target = load(flags.kubeconfig.as_deref(), context.as_deref())?;
    if target.proxy_state_dir().is_some() {
        return Some(through_last(last?, Some(&target)));
    }
    let default = state_dir::default_for(&target).ok();
    let is_default = default.is_some_and(|default| resolved(&default) == resolved(state_dir));
    let own_store = last.map_or(!is_default, |last| last.own_store);
    Some(BudgetLocation::new(own_store.then_some(state_dir), &target))
}

fn resolved(dir: &Path) -> std::path::PathBuf {
    dir.canonicalize().unwrap_or_else(|_| dir.into())
}
