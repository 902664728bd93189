//! One guard of the policy, and the actions that it can be against.

use schemars::JsonSchema;
use serde::Serialize;

use crate::k8s::request::{Action, RequestInfo, Verb};
use crate::rules::scope::Scope;
use crate::rules::section::{Section, choice, name};
use crate::rules::units::Period;
use crate::spelled::spelled;

spelled!(Against {
    /// A delete or an eviction of the object, or of anything that would take it along, or an update that dooms it.
    Delete = "delete",
    /// An update, patch or apply that drops a finalizer.
    RemoveFinalizers = "removeFinalizers",
    /// One that leaves no replicas.
    ScaleToZero = "scaleToZero",
    /// Any change, the three above included.
    Write = "write",
    /// exec, attach, debug, port-forward and the proxy subresources.
    Exec = "exec",
    /// get, list and watch, and a dry run that shows the object.
    Read = "read",
});

/// Refuses some actions on some objects, until a person allows them.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Guard {
    /// Names the guard in refusals and in `allow --guard`.
    pub name: String,
    #[serde(flatten)]
    pub scope: Scope,
    /// By default, `[delete]`.
    pub against: Vec<Against>,
    /// Added to each refusal.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// How long to hold a request for an `allow`, before it is refused.
    pub wait: Period,
}

impl Guard {
    pub fn read(section: &mut Section<'_>, earlier: &[Self]) -> Self {
        let (scope, wait) = (Scope::read_with_labels(section), Period::seconds(0));
        let mut guard =
            Self { name: String::new(), scope, against: Vec::new(), message: String::new(), wait };
        let taken = earlier.iter().map(|guard| guard.name.as_str());
        if !section.value("name", &mut guard.name, |text| name(text, "guard", taken)) {
            section.missing("name", "a guard needs a name");
        }
        let actions = section.patterns("against", |text| choice::<Against>(text).map(drop));
        guard.against = actions.iter().flat_map(|text| choice(text)).collect();
        if !section.has("against") {
            guard.against.push(Against::Delete);
        } else if section.is_empty_list("against") {
            section.missing(
                "against",
                "a guard against nothing would stop nothing; leave the key out for [delete]",
            );
        }
        section.value("message", &mut guard.message, |text| Ok(text.into()));
        section.value("wait", &mut guard.wait, str::parse);
        guard
    }

    pub fn is_against(&self, action: Against) -> bool {
        self.against.contains(&action) || action == Against::Delete && self.against.contains(&Against::Write)
    }
}

impl Against {
    /// What a request may turn out to do. A dry run is a read, since its answer shows the object.
    pub fn possible(info: &RequestInfo) -> &'static [Self] {
        let target = info.resource();
        let is_update =
            matches!(info.verb, Verb::Update | Verb::Patch) && target.is_some_and(|it| !it.name.is_empty());
        match (info.action, is_update, target.unwrap_or_default().subresource) {
            (Action::Delete, ..) => &[Self::Delete, Self::Read],
            (Action::Write, false, _) => &[Self::Write],
            (Action::Write, true, "") => {
                &[Self::Write, Self::Delete, Self::RemoveFinalizers, Self::ScaleToZero, Self::Read]
            }
            (Action::Write, true, "scale") => &[Self::Write, Self::ScaleToZero],
            (Action::Write, true, "ephemeralcontainers") => &[Self::Write, Self::Exec, Self::Read],
            (Action::Write, true, _) => &[Self::Write, Self::RemoveFinalizers, Self::Read],
            (Action::Exec, ..) => &[Self::Exec],
            (Action::Read, ..) if target.is_some() => &[Self::Read],
            (Action::Read | Action::Review, ..) => &[],
        }
    }
}
