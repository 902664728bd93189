//! What `status --fleet` says: a row for each workload, made of what its pods have answered. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::marks::PolicySource;
use super::roster::{Member, Sidecar};
use super::tunnel::Unreached;
use crate::admin::answers::Provenance;
use crate::admin::status_answer::Status;
use crate::k8s::owner;
use crate::proxy::budget::lease::Shut;
use crate::proxy::state::policies::Origin;
use crate::telemetry::report::finding::{Kind, Report};
use crate::text::keyword::Keyword;

/// What is kept of one sidecar's status and report.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    version: String,
    policy: Provenance,
    latched: Vec<String>,
    findings: BTreeSet<Kind>,
    requests: u64,
    #[serde(skip)]
    problems: Vec<Note>,
}

/// Something to know of a pod. The pods of a workload that have the same `kind` share a line.
#[derive(Clone, Serialize)]
pub struct Note {
    kind: &'static str,
    /// It follows "1 pod".
    text: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pod {
    name: String,
    #[serde(flatten)]
    answer: Option<Answer>,
    notes: Vec<Note>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub namespace: String,
    /// Empty for a latch of the whole namespace that no pod has told of.
    pub workload: String,
    pub answered: usize,
    pub policies: BTreeSet<String>,
    pub latched: BTreeSet<String>,
    pub findings: BTreeSet<Kind>,
    pub pods: Vec<Pod>,
}

/// A pod, and its answer if it was asked.
pub type Asked = (Member, Option<anyhow::Result<Answer>>);

fn note(kind: &'static str, text: impl Into<String>) -> Note {
    Note { kind, text: text.into() }
}

impl Answer {
    pub fn new(status: Status, report: &Report) -> Self {
        let (mut problems, policy) = (Vec::new(), &status.policy);
        let mut add = |kind, start: &str, detail: Option<&str>| {
            problems.extend(
                detail.and_then(|it| it.lines().next()).map(|detail| note(kind, format!("{start}{detail}"))),
            );
        };
        let alone = status.limits.iter().find(|limit| !limit.not_shared_reason.is_empty());
        let until = policy
            .expire_time
            .as_ref()
            .map_or("until it is reset or replaced".into(), |time| format!("until {time}"));
        add("apiserver", "cannot reach the apiserver: ", Some(&status.upstream.error));
        add("budget", "cannot check a limit, and refuses its deletes: ", Some(&status.budget_error));
        add("notShared", "counts a shared limit alone: ", alone.map(|limit| &*limit.not_shared_reason));
        add("policyFile", "has not loaded its policy: ", Some(&status.policy_file_error));
        add("applied", "has a policy from the API, ", is_from_api(policy).then_some(&until));
        add("mode", "has every rule in the mode ", policy.mode_override.as_deref());
        add(
            "warning",
            "warns: ",
            status.policy_warnings.first().or(status.damaged_files.first()).map(String::as_str),
        );
        add("release", "runs release ", Some(&*status.version).filter(|it| *it != env!("CARGO_PKG_VERSION")));
        add("noTraffic", "has had no request through its sidecar", (status.requests == 0).then_some(" yet"));
        Self {
            latched: status
                .limits
                .iter()
                .filter(|limit| limit.latched)
                .map(|limit| limit.name.clone())
                .collect(),
            findings: report.findings.iter().map(|finding| finding.kind).collect(),
            requests: status.requests,
            version: status.version,
            policy: status.policy,
            problems,
        }
    }
}

fn is_from_api(policy: &Provenance) -> bool {
    policy.source.as_deref() == Some(Origin::Api.as_str())
}

/// The pods that should have the same policy as this one share this.
fn policy_group(member: &Member) -> [&str; 3] {
    match PolicySource::parse(&member.policy_source) {
        Some(PolicySource::Fleet) => [&member.injector, "", ""],
        Some(PolicySource::FleetAndOwn | PolicySource::Own) => [&member.injector, &member.pod.namespace, ""],
        _ => ["", &member.pod.namespace, &member.workload],
    }
}

/// For each group, the etag that most of its pods have. A policy from the API is told of in any case, and has no say.
fn usual_etags(asked: &[Asked]) -> BTreeMap<[&str; 3], &str> {
    let mut counts = BTreeMap::<_, BTreeMap<&str, usize>>::new();
    for (member, answer) in asked {
        if let Some(Ok(Answer { policy, .. })) = answer
            && !is_from_api(policy)
        {
            *counts.entry(policy_group(member)).or_default().entry(&policy.etag).or_default() += 1;
        }
    }
    let most = |(group, etags): (_, BTreeMap<_, _>)| {
        Some((group, etags.into_iter().max_by_key(|(_, count)| *count)?.0))
    };
    counts.into_iter().filter_map(most).collect()
}

fn notes_on((member, answer): &Asked, usual_etag: Option<&str>) -> Vec<Note> {
    let mut notes = Vec::from_iter(match &member.sidecar {
        Sidecar::Running => None,
        Sidecar::NotRunning(reason) => {
            Some(note("notRunning", format!("has a sidecar that is not running: {reason}")))
        }
        Sidecar::Skipped(reason) => Some(note("skipped", format!("has no sidecar: {reason}"))),
        Sidecar::OptedOut => Some(note("optedOut", "has no sidecar: its label declines one")),
        Sidecar::NotInjected => Some(note(
            "notInjected",
            "has no sidecar: it is older than the label, or no injector answered; replace it",
        )),
    });
    match answer {
        Some(Ok(Answer { policy, problems, .. })) => {
            notes.extend(problems.iter().cloned());
            let other = usual_etag.filter(|usual| *usual != policy.etag && !is_from_api(policy));
            notes.extend(other.map(|usual| {
                note("drift", format!("has drifted: its etag is {}, and not {usual}", policy.etag))
            }));
        }
        Some(Err(error)) => notes.push(match error.downcast_ref() {
            Some(Unreached::Forbidden { .. }) => note("forbidden", error.to_string()),
            Some(Unreached::OlderRelease) => note("olderRelease", error.to_string()),
            Some(Unreached::Silent(_)) => note("silent", error.to_string()),
            None => note("silent", Unreached::Silent(format!("{error:#}")).to_string()),
        }),
        None => {}
    }
    if !member.policy_problem.is_empty() {
        notes.push(note("policyProblem", format!("lacks some of its policy: {}", member.policy_problem)));
    }
    if member.restarts > 0 {
        notes.push(note(
            "restarted",
            format!("has had its sidecar restarted (restarts: {})", member.restarts),
        ));
    }
    notes
}

/// `shut` are the latches that the Leases hold. They speak for the workloads of which no pod has answered.
pub fn rows(asked: &[Asked], shut: &[Shut]) -> Vec<Row> {
    let (usual, mut namespaces) = (usual_etags(asked), BTreeMap::<&str, BTreeMap<&str, Row>>::new());
    let empty = |namespace: &str, workload: &str| Row {
        namespace: namespace.into(),
        workload: workload.into(),
        ..Row::default()
    };
    for one @ (member, answer) in asked {
        let Member { pod, workload, .. } = member;
        let row = namespaces
            .entry(&pod.namespace)
            .or_default()
            .entry(workload)
            .or_insert_with(|| empty(&pod.namespace, workload));
        let answer = answer.as_ref().and_then(|answer| answer.as_ref().ok());
        if let Some(answer) = answer {
            row.answered += 1;
            row.latched.extend(answer.latched.iter().cloned());
            row.findings.extend(&answer.findings);
        }
        let told = answer.and_then(|answer| answer.policy.source.clone());
        let source = Some(member.policy_source.clone()).filter(|it| !it.is_empty());
        row.policies.extend(if answer.is_some_and(|it| is_from_api(&it.policy)) {
            told
        } else {
            source.or(told)
        });
        let notes = notes_on(one, usual.get(&policy_group(member)).copied());
        row.pods.push(Pod { name: pod.name.clone(), answer: answer.cloned(), notes });
    }
    for Shut { namespace, limit, workload } in shut {
        let rows = namespaces.entry(namespace).or_default();
        let is_its = |row: &Row| workload.is_empty() || owner::is_meant(&row.workload, workload);
        let is_silent = |row: &Row| row.answered == 0 && !row.policies.is_empty();
        let has_spoken = rows.values().any(|row| is_its(row) && (row.answered > 0 || is_silent(row)));
        for row in rows.values_mut().filter(|row| is_its(row) && is_silent(row)) {
            row.latched.insert(limit.clone());
        }
        if !has_spoken {
            rows.entry(workload).or_insert_with(|| empty(namespace, workload)).latched.insert(limit.clone());
        }
    }
    namespaces.into_values().flat_map(BTreeMap::into_values).collect()
}

impl Row {
    /// As in `1 pod has no sidecar: ...`, with the details of the first pod of each kind.
    pub fn notes(&self) -> Vec<String> {
        let mut kinds: Vec<(&Note, usize)> = Vec::new();
        for note in self.pods.iter().flat_map(|pod| &pod.notes) {
            match kinds.iter_mut().find(|(first, _)| first.kind == note.kind) {
                Some((_, count)) => *count += 1,
                None => kinds.push((note, 1)),
            }
        }
        let line = |(note, count): (&Note, usize)| match count {
            1 => format!("1 pod {}", note.text),
            _ => format!("each of {count} pods {}", note.text),
        };
        kinds.into_iter().map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// `policy` is its source and etag, if it answers.
    fn pod(place: &str, source: &str, policy: Option<(&str, &str)>) -> Asked {
        let (namespace, workload) = place.split_once('/').unwrap();
        let sidecar = json!({"name": "kubepawl", "volumeMounts": [{"name": "kubepawl-state"}]});
        let pod = json!({
            "metadata": {"namespace": namespace, "name": workload, "annotations": {"kubepawl/policy-source": source}},
            "spec": {"initContainers": [sidecar]},
            "status": {"initContainerStatuses": [{"name": "kubepawl", "state": {"running": {}}}]},
        });
        let answer = policy.map(|(source, etag)| Answer {
            version: String::new(),
            policy: Provenance {
                source: Some(source.into()),
                etag: etag.into(),
                expire_time: None,
                mode_override: None,
            },
            latched: Vec::new(),
            findings: BTreeSet::new(),
            requests: 1,
            problems: Vec::new(),
        });
        (serde_json::from_value(pod).unwrap(), Some(answer.ok_or(Unreached::OlderRelease.into())))
    }

    #[test]
    fn a_pod_has_drifted_if_it_differs_from_most_of_those_that_share_its_source() {
        let asked = [
            pod("a/usual", "fleet", Some(("file", "1"))),
            pod("b/usual", "fleet", Some(("file", "1"))),
            pod("c/behind", "fleet", Some(("file", "2"))),
            pod("d/applied", "fleet", Some(("api", "2"))),
            pod("d/applied", "fleet", Some(("api", "2"))),
            pod("e/own", "fleet + own", Some(("file", "3"))),
            pod("f/injected", "", Some(("default", "4"))),
        ];
        let told: Vec<_> = rows(&asked, &[])
            .iter()
            .map(|row| format!("{:?}{}", row.policies, row.notes().concat()))
            .collect();
        let drifted = r#"{"fleet"}1 pod has drifted: its etag is 2, and not 1"#;
        assert_eq!(
            told,
            [r#"{"fleet"}"#, r#"{"fleet"}"#, drifted, r#"{"api"}"#, r#"{"fleet + own"}"#, r#"{"default"}"#]
        );
    }

    #[test]
    fn a_lease_speaks_only_for_a_workload_of_which_no_pod_has() {
        let asked = [
            pod("a/old", "fleet", None),
            pod("a/open", "fleet", Some(("file", "1"))),
            pod("b/old", "fleet", None),
        ];
        let shut = [("a", "pod/old"), ("a", "pod/open"), ("a", "deployment/scaled"), ("b", ""), ("c", "")]
            .map(|(namespace, workload)| Shut {
                namespace: namespace.into(),
                limit: "l".into(),
                workload: workload.into(),
            });
        let latched = rows(&asked, &shut).into_iter().filter(|row| !row.latched.is_empty());
        let latched: Vec<_> =
            latched.map(|row| format!("{} {} {}", row.namespace, row.workload, row.pods.len())).collect();
        assert_eq!(latched, ["a deployment/scaled 0", "a pod/old 1", "b pod/old 1", "c  0"]);
    }
}
