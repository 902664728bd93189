//! From rights to the fewest rules that grant them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::json;

use crate::k8s::yaml;

const NAME: &str = "kubepawl-report";

/// One verb on one resource, or with no resource on the URL in `name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Right {
    pub namespace: String,
    pub group: String,
    pub resource: String,
    /// Empty for every object.
    pub name: String,
    pub verb: String,
}

/// RBAC's PolicyRule.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rule {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub api_groups: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resource_names: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty", rename = "nonResourceURLs")]
    pub non_resource_urls: Vec<String>,
    pub verbs: Vec<String>,
}

/// With no namespace, it is the ClusterRole.
#[derive(Clone, Debug, PartialEq)]
pub struct Role {
    pub namespace: String,
    pub rules: Vec<Rule>,
}

/// What the traffic of one context has needed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Needed {
    pub roles: Vec<Role>,
    /// Requests whose rights are missing, because there were too many to keep.
    pub dropped: u64,
}

impl Needed {
    /// A `create` of a Namespace by name tells that the traffic made it.
    pub fn of(rights: Vec<Right>, dropped: u64) -> Self {
        let is_of_namespace =
            |it: &Right| it.group.is_empty() && it.resource.split('/').next() == Some("namespaces");
        let made = rights.iter().filter(|it| is_of_namespace(it) && it.verb == "create");
        let made: BTreeSet<_> = made.map(|it| it.name.clone()).collect();
        // No Role can be put in a namespace before it is made, and it may have another name the next time.
        let widened = rights.into_iter().map(|mut right| {
            if made.contains(&right.namespace) {
                right.namespace.clear();
            }
            if is_of_namespace(&right) && made.contains(&right.name) {
                right.name.clear();
            }
            right
        });
        let rights: BTreeSet<_> = widened.collect();
        let is_implied = |right: &Right| {
            let everywhere = Right { namespace: String::new(), ..right.clone() };
            let all_names = Right { name: String::new(), ..right.clone() };
            [everywhere, all_names].iter().any(|wider| wider != right && rights.contains(wider))
        };
        let mut verbs = BTreeMap::<_, Vec<String>>::new();
        for Right { namespace, group, resource, name, verb } in rights.iter().filter(|it| !is_implied(it)) {
            verbs.entry((namespace, group, resource, name)).or_default().push(verb.clone());
        }
        let mut roles = BTreeMap::<String, Vec<Rule>>::new();
        for ((namespace, group, resource, name), verbs) in verbs {
            let names = Vec::from_iter(Some(name.clone()).filter(|name| !name.is_empty()));
            roles.entry(namespace.clone()).or_default().push(if resource.is_empty() {
                Rule { non_resource_urls: names, verbs, ..Rule::default() }
            } else {
                let (api_groups, resources) = (vec![group.clone()], vec![resource.clone()]);
                Rule { api_groups, resources, resource_names: names, verbs, ..Rule::default() }
            });
        }
        Self {
            roles: roles.into_iter().map(|(namespace, rules)| Role { namespace, rules }).collect(),
            dropped,
        }
    }

    /// Documents for `kubectl apply`.
    pub fn to_yaml(&self) -> String {
        let document = |Role { namespace, rules }: &Role| {
            let (kind, metadata) = match namespace.as_str() {
                "" => ("ClusterRole", json!({"name": NAME})),
                namespace => ("Role", json!({"name": NAME, "namespace": namespace})),
            };
            let version = "rbac.authorization.k8s.io/v1";
            yaml::to_string(
                &json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules}),
            )
        };
        self.roles.iter().map(document).collect::<Vec<_>>().join("---\n")
    }

    /// What its reader should know before applying it.
    pub fn notes(&self) -> Vec<String> {
        let has = |verb: &str| {
            self.roles.iter().flat_map(|it| &it.rules).any(|it| it.verbs.iter().any(|it| it == verb))
        };
        let escalates = "the traffic wrote roles or bindings, so this has `escalate` or `bind`, with which its holder \
                         can gain other rights; it is safer to grant what those roles grant instead";
        let notes = [
            self.roles.is_empty().then(|| "no request has needed a right that not every user has".into()),
            (has("escalate") || has("bind")).then(|| escalates.into()),
            (self.dropped > 0).then(|| {
                format!(
                    "this is not complete: to stay within memory, the rights of {} requests were dropped",
                    self.dropped
                )
            }),
        ];
        notes.into_iter().flatten().collect()
    }
}
