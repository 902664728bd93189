//! The choices that shape the sidecar.

/// What `inject` was asked to do.
#[derive(Clone, Default)]
pub struct Options {
    pub image: Option<String>,
    pub default_image: &'static str,
    pub policy_configmap: Option<String>,
    /// Empty is all.
    pub containers: Vec<String>,
    pub port: Option<u16>,
    pub env: Vec<(String, String)>,
    pub remove: bool,
}
