//! `deleteOptions`: the audit log shows what was asked, and a dry run stays one.

use schemars::JsonSchema;
use serde::Serialize;

use super::decision::{Change, Edit, Finding, Mode};
use super::request::Head;
use super::rule::{Case, Rule};
use crate::k8s::request::{Action, Removal};

/// The settings of `deleteOptions`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct DeleteOptions {}

impl Rule for DeleteOptions {
    const NAME: &str = "deleteOptions";
    const SUMMARY: &str =
        "Give every delete a DeleteOptions body, so that the audit log shows what was asked.";
    const DEFAULT_MODE: Mode = Mode::Enforce;

    fn concerns(&self, head: Head<'_>) -> bool {
        head.info.action == Action::Delete
    }

    fn check(&self, Case { request, .. }: Case<'_>) -> Vec<Finding> {
        if request.info.removal().is_none() {
            return vec![Finding::Pass("forwarded unchanged: the URL names no object or collection".into())];
        }
        let Some(delete) = request.delete() else { return request.unreadable() };
        if delete.removal == Removal::Eviction {
            return Vec::new();
        }
        if !delete.came_with_body() {
            return vec![Finding::Change(Change {
                edit: Edit::AddBody,
                before: "no body".into(),
                after: delete.options().to_string(),
                reason: "the audit log records options only from a body".into(),
                surprising: false,
            })];
        }
        let mut findings = Vec::new();
        let mut ignored = delete.ignored_query_options();
        if delete.query_asks_dry_run() && !delete.is_dry_run() {
            ignored.retain(|name| *name != "dryRun");
            findings.push(Finding::Change(Change {
                edit: Edit::DryRun,
                before: "no dryRun in the body".into(),
                after: "dryRun=All".into(),
                reason: "beside a body the apiserver ignores ?dryRun=All, and really deletes".into(),
                surprising: true,
            }));
        }
        if !ignored.is_empty() {
            let names = ignored.join(", ");
            findings.push(Finding::Note(format!(
                "the apiserver ignores {names} in the query, because the request has a body"
            )));
        }
        findings
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::rules::cases::{findings, request};

    #[test]
    fn options_end_up_in_the_body_or_are_named() {
        for (line, body, expected) in [
            ("DELETE /api/v1/nodes/n", "", "set {}"),
            ("DELETE /api/v1/nodes?propagationPolicy=Orphan", "", r#"set {"propagationPolicy":"Orphan"}"#),
            ("DELETE /api/v1/nodes/n", "{}", ""),
            ("DELETE /api/v1/nodes/n?dryRun=All", "{}", "warn dryRun=All"),
            ("DELETE /api/v1/nodes/n?dryRun=All&uid=u", "{}", "warn dryRun=All, note"),
            ("DELETE /api/v1/nodes/n?dryRun=x", "", "note"),
            ("DELETE /api/v1/nodes/n/status", "", "pass"),
            ("DELETE /api/v1/nodes/n/proxy/x", "", ""),
            ("POST /api/v1/namespaces/n/pods/p/eviction?dryRun=All", "{}", ""),
        ] {
            assert_eq!(
                findings(&DeleteOptions {}, &request(line, body), &Default::default()),
                expected,
                "{line}"
            );
        }
    }
}
