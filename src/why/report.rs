//! The answer, as JSON and as text.

use std::time::Duration;

use serde::Serialize;

/// All that `why` found.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub object: String,
    /// `None` if it is not being deleted.
    pub terminating_seconds: Option<i64>,
    pub causes: Vec<Cause>,
    /// What the namespace controller says.
    pub conditions: Vec<String>,
    pub unseen: Vec<String>,
}

/// The sorts of cause, as `kind` names them in JSON.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum CauseKind {
    FailingApi,
    Finalizers,
    Dependents,
    NodeGone,
    NodeNotReady,
    PodStopping,
    NotDeleted,
}

/// One thing that holds a deletion up.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cause {
    pub kind: CauseKind,
    pub object: String,
    pub namespace: String,
    pub summary: String,
    pub finalizers: Vec<String>,
    pub waited_seconds: Option<i64>,
    /// Safest first.
    pub fixes: Vec<Fix>,
    pub blocked_by: Vec<Cause>,
}

/// A command that would remove a cause, and what it risks.
#[derive(Serialize)]
pub struct Fix {
    pub command: String,
    pub risk: String,
}

/// The words that each command starts with.
pub struct Kubectl(pub Vec<String>);

impl Kubectl {
    pub fn fix(&self, namespace: &str, words: &[&str], risk: &str) -> Fix {
        let scope = ["-n", namespace].into_iter().filter(|_| !namespace.is_empty());
        let all = self.0.iter().map(String::as_str).chain(scope).chain(words.iter().copied());
        Fix { command: all.map(quoted).collect::<Vec<_>>().join(" "), risk: risk.into() }
    }
}

/// shlex would also quote the `=` of a flag and the commas of a list, which no shell reads in an argument.
fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty()
        && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./=,:".contains(&byte));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

fn age(seconds: i64) -> String {
    let seconds = seconds.unsigned_abs();
    humantime::format_duration(Duration::from_secs(if seconds > 3600 { seconds / 60 * 60 } else { seconds }))
        .to_string()
}

impl Cause {
    pub fn new(kind: CauseKind, object: String, namespace: &str, summary: String) -> Self {
        Self {
            kind,
            object,
            namespace: namespace.into(),
            summary,
            finalizers: Vec::new(),
            waited_seconds: None,
            fixes: Vec::new(),
            blocked_by: Vec::new(),
        }
    }

    /// Dependents come before the owner's own fixes, because mending them is the safer way.
    fn write(&self, first: &str, rest: &str, lines: &mut Vec<String>) {
        let waited = self.waited_seconds.map_or(String::new(), |seconds| format!(" (for {})", age(seconds)));
        lines.push(format!("{first}{}{waited}: {}", self.object, self.summary));
        for blocker in &self.blocked_by {
            blocker.write(&format!("{rest}├─ "), &format!("{rest}│    "), lines);
        }
        for Fix { command, risk } in &self.fixes {
            lines.extend([format!("{rest}$ {command}"), format!("{rest}  risk: {risk}")]);
        }
    }
}

impl Report {
    pub fn lines(&self) -> Vec<String> {
        let object = &self.object;
        let mut lines = vec![match (self.terminating_seconds, self.causes.is_empty()) {
            (None, true) => format!("{object} is not being deleted."),
            (None, false) => format!("{object} is not being deleted. If it were, this would hold it up:"),
            (Some(seconds), true) => format!(
                "{object} has been terminating for {}, and nothing was seen that holds it.",
                age(seconds)
            ),
            (Some(seconds), false) => format!(
                "{object} has been terminating for {}. The commands for each cause go from safest to riskiest.",
                age(seconds)
            ),
        }];
        for (number, cause) in (1..).zip(&self.causes) {
            lines.push(String::new());
            cause.write(&format!("{number}. "), "   ", &mut lines);
        }
        for (heading, items) in [
            ("The namespace controller says:", &self.conditions),
            ("Could not be seen, so there may be more causes:", &self.unseen),
        ] {
            if !items.is_empty() {
                lines.extend(
                    [String::new(), heading.into()]
                        .into_iter()
                        .chain(items.iter().map(|item| format!("   {item}"))),
                );
            }
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hostile_name_stays_one_word() {
        let words = ["describe", "roles/a'; rm -rf $HOME `x` \"y\"\n", ""];
        let command = Kubectl(vec!["kubectl".into()]).fix("", &words, "").command;
        assert_eq!(shlex::split(&command).unwrap()[1..], words);
    }
}
