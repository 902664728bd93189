//! The choices that shape the sidecar.

use super::resources::Resources;

/// What `inject` was asked to do. What it leaves open stays as an earlier injection had it.
#[derive(Clone, Default)]
pub struct Options {
    pub image: Option<String>,
    pub default_image: &'static str,
    pub policy_configmap: Option<String>,
    /// It goes in the pod's annotation, which the sidecar follows. Beside a ConfigMap, it is that one's floor.
    pub policy_text: Option<String>,
    /// Empty is all.
    pub containers: Vec<String>,
    pub port: Option<u16>,
    pub env: Vec<(String, String)>,
    pub resources: Option<Resources>,
    /// Adds the Role that shared limits and Events need, to a file of manifests.
    pub role: bool,
    pub remove: bool,
}
