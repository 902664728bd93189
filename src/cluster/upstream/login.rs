//! The logins that a kubeconfig can name, as plain values. `exec` and `oidc` carry them out.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// A user's `exec`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Plugin {
    /// An absolute path, or a name on `PATH`.
    pub command: String,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    pub api_version: String,
    pub interaction: Interaction,
    /// `provideClusterInfo`.
    pub wants_cluster: bool,
    pub install_hint: String,
}

/// `interactiveMode`: whether a plugin is given the terminal.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Interaction {
    Never,
    IfAvailable,
    Always,
}

/// An auth-provider's `config`, and the user and the kubeconfig that it belongs to.
#[derive(Clone, PartialEq)]
pub struct Provider {
    pub config: BTreeMap<String, String>,
    pub user: String,
    pub file: PathBuf,
}
