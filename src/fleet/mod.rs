//! The proxy as a sidecar: the manifests that add it, and the webhook that adds it to a fleet of pods.

pub mod injector;
pub mod manifest;
