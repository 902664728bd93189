//! Which failures of a list are not worth waiting out.

use http::StatusCode;

use crate::cluster::client::Failure;
use crate::k8s::catalog::Catalog;
use crate::k8s::discovery::Kind;

/// Whether asking again would not help. A custom type's conversion webhook or its own server can be down for days.
/// With a dead webhook the apiserver answers 500, or 429 for as long as its cache of the type cannot fill.
pub fn lasts(kind: &Kind, failure: &Failure) -> bool {
    let is_down = |status: &StatusCode| status.is_server_error() || *status == StatusCode::TOO_MANY_REQUESTS;
    let is_custom = !Catalog::built_in().has(kind.resource("", ""));
    !failure.may_pass() || is_custom && matches!(failure, Failure::Status(status) if is_down(status))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_refusal_or_a_custom_type_that_is_down_lasts() {
        for (kind, status, expected) in [
            ("pods", 403, true),
            ("pods", 500, false),
            ("pods", 429, false),
            ("widgets.example.com", 500, true),
            ("widgets.example.com", 429, true),
        ] {
            let failure = Failure::Status(StatusCode::from_u16(status).unwrap());
            assert_eq!(lasts(&Kind::of_name(kind), &failure), expected, "{kind} {status}");
        }
    }
}
