//! The labels and annotations by which the injector and the commands know a fleet's pods.

use crate::text::keyword::keywords;

/// A label of a namespace or a pod: `true` asks for the sidecar, and on a pod `false` declines it.
pub const INJECT: &str = "kubepawl/inject";
/// A label: the name of the injector that gave the pod its sidecar.
pub const INJECTOR: &str = "kubepawl/injector";
/// An annotation: why the pod has no sidecar. The webhook warns too, but a controller shows its warnings to nobody.
pub const SKIPPED: &str = "kubepawl/skipped";
/// An annotation: a [`PolicySource`].
pub const POLICY_SOURCE: &str = "kubepawl/policy-source";
/// An annotation: why the pod's policy is not what the ConfigMaps say.
pub const POLICY_PROBLEM: &str = "kubepawl/policy-problem";

keywords!(
    /// What the injector has made a pod's policy of.
    PolicySource {
        Fleet = "fleet",
        FleetAndOwn = "fleet + own",
        Own = "own",
        /// The pod mounts a ConfigMap, and its annotation has only the floor.
        FleetAndMounted = "fleet + mounted",
        Mounted = "mounted",
    }
);
