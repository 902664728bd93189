//! `writeLoop`: an object that is written again and again to no effect gets about one write a second.
//!
//! Only the answers to earlier writes show a loop, and a wait must not hold the other rules' locks. So the engine
//! leaves this rule to the layer `brake`, which comes before it.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

use super::decision::{Decision, Finding, Mode, Outcome};
use super::request::Head;
use super::rule::{Case, Rule};
use crate::k8s::request::RequestInfo;

/// The settings of `writeLoop`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct WriteLoop {}

impl Rule for WriteLoop {
    const NAME: &str = "writeLoop";
    const SUMMARY: &str = "Warn of an object that is written again and again with no change. enforce slows that to once a second.";
    const DEFAULT_MODE: Mode = Mode::Warn;

    fn concerns(&self, _: Head<'_>) -> bool {
        false
    }

    fn check(&self, _: Case<'_>) -> Vec<Finding> {
        Vec::new()
    }
}

impl WriteLoop {
    pub const PAUSE: Duration = Duration::from_secs(1);

    /// A Lease that is renewed late costs its holder the leadership, or a node its pods.
    pub fn may_slow(info: &RequestInfo) -> bool {
        info.is_update() && info.resource().is_some_and(|target| !target.is_lease())
    }

    pub fn decision(mode: Mode, object: &str) -> Decision {
        let reason =
            format!("{object} is written again and again with no change, or flips between two values");
        let (outcome, warning) = match mode {
            Mode::Enforce => {
                (Outcome::Changed, format!("{reason}, so its writes are slowed to one a second"))
            }
            _ => (Outcome::WouldChange, format!("{reason}; compare before you write")),
        };
        let decision = Decision::new(Self::NAME, mode, outcome, reason).with_warning(Some(warning));
        Decision { before: "a write loop".into(), after: "one write a second".into(), ..decision }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::request::tests::info;

    #[test]
    fn only_an_update_or_a_patch_of_what_is_no_lease_may_be_slowed() {
        for (line, expected) in [
            ("PUT /api/v1/namespaces/n/configmaps/c", true),
            ("PATCH /apis/a.io/v1/leases/l/status", true),
            ("PUT /apis/coordination.k8s.io/v1/namespaces/n/leases/l", false),
            ("DELETE /api/v1/namespaces/n/configmaps/c", false),
            ("POST /api/v1/namespaces/n/configmaps", false),
            ("PUT /api/v1/namespaces/n/pods/p/proxy/x", false),
        ] {
            assert_eq!(WriteLoop::may_slow(&info(line)), expected, "{line}");
        }
    }
}
