//! The guards of the policy.

use schemars::JsonSchema;
use serde::Serialize;

use crate::policy::rules::against::Against;
use crate::policy::rules::scope::{Scope, Selector};
use crate::policy::rules::section::{Section, choice, flag, name};
use crate::policy::rules::units::Period;
use crate::text::keyword::keywords;

/// The settings of `protect`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Protect {
    /// A request must pass every guard that matches what it would touch.
    pub guards: Vec<Guard>,
}

/// Refuses some actions on some objects, until a person allows them.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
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
    /// Of what it matches, let only these not be deleted: claims and volumes whose data would be erased, and
    /// namespaces and CRDs that hold something.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub only_with_data: bool,
    /// Leave out what the same command has created, and with no terminal what the same `run` has.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub except_own: bool,
    /// What becomes of a request whose caller may not read what the guard must see. By default, `deny`.
    #[serde(skip_serializing_if = "OnUnreadable::is_deny")]
    pub on_unreadable: OnUnreadable,
}

keywords!(OnUnreadable {
    /// Refuse it.
    Deny = "deny",
    /// Judge it by what the caller may read.
    Forward = "forward",
});

impl OnUnreadable {
    pub fn is_deny(&self) -> bool {
        *self == Self::Deny
    }
}

impl Protect {
    /// A file's guards are added to the built-in ones, or replace those of their names. An empty list leaves none.
    pub fn read_guards(&mut self, section: &mut Section<'_>) {
        let mut guards = Vec::new();
        section.sections("guards", |section| guards.push(Guard::read(section, &guards)));
        let leaves_none = section.is_given("guards") && guards.is_empty();
        let built_in = std::mem::take(&mut self.guards).into_iter().filter(|_| !leaves_none);
        let kept: Vec<_> = built_in.filter(|own| guards.iter().all(|it| it.name != own.name)).collect();
        // After the file's own, so that a warning about `guards[0]` is about the file's first.
        self.guards = [guards, kept].concat();
    }
}

impl Guard {
    fn read(section: &mut Section<'_>, earlier: &[Self]) -> Self {
        let mut guard = Self {
            name: String::new(),
            scope: Scope::read_with_labels(section),
            against: Vec::new(),
            message: String::new(),
            wait: Period::seconds(0),
            only_with_data: false,
            except_own: false,
            on_unreadable: OnUnreadable::Deny,
        };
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
        section.value("onlyWithData", &mut guard.only_with_data, flag);
        section.value("exceptOwn", &mut guard.except_own, flag);
        section.value("onUnreadable", &mut guard.on_unreadable, choice);
        guard
    }

    pub fn selectors(&self) -> impl Iterator<Item = &Selector> {
        self.scope.r#match.iter().chain(&self.scope.except)
    }

    pub fn is_against(&self, action: Against) -> bool {
        self.against.contains(&action) || action == Against::Delete && self.against.contains(&Against::Write)
    }
}
