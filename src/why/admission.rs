//! Webhooks and policies that refuse what a controller must do, and the objects that configure them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::apis::name_service;
use super::cluster::{Cluster, FullObject};
use super::fix::Kubectl;
use super::refuser::Refuser;
use super::report::{Cause, CauseKind};
use crate::k8s::discovery::DEFINITIONS;

const CONFIGURATIONS: [&str; 2] = [
    "mutatingwebhookconfigurations.admissionregistration.k8s.io",
    "validatingwebhookconfigurations.admissionregistration.k8s.io",
];
const BINDINGS: &str = "validatingadmissionpolicybindings.admissionregistration.k8s.io";
const POLICIES: &str = "validatingadmissionpolicies.admissionregistration.k8s.io";
const DENIAL_ADVICE: &str = "It is best to meet its condition, or to exempt the object";

/// A cause for each refuser that the messages name, or that a failed list points to.
pub async fn causes(cluster: &Cluster<'_>, kubectl: &Kubectl, messages: &[String]) -> Vec<Cause> {
    let mut refusers = BTreeMap::new();
    let mut conversions = BTreeMap::new();
    for message in messages {
        for refuser in Refuser::all_in(message) {
            refusers.entry(refuser).or_insert(message);
        }
    }
    let mut causes = Vec::new();
    for (refuser, message) in refusers {
        match refuser {
            Refuser::FailingWebhook(name) => {
                causes.extend(webhook(cluster, kubectl, &name, CauseKind::FailingWebhook, message).await);
            }
            Refuser::DenyingWebhook(name) => {
                causes.extend(webhook(cluster, kubectl, &name, CauseKind::DenyingWebhook, message).await);
            }
            Refuser::Policy { name, binding } => {
                causes.extend(policy(cluster, kubectl, &name, binding.as_deref(), message).await);
            }
            Refuser::Conversion(kind) => {
                conversions
                    .extend(cluster.kinds.resolve(&kind).map(|kind| (kind.name.clone(), message.clone())));
            }
        }
    }
    for (kind, failure) in cluster.unlisted.take() {
        conversions.entry(kind).or_insert_with(|| format!("its objects cannot be read: {failure}"));
    }
    for (crd, evidence) in conversions {
        causes.extend(conversion(cluster, kubectl, &crd, &evidence).await);
    }
    causes
}

/// A webhook's name is unique only within its configuration, so there may be several.
async fn webhook(
    cluster: &Cluster<'_>,
    kubectl: &Kubectl,
    name: &str,
    kind: CauseKind,
    said: &str,
) -> Vec<Cause> {
    let does = if kind == CauseKind::FailingWebhook { "does not answer" } else { "denies a change" };
    let (mut causes, mut saw_all) = (Vec::new(), true);
    for configurations in CONFIGURATIONS {
        let listed = cluster.list(configurations, "").await;
        saw_all &= listed.is_some();
        for FullObject { item, body } in listed.iter().flat_map(|all| all.values()) {
            let hooks = body["webhooks"].as_array().into_iter().flatten();
            let Some((index, hook)) = hooks.enumerate().find(|(_, hook)| hook["name"] == name) else {
                continue;
            };
            let mut cause = Cause::of(item, kind, &format!("its webhook {name} {does} ({said})"));
            let path = format!("/webhooks/{index}");
            // A JSON patch names a webhook by its index, so a `test` first checks that it has not moved.
            let after_check = |change: Value| json!([{"op": "test", "path": format!("{path}/name"), "value": name}, change]);
            if kind == CauseKind::FailingWebhook {
                name_service(cluster, kubectl, &hook["clientConfig"]["service"], &mut cause).await;
                let ignore = json!({"op": "add", "path": format!("{path}/failurePolicy"), "value": "Ignore"});
                let risk =
                    "while the webhook is down, all that it would check or change goes through as it is";
                cause.fixes.push(kubectl.patch(item, after_check(ignore), risk));
            } else {
                let risk = "the webhook no longer checks or changes anything, in the whole cluster";
                cause.fixes.push(kubectl.describe(item, DENIAL_ADVICE));
                cause.fixes.push(kubectl.patch(
                    item,
                    after_check(json!({"op": "remove", "path": path})),
                    risk,
                ));
            }
            causes.push(cause);
        }
    }
    if causes.len() > 1 {
        causes
            .iter_mut()
            .for_each(|cause| cause.summary += "; another configuration has a webhook of this name");
    }
    // If every configuration was seen and none has the webhook, it was removed after a controller reported it.
    if causes.is_empty() && !saw_all {
        let summary = format!("this webhook {does} ({said}); its configuration could not be seen");
        causes.push(Cause::new(kind, name.into(), "", summary));
    }
    causes
}

async fn policy(
    cluster: &Cluster<'_>,
    kubectl: &Kubectl,
    name: &str,
    binding: Option<&str>,
    said: &str,
) -> Option<Cause> {
    let policy = cluster.item(POLICIES, "", name)?;
    if cluster.get(&policy).await == Some(None) {
        return None;
    }
    let mut cause = Cause::of(&policy, CauseKind::DenyingPolicy, &format!("it denies a change ({said})"));
    cause.fixes.push(kubectl.describe(&policy, DENIAL_ADVICE));
    if let Some(binding) = binding.and_then(|name| cluster.item(BINDINGS, "", name)) {
        let warn = json!([{"op": "add", "path": "/spec/validationActions", "value": ["Warn"]}]);
        cause.fixes.push(kubectl.patch(
            &binding,
            warn,
            "the policy only warns, for all that this binding selects",
        ));
    }
    Some(cause)
}

/// `None` unless there is such a CRD, and it has a conversion webhook.
async fn conversion(cluster: &Cluster<'_>, kubectl: &Kubectl, name: &str, evidence: &str) -> Option<Cause> {
    let crd = cluster.item(DEFINITIONS, "", name)?;
    let whole = cluster.get(&crd).await??;
    let conversion = &whole["spec"]["conversion"];
    if conversion["strategy"] != "Webhook" {
        return None;
    }
    let summary = format!("its conversion webhook seems to be down ({evidence})");
    let mut cause = Cause::of(&crd, CauseKind::FailingConversion, &summary);
    name_service(cluster, kubectl, &conversion["webhook"]["clientConfig"]["service"], &mut cause).await;
    let none = json!([{"op": "replace", "path": "/spec/conversion", "value": {"strategy": "None"}}]);
    let risk =
        "its objects in all namespaces are served unconverted, and a write to one may lose fields for good";
    cause.fixes.push(kubectl.patch(&crd, none, risk));
    Some(cause)
}
