//! `forbidden`: what RBAC refused. Once is enough, since it will be refused each time.

use crate::k8s::body::hash::quick_hash;
use crate::telemetry::report::request::Call;
use crate::telemetry::report::streaks::Hit;

pub fn see(call: &Call<'_>) -> Option<Hit> {
    call.answered.is_denied.then(|| {
        let path = if call.target.resource.is_empty() { call.info.path() } else { call.target.subresource };
        Hit::of_type(call, quick_hash((call.type_key(), call.info.verb, path)), "not allowed")
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::report::checks::cases::counted;

    #[test]
    fn only_the_authorizers_refusals_count() {
        for (line, expected) in [
            ("GET /api/v1/secrets 403 <x-content-type-options=nosniff", 1),
            ("GET /metrics 403 <x-content-type-options=nosniff", 1),
            // A quota, a webhook, or a guard of ours.
            ("POST /api/v1/namespaces/n/pods 403", 0),
            ("GET /unknown 404 <x-content-type-options=nosniff", 0),
        ] {
            assert_eq!(counted(see, line, 1, 0), expected, "{line}");
        }
    }
}
