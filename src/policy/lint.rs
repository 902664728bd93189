//! What is valid in a policy, and yet probably not what its author meant.

use wildmatch::WildMatch;

use super::Policy;
use super::rules::resource_name::{fits_any, is_pattern, nearest};
use super::rules::scope::{Scope, Selector};
use crate::k8s::catalog::Catalog;

/// A selector, and where it stands.
struct Placed<'a> {
    /// As in `rules.deleteBudget.limits[0].except[1]`.
    path: String,
    is_exception: bool,
    selector: &'a Selector,
}

/// An entry of `resources`, and the path of its selector.
pub struct Entry<'a> {
    path: String,
    text: &'a str,
}

fn selectors(policy: &Policy) -> Vec<Placed<'_>> {
    let mut placed = Vec::new();
    for (path, scope) in policy.rules.scopes() {
        for (key, list) in [("match", &scope.r#match), ("except", &scope.except)] {
            placed.extend(list.iter().enumerate().map(|(index, selector)| Placed {
                path: format!("rules.{path}.{key}[{index}]"),
                is_exception: key == "except",
                selector,
            }));
        }
    }
    placed
}

fn entries(policy: &Policy) -> impl Iterator<Item = Entry<'_>> {
    selectors(policy).into_iter().flat_map(|Placed { path, selector, .. }| {
        selector.resources.iter().map(move |text| Entry { path: path.clone(), text })
    })
}

/// The warnings that hold in any cluster.
pub fn warnings(policy: &Policy) -> Vec<String> {
    let mut warnings: Vec<_> = selectors(policy).iter().filter_map(emptiness).collect();
    warnings.extend(selectors(policy).iter().flat_map(dead_entries));
    warnings.extend(policy.rules.scopes().flat_map(|(path, scope)| cancelled(&path, scope)));
    let all = entries(policy).filter(|entry| entry.text.eq_ignore_ascii_case("all"));
    warnings.extend(all.map(|Entry { path, .. }| {
        format!(
            "{path}: \"all\" is kubectl's category, which leaves out Secrets, volumes, namespaces and more; \
             for every type, write \"*\""
        )
    }));
    warnings
}

fn emptiness(Placed { path, is_exception, selector }: &Placed<'_>) -> Option<String> {
    let what = match selector.empty_lists.first() {
        Some(list) => format!("its list of {list} is empty"),
        None => selector.is_empty().then(|| "the selector is empty".to_owned())?,
    };
    let effect = if *is_exception { "excepts nothing" } else { "narrows nothing" };
    Some(format!("{path}: {what}, so it {effect}; fill it in or remove it"))
}

/// A line on each selector of `match` that stands under `except` too.
fn cancelled(path: &str, scope: &Scope) -> Vec<String> {
    let places =
        scope.r#match.iter().enumerate().filter(|(_, it)| !it.is_empty() && scope.except.contains(it));
    places
        .map(|(index, _)| {
            format!("rules.{path}.match[{index}]: it is under except too, so it matches nothing")
        })
        .collect()
}

fn dead_entries(Placed { path, selector, .. }: &Placed<'_>) -> Vec<String> {
    selector.dead_entries().iter().map(|why| format!("{path}: {why}")).collect()
}

/// A line on each entry of `contexts` that fits none of the kubeconfig's.
pub fn unfit_contexts(policy: &Policy, known: &[String]) -> Vec<String> {
    let mut lines = Vec::new();
    for Placed { path, selector, .. } in selectors(policy).into_iter().filter(|placed| !placed.is_exception) {
        let fits = |pattern: &String| known.iter().any(|name| WildMatch::new(pattern).matches(name));
        if !selector.contexts.is_empty() && !selector.contexts.iter().any(fits) {
            let some: Vec<_> = known.iter().take(8).collect();
            lines.push(format!(
                "{path}: {:?} fits no context, so it selects nothing; there are {some:?}",
                selector.contexts
            ));
        }
    }
    lines
}

/// The entries that fit none of the types that every cluster has.
pub fn not_built_in(policy: &Policy) -> Vec<Entry<'_>> {
    entries(policy).filter(|entry| !fits_any(entry.text, Catalog::in_every_cluster())).collect()
}

/// Whether the policy has a name that only discovery can explain.
pub fn has_custom_names(policy: &Policy) -> bool {
    not_built_in(policy).iter().any(|entry| !is_pattern(entry.text))
}

impl Entry<'_> {
    /// What is said of it if it fits nothing in the cluster either.
    pub fn unmatched_in(&self, cluster: &Catalog) -> Option<String> {
        let Self { path, text } = self;
        (!fits_any(text, cluster)).then(|| {
            let nearest = nearest(text, &[Catalog::in_every_cluster(), cluster]);
            format!("{path}: {text:?} fits no resource type in the cluster; did you mean {nearest}?")
        })
    }

    /// What is said of it with no cluster to ask. Nothing, if it is a type of some Kubernetes.
    pub fn unchecked(&self) -> Option<String> {
        let Self { path, text } = self;
        if fits_any(text, Catalog::built_in()) {
            return None;
        }
        let nearest = nearest(text, &[Catalog::built_in()]);
        Some(format!(
            "{path}: {text:?} fits no built-in type, and was not checked against a cluster; \
             if it is not a custom resource, did you mean {nearest}?"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_selector_whose_namespaces_can_never_fit_is_warned_of() {
        for (selector, expected) in [
            ("{namespaces: ['prod-*'], resources: [ns, pvc, widgets]}", vec![]),
            ("{resources: [pv]}", vec![]),
            ("{namespaces: ['*'], resources: [pc, pods]}", vec!["\"pc\" is in no namespace"]),
            ("{namespaces: [Prod, 'a,b']}", vec!["\"Prod\" fits no", "\"a,b\" fits no"]),
        ] {
            let text =
                format!("rules: {{deleteBudget: {{limits: [{{name: l, max: 0, match: [{selector}]}}]}}}}");
            let warnings = warnings(&crate::policy::Defaults::Sidecar.read_stored(text.as_bytes()).unwrap());
            assert_eq!(warnings.len(), expected.len(), "{warnings:?}");
            assert!(
                warnings.iter().zip(expected).all(|(warning, part)| warning.contains(part)),
                "{warnings:?}"
            );
        }
    }
}
