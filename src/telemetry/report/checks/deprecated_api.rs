//! `deprecatedApi`: what the apiserver warned of, which most SDKs hide.

use crate::k8s::body::hash::quick_hash;
use crate::telemetry::report::request::{Call, Sender};
use crate::telemetry::report::streaks::Hit;

/// A Warning has no type. These are the apiserver's words for a version or a field that is on its way out.
const WORDS: [&str; 3] = ["deprecated", "non-functional in", "no longer"];

pub fn see(call: &Call<'_>) -> impl Iterator<Item = Hit> {
    // Admission warns of other things, such as pod security, but it sees no read. So a read's warning is about its
    // API, in whatever words a CRD has chosen.
    let is_deprecation = |text: &&String| {
        !call.info.verb.is_write() || WORDS.iter().any(|it| text.to_lowercase().contains(it))
    };
    let warnings = call.answered.warnings.iter().filter(|_| call.asked.sender != Sender::ControllerManager);
    warnings
        .filter(is_deprecation)
        .map(|text| Hit::of_type(call, quick_hash((call.type_key(), text)), text.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::report::checks::cases::counted;

    #[test]
    fn only_the_apiservers_warnings_of_deprecation_count() {
        for (line, warning, expected) in [
            ("GET /api/v1/endpoints 200", "v1+Endpoints+is+deprecated", 1),
            ("GET /apis/a.io/v1/things?watch=1 200", "use+v2", 1),
            ("POST /api/v1/namespaces/n/pods 201", "spec.serviceAccount:+Deprecated+field", 1),
            ("POST /api/v1/namespaces/n/pods 201", "would+violate+PodSecurity", 0),
            ("GET /api/v1/pods 200", "kubepawl:+deprecated", 0),
            ("GET /api/v1/endpoints 200 by=kube-controller-manager/1", "deprecated", 0),
        ] {
            let line = format!("{line} <warning=299+-+\"{warning}\"");
            assert_eq!(counted(|call| see(call).next(), &line, 1, 0), expected, "{line}");
        }
    }
}
