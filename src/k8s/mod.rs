//! What is known of Kubernetes: its requests, objects and wire formats, and what its controllers remove. No I/O.

#[cfg(test)]
pub mod arbitrary;
pub mod body;
pub mod caller;
pub mod catalog;
pub mod change;
pub mod contents;
pub mod delete;
pub mod discovery;
pub mod encoding;
pub mod fields;
pub mod graph;
pub mod helm;
pub mod impact;
pub mod job;
pub mod json;
pub mod jwt;
pub mod kubeconfig;
pub mod labels;
pub mod object;
pub mod owner;
pub mod pod;
pub mod program;
pub mod query;
pub mod request;
pub mod scan;
pub mod secrets;
mod splice;
pub mod status;
pub mod time;
pub mod typed;
pub mod volume;
pub mod workload;
pub mod yaml;

/// Where in-cluster clients look for their token, CA and namespace.
pub const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// What the context is called when it is a pod's own service account.
pub const IN_CLUSTER: &str = "in-cluster";
/// The name of a sidecar's container.
pub const SIDECAR: &str = "kubepawl";
/// In a sidecar, the prefix of the variables that its apps take from ConfigMaps.
pub const APP_VARIABLES: &str = "KUBEPAWL_APP_ENV_";
