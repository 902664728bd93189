//! Where things are in an injected pod.
//!
//! A `subPath` mount of ca.crt over the token volume fails in runc. So the app mounts a volume that the sidecar
//! fills with a CA bundle and with links to the real token and namespace, which are mounted elsewhere.

pub const CONTAINER: &str = crate::k8s::SIDECAR;
/// Not 80, 8080 or 8001, on which the Node client drops to plain HTTP.
pub const DEFAULT_PORT: u16 = 16443;

/// In the sidecar: the volume that the app sees as its service account.
pub const PUBLISHED: &str = "/var/run/kubepawl/published";
/// In the sidecar alone: the CA's key and the admin socket.
pub const STATE_VOLUME: &str = "/var/run/kubepawl/state";
/// A level down, because the volume's root belongs to root and cannot be made private.
pub const STATE_DIR: &str = "/var/run/kubepawl/state/proxy";
pub const POLICY_DIR: &str = "/etc/kubepawl";
pub const POLICY_FILE: &str = "policy.yaml";
pub const FLOOR_FILE: &str = "floor.yaml";
/// In the app: the real service account.
pub const REAL_ACCOUNT: &str = "/var/run/secrets/upstream";
/// In the sidecar: a directory for each volume that an app had mounted as its service account.
pub const APP_ACCOUNTS: &str = "/var/run/kubepawl/accounts";
/// On the pod: the policy, or the floor of one that comes from a ConfigMap.
pub const POLICY_ANNOTATION: &str = "kubepawl/policy";
/// In the sidecar: its workload, as in `deployment/web`.
pub const WORKLOAD_VARIABLE: &str = "KUBEPAWL_WORKLOAD";
