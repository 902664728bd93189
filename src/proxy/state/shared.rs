//! The state of the whole proxy, across its contexts.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::commands::Commands;
use super::contexts::Contexts;
use super::policies::PolicyStore;
use super::waiting::WaitingList;
use crate::telemetry::Telemetry;

/// What belongs to the process, and is shared by all requests and the admin API.
pub struct ProxyState {
    pub contexts: Contexts,
    /// The contexts of the generated kubeconfig that clients have pointed at another server.
    pub around: Mutex<Vec<String>>,
    pub policies: Arc<PolicyStore>,
    pub telemetry: Telemetry,
    /// Under `run` and in a sidecar, a kubectl command was started by the program that the proxy serves.
    pub serves_one_program: bool,
    pub is_read_only: bool,
    pub hides_secrets: bool,
    /// Whether the proxy is locked, so that its callers cannot lift a refusal.
    pub is_locked: bool,
    /// What a printed command needs to find this proxy: `--state-dir` or `--pod`, and its value.
    pub found_by: Option<[String; 2]>,
    pub started: Timestamp,
    pub commands: Commands,
    pub held: WaitingList,
    /// Cancelled when the proxy begins to shut down.
    pub draining: CancellationToken,
    /// The connections, tunnels and unsettled deletes that shutdown waits for.
    pub tasks: TaskTracker,
}

impl ProxyState {
    /// Whether its callers are not the person who set its limits, and so are told of no way past them.
    pub fn is_strict(&self) -> bool {
        self.is_read_only || self.is_locked
    }
}
