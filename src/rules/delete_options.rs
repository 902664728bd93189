//! `deleteOptions`: the audit log shows what was asked, and a dry run stays one.

use super::decision::Finding;
use super::deletes::Edit;
use crate::k8s::delete::Delete;
use crate::k8s::request::Removal;

pub fn check(delete: &Delete) -> Vec<Finding<Edit>> {
    if delete.removal == Removal::Eviction {
        return Vec::new();
    }
    if !delete.came_with_body() {
        return vec![Finding::Change {
            edit: Edit::AddBody,
            before: "no body".into(),
            after: delete.options().to_string(),
            reason: "the audit log records options only from a body".into(),
            surprising: false,
        }];
    }
    let mut findings = Vec::new();
    let mut ignored = delete.ignored_query_options();
    if delete.query_asks_dry_run() && !delete.is_dry_run() {
        ignored.retain(|name| *name != "dryRun");
        findings.push(Finding::Change {
            edit: Edit::DryRun,
            before: "no dryRun in the body".into(),
            after: "dryRun=All".into(),
            reason: "beside a body the apiserver ignores ?dryRun=All, and really deletes".into(),
            surprising: true,
        });
    }
    if !ignored.is_empty() {
        let names = ignored.join(", ");
        findings.push(Finding::Note(format!(
            "the apiserver ignores {names} in the query, because the request has a body"
        )));
    }
    findings
}
