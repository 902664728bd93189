//! `namespaceDeletion`: says why a namespace will hang, and what forcing it would leave behind.

use std::convert::Infallible;

use bytes::Bytes;
use http::StatusCode;
use serde_json::Value;

use super::decision::{Finding, Verdict};
use super::settings::{Mode, RuleName};
use crate::k8s::body::{Document, Kind, Schema, field};
use crate::k8s::encoding::Encoding;
use crate::k8s::object::conditions;
use crate::k8s::request::{RequestInfo, Verb};
use crate::k8s::status::Status;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Delete,
    Finalize,
}

impl Call {
    /// Another controller that takes its own finalizer off leaves the one that stands for the contents.
    pub fn keeps_the_contents_finalizer(encoding: Option<Encoding>, body: Bytes) -> bool {
        const NAMESPACE: Schema = &[field(2, "spec", Kind::Message(&[field(1, "finalizers", Kind::Texts)]))];
        let keeps = |namespace: Document| {
            namespace.fields()["spec"]["finalizers"]
                .as_array()
                .is_some_and(|all| all.contains(&"kubernetes".into()))
        };
        Document::read(encoding, body, NAMESPACE).is_ok_and(keeps)
    }

    pub fn of(info: &RequestInfo) -> Option<Self> {
        match (info.verb, info.resource().filter(|target| target.is("", "namespaces"))?.subresource) {
            (Verb::Delete, "") => Some(Self::Delete),
            (Verb::Update, "finalize") => Some(Self::Finalize),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// Each `group/version` that fails discovery.
    pub stale_groups: Vec<String>,
    /// What holds the namespace up. `None` if it is not terminating and its contents were not looked at.
    pub held_by: Option<Vec<String>>,
}

/// [`Facts::held_by`], from a Namespace.
pub fn held_by(namespace: &Value) -> Option<Vec<String>> {
    let causes = conditions(namespace, "True").map(|(_, message)| message.to_owned());
    namespace["metadata"]["deletionTimestamp"].is_string().then(|| causes.collect())
}

pub fn decide(call: Call, mode: Mode, name: &str, facts: &Facts) -> Verdict {
    let mut verdict = Verdict::default();
    check(call, name, facts)
        .into_iter()
        .for_each(|finding| verdict.report(RuleName::NamespaceDeletion, mode, finding));
    verdict
}

fn check(call: Call, name: &str, facts: &Facts) -> Vec<Finding<Infallible>> {
    let see =
        format!("See: kubepawl why {}", shlex::try_quote(&format!("namespace/{name}")).unwrap_or_default());
    let causes = facts.held_by.as_ref().map(|causes| causes.join("; "));
    if call == Call::Finalize {
        let refuse = |causes| {
            let message = format!(
                "finalizing namespace {name} strands the objects that remain in it, \
                 and they come back if it is created again ({causes}). {see}"
            );
            Finding::Refuse(Status::new(StatusCode::FORBIDDEN, message))
        };
        return causes.filter(|causes| !causes.is_empty()).map(refuse).into_iter().collect();
    }
    let stale = (!facts.stale_groups.is_empty()).then(|| {
        format!(
            "namespace {name} will stay Terminating while discovery fails for {}. {see}",
            facts.stale_groups.join(", ")
        )
    });
    let repeated = causes.map(|causes| match causes.as_str() {
        "" => format!("namespace {name} is already terminating. {see}"),
        _ => format!("namespace {name} is already terminating, held up by: {causes}. {see}"),
    });
    [stale, repeated].into_iter().flatten().map(Finding::Note).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finalize_is_refused_only_while_something_holds_the_namespace() {
        for (held_by, refused) in [(None, 0), (Some(vec![]), 0), (Some(vec!["content".into()]), 1)] {
            let facts = Facts { stale_groups: vec!["a/v1".into()], held_by };
            assert_eq!(check(Call::Finalize, "n", &facts).len(), refused);
        }
    }

    #[test]
    fn a_healthy_first_delete_gets_no_warning() {
        assert!(check(Call::Delete, "n", &Facts::default()).is_empty());
    }
}
