//! From rights to the fewest rules that grant them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::json;

use super::request::cut;
use crate::k8s::request::Resource;
use crate::k8s::yaml;

const NAME: &str = "kubepawl-report";

/// One verb on one resource, or with no resource on the URL in `name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Right {
    pub namespace: String,
    pub group: String,
    pub resource: String,
    /// Empty for every object.
    pub name: String,
    pub verb: String,
}

/// A right that a request needs, for itself or for one of the proxy's lookups.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lookup {
    pub right: Right,
    /// The lookup is made only for a caller who has all of these.
    pub given: Vec<Right>,
}

impl From<Right> for Lookup {
    fn from(right: Right) -> Self {
        Self { right, given: Vec::new() }
    }
}

/// Names differ from one run to the next, so rights are for all of a type. But a right on every Namespace is too much.
pub fn unnamed(target: Resource<'_>) -> Resource<'_> {
    if target.is("", "namespaces") { target } else { Resource { name: "", ..target } }
}

impl Right {
    pub fn of(verb: &str, target: Resource<'_>) -> Self {
        Self::named(verb, unnamed(target))
    }

    pub(super) fn named(verb: &str, target: Resource<'_>) -> Self {
        let Resource { group, resource, subresource, namespace, name, .. } = target;
        let resource =
            if subresource.is_empty() { resource.into() } else { format!("{resource}/{subresource}") };
        let [verb, group, resource, namespace, name] = [verb, group, &resource, namespace, name].map(cut);
        Self { namespace, group, resource, name, verb }
    }

    /// In a rule, a `*` that a client has put in its URL would stand for everything.
    fn has_wildcard(&self) -> bool {
        let url = if self.resource.is_empty() { &self.name } else { "" };
        [&self.verb, &self.group, &self.resource, url].iter().any(|text| text.contains('*'))
    }

    fn is_of_namespace(&self) -> bool {
        self.group.is_empty() && self.resource.split('/').next() == Some("namespaces")
    }

    /// Whether one of the others has it too, in every namespace or for every name.
    fn is_implied_by(&self, others: &BTreeSet<Self>) -> bool {
        let everywhere = Self { namespace: String::new(), ..self.clone() };
        let all_names = Self { name: String::new(), ..self.clone() };
        [everywhere, all_names].iter().any(|wider| wider != self && others.contains(wider))
    }
}

/// A `create` of a Namespace by name tells that the traffic made it.
fn to_grant(needs: &[Lookup]) -> BTreeSet<Right> {
    let made = needs.iter().map(|it| &it.right).filter(|it| it.is_of_namespace() && it.verb == "create");
    let made: BTreeSet<_> = made.map(|it| &it.name).collect();
    // No Role can be put in a namespace before it is made, and it may have another name the next time.
    let widened = |right: &Right| Right {
        namespace: if made.contains(&right.namespace) { String::new() } else { right.namespace.clone() },
        name: if right.is_of_namespace() && made.contains(&right.name) {
            String::new()
        } else {
            right.name.clone()
        },
        ..right.clone()
    };
    let mut granted = BTreeSet::new();
    // A lookup's right can open the way to another lookup.
    loop {
        let has = |right: &Right| granted.contains(right) || right.is_implied_by(&granted);
        let due =
            needs.iter().filter(|it| !it.right.has_wildcard() && it.given.iter().all(|it| has(&widened(it))));
        let due: BTreeSet<_> = due.map(|it| widened(&it.right)).collect();
        if due.len() == granted.len() {
            return granted;
        }
        granted = due;
    }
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
    pub fn of(needs: Vec<Lookup>, dropped: u64) -> Self {
        let rights = to_grant(&needs);
        let mut verbs = BTreeMap::<_, Vec<String>>::new();
        for Right { namespace, group, resource, name, verb } in
            rights.iter().filter(|it| !it.is_implied_by(&rights))
        {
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
        let rules = || self.roles.iter().flat_map(|it| &it.rules);
        let has = |verb: &str| rules().any(|it| it.verbs.iter().any(|it| it == verb));
        let has_tunnel = rules().any(|it| {
            let is_tunnel = |resource: &String| {
                ["pods/exec", "pods/attach", "pods/portforward"].contains(&resource.as_str())
            };
            it.resources.iter().any(is_tunnel) && it.verbs == ["get"]
        });
        let escalates = "the traffic wrote roles or bindings, so this has `escalate` or `bind`, with which its holder \
                         can gain other rights; it is safer to grant what those roles grant instead";
        let notes = [
            self.roles.is_empty().then(|| "no request has needed a right that not every user has".into()),
            (has("escalate") || has("bind")).then(|| escalates.into()),
            has_tunnel.then(|| {
                "from Kubernetes 1.35, exec, attach and port-forward need `create` as well as `get`".into()
            }),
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
