//! Runs the three rules that rewrite a delete, for live traffic and for `explain` alike.

use super::decision::{Finding, Verdict};
use super::delete_options;
use super::grace_period::{self, Pods};
use super::scope::Subject;
use super::settings::{Mode, RuleName, Rules};
use super::uid_precondition::{self, Uid};
use crate::k8s::body::Unreadable;
use crate::k8s::delete::Delete;
use crate::k8s::request::Removal;

pub enum Edit {
    AddBody,
    DryRun,
    GracePeriod(u32),
    Uid(String),
}

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub rules: &'a Rules,
    pub subject: Subject<'a>,
    /// The `Kubectl-Command` header.
    pub kubectl_command: &'a str,
}

/// What was found out about the objects.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub pods: Pods,
    pub uid: Uid,
}

impl Context<'_> {
    /// Whether [`Facts::pods`] counts for this delete.
    pub fn needs_pods(&self, delete: &Delete) -> bool {
        self.grace_mode(delete).is_some() && !grace_period::allows_kubectl(self, delete)
    }

    /// The mode of the rule that [`Facts::uid`] is for, if it counts for this delete.
    pub fn uid_mode(&self, delete: &Delete) -> Option<Mode> {
        let pinnable =
            delete.removal == Removal::Object && delete.uid().is_none() && !delete.ignores_read_errors();
        self.rules.uid_precondition.mode_for(self.subject).filter(|_| pinnable)
    }

    fn grace_mode(&self, delete: &Delete) -> Option<Mode> {
        let forces_pods = self.subject.target.is("", "pods") && delete.grace_period() == Some(0);
        self.rules.grace_period.mode_for(self.subject).filter(|_| forces_pods)
    }

    pub fn decide(&self, delete: &mut Delete, facts: &Facts) -> Verdict {
        let mut findings = Vec::new();
        if let Some(mode) = self.rules.delete_options.mode_for(self.subject) {
            findings.extend(
                delete_options::check(delete).into_iter().map(|f| (RuleName::DeleteOptions, mode, f)),
            );
        }
        if let Some(mode) = self.grace_mode(delete) {
            findings.push((RuleName::GracePeriod, mode, grace_period::check(self, delete, &facts.pods)));
        }
        if let Some(mode) = self.uid_mode(delete) {
            let finding =
                uid_precondition::check(&self.rules.uid_precondition.settings, self.subject, &facts.uid);
            findings.push((RuleName::UidPrecondition, mode, finding));
        }
        let mut verdict = Verdict::default();
        for (rule, mode, finding) in findings {
            verdict.settle(rule, mode, finding, |edit| match edit {
                Edit::AddBody => {
                    delete.make_explicit();
                    Ok(())
                }
                Edit::DryRun => delete.set_dry_run(),
                Edit::GracePeriod(seconds) => delete.set_grace_period(seconds),
                Edit::Uid(uid) => delete.set_uid(&uid),
            });
        }
        verdict
    }

    /// The report on a delete that goes as it came, under the first rule that would have read it.
    pub fn unreadable(&self, why: &Unreadable) -> Verdict {
        let modes = [
            (RuleName::DeleteOptions, self.rules.delete_options.mode_for(self.subject)),
            (RuleName::GracePeriod, self.rules.grace_period.mode_for(self.subject)),
            (RuleName::UidPrecondition, self.rules.uid_precondition.mode_for(self.subject)),
        ];
        let note = Finding::Note(format!("forwarded unchanged and unchecked, because {why}"));
        let first = modes.into_iter().find_map(|(rule, mode)| Some((rule, mode?)));
        first.map(|(rule, mode)| Verdict::of(rule, mode, note)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::encoding::Encoding;
    use crate::k8s::request::tests::info;
    use crate::rules::decision::Outcome::{self, *};
    use crate::rules::uid_precondition::Source;

    fn decide(rules: &Rules, method: &str, url: &str, body: &'static str) -> (Vec<Outcome>, usize, String) {
        let info = info(&format!("{method} {url}"));
        let subject = Subject { target: info.resource().unwrap(), user_agent: "" };
        let query = url.split_once('?').map_or("", |(_, query)| query);
        let mut delete =
            Delete::read(info.removal().unwrap(), query, Some(Encoding::Json), body.into()).unwrap();
        let facts = Facts { uid: Uid::Known("u".into(), Source::Lookup), ..Facts::default() };
        let verdict = Context { rules, subject, kubectl_command: "" }.decide(&mut delete, &facts);
        let warnings = verdict.decisions.iter().filter(|decision| decision.warning.is_some()).count();
        let sent = delete.rewritten_body().map_or("as it came".into(), |_| delete.options().to_string());
        (verdict.decisions.iter().map(|decision| decision.outcome).collect(), warnings, sent)
    }

    const FORCE: &str = "/api/v1/namespaces/n/pods/p?gracePeriodSeconds=0";
    const CLAMPED: &str = r#"{"gracePeriodSeconds":1,"preconditions":{"uid":"u"}}"#;

    #[test]
    fn only_enforce_changes_a_request_and_only_observe_is_silent() {
        for (mode, expected) in [
            (Mode::Disabled, (vec![], 0, "as it came")),
            (Mode::Observe, (vec![WouldChange; 3], 0, "as it came")),
            (Mode::Warn, (vec![WouldChange; 3], 1, "as it came")),
            (Mode::Enforce, (vec![Changed; 3], 1, CLAMPED)),
        ] {
            let mut rules = Rules::default();
            rules.override_mode(mode);
            assert_eq!(decide(&rules, "DELETE", FORCE, ""), (expected.0, expected.1, expected.2.into()));
        }
    }

    #[test]
    fn a_body_built_for_another_rule_keeps_the_querys_dry_run() {
        let mut rules = Rules::default();
        rules.delete_options.mode = Mode::Disabled;
        let (.., sent) = decide(&rules, "DELETE", "/api/v1/nodes/n?dryRun=All", "");
        assert_eq!(sent, r#"{"preconditions":{"uid":"u"},"dryRun":["All"]}"#);
    }

    #[test]
    fn collections_and_evictions_are_clamped_but_never_pinned() {
        let rules = Rules::default();
        let clamped = r#"{"gracePeriodSeconds":1}"#;
        assert_eq!(
            decide(&rules, "DELETE", "/api/v1/namespaces/n/pods/?gracePeriodSeconds=0", "").2,
            clamped
        );
        let eviction = "/api/v1/namespaces/n/pods/p/eviction";
        assert_eq!(
            decide(&rules, "POST", eviction, r#"{"deleteOptions":{"gracePeriodSeconds":0}}"#).2,
            clamped
        );
        assert_eq!(
            decide(&rules, "POST", eviction, r#"{"delete_options":{"gracePeriodSeconds":0}}"#).2,
            "as it came"
        );
    }

    #[test]
    fn the_callers_own_uid_and_other_resources_grace_are_untouched() {
        let body = r#"{"gracePeriodSeconds":0,"preconditions":{"uid":""}}"#;
        assert_eq!(
            decide(&Rules::default(), "DELETE", "/api/v1/nodes/n", body),
            (vec![], 0, "as it came".into())
        );
    }
}
