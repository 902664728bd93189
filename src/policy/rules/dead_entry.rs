//! Entries of a selector that can never match, so that a guard made of them would guard nothing.
//!
//! Each function gives the cause and the fix.

use super::resource_name::{is_pattern, may_be_namespaced};
use crate::k8s::catalog::{Catalog, Meaning, ResourceType};
use crate::k8s::labels;

const RBAC: &str = "rbac.authorization.k8s.io";
const ONE_EACH: &str = "give each as an item of its own, as in [a, b]";
const WILDCARDS: &str = "only * and ? are patterns";

pub fn context(entry: &str) -> Option<String> {
    let cause = entry.contains([',', '|']).then_some("reads as several contexts")?;
    Some(format!("{entry:?} {cause}; {ONE_EACH}, or write ? for a comma or a bar that is in the name"))
}

pub fn namespace(entry: &str) -> Option<String> {
    let is_too_long = entry.chars().filter(|c| *c != '*').count() > 63;
    let fix = match entry.chars().find(|c| !is_lower_or(*c, "-*?")) {
        Some(c) => fix_for(c, entry),
        None if is_too_long => "a namespace's name has at most 63 characters".into(),
        None if entry.starts_with('-') || entry.ends_with('-') => "add a * before or after the '-'".into(),
        None => return None,
    };
    Some(format!("{entry:?} fits no namespace; {fix}"))
}

pub fn resource(entry: &str, has_namespaces: bool) -> Option<String> {
    if let Some(c) = entry.chars().find(|c| !is_lower_or(c.to_ascii_lowercase(), "-.*?")) {
        return Some(format!("{entry:?} fits no resource type; {}", fix_for(c, entry)));
    }
    // For a Namespace, `namespaces` matches its own name.
    let is_namespace = built_in(entry).is_some_and(|known| known.plural == "namespaces");
    (has_namespaces && !may_be_namespaced(entry) && !is_namespace).then(|| {
        format!(
            "{entry:?} is in no namespace, so it never fits beside namespaces; give it a selector of its own"
        )
    })
}

/// What a name may hold depends on its type. A Role's may hold all but `/` and `%`.
pub fn name(entry: &str, resources: &[String]) -> Option<String> {
    if let Some((kind, name)) = entry.split_once('/') {
        return Some(format!(
            "{entry:?} fits no name, since none has a '/'; put {name:?} here, and {kind:?} under resources or namespaces"
        ));
    }
    if entry.contains('%') || [".", ".."].contains(&entry) {
        return Some(format!("{entry:?} fits no name, since none has a '%' or is only dots; {WILDCARDS}"));
    }
    let is_rbac =
        |entry: &String| entry.ends_with(RBAC) || built_in(entry).is_some_and(|it| it.group == RBAC);
    if resources.iter().any(is_rbac) {
        return None;
    }
    let is_strict = !resources.is_empty() && resources.iter().all(|entry| has_dns_names(entry));
    let is_unfit = |c: &char| {
        if is_strict {
            !is_lower_or(*c, "-.*?")
        } else {
            c.is_whitespace() || ",;|^$[]{}()\\\"'!".contains(*c)
        }
    };
    let fix = fix_for(entry.chars().find(is_unfit)?, entry);
    let or_rbac = if is_strict {
        ""
    } else {
        ". For a role or a binding that is named so, give its type under resources"
    };
    Some(format!("{entry:?} fits no name; {fix}{or_rbac}"))
}

pub fn label_selector(entry: &str) -> Option<String> {
    let key = labels::contradicted_key(entry)?;
    Some(format!(
        "{entry:?} fits no object, since a comma means \"and\"; for \"or\", write {key} in (a, b), or two items"
    ))
}

fn fix_for(unfit: char, entry: &str) -> String {
    match unfit {
        c if c.is_whitespace() || ",;|".contains(c) => ONE_EACH.into(),
        c if c.is_ascii_uppercase() => format!("did you mean {}?", entry.to_lowercase()),
        c => format!("none has a {c:?}, and {WILDCARDS}"),
    }
}

fn is_lower_or(c: char, others: &str) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit() || others.contains(c)
}

fn built_in(entry: &str) -> Option<&'static ResourceType> {
    match Catalog::in_every_cluster().meaning(entry) {
        Meaning::Types(types) if !is_pattern(entry) => types.first().copied(),
        _ => None,
    }
}

/// Only where it is certain. Events, IP addresses and the types of aggregated servers have other names too.
fn has_dns_names(entry: &str) -> bool {
    built_in(entry).is_some_and(|it| ["", "apps", "batch"].contains(&&*it.group) && it.plural != "events")
}

#[cfg(test)]
mod tests {
    use crate::policy::{Defaults, read::from_bytes};

    fn guarding(selector: &str) -> String {
        format!("rules:\n  protect: {{guards: [{{name: g, match: [{{{selector}}}]}}]}}")
    }

    #[test]
    fn an_entry_that_can_never_match_is_refused_with_its_line_and_its_fix() {
        for (selector, fix) in [
            ("names: ['a, b']", "an item of its own"),
            ("names: ['a b'], resources: ['*']", "an item of its own"),
            ("names: ['a,b'], resources: [widgets]", "an item of its own"),
            ("names: [cm/x]", r#"put "x" here, and "cm" under resources"#),
            ("names: [a/b], resources: [roles]", "none has a '/'"),
            ("names: ['db-%']", "only * and ? are patterns"),
            ("names: ['^db-[0-9]$']", "only * and ? are patterns"),
            ("names: [Orders], resources: [pvc, sts]", "did you mean orders?"),
            ("names: [my_db], resources: [cm]", "none has a '_'"),
            ("namespaces: [Prod]", "did you mean prod?"),
            ("namespaces: ['a b']", "an item of its own"),
            ("namespaces: ['prod-.*']", "none has a '.'"),
            ("namespaces: [prod-]", "add a *"),
            (&format!("namespaces: [{}]", "a".repeat(64)), "at most 63"),
            ("namespaces: ['*'], resources: [pv, pvc]", "a selector of its own"),
            ("resources: ['pods|secrets']", "an item of its own"),
            ("contexts: ['prod, staging']", "an item of its own"),
            ("labels: ['tier=db,tier=cache']", "tier in (a, b)"),
            ("labels: ['keep,!keep']", "a comma means"),
        ] {
            let error = from_bytes(guarding(selector).as_bytes()).unwrap_err().to_string();
            assert!(
                error.starts_with("line 2: rules.protect.guards[0].match[0].") && error.contains(fix),
                "{error}"
            );
            let kept = Defaults::Sidecar.read_stored(guarding(selector).as_bytes()).unwrap();
            assert!(!kept.rules.protect.settings.guards[0].scope.r#match[0].is_empty(), "{selector}");
        }
    }

    #[test]
    fn every_name_that_an_object_can_have_is_taken() {
        for selector in [
            "names: ['system:controller:*', MyRole, 'me@example.com', rôle]",
            "names: ['Admins, all [EU]'], resources: [pods, ClusterRoleBinding]",
            "names: ['a b'], resources: ['*.rbac.authorization.k8s.io']",
            "names: ['2001:db8::1'], resources: [ipaddresses]",
            "names: ['db-?.x*'], resources: [pods]",
            "namespaces: ['prod-*', '*-db'], resources: [ns, pvc, widgets, Deployment]",
            "contexts: ['My Cluster', 'a/b:6443/c@d']",
            "labels: ['a=1,a!=2,a,b in (1, 2),b=2,!c,c!=1']",
        ] {
            assert!(from_bytes(guarding(selector).as_bytes()).is_ok(), "{selector}");
        }
    }
}
