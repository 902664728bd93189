//! An impact with the guards' verdict on it, as JSON and in words.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Value, json};

use super::tree::{self, Row, abbreviated};
use crate::k8s::catalog::spoken;
use crate::k8s::impact::{Cascade, Impact, Unknown, counts_by_kind, in_words};
use crate::policy::rules::decision::Mode;
use crate::policy::rules::engine::Configured;
use crate::policy::rules::grant::Grant;
use crate::policy::rules::protect::{Asking, Guard, Objections, Protect};
use crate::policy::rules::request::command_in;
use crate::text::keyword::Keyword;

/// What `impact` prints.
pub struct Report<'a> {
    context: &'a str,
    /// One for each object that goes, the named one first.
    rows: Vec<Row<'a>>,
    /// What could not be seen, each with the guards that stop the delete because of it.
    unknown: Vec<(&'a Unknown, Vec<&'a str>)>,
    /// The mode of the `protect` rule for this delete.
    mode: Mode,
    guards: Vec<&'a Guard>,
    grants: Vec<&'a Grant>,
    /// The command that lifts the guards.
    allow: Option<String>,
}

impl<'a> Report<'a> {
    pub fn new(
        impact: &'a Impact,
        cascade: Option<Cascade>,
        protect: &'a Configured<Protect>,
        asking: Asking<'a>,
        is_locked: bool,
    ) -> Self {
        let context = asking.subject.contexts.first().map_or("", String::as_str);
        let root = impact.gone.first().map(|gone| gone.item.resource()).unwrap_or_default();
        let mode = protect.mode_for(asking.subject.about(root, None));
        let rows = impact.gone.iter().zip(impact.certain(cascade));
        let mut report = Self {
            context,
            rows: rows.map(|(gone, is_certain)| Row { gone, is_certain, guards: Vec::new() }).collect(),
            unknown: impact.unknown.iter().map(|unknown| (unknown, Vec::new())).collect(),
            mode: mode.unwrap_or(Mode::Disabled),
            guards: Vec::new(),
            grants: Vec::new(),
            allow: None,
        };
        for guard in protect.settings.guards.iter().filter(|_| mode.is_some()) {
            report.add(&guard.name, Objections::on_impact(std::slice::from_ref(guard), asking, impact));
        }
        if report.is_refused() && !is_locked {
            let name = spoken(root);
            let words = ["allow", &name, "-n", root.namespace];
            let command = command_in(context, if root.namespace.is_empty() { &words[..2] } else { &words });
            report.allow = Some(format!("{command} --action delete"));
        }
        report
    }

    fn add(&mut self, guard: &'a str, objections: Objections<'a>) {
        for index in objections.objects {
            self.rows[index].guards.push(guard);
        }
        for (unknown, guards) in &mut self.unknown {
            guards
                .extend(objections.unknown.iter().any(|held| std::ptr::eq(*held, *unknown)).then_some(guard));
        }
        self.guards.extend(objections.guards);
        self.grants.extend(objections.lifted_by);
        self.grants.sort_by_key(|grant| grant.id);
        self.grants.dedup_by_key(|grant| grant.id);
    }

    fn is_refused(&self) -> bool {
        self.mode == Mode::Enforce && !self.guards.is_empty()
    }

    pub fn to_json(&self) -> Value {
        let object = |Row { gone, is_certain, guards }: &Row<'_>| {
            let (kind, metadata) = (&gone.item.kind, &gone.item.metadata);
            json!({
                "resource": kind.name, "kind": kind.kind, "namespace": metadata.namespace, "name": metadata.name,
                "uid": metadata.uid, "link": gone.link, "certain": is_certain, "guards": guards,
                "goesWith": gone.cause.map(|cause| &self.rows[cause].gone.item.metadata.uid),
            })
        };
        let unknown = |(Unknown { what, namespace, why, .. }, guards): &(&Unknown, _)| json!({"resource": what, "namespace": namespace, "why": why, "guards": guards});
        let guard = |guard: &&Guard| json!({"name": guard.name, "message": guard.message});
        json!({
            "context": self.context,
            "objects": self.rows.iter().map(object).collect::<Value>(),
            "unknown": self.unknown.iter().map(unknown).collect::<Value>(),
            "mode": self.mode,
            "guards": self.guards.iter().map(guard).collect::<Value>(),
            "grants": self.grants,
            "refused": self.is_refused(),
            "allow": self.allow,
        })
    }

    pub fn lines(&self) -> Vec<String> {
        [tree::lines(&self.rows), vec![String::new()], self.totals(), self.unseen(), self.verdict()].concat()
    }

    fn totals(&self) -> Vec<String> {
        let counts =
            abbreviated(counts_by_kind(self.rows.iter().skip(1).map(|row| &*row.gone.item.kind)), "types");
        let mut lines = vec![match self.rows.len() {
            1 if self.unknown.is_empty() => "Nothing goes with it.".into(),
            1 => "Nothing that can be seen goes with it.".into(),
            2 => format!("With it goes {}.", in_words(counts)),
            _ => format!("With it go {}.", in_words(counts)),
        }];
        let racing = self.rows.iter().filter(|row| !row.is_certain).count();
        lines.extend((racing > 0).then(|| {
            format!("Of those, {racing} may stay: one owner orphans what another takes along, and they race.")
        }));
        lines
    }

    /// A line for each reason why objects could not be seen. Those that a guard could match come first.
    fn unseen(&self) -> Vec<String> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        let guarded: HashSet<_> = self
            .unknown
            .iter()
            .filter(|(_, guards)| !guards.is_empty())
            .map(|(it, _)| (&it.what, &it.why))
            .collect();
        for (unknown, _) in &self.unknown {
            let is_harmless = !guarded.contains(&(&unknown.what, &unknown.why));
            let names = groups.entry((is_harmless, &unknown.why)).or_default();
            names.extend(Some(unknown.what.clone()).filter(|name| !names.contains(name)));
        }
        let lines = groups.into_iter().map(|((is_harmless, why), names)| {
            let guarded = if is_harmless { "" } else { ", and may be guarded" };
            format!("Could not be seen ({why}){guarded}: {}.", in_words(abbreviated(names, "types")))
        });
        abbreviated(lines.collect(), "reasons")
    }

    fn verdict(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.grants.iter().map(|grant| format!("Allowed by {grant}.")).collect();
        for Guard { name, message, .. } in &self.guards {
            let what = match self.rows.iter().filter(|row| row.guards.contains(&name.as_str())).count() {
                0 => "what could not be seen".into(),
                1 => "1 object".into(),
                count => format!("{count} objects"),
            };
            lines.push(format!("In {}, guard \"{name}\" protects {what}. {message}", self.context));
        }
        if self.guards.is_empty() {
            lines.push(format!("In {}, no guard stops this delete.", self.context));
        } else if !self.is_refused() {
            lines.push(format!(
                "The delete would pass, because the mode of protect is {}.",
                self.mode.as_str()
            ));
        }
        lines.extend(self.allow.iter().map(|command| format!("To go ahead: {command}")));
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::impact::Link;

    #[test]
    fn a_type_that_is_unseen_in_two_ways_is_told_once() {
        let [contained, owned] = [Link::Contained, Link::Owned].map(|link| Unknown {
            kind: None,
            what: "metrics.k8s.io/v1beta1".into(),
            namespace: String::new(),
            link,
            why: "down".into(),
            lasts: false,
            is_forbidden: false,
        });
        let report = Report {
            context: "",
            rows: Vec::new(),
            unknown: vec![(&contained, Vec::new()), (&owned, vec!["data"])],
            mode: Mode::Enforce,
            guards: Vec::new(),
            grants: Vec::new(),
            allow: None,
        };
        assert_eq!(
            report.unseen(),
            ["Could not be seen (down), and may be guarded: metrics.k8s.io/v1beta1."]
        );
    }
}
