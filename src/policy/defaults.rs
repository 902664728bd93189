//! The two built-in policies. A policy file changes the one of its proxy.

use super::Policy;
use super::rules::decision::Mode;
use super::rules::protect::Protect;
use super::rules::rule::Rule;
use super::rules::section::Section;
use crate::k8s::yaml;
use crate::text::keyword::keywords;

const GUARDS: &str = include_str!("guards.yaml");

keywords!(Defaults {
    /// For a person's own commands: undo, and guards on what undo cannot bring back.
    Personal = "personal",
    /// Neither: nobody is there to ask, and the objects are other people's.
    Sidecar = "sidecar",
});

impl Defaults {
    pub fn policy(self) -> Policy {
        let mut policy = Policy::default();
        if self == Self::Personal {
            policy.rules.undo.mode = Mode::Enforce;
            let protect = &mut policy.rules.protect.settings;
            if let Ok(Some(guards)) = yaml::parse_one(GUARDS) {
                Section::read(&guards, String::new(), &mut Vec::new(), |it| protect.read(it, Mode::Enforce));
            }
        }
        policy
    }

    /// The policy as YAML, with a comment on each key.
    pub fn commented(self) -> String {
        let indented = |keys: &str| keys.lines().map(|line| format!("    {line}\n")).collect::<String>();
        let mut rules = self.policy().rules.commented_default();
        if self == Self::Personal {
            rules = rules.replace(&indented(Protect::COMMENTED_KEYS), &indented(GUARDS));
        }
        include_str!("default.yaml").replace("  # RULES\n", &rules)
    }
}
