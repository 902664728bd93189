//! `namespaceDeletion`: says why a namespace will hang, and what forcing it would leave behind.

use http::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;

use super::decision::{Finding, Mode};
use super::facts::Needs;
use super::request::{Head, Request};
use super::rule::{Case, Rule};
use crate::k8s::body::{Document, Kind, Schema, field};
use crate::k8s::request::Verb;
use crate::k8s::status::Status;
use crate::text::escape::shell_word;

/// The settings of `namespaceDeletion`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct NamespaceDeletion {}

impl Rule for NamespaceDeletion {
    const NAME: &str = "namespaceDeletion";
    const SUMMARY: &str =
        "Warn of namespace deletions that will hang. enforce also refuses a forced /finalize.";
    const DEFAULT_MODE: Mode = Mode::Warn;

    fn concerns(&self, head: Head<'_>) -> bool {
        let target = head.subject().target;
        target.is("", "namespaces")
            && matches!((head.info.verb, target.subresource), (Verb::Delete, "") | (Verb::Update, "finalize"))
    }

    fn needs(&self, request: &Request, needs: &mut Needs) {
        if request.info.verb == Verb::Delete {
            needs.stale_groups = true;
            needs.held_by = true;
        } else {
            needs.contents |= !keeps_the_contents_finalizer(request);
        }
    }

    fn check(&self, Case { request, facts, .. }: Case<'_>) -> Vec<Finding> {
        let name = request.subject().target.name;
        let see = format!("See: kubepawl why {}", shell_word(&format!("namespace/{name}")));
        let causes = facts.held_by.as_ref().map(|causes| causes.join("; "));
        if request.info.verb == Verb::Update {
            let causes = causes.filter(|causes| !causes.is_empty() && !keeps_the_contents_finalizer(request));
            let Some(causes) = causes else { return Vec::new() };
            let message = format!(
                "finalizing namespace {name} strands the objects that remain in it, \
                 and they come back if it is created again ({causes}). {see}"
            );
            return vec![Finding::Refuse(Status::new(StatusCode::FORBIDDEN, message))];
        }
        let stale = (!facts.stale_groups.is_empty()).then(|| {
            let groups = facts.stale_groups.join(", ");
            format!("namespace {name} will stay Terminating while discovery fails for {groups}. {see}")
        });
        let repeated = causes.map(|causes| match causes.as_str() {
            "" => format!("namespace {name} is already terminating. {see}"),
            _ => format!("namespace {name} is already terminating, held up by: {causes}. {see}"),
        });
        [stale, repeated].into_iter().flatten().map(Finding::Note).collect()
    }
}

/// The finalizer `kubernetes` stands for the contents. Another controller that removes only its own leaves it.
fn keeps_the_contents_finalizer(request: &Request) -> bool {
    const NAMESPACE: Schema = &[field(2, "spec", Kind::Message(&[field(1, "finalizers", Kind::Texts)]))];
    Document::read(request.encoding(), request.body.clone(), NAMESPACE).is_ok_and(|namespace| {
        namespace.fields()["spec"]["finalizers"]
            .as_array()
            .is_some_and(|all| all.contains(&"kubernetes".into()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::rules::cases::{findings, request};
    use crate::policy::rules::facts::Facts;

    #[test]
    fn a_delete_is_warned_and_a_finalize_refused_only_while_something_is_in_the_way() {
        const DELETE: &str = "DELETE /api/v1/namespaces/n";
        const FINALIZE: &str = "PUT /api/v1/namespaces/n/finalize";
        let (stale, content) = (|| vec!["a/v1".to_owned()], || Some(vec!["content".to_owned()]));
        for (line, body, stale_groups, held_by, expected) in [
            (DELETE, "", vec![], None, ""),
            (DELETE, "", stale(), None, "note"),
            (DELETE, "", stale(), Some(vec![]), "note, note"),
            (FINALIZE, "{}", stale(), None, ""),
            (FINALIZE, "{}", vec![], Some(vec![]), ""),
            (FINALIZE, "{}", vec![], content(), "refuse 403"),
            (FINALIZE, r#"{"spec":{"finalizers":["kubernetes"]}}"#, vec![], content(), ""),
            ("PUT /api/v1/namespaces/n/status", "{}", vec![], content(), ""),
        ] {
            let facts = Facts { stale_groups, held_by, ..Facts::default() };
            assert_eq!(
                findings(&NamespaceDeletion {}, &request(line, body), &facts),
                expected,
                "{line} {facts:?}"
            );
        }
    }
}
