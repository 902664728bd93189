//! The proxy as a sidecar: the manifests that add it, the webhook that adds it to a fleet of pods, and the way to
//! those sidecars from outside the cluster.

pub mod injector;
pub mod manifest;
mod marks;
pub mod overview;
pub mod pod_name;
pub mod roster;
pub mod tunnel;
