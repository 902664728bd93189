//! Which requests a rule applies to.

use schemars::JsonSchema;
use serde::Serialize;
use wildmatch::WildMatch;

use super::resource_name::{self, Fit};
use super::section::Section;
use super::{context_name, dead_entry};
use crate::k8s::catalog::Catalog;
use crate::k8s::labels::{self, Labels};
use crate::k8s::request::Resource;

/// Says what is wrong with an entry of a list.
type Check = fn(&str) -> Result<(), String>;

/// What selectors are matched against.
#[derive(Clone, Copy, Debug, Default)]
pub struct Subject<'a> {
    pub target: Resource<'a>,
    pub user_agent: &'a str,
    /// The request's context. Callers that bring their own credentials may be on any context of their cluster.
    pub contexts: &'a [String],
    /// The cluster's resource types, if they were looked up.
    pub types: Option<&'a Catalog>,
    /// The object's labels, if they are known.
    pub labels: Option<&'a Labels>,
    /// Whether it stands for objects in any namespace.
    pub spans_namespaces: bool,
}

impl<'a> Subject<'a> {
    /// The same caller, and another object.
    pub fn about(self, target: Resource<'a>, labels: Option<&'a Labels>) -> Self {
        Self { target, labels, spans_namespaces: false, ..self }
    }

    /// The same caller, and whatever `target` could stand for: without a namespace, objects in any.
    pub fn about_any(self, target: Resource<'a>) -> Self {
        let mut known =
            [Catalog::built_in()].into_iter().chain(self.types).flat_map(|catalog| &catalog.types);
        let mut is_cluster_scoped = || known.any(|known| known.is_cluster_scoped && known.is(target));
        let is_type = target.name.is_empty() && !(target.resource.is_empty() && target.group.is_empty());
        let spans_namespaces = target.namespace.is_empty() && is_type && !is_cluster_scoped();
        Self { target, labels: None, spans_namespaces, ..self }
    }
}

/// Selects a request if each list that it sets has a pattern that fits. `*` is any text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Selector {
    /// The name of the kubeconfig's context.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub contexts: Vec<String>,
    /// The object's namespace, or a Namespace's own name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// Types as kubectl takes them, such as `pvc` or `Deployment`, or patterns such as `*.apps`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<String>,
    /// The object's name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<String>,
    /// In a guard only: the object's labels, each entry as for `kubectl -l`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
    /// In a guard only: the object's annotations, written in the same way.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub annotations: Vec<String>,
    /// The caller's User-Agent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub user_agents: Vec<String>,
    /// The keys that were written with nothing in them.
    #[serde(skip)]
    pub empty_lists: Vec<&'static str>,
}

/// The requests that a rule or a limit applies to.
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

/// What a selector answers when the request does not tell. A `match` selects and an `except` does not, so in doubt the
/// rule applies.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Doubt {
    Selects,
    DoesNotSelect,
}

impl Scope {
    pub fn read(section: &mut Section<'_>) -> Self {
        Self::read_with(section, |_| Err("only a guard's selectors take labels and annotations".into()))
    }

    pub fn read_with_labels(section: &mut Section<'_>) -> Self {
        Self::read_with(section, labels::check)
    }

    fn read_with(section: &mut Section<'_>, check_labels: Check) -> Self {
        let mut scope = Self::default();
        section.sections("match", |section| scope.r#match.push(Selector::read(section, check_labels)));
        section.sections("except", |section| {
            scope.except.push(Selector::read(section, check_labels).as_exception())
        });
        scope
    }

    /// A request with no name may touch any name, so `names` selects it in a `match` but never in an `except`. The same
    /// goes for `resources`, if the names of the request's type are unknown.
    pub fn contains(&self, subject: Subject<'_>) -> bool {
        let is_matched = |selector: &Selector| selector.selects(subject, Doubt::Selects);
        (self.r#match.is_empty() || self.r#match.iter().any(is_matched)) && !self.excepts(subject)
    }

    pub fn excepts(&self, subject: Subject<'_>) -> bool {
        self.except
            .iter()
            .any(|selector| !selector.is_empty() && selector.selects(subject, Doubt::DoesNotSelect))
    }

    /// Whether some object in a namespace, of whatever type, might be in it. An empty one is the whole cluster.
    pub fn may_reach(&self, caller: Subject<'_>, namespace: &str) -> bool {
        let may_select = |selector: &Selector| {
            let has_namespaced = selector.resources.is_empty()
                || selector.resources.iter().any(|entry| resource_name::may_be_namespaced(entry));
            selector.fits_caller(caller, Doubt::Selects)
                && (namespace.is_empty() || has_namespaced && fits(&selector.namespaces, namespace))
        };
        let excepts_all = |selector: &Selector| {
            let has_namespace = selector.namespaces.is_empty()
                || !namespace.is_empty() && fits(&selector.namespaces, namespace);
            let is_of_any_object = selector.resources.is_empty() && !selector.tells_objects_apart();
            !selector.is_empty()
                && is_of_any_object
                && has_namespace
                && selector.fits_caller(caller, Doubt::DoesNotSelect)
        };
        (self.r#match.is_empty() || self.r#match.iter().any(may_select))
            && !self.except.iter().any(excepts_all)
    }

    /// Whether a selector that has `resources` takes the subject in.
    pub fn names_type_of(&self, subject: Subject<'_>) -> bool {
        self.r#match
            .iter()
            .any(|selector| !selector.resources.is_empty() && selector.selects(subject, Doubt::Selects))
    }

    /// Whether a selector that has `names` or `labels` takes the subject in.
    pub fn singles_out(&self, subject: Subject<'_>) -> bool {
        self.r#match
            .iter()
            .any(|selector| selector.tells_objects_apart() && selector.selects(subject, Doubt::Selects))
    }

    /// Whether it takes their names or labels to tell which of a collection's objects are in it.
    pub fn tells_objects_apart(&self, collection: Subject<'_>) -> bool {
        let selecting = |selector: &&Selector| selector.selects(collection, Doubt::Selects);
        !self.r#match.is_empty() && self.r#match.iter().filter(selecting).all(Selector::tells_objects_apart)
            || self.except.iter().filter(selecting).any(Selector::tells_objects_apart)
    }

    /// The entries of `resources` that need discovery to tell whether the request is really in the scope.
    pub fn undecided(&self, subject: Subject<'_>) -> Vec<&str> {
        if !self.contains(subject) {
            return Vec::new();
        }
        let selecting = |selector: &&Selector| selector.selects(subject, Doubt::Selects);
        let is_open = |selector: &&Selector| selector.resource_fit(subject) == Fit::Unknown;
        let mut open: Vec<_> = self.r#match.iter().filter(selecting).collect();
        if !open.iter().all(is_open) {
            open.clear();
        }
        open.extend(self.except.iter().filter(selecting).filter(is_open));
        let entries = open.into_iter().flat_map(|selector| &selector.resources).map(String::as_str);
        entries
            .filter(|entry| resource_name::fit(entry, subject.target, subject.types) == Fit::Unknown)
            .collect()
    }
}

impl Selector {
    fn read(section: &mut Section<'_>, check_labels: Check) -> Self {
        let mut empty_lists = Vec::new();
        let mut list = |key, check: Check| {
            let patterns = section.patterns(key, check);
            if patterns.is_empty() && section.has(key) {
                empty_lists.push(key);
            }
            patterns
        };
        let selector = Self {
            contexts: list("contexts", |_| Ok(())),
            namespaces: list("namespaces", |_| Ok(())),
            resources: list("resources", resource_name::check),
            names: list("names", |_| Ok(())),
            labels: list("labels", check_labels),
            annotations: list("annotations", check_labels),
            user_agents: list("userAgents", |_| Ok(())),
            empty_lists,
        };
        for (key, entries) in selector.lists() {
            section.refuse_dead_entries(key, entries, |entry| selector.why_dead(key, entry));
        }
        selector
    }

    fn lists(&self) -> [(&'static str, &[String]); 7] {
        [
            ("contexts", &self.contexts),
            ("namespaces", &self.namespaces),
            ("resources", &self.resources),
            ("names", &self.names),
            ("labels", &self.labels),
            ("annotations", &self.annotations),
            ("userAgents", &self.user_agents),
        ]
    }

    fn why_dead(&self, key: &str, entry: &str) -> Option<String> {
        match key {
            "contexts" => dead_entry::context(entry),
            "namespaces" => dead_entry::namespace(entry),
            "resources" => dead_entry::resource(entry, !self.namespaces.is_empty()),
            "names" => dead_entry::name(entry, &self.resources),
            "labels" | "annotations" => dead_entry::label_selector(entry),
            _ => None,
        }
    }

    /// A line on each entry that can never match. Only a policy that was stored with them still has any.
    pub fn dead_entries(&self) -> Vec<String> {
        let entries = self.lists().into_iter().flat_map(|(key, list)| list.iter().map(move |it| (key, it)));
        entries.filter_map(|(key, entry)| self.why_dead(key, entry)).collect()
    }

    /// An exception with an empty list excepts nothing. Protobuf cannot tell an empty list from none, so the
    /// other lists go too, or they would come back from the admin API as a wider exception.
    fn as_exception(&self) -> Self {
        if self.empty_lists.is_empty() {
            return self.clone();
        }
        Self { empty_lists: self.empty_lists.clone(), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.lists().iter().all(|(_, list)| list.is_empty())
    }

    pub fn goes_by_labels(&self) -> bool {
        !self.labels.is_empty() || !self.annotations.is_empty()
    }

    /// Whether it goes by this label or annotation.
    pub fn heeds(&self, key: &str) -> bool {
        self.labels.iter().any(|it| labels::asks_about(it, key))
            || self.annotations.iter().any(|it| labels::asks_about_annotation(it, key))
    }

    fn tells_objects_apart(&self) -> bool {
        !self.names.is_empty() || self.goes_by_labels()
    }

    fn selects(&self, subject: Subject<'_>, doubt: Doubt) -> bool {
        let target = subject.target;
        let namespace = if target.is("", "namespaces") { target.name } else { target.namespace };
        let if_unknown = doubt == Doubt::Selects;
        let has_name = || if target.name.is_empty() { if_unknown } else { fits(&self.names, target.name) };
        let has_namespace = || {
            if subject.spans_namespaces {
                if_unknown
            } else {
                !namespace.is_empty() && fits(&self.namespaces, namespace)
            }
        };
        let has = |selectors: &[String], selects: fn(&str, &Labels) -> bool| {
            selectors.is_empty()
                || subject.labels.map_or(if_unknown, |own| selectors.iter().any(|it| selects(it, own)))
        };
        let least = if doubt == Doubt::Selects { Fit::Namesake } else { Fit::Yes };
        self.fits_caller(subject, doubt)
            && (self.names.is_empty() || has_name())
            && (self.namespaces.is_empty() || has_namespace())
            && has(&self.labels, labels::selects)
            && has(&self.annotations, labels::selects_annotations)
            && self.resource_fit(subject) >= least
    }

    fn fits_caller(&self, Subject { contexts, user_agent, .. }: Subject<'_>, doubt: Doubt) -> bool {
        let is_excepted = |context: &String| {
            self.contexts.iter().any(|pattern| context_name::is_excepted_by(pattern, context))
        };
        let in_context = match doubt {
            Doubt::Selects => contexts.iter().any(|context| fits(&self.contexts, context)),
            Doubt::DoesNotSelect => !contexts.is_empty() && contexts.iter().all(is_excepted),
        };
        (self.contexts.is_empty() || in_context) && fits(&self.user_agents, user_agent)
    }

    fn resource_fit(&self, Subject { target, types, .. }: Subject<'_>) -> Fit {
        self.resources.iter().map(|entry| resource_name::fit(entry, target, types)).max().unwrap_or(Fit::Yes)
    }
}

fn fits(patterns: &[String], text: &str) -> bool {
    patterns.is_empty() || patterns.iter().any(|pattern| WildMatch::new(pattern).matches(text))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::request::tests::info;

    fn contains(scope: &Scope, path: &str) -> bool {
        scope.contains(Subject {
            target: info(&format!("DELETE {path}")).resource().unwrap(),
            user_agent: "kubectl/v1.34",
            contexts: &["prod".into(), "prod-view".into()],
            ..Subject::default()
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
    fn a_request_that_may_be_on_either_of_two_contexts_is_let_off_only_if_both_are() {
        let on = |pattern: &str| vec![Selector { contexts: vec![pattern.into()], ..Selector::default() }];
        for (pattern, is_matched, is_excepted) in
            [("prod", true, false), ("prod*", true, true), ("dev", false, false)]
        {
            assert_eq!(
                contains(&Scope { r#match: on(pattern), except: vec![] }, "/api/v1/nodes/n"),
                is_matched
            );
            assert_eq!(
                contains(&Scope { r#match: vec![], except: on(pattern) }, "/api/v1/nodes/n"),
                !is_excepted
            );
        }
    }

    #[test]
    fn a_collection_does_not_slip_past_a_rule_by_having_no_name() {
        let db = || vec![Selector { names: vec!["db".into()], ..Selector::default() }];
        assert!(contains(&Scope { r#match: db(), except: vec![] }, "/api/v1/namespaces/n/pods"));
        assert!(contains(&Scope { r#match: vec![], except: db() }, "/api/v1/namespaces/n/pods"));
        assert!(!contains(&Scope { r#match: vec![], except: db() }, "/api/v1/namespaces/n/pods/db"));
    }
}
