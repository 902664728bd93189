//! What each rule can be told to do. The doc comments become the JSON Schema's descriptions.

use schemars::JsonSchema;
use serde::Serialize;

pub use super::limit::Limit;
use super::scope::{Scope, Subject};
use super::units::Period;

/// Declares an enum together with the one spelling that users see for each variant.
macro_rules! spelled {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, schemars::JsonSchema)]
        pub enum $name { $($(#[$doc])* #[serde(rename = $text)] $variant,)+ }

        impl $crate::rules::settings::Spelled for $name {
            const ALL: &[Self] = &[$(Self::$variant),+];

            fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $text,)+ }
            }
        }
    };
}
pub(crate) use spelled;

pub trait Spelled: Copy + 'static {
    const ALL: &[Self];

    fn as_str(self) -> &'static str;

    fn parse(text: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|value| value.as_str().eq_ignore_ascii_case(text))
    }
}

spelled!(Mode {
    /// Do nothing.
    Disabled = "disabled",
    /// Record what would change.
    Observe = "observe",
    /// Record it and tell the caller.
    Warn = "warn",
    /// Change it.
    Enforce = "enforce",
});

spelled!(RuleName {
    DeleteOptions = "deleteOptions",
    GracePeriod = "gracePeriod",
    UidPrecondition = "uidPrecondition",
    DeleteBudget = "deleteBudget",
    NamespaceDeletion = "namespaceDeletion",
    JobDeadline = "jobDeadline",
});

spelled!(OnUnknown {
    /// Send the delete unpinned.
    Forward = "forward",
    /// Refuse it, unless the object does not exist.
    Deny = "deny",
});

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
pub struct Rule<T> {
    pub mode: Mode,
    #[serde(flatten)]
    pub settings: T,
    #[serde(flatten)]
    pub scope: Scope,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Rules {
    /// Gives every delete an explicit DeleteOptions body.
    pub delete_options: Rule<NoSettings>,
    /// Raises a grace period of 0 on pods that may still be running.
    pub grace_period: Rule<GracePeriod>,
    /// Pins each delete to a UID, so that it cannot hit a namesake.
    pub uid_precondition: Rule<UidPrecondition>,
    /// Limits how much may be deleted in a window of time.
    pub delete_budget: Rule<DeleteBudget>,
    /// Warns of namespace deletions that will hang, and of forcing them.
    pub namespace_deletion: Rule<NoSettings>,
    /// Catches Jobs that have a TTL but can never finish.
    pub job_deadline: Rule<JobDeadline>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct NoSettings {}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GracePeriod {
    /// What 0 is raised to.
    #[schemars(range(min = 1))]
    pub min_seconds: u32,
    /// How long past its deletionTimestamp a pod must be before 0 passes.
    pub stuck_after: Period,
    /// Let `kubectl delete --force` pass.
    pub allow_kubectl_force: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UidPrecondition {
    /// How long a UID that a caller read or wrote stays its pin.
    pub remember: Period,
    /// How long the old UID stays the pin after a delete, or after a watch shows a replacement.
    pub settle: Period,
    /// Learn UIDs from watches too.
    pub from_watches: bool,
    /// What to do when no UID can be found.
    pub on_unknown: OnUnknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct DeleteBudget {
    /// A delete must fit every limit that matches it.
    pub limits: Vec<Limit>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct JobDeadline {
    /// The activeDeadlineSeconds that `enforce` sets.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub seconds: Option<u32>,
}

impl Default for Rules {
    fn default() -> Self {
        fn rule<T>(mode: Mode, settings: T) -> Rule<T> {
            Rule { mode, settings, scope: Scope::default() }
        }
        let grace =
            GracePeriod { min_seconds: 1, stuck_after: Period::seconds(30), allow_kubectl_force: false };
        let uid = UidPrecondition {
            remember: Period::seconds(60),
            settle: Period::seconds(2),
            from_watches: true,
            on_unknown: OnUnknown::Forward,
        };
        Self {
            delete_options: rule(Mode::Enforce, NoSettings {}),
            grace_period: rule(Mode::Enforce, grace),
            uid_precondition: rule(Mode::Enforce, uid),
            delete_budget: rule(Mode::Enforce, DeleteBudget { limits: Vec::new() }),
            namespace_deletion: rule(Mode::Warn, NoSettings {}),
            job_deadline: rule(Mode::Warn, JobDeadline { seconds: None }),
        }
    }
}

impl<T> Rule<T> {
    /// The mode for this request. `None` if the rule is disabled, or the request is outside its scope.
    pub fn mode_for(&self, subject: Subject<'_>) -> Option<Mode> {
        (self.mode != Mode::Disabled && self.scope.contains(subject)).then_some(self.mode)
    }
}

impl DeleteBudget {
    pub fn limits_for(&self, subject: Subject<'_>) -> Vec<&Limit> {
        self.limits.iter().filter(|limit| limit.scope.contains(subject)).collect()
    }
}

impl Rules {
    /// In the order of [`RuleName::ALL`].
    pub fn modes_mut(&mut self) -> [&mut Mode; 6] {
        [
            &mut self.delete_options.mode,
            &mut self.grace_period.mode,
            &mut self.uid_precondition.mode,
            &mut self.delete_budget.mode,
            &mut self.namespace_deletion.mode,
            &mut self.job_deadline.mode,
        ]
    }

    /// Puts every rule that is not disabled in `mode`.
    pub fn override_mode(&mut self, mode: Mode) {
        self.modes_mut().into_iter().filter(|own| **own != Mode::Disabled).for_each(|own| *own = mode);
        // It has no deadline to set.
        if self.job_deadline.settings.seconds.is_none() {
            self.job_deadline.mode = self.job_deadline.mode.min(Mode::Warn);
        }
    }
}
