//! Where a proxy's budget is stored, and how a command finds that out when the proxy has gone.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::state_dir;
use crate::cluster::upstream::target::Target;
use crate::proxy::budget::stored::Budget;
use crate::store::files::{self, Stored};
use crate::store::seal::KeyPlace;
use crate::store::{ClusterKey, Store};

const FILE: &str = "proxy.json";

/// All that it takes to open a budget.
pub struct BudgetLocation {
    pub cluster: ClusterKey,
    store_dir: Option<PathBuf>,
    /// Where release 0.1 kept this proxy's latches, which are migrated into the store.
    pub legacy_dir: Option<PathBuf>,
}

/// `proxy.json`: what the last proxy to hold a state directory says of itself.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LastProxy {
    pub cluster: ClusterKey,
    /// Whether the store is in the state directory. Otherwise it is in the one above.
    pub own_store: bool,
    pub sidecar: bool,
}

/// `flag` is `--state-dir`.
pub fn store_dir(flag: Option<&Path>) -> Option<PathBuf> {
    flag.map(PathBuf::from).or_else(state_dir::users_own)
}

/// For a command that has found the store's directory. `key` is `--history-key`.
pub fn store_in(dir: Option<PathBuf>, key: Option<PathBuf>) -> Store {
    let real = |dir: Option<PathBuf>| dir.map(|dir| dir.canonicalize().unwrap_or(dir));
    let usual =
        if real(dir.clone()) == real(state_dir::users_own()) { KeyPlace::Users } else { KeyPlace::InStore };
    Store::with_key(dir, key.map_or(usual, KeyPlace::File))
}

impl BudgetLocation {
    /// `flag` is `--state-dir`.
    pub fn new(flag: Option<&Path>, target: &Target) -> Self {
        Self {
            cluster: target.cluster_key(),
            store_dir: store_dir(flag),
            legacy_dir: flag.map(PathBuf::from).or_else(|| state_dir::default_for(target).ok()),
        }
    }

    pub fn budget(&self) -> Budget {
        self.budget_in(store_in(self.store_dir.clone(), None).into())
    }

    /// For a process that has the store open already.
    pub fn budget_in(&self, store: Arc<Store>) -> Budget {
        Budget::new(store, self.cluster.clone(), self.legacy_dir.clone())
    }
}

impl LastProxy {
    /// A damaged file counts as none: the next proxy writes it anew.
    pub fn read(state_dir: &Path) -> Option<Self> {
        match files::inspect(&state_dir.join(FILE)) {
            Ok(Stored::Found(proxy)) => Some(proxy),
            _ => None,
        }
    }

    pub fn write(&self, state_dir: &Path) -> anyhow::Result<()> {
        files::store(&state_dir.join(FILE), self)
    }

    pub fn budget_location(self, state_dir: &Path) -> BudgetLocation {
        let above = || Some(state_dir.canonicalize().ok()?.parent()?.into());
        let store_dir = if self.own_store { Some(state_dir.into()) } else { above() };
        BudgetLocation { cluster: self.cluster, store_dir, legacy_dir: Some(state_dir.into()) }
    }
}
