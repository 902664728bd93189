//! An entry of a selector's `resources`: a pattern, or a name as kubectl takes it.

use wildmatch::WildMatch;

use crate::k8s::catalog::{Catalog, Meaning, ResourceType};
use crate::k8s::request::Resource;

/// Whether an entry means a request's type. Of several entries, the greatest answer counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    No,
    /// The type has this name, but kubectl would take another that has it too.
    Namesake,
    /// Only discovery can tell.
    Unknown,
    Yes,
}

pub fn is_pattern(entry: &str) -> bool {
    entry.contains(['*', '?'])
}

/// Whether only the cluster can tell all the types that the entry means.
pub fn needs_discovery(entry: &str) -> bool {
    !is_pattern(entry) && in_every_cluster(entry).is_none()
}

/// False only for the name of a built-in type that has no namespaces.
pub fn may_be_namespaced(entry: &str) -> bool {
    in_every_cluster(entry).is_none_or(|known| !known.is_cluster_scoped)
}

/// The built-in type that the entry names, unless it could name another in some cluster.
fn in_every_cluster(entry: &str) -> Option<&'static ResourceType> {
    let Meaning::Types(types) = Catalog::in_every_cluster().meaning(entry) else { return None };
    types.first().copied()
}

/// Refuses what could name no type in any cluster.
pub fn check(entry: &str) -> Result<(), String> {
    if entry.contains(['/', ' ', ',']) {
        return Err(format!("{entry:?} is not a resource such as pods or deployments.apps"));
    }
    let lower = entry.to_lowercase();
    if is_pattern(entry) && lower != entry {
        return Err(format!("{entry:?} would match nothing; did you mean {lower}?"));
    }
    Ok(())
}

/// `discovered` is the cluster's own catalog, if it was looked up.
pub fn fit(entry: &str, target: Resource<'_>, discovered: Option<&Catalog>) -> Fit {
    // Two groups serve the same Events, so a name for either means both.
    let groups = match (target.group, target.resource) {
        ("" | "events.k8s.io", "events") => &["", "events.k8s.io"][..],
        _ => &[target.group],
    };
    groups
        .iter()
        .map(|group| fit_as_served(entry, Resource { group, ..target }, discovered))
        .max()
        .unwrap_or(Fit::No)
}

fn fit_as_served(entry: &str, target: Resource<'_>, discovered: Option<&Catalog>) -> Fit {
    let yes_if = |fits| if fits { Fit::Yes } else { Fit::No };
    let full_name = target.type_name();
    if is_pattern(entry) {
        return yes_if(WildMatch::new(entry).matches(&full_name));
    }
    if entry.eq_ignore_ascii_case(&full_name) {
        return Fit::Yes;
    }
    let built_in = Catalog::built_in();
    let members = match built_in.meaning(entry) {
        // kubectl prefers a built-in type to a CRD of the same name.
        Meaning::Types(types) => match types.first() {
            Some(first) if first.is(target) || in_every_cluster(entry).is_some() => {
                return yes_if(first.is(target));
            }
            _ => Vec::new(),
        },
        Meaning::Category(members) => members,
    };
    if target.group.is_empty() || built_in.has(target) {
        return yes_if(members.iter().any(|member| member.is(target)));
    }
    // Of a group that fails discovery no type is known, and a name that means something else is not one of them.
    let is_known =
        |catalog: &Catalog| matches!(catalog.meaning(entry), Meaning::Types(types) if !types.is_empty());
    if target.resource.is_empty() && discovered.is_some_and(is_known) {
        return Fit::No;
    }
    match discovered.filter(|catalog| catalog.has(target)) {
        Some(catalog) => fit_in(catalog, entry, target),
        None => fit_by_group_alone(entry, target),
    }
}

fn fit_in(catalog: &Catalog, entry: &str, target: Resource<'_>) -> Fit {
    let (is_certain, types) = match catalog.meaning(entry) {
        Meaning::Category(members) => (true, members),
        Meaning::Types(types) => {
            let is_first = types.first().is_some_and(|first| first.is(target));
            let names_group = entry.to_lowercase().ends_with(&format!(".{}", target.group));
            (is_first && (catalog.has_every_group || names_group), types)
        }
    };
    match (types.iter().any(|known| known.is(target)), is_certain) {
        (false, _) => Fit::No,
        (true, false) => Fit::Namesake,
        (true, true) => Fit::Yes,
    }
}

/// Without discovery, an entry that gives another group is still known not to fit.
fn fit_by_group_alone(entry: &str, target: Resource<'_>) -> Fit {
    let entry = entry.to_lowercase();
    let qualifier = entry.split_once('.').map_or("", |(_, qualifier)| qualifier);
    let after_version = qualifier.split_once('.').map_or(qualifier, |(_, group)| group);
    let may_fit = target.group.starts_with(qualifier)
        || target.group.starts_with(after_version)
        || qualifier == target.version;
    if may_fit { Fit::Unknown } else { Fit::No }
}

/// Whether the entry means any type of the catalog.
pub fn fits_any(entry: &str, catalog: &Catalog) -> bool {
    if is_pattern(entry) {
        let pattern = WildMatch::new(entry);
        return catalog.types.iter().any(|known| pattern.matches(&known.full_name()));
    }
    let (Meaning::Types(types) | Meaning::Category(types)) = catalog.meaning(entry);
    !types.is_empty()
}

/// The name that is spelled most like the entry.
pub fn nearest(entry: &str, catalogs: &[&Catalog]) -> String {
    let entry: String = entry.to_lowercase().chars().take(80).collect();
    let types = catalogs.iter().flat_map(|catalog| &catalog.types);
    let names = types.flat_map(|known| known.names().cloned().chain([known.full_name()]));
    let likeness = |name: &String| strsim::jaro_winkler(name, &entry);
    names.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn target(name: &str) -> Resource<'_> {
        let (resource, group) = name.split_once('.').unwrap_or((name, ""));
        Resource { group, version: "v1", resource, name: "a", ..Resource::default() }
    }

    #[test]
    fn built_in_names_need_no_discovery() {
        let deployments = "deployments Deployment DEPLOY deployment deploy.apps deployments.v1.apps \
            Deployment.v1.apps deployments.app deploy.v1.app deployments.v1. all *.apps";
        for entry in deployments.split_whitespace() {
            assert_eq!(fit(entry, target("deployments.apps"), None), Fit::Yes, "{entry}");
            assert_eq!(fit(entry, target("secrets"), None), Fit::No, "{entry}");
        }
        for (entry, name, expected) in [
            ("po.v1.", "pods", Fit::Yes),
            ("ev.events", "events.events.k8s.io", Fit::Yes),
            ("deployments.batch", "deployments.apps", Fit::No),
            ("services", "services.serving.knative.dev", Fit::No),
            ("deploymen?s", "deployments.apps", Fit::No),
            ("wd", "pods", Fit::No),
            ("widgets.a.io", "widgets.a.io", Fit::Yes),
            ("widgets.a.io", "widgets.b.io", Fit::No),
            ("wd", "widgets.a.io", Fit::Unknown),
            ("wd.v2.a", "widgets.a.io", Fit::Unknown),
            ("all", "widgets.a.io", Fit::Unknown),
        ] {
            assert_eq!(fit(entry, target(name), None), expected, "{entry} for {name}");
        }
    }

    #[test]
    fn a_newer_built_in_type_is_known_and_takes_no_name_from_a_crd() {
        for (entry, name) in [
            ("EvictionRequest", "evictionrequests.lifecycle.k8s.io"),
            ("workload", "workloads.scheduling.k8s.io"),
            ("api-extensions", "mutatingadmissionpolicies.admissionregistration.k8s.io"),
        ] {
            assert_eq!(fit(entry, target(name), None), Fit::Yes, "{entry}");
        }
        let kueue = json!({"metadata": {"name": "kueue.x-k8s.io"}, "versions": [{"version": "v1", "resources": [{"resource": "workloads"}]}]});
        let catalog = Catalog::from_aggregated(&serde_json::from_value(json!({"items": [kueue]})).unwrap());
        assert!(needs_discovery("workloads"));
        assert_eq!(fit("workloads", target("workloads.kueue.x-k8s.io"), Some(&catalog)), Fit::Yes);
    }

    #[test]
    fn a_name_that_is_served_is_not_looked_for_in_a_group_that_fails_discovery() {
        let served = json!({"metadata": {"name": "a.io"}, "versions": [{"version": "v1", "resources": [{"resource": "widgets"}]}]});
        let catalog = Catalog::from_aggregated(&serde_json::from_value(json!({"items": [served]})).unwrap());
        let failing = Resource { group: "b.io", version: "v1", ..Resource::default() };
        assert_eq!(
            ["widgets", "gadgets"].map(|entry| fit(entry, failing, Some(&catalog))),
            [Fit::No, Fit::Unknown]
        );
    }

    #[test]
    fn a_name_that_two_groups_share_is_certain_only_for_the_one_that_kubectl_takes() {
        let group = |name: &str| {
            let widgets = json!({"resource": "widgets", "shortNames": ["wd"], "categories": ["all"], "responseKind": {"kind": "Widget"}});
            json!({"metadata": {"name": name}, "versions": [{"version": "stable", "resources": [widgets]}]})
        };
        let discovery = serde_json::from_value(json!({"items": [group("a.io"), group("b.io")]})).unwrap();
        let catalog = Catalog::from_aggregated(&discovery);
        for (entry, expected) in [
            ("Widget", [Fit::Yes, Fit::Namesake]),
            ("wd.b", [Fit::No, Fit::Yes]),
            ("widget.stable.b.io", [Fit::No, Fit::Yes]),
            ("all", [Fit::Yes, Fit::Yes]),
            ("gadget", [Fit::No, Fit::No]),
        ] {
            let fits = ["widgets.a.io", "widgets.b.io"].map(|name| fit(entry, target(name), Some(&catalog)));
            assert_eq!(fits, expected, "{entry}");
        }
    }
}
