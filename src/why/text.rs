//! The answer as text, with one stanza for causes that are alike.

use std::time::Duration;

use super::fix::{Fix, Kubectl, Outcome, Trial};
use super::refuser::Refuser;
use super::report::{Cause, Report, SAMPLE, grouped};

pub fn report(report: &Report, kubectl: &Kubectl) -> Vec<String> {
    let mut lines = vec![headline(report)];
    if let Some(fix) = &report.precaution {
        lines.extend([
            "".into(),
            "Once this goes through, volumes can be erased. To keep their data, first run:".into(),
        ]);
        let command = [format!("$ {}", fix.command), format!("  risk: {}", fix.risk)];
        lines.extend(indented(command.into_iter().chain(trial(fix)).collect(), "   ", "   "));
    }
    lines.extend(causes(&report.causes, &report.namespace, kubectl));
    for (heading, items) in [
        ("The namespace controller says:", &report.conditions),
        ("Could not be seen, so there may be more causes:", &report.unseen),
        ("Could not be checked for volumes that would be erased:", &report.unseen_for_precaution),
    ] {
        if !items.is_empty() {
            lines.extend([String::new(), heading.into()]);
            lines.extend(items.iter().map(|item| format!("   {item}")));
        }
    }
    lines
}

/// Numbered stanzas. Any namespace but the given one is named.
pub fn causes(causes: &[Cause], namespace: &str, kubectl: &Kubectl) -> Vec<String> {
    let mut lines = Vec::new();
    for (number, stanza) in (1..).zip(stanzas(causes)) {
        lines.push(String::new());
        lines.extend(indented(stanza.lines(namespace, kubectl), &format!("{number}. "), "   "));
    }
    lines
}

fn headline(report: &Report) -> String {
    const ORDER: &str = "The commands for each cause go from safest to riskiest.";
    let object = &report.object;
    match (object.as_str(), report.terminating_seconds.map(age), report.causes.is_empty()) {
        ("", _, true) => "Nothing was seen that is stuck.".into(),
        ("", _, false) => format!("These are stuck, or hold deletions up. {ORDER}"),
        (_, None, true) => format!("{object} is not being deleted."),
        (_, None, false) => format!("{object} is not being deleted. If it were, this would hold it up:"),
        (_, Some(age), true) => {
            format!("{object} has been terminating for {age}, and nothing was seen that holds it.")
        }
        (_, Some(age), false) => format!("{object} has been terminating for {age}. {ORDER}"),
    }
}

fn age(seconds: i64) -> String {
    let seconds = seconds.unsigned_abs();
    humantime::format_duration(Duration::from_secs(if seconds > 3600 { seconds / 60 * 60 } else { seconds }))
        .to_string()
}

fn indented(lines: Vec<String>, first: &str, rest: &str) -> Vec<String> {
    let prefixes = [first].into_iter().chain(std::iter::repeat(rest));
    prefixes.zip(lines).map(|(prefix, line)| format!("{prefix}{line}")).collect()
}

/// Causes that are alike, and whose dry runs ended alike.
struct Stanza<'a> {
    causes: Vec<&'a Cause>,
    /// How many more are alike, but neither tried nor shown.
    more: usize,
}

fn stanzas(causes: &[Cause]) -> Vec<Stanza<'_>> {
    // Messages name their objects, so they are compared by who refused.
    let ending = |trial: &Trial| (trial.outcome, Refuser::all_in(&trial.message));
    let endings = |cause: &&Cause| -> Option<Vec<_>> {
        Some(cause.fixes.iter().filter_map(|fix| fix.dry_run.as_ref().map(ending)).collect())
    };
    let mut stanzas = Vec::new();
    for alike in grouped(causes, |cause| cause.likeness()) {
        let mut more = alike.len().saturating_sub(SAMPLE);
        for causes in grouped(alike.into_iter().take(SAMPLE), endings) {
            stanzas.push(Stanza { causes, more: std::mem::take(&mut more) });
        }
    }
    stanzas
}

impl Stanza<'_> {
    /// Blockers come before the stanza's own fixes, because mending them is the safer way.
    fn lines(&self, outer_namespace: &str, kubectl: &Kubectl) -> Vec<String> {
        let Some(first) = self.causes.first() else { return Vec::new() };
        let by_namespace = grouped(self.causes.iter().copied(), |cause| Some(cause.namespace.clone()));
        let names = by_namespace.iter().map(|causes| names(causes, outer_namespace));
        let waited = self.causes.iter().filter_map(|cause| cause.waited_seconds).max().map(age);
        let count = self.causes.len() + self.more;
        let is_single = count == 1;
        let (subject, limit) = match count {
            1 => (names.clone().collect(), ""),
            count => (format!("{count} objects"), "up to "),
        };
        let waited = waited.map_or(String::new(), |age| format!(" (for {limit}{age})"));
        let each = if is_single { "" } else { ", all alike" };
        let mut lines = vec![format!("{subject}{waited}{each}: {}", first.summary)];
        if !is_single {
            lines.extend(names);
        }
        if self.more > 0 {
            lines.push(format!(
                "and {} more, which the commands leave out; `-o json` has them all",
                self.more
            ));
        }
        let namespace = if first.namespace.is_empty() { outer_namespace } else { &first.namespace };
        for blocker in stanzas(&first.blocked_by) {
            lines.extend(indented(blocker.lines(namespace, kubectl), "├─ ", "│    "));
        }
        for fix in &first.fixes {
            match fix.for_many.as_ref().filter(|_| !is_single) {
                Some(words) => {
                    lines.extend(by_namespace.iter().map(|causes| for_many(causes, words, kubectl)))
                }
                None => lines.push(format!("$ {}", fix.command)),
            }
            lines.push(format!("  risk: {}", fix.risk));
            lines.extend(trial(fix));
        }
        lines
    }
}

/// The objects of causes that share a namespace.
fn names(causes: &[&Cause], outer_namespace: &str) -> String {
    let objects = causes.iter().map(|cause| cause.object.as_str()).collect::<Vec<_>>().join(", ");
    match causes.first().map(|cause| cause.namespace.as_str()) {
        Some(namespace) if !["", outer_namespace].contains(&namespace) => format!("{objects} in {namespace}"),
        _ => objects,
    }
}

/// One command for causes that share a namespace.
fn for_many(causes: &[&Cause], verb_and_flags: &[String], kubectl: &Kubectl) -> String {
    let mut words: Vec<_> = verb_and_flags.iter().map(String::as_str).collect();
    words.splice(1..1, causes.iter().map(|cause| cause.object.as_str()));
    format!("$ {}", kubectl.command(causes.first().map_or("", |cause| &cause.namespace), &words))
}

fn trial(fix: &Fix) -> Option<String> {
    let Trial { outcome, message } = fix.dry_run.as_ref()?;
    Some(match outcome {
        Outcome::Passes => "  dry run: passes".into(),
        Outcome::Fails => format!("  dry run: FAILS: {message}"),
        Outcome::NotTried => format!("  dry run: not tried: {message}"),
    })
}
