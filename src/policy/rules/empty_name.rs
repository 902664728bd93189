//! `emptyName`: a client that is given an empty name sends `DELETE .../secrets/`, which deletes them all.

use http::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;

use super::decision::{Finding, Mode};
use super::request::Head;
use super::rule::{Case, Rule};
use crate::k8s::query;
use crate::k8s::status::Status;

/// The settings of `emptyName`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct EmptyName {}

impl Rule for EmptyName {
    const NAME: &str = "emptyName";
    const SUMMARY: &str = "Refuse a delete whose name is empty, which would delete the whole collection.";
    const DEFAULT_MODE: Mode = Mode::Enforce;

    fn concerns(&self, head: Head<'_>) -> bool {
        head.info.has_empty_name()
    }

    fn check(&self, Case { request, .. }: Case<'_>) -> Vec<Finding> {
        let selects = |key| query::first(request.query(), key).is_some_and(|text| !text.trim().is_empty());
        if selects("labelSelector") || selects("fieldSelector") {
            return Vec::new();
        }
        let way_past = if request.is_locked { "" } else { ", or leave out the / if all are meant" };
        let message = format!(
            "the URL ends in / where a name would be, so it deletes all {}; give the name{way_past}",
            request.subject().target
        );
        vec![Finding::Refuse(Status::new(StatusCode::FORBIDDEN, message))]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::rules::cases::{findings, request};

    #[test]
    fn only_an_empty_name_with_no_selector_is_refused() {
        for (url, expected) in [
            ("/api/v1/namespaces/n/secrets/", "refuse 403"),
            ("/api/v1/namespaces/n/secrets%2F?labelSelector=+", "refuse 403"),
            ("/apis/a.io/v1/things///x", "refuse 403"),
            ("/api/v1/namespaces/n/secrets/?labelSelector=a", ""),
            ("/api/v1/namespaces/n/secrets/?fieldSelector=a%3Db", ""),
            ("/api/v1/namespaces/n/secrets", ""),
            ("/api/v1/namespaces/n/secrets/a/", ""),
        ] {
            let request = request(&format!("DELETE {url}"), "");
            assert_eq!(findings(&EmptyName {}, &request, &Default::default()), expected, "{url}");
        }
    }
}
