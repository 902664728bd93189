//! The answers of many sidecars, as one output.

use anyhow::ensure;
use serde::Serialize;
use serde_json::json;

use crate::cli::output::{self, Format};
use crate::fleet::pod_name::PodName;
use crate::fleet::roster::Member;
use crate::fleet::tunnel::Unreached;
use crate::k8s::owner;

/// How many workloads a heading names.
const IN_HEADING: usize = 5;

pub fn told_of(pod: &PodName, error: &anyhow::Error) -> String {
    if error.is::<Unreached>() { format!("{pod} {error}") } else { format!("{pod}: {error:#}") }
}

/// In text, pods with the same answer share a heading.
pub fn print_all<T: Serialize>(
    format: Format,
    answers: &[(Member, anyhow::Result<T>)],
    lines: impl Fn(&T) -> Vec<String>,
) -> anyhow::Result<()> {
    if format == Format::Json {
        output::print_json(&format!("{:#}", json!({"pods": as_json(answers)})))?;
    } else {
        let mut groups = std::collections::BTreeMap::<_, Vec<_>>::new();
        for (member, answer) in answers {
            answer.iter().for_each(|answer| groups.entry(lines(answer)).or_default().push(member));
        }
        let mut groups: Vec<_> = groups.into_iter().filter(|(lines, _)| !lines.is_empty()).collect();
        groups.sort_by_key(|(_, members)| &members[0].pod);
        for (lines, members) in groups {
            output::print_lines(&[vec![heading(&members)], lines].concat())?;
        }
    }
    check_all_answered(answers)
}

pub fn as_json<T: Serialize>(answers: &[(Member, anyhow::Result<T>)]) -> serde_json::Value {
    let one = |(Member { pod, workload, .. }, answer): &(Member, anyhow::Result<T>)| {
        let error = answer.as_ref().err().map(|error| told_of(pod, error));
        json!({"namespace": pod.namespace, "name": pod.name, "workload": workload, "answer": answer.as_ref().ok(), "error": error})
    };
    answers.iter().map(one).collect()
}

/// Names each pod that has failed, on stderr.
pub fn check_all_answered<T>(answers: &[(Member, anyhow::Result<T>)]) -> anyhow::Result<()> {
    let failures: Vec<_> =
        answers.iter().filter_map(|(it, answer)| Some(told_of(&it.pod, answer.as_ref().err()?))).collect();
    failures.iter().for_each(|failure| output::note(failure));
    ensure!(failures.is_empty(), "it failed in {} of {}", failures.len(), pods(answers.len()));
    Ok(())
}

pub fn pods(count: usize) -> String {
    if count == 1 { "1 pod".into() } else { format!("{count} pods") }
}

/// A comment, so that policies stay YAML. A single pod is named as `--pod` takes it.
fn heading(members: &[&Member]) -> String {
    let workloads: Vec<_> =
        members.chunk_by(|a, b| (&a.pod.namespace, &a.workload) == (&b.pod.namespace, &b.workload)).collect();
    let name = |all: &&[&Member]| match all {
        [one] => one.pod.to_string(),
        _ => format!("{}/{} ({})", all[0].pod.namespace, owner::name_of(&all[0].workload), pods(all.len())),
    };
    let mut names: Vec<_> = workloads.iter().take(IN_HEADING).map(name).collect();
    let rest: usize = workloads.iter().skip(IN_HEADING).map(|all| all.len()).sum();
    names.extend((rest > 0).then(|| format!("and {} more", pods(rest))));
    format!("# {}", names.join(", "))
}
