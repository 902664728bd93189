//! Where a proxy's budget is stored.

use std::path::{Path, PathBuf};

use super::state_dir;
use crate::budget::{Budget, ClusterKey};
use crate::store::Store;
use crate::upstream::target::Target;

/// All that it takes to open a budget.
pub struct BudgetLocation {
    pub cluster: ClusterKey,
    store_dir: Option<PathBuf>,
    /// Where release 0.1 kept the latches of the same proxy.
    legacy_dir: Option<PathBuf>,
}

impl BudgetLocation {
    /// `flag` is `--state-dir`.
    pub fn new(flag: Option<&Path>, target: &Target) -> Self {
        Self {
            cluster: ClusterKey::of(&target.server),
            store_dir: flag.map(PathBuf::from).or_else(state_dir::users_own),
            legacy_dir: flag.map(PathBuf::from).or_else(|| state_dir::default_for(target).ok()),
        }
    }

    pub fn budget(&self) -> Budget {
        Budget::new(Store::new(self.store_dir.clone()).into(), self.cluster.clone(), self.legacy_dir.clone())
    }
}
