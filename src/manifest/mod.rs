//! Adding the sidecar to manifests, and taking it out.

mod fields;
pub mod layout;
mod options;
mod pod;
mod resources;
mod sidecar;
mod volumes;

use anyhow::{Context, ensure};
use serde_json::Value;

pub use self::options::Options;
pub use self::resources::Resources;
use crate::k8s::yaml;

/// What is learned across the documents of one input.
#[derive(Default)]
struct Pass {
    /// The namespace and name of each ServiceAccount that turns its token off.
    tokenless_accounts: Vec<(Value, Value)>,
    /// The names of the containers that now go through a sidecar.
    wired: Vec<String>,
    workloads: usize,
    notes: Vec<String>,
}

/// Edits a whole Pod as an admission webhook sees it, and returns notes. By then the cluster has mounted its token,
/// so a container without one is left as it is. A second call changes nothing, and nor does one that fails.
pub fn inject_pod(pod: &mut Value, options: &Options) -> anyhow::Result<Vec<String>> {
    Ok(pod::edit(pod, false, options)?.notes)
}

/// Returns the manifests in the format that they came in, and notes for the user. It edits all or none.
pub fn edit(input: &[u8], options: &Options) -> anyhow::Result<(String, Vec<String>)> {
    let text = yaml::decode(input)?;
    let json = serde_json::Deserializer::from_str(&text).into_iter().collect::<Result<Vec<Value>, _>>().ok();
    let json = json.filter(|_| text.trim_start().starts_with('{'));
    let sources = if json.is_some() { Vec::new() } else { split(&text)? };
    let mut documents =
        json.clone().unwrap_or_else(|| sources.iter().map(|(_, document)| document.clone()).collect());

    let mut pass = Pass::default();
    each_object(&mut documents, &mut |object| {
        if object["kind"] == "ServiceAccount" && object["automountServiceAccountToken"] == false {
            pass.tokenless_accounts
                .push((object["metadata"]["namespace"].clone(), object["metadata"]["name"].clone()));
        }
        Ok(())
    })?;
    each_object(&mut documents, &mut |object| pass.edit(object, options))?;
    let missing = options.containers.iter().find(|name| !options.remove && !pass.wired.contains(name));
    ensure!(missing.is_none(), "no workload has a container named {:?}", missing.map_or("", String::as_str));
    if pass.workloads == 0 {
        pass.notes.push("found no Pod or workload; nothing has changed".into());
    }

    let output = match json {
        Some(_) => documents.iter().map(|document| format!("{document:#}\n")).collect(),
        None => sources
            .iter()
            .zip(&documents)
            .map(|((source, old), new)| if old == new { source.to_string() } else { rewritten(source, new) })
            .collect(),
    };
    Ok((output, pass.notes))
}

/// Each YAML document's own text, from its `---`, and its content.
fn split(text: &str) -> Result<Vec<(&str, Value)>, yaml::Error> {
    let is_marker = |at: &usize| {
        text[..*at].ends_with(['\n', '\r']) && text[at + 3..].chars().next().is_none_or(char::is_whitespace)
    };
    let cuts: Vec<_> = [0]
        .into_iter()
        .chain(text.match_indices("---").map(|(at, _)| at).filter(is_marker))
        .chain([text.len()])
        .collect();
    let read = |cut: &[usize]| {
        let source = &text[cut[0]..cut[1]];
        let located = |error: yaml::Error| yaml::Error {
            line: error.line + text[..cut[0]].matches('\n').count(),
            ..error
        };
        Ok((source, yaml::parse_one(source).map_err(located)?.map_or(Value::Null, |node| node.to_json())))
    };
    cuts.windows(2).map(read).collect()
}

/// Keeps the marker and the comments above a document, such as helm's `# Source`.
fn rewritten(source: &str, document: &Value) -> String {
    let marker = if source.starts_with("---") { "---\n" } else { "" };
    let above = source.lines().skip(usize::from(!marker.is_empty())).take_while(|line| line.starts_with('#'));
    format!(
        "{marker}{}{}",
        above.map(|line| format!("{line}\n")).collect::<String>(),
        yaml::to_string(document)
    )
}

fn each_object(
    objects: &mut [Value],
    visit: &mut impl FnMut(&mut Value) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    for object in objects {
        let is_list = object["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
        match object.get_mut("items").and_then(Value::as_array_mut).filter(|_| is_list) {
            Some(items) => each_object(items, visit)?,
            None => visit(object)?,
        }
    }
    Ok(())
}

impl Pass {
    fn edit(&mut self, object: &mut Value, options: &Options) -> anyhow::Result<()> {
        let kind = object["kind"].as_str().unwrap_or("");
        let group = object["apiVersion"]
            .as_str()
            .map(|version| version.rsplit_once('/').map_or("", |(group, _)| group));
        let pointer = match (group, kind) {
            (Some(""), "Pod") => "",
            (Some(""), "ReplicationController")
            | (Some("apps"), "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet")
            | (Some("batch"), "Job") => "/spec/template",
            (Some("batch"), "CronJob") => "/spec/jobTemplate/spec/template",
            _ => return Ok(()),
        };
        let label = format!("{kind} {}", object["metadata"]["name"].as_str().unwrap_or("without a name"));
        let namespace = object["metadata"]["namespace"].clone();
        let template = object.pointer_mut(pointer).with_context(|| format!("{label} has no pod spec"))?;
        let spec = &template["spec"];
        self.workloads += 1;
        let account = (namespace, spec["serviceAccountName"].as_str().unwrap_or("default").into());
        let has_token = spec["automountServiceAccountToken"]
            .as_bool()
            .unwrap_or(!self.tokenless_accounts.contains(&account));
        let edited = pod::edit(template, has_token, options).with_context(|| label.clone())?;
        self.wired.extend(edited.wired);
        self.notes.extend(edited.notes.iter().map(|note| format!("{label}: {note}")));
        Ok(())
    }
}

#[cfg(test)]
mod tests;
