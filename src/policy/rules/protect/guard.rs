//! The guards of the policy.

use schemars::JsonSchema;
use serde::Serialize;

use crate::policy::rules::against::Against;
use crate::policy::rules::scope::Scope;
use crate::policy::rules::section::{Section, choice, name};
use crate::policy::rules::units::Period;

/// The settings of `protect`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Protect {
    /// A request must pass every guard that matches what it would touch.
    pub guards: Vec<Guard>,
}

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

    /// Its label selectors. With any, a change of labels can take an object out of it.
    pub fn label_selectors(&self) -> impl Iterator<Item = &String> {
        self.scope.r#match.iter().chain(&self.scope.except).flat_map(|selector| &selector.labels)
    }

    pub fn is_against(&self, action: Against) -> bool {
        self.against.contains(&action) || action == Against::Delete && self.against.contains(&Against::Write)
    }
}
