//! Which requests a rule applies to.

use schemars::JsonSchema;
use serde::Serialize;
use wildmatch::WildMatch;

use super::section::Section;
use crate::k8s::request::Resource;

/// What selectors are held against.
#[derive(Clone, Copy, Debug, Default)]
pub struct Subject<'a> {
    pub target: Resource<'a>,
    pub user_agent: &'a str,
}

/// Selects a request if each list that it sets has a pattern that fits. `*` is any text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Selector {
    /// The object's namespace, or a Namespace's own name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// Plural names, with the group if there is one: `pods`, `deployments.apps`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<String>,
    /// The object's name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<String>,
    /// The caller's User-Agent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub user_agents: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[serde(default)]
pub struct Scope {
    /// Apply only to requests that one of these selects. Empty is all requests.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub r#match: Vec<Selector>,
    /// Leave out requests that one of these selects.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub except: Vec<Selector>,
}

impl Scope {
    pub fn read(section: &mut Section<'_>) -> Self {
        let mut selectors = |key| {
            let mut all = Vec::new();
            section.sections(key, |section| all.push(Selector::read(section)));
            all
        };
        Self { r#match: selectors("match"), except: selectors("except") }
    }

    /// A request with no name may touch any name, so `names` can take it in but cannot let it off.
    pub fn contains(&self, subject: Subject<'_>) -> bool {
        (self.r#match.is_empty() || self.r#match.iter().any(|selector| selector.selects(subject, true)))
            && !self.except.iter().any(|selector| selector.selects(subject, false))
    }
}

impl Selector {
    fn read(section: &mut Section<'_>) -> Self {
        Self {
            namespaces: section.patterns("namespaces", |_| Ok(())),
            resources: section.patterns("resources", resource),
            names: section.patterns("names", |_| Ok(())),
            user_agents: section.patterns("userAgents", |_| Ok(())),
        }
    }

    fn selects(&self, Subject { target, user_agent }: Subject<'_>, if_unnamed: bool) -> bool {
        let namespace = if target.is("", "namespaces") { target.name } else { target.namespace };
        let resource = Resource { name: "", ..target }.to_string();
        let named = if target.name.is_empty() {
            if_unnamed || self.names.is_empty()
        } else {
            fits(&self.names, target.name)
        };
        named
            && (self.namespaces.is_empty() || !namespace.is_empty() && fits(&self.namespaces, namespace))
            && fits(&self.resources, &resource)
            && fits(&self.user_agents, user_agent)
    }
}

fn fits(patterns: &[String], text: &str) -> bool {
    patterns.is_empty() || patterns.iter().any(|pattern| WildMatch::new(pattern).matches(text))
}

/// A name that matches nothing would leave a guard silently open.
fn resource(text: &str) -> Result<(), String> {
    const COMMON: &str = "pods services secrets configmaps namespaces nodes persistentvolumes persistentvolumeclaims \
        serviceaccounts deployments.apps statefulsets.apps daemonsets.apps replicasets.apps jobs.batch cronjobs.batch \
        ingresses.networking.k8s.io leases.coordination.k8s.io customresourcedefinitions.apiextensions.k8s.io";
    let lower = text.to_lowercase();
    let (name, group) = lower.split_once('.').unwrap_or((&lower, ""));
    let meant = COMMON.split_whitespace().find(|known| {
        let (plural, known_group) = known.split_once('.').unwrap_or((known, ""));
        (group.is_empty() || group == known_group)
            && matches!(plural.strip_prefix(name), Some("" | "s" | "es"))
    });
    match meant.unwrap_or(&lower) {
        _ if text.contains(['/', ' ', ',']) => {
            Err(format!("{text:?} is not a resource such as pods or deployments.apps"))
        }
        meant if meant != text => Err(format!("{text:?} would match nothing; did you mean {meant}?")),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::request::tests::info;

    fn contains(scope: &Scope, path: &str) -> bool {
        scope.contains(Subject {
            target: info(&format!("DELETE {path}")).resource().unwrap(),
            user_agent: "kubectl/v1.34",
        })
    }

    #[test]
    fn every_list_of_a_selector_must_fit() {
        let selector = Selector {
            namespaces: vec!["prod-*".into()],
            resources: vec!["*.apps".into(), "namespaces".into()],
            user_agents: vec!["kubectl/*".into()],
            ..Selector::default()
        };
        let scope = Scope { r#match: vec![selector], except: vec![] };
        assert!(contains(&scope, "/apis/apps/v1/namespaces/prod-1/deployments/a"));
        assert!(contains(&scope, "/api/v1/namespaces/prod-1"));
        assert!(!contains(&scope, "/apis/apps/v1/namespaces/dev/deployments/a"));
        assert!(!contains(&scope, "/api/v1/namespaces/prod-1/pods/a"));
    }

    #[test]
    fn a_collection_does_not_slip_past_a_rule_by_having_no_name() {
        let db = || vec![Selector { names: vec!["db".into()], ..Selector::default() }];
        assert!(contains(&Scope { r#match: db(), except: vec![] }, "/api/v1/namespaces/n/pods"));
        assert!(contains(&Scope { r#match: vec![], except: db() }, "/api/v1/namespaces/n/pods"));
        assert!(!contains(&Scope { r#match: vec![], except: db() }, "/api/v1/namespaces/n/pods/db"));
    }
}
