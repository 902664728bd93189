//! What the injector was started with.

use super::assignment::Layering;
use crate::fleet::manifest::Options;

/// The injector's flags.
pub struct Settings {
    /// The name of its Secret and of both webhook configurations. The pods that it injects are labelled with it too.
    pub name: String,
    /// Holds its Secret and the fleet's policy.
    pub namespace: String,
    /// The name in its certificate.
    pub host: String,
    /// Whether something else fills the Secret and the CA bundles.
    pub has_external_certificate: bool,
    pub metrics_port: Option<u16>,
    pub layering: Layering,
    /// The flags of `inject` for every pod.
    pub inject_flags: Vec<String>,
    /// The variables among those.
    pub fleet_env: Vec<(String, String)>,
    /// `inject`'s own parser.
    pub parse_flags: fn(&[String]) -> anyhow::Result<Options>,
}
