//! Discovery: which URLs serve it, and what its aggregated form says.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::request;

pub const NAMESPACES: &str = "namespaces";
pub const DEFINITIONS: &str = "customresourcedefinitions.apiextensions.k8s.io";
pub const CLAIMS: &str = "persistentvolumeclaims";
pub const VOLUMES: &str = "persistentvolumes";

pub const ACCEPT_AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
     application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Version,
    Core,
    CoreVersion,
    Groups,
    Group,
    GroupVersion,
    OpenApiV2,
    OpenApiV3,
    OpenApiV3Document,
}

impl Endpoint {
    /// For a path that is not a resource's.
    pub fn of(path: &str) -> Option<Self> {
        let path = path.strip_suffix('/').unwrap_or(path);
        let segments: Vec<_> = path.strip_prefix('/')?.split('/').collect();
        if segments.iter().any(|segment| matches!(*segment, "" | "." | "..")) {
            return None;
        }
        Some(match segments[..] {
            ["version"] => Self::Version,
            ["api"] => Self::Core,
            ["api", "v1"] => Self::CoreVersion,
            ["apis"] => Self::Groups,
            ["apis", _] => Self::Group,
            ["apis", _, _] => Self::GroupVersion,
            ["openapi", "v2"] => Self::OpenApiV2,
            ["openapi", "v3"] => Self::OpenApiV3,
            ["openapi", "v3", ..] => Self::OpenApiV3Document,
            _ => return None,
        })
    }

    pub fn route(self) -> &'static str {
        match self {
            Self::Version => "/version",
            Self::Core => "/api",
            Self::CoreVersion => "/api/v1",
            Self::Groups => "/apis",
            Self::Group => "/apis/{group}",
            Self::GroupVersion => "/apis/{group}/{version}",
            Self::OpenApiV2 => "/openapi/v2",
            Self::OpenApiV3 => "/openapi/v3",
            Self::OpenApiV3Document => "/openapi/v3/{document}",
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Aggregated {
    pub items: Vec<Group>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Group {
    pub metadata: super::object::Metadata,
    /// The preferred one first.
    pub versions: Vec<Version>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Version {
    pub version: String,
    pub freshness: String,
    pub resources: Vec<Resource>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Resource {
    pub resource: String,
    pub singular_resource: String,
    pub short_names: Vec<String>,
    pub categories: Vec<String>,
    pub response_kind: Option<ResponseKind>,
    pub scope: String,
    pub verbs: Option<Vec<String>>,
}

/// The kind of a resource's objects.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ResponseKind {
    pub kind: String,
}

/// The document at `/apis/GROUP/VERSION`.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct GroupVersion {
    pub resources: Vec<ListedResource>,
}

/// A resource or a subresource of a [`GroupVersion`].
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListedResource {
    pub name: String,
    pub singular_name: String,
    pub kind: String,
    pub short_names: Vec<String>,
    pub categories: Vec<String>,
    pub namespaced: bool,
    pub verbs: Option<Vec<String>>,
    /// Set only for what the apiserver's own library stores.
    pub storage_version_hash: String,
}

impl GroupVersion {
    /// Its resources, as aggregated discovery would give them.
    pub fn aggregated(self) -> Vec<Resource> {
        let resources = self.resources.into_iter().filter(|listed| !listed.name.contains('/'));
        let convert = |listed: ListedResource| Resource {
            resource: listed.name,
            singular_resource: listed.singular_name,
            short_names: listed.short_names,
            categories: listed.categories,
            response_kind: Some(ResponseKind { kind: listed.kind }),
            scope: if listed.namespaced { "Namespaced" } else { "Cluster" }.into(),
            verbs: listed.verbs,
        };
        resources.map(convert).collect()
    }
}

impl Aggregated {
    pub fn kinds(&self) -> Vec<Kind> {
        let mut kinds = Vec::new();
        for Group { metadata, versions } in &self.items {
            let mut known = HashSet::new();
            for Version { version, resources, .. } in
                versions.iter().filter(|version| version.freshness != "Stale")
            {
                let new = resources.iter().filter(|found| known.insert(&found.resource));
                kinds.extend(new.map(|found| {
                    let serves =
                        |it: &&Version| it.resources.iter().any(|own| own.resource == found.resource);
                    let others = versions.iter().filter(|it| it.version != *version).filter(serves);
                    let other_versions = others.map(|it| it.version.clone()).collect();
                    Kind { other_versions, ..Kind::new(&metadata.name, version, found) }
                }));
            }
        }
        kinds
    }

    /// Each `group/version` whose own server does not answer.
    pub fn stale(&self) -> Vec<String> {
        let versions =
            self.items.iter().flat_map(|group| group.versions.iter().map(move |version| (group, version)));
        versions
            .filter(|(_, version)| version.freshness == "Stale")
            .map(|(group, version)| format!("{}/{}", group.metadata.name, version.version))
            .collect()
    }
}

/// A resource type, in its preferred version.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Kind {
    /// As kubectl takes it: `pods`, `deployments.apps`.
    pub name: String,
    pub group: String,
    pub namespaced: bool,
    /// Whether its objects count in what a delete removes: it can be listed and deleted, and is not events, which
    /// expire.
    pub holds_things: bool,
    pub version: String,
    pub plural: String,
    /// As in a manifest: `Deployment`.
    pub kind: String,
    /// The versions that serve it too.
    pub other_versions: Vec<String>,
}

impl Kind {
    fn new(group: &str, version: &str, found: &Resource) -> Self {
        let can = |verb: &&str| found.verbs.iter().flatten().any(|own| own == verb);
        let is_event =
            request::Resource { group, resource: &found.resource, ..Default::default() }.is_event();
        Self {
            name: format!("{}.{group}", found.resource).trim_end_matches('.').into(),
            group: group.into(),
            namespaced: found.scope == "Namespaced",
            holds_things: !is_event && ["list", "delete"].iter().all(can),
            version: version.into(),
            plural: found.resource.clone(),
            kind: found.response_kind.as_ref().map(|of| of.kind.clone()).unwrap_or_default(),
            other_versions: Vec::new(),
        }
    }

    /// For a type that is served, and that discovery does not list.
    pub fn assumed(target: request::Resource<'_>) -> Self {
        let name = target.type_name();
        let [group, version, plural] = [target.group, target.version, target.resource].map(String::from);
        Self {
            kind: name.clone(),
            name,
            group,
            version,
            plural,
            namespaced: !target.namespace.is_empty(),
            ..Self::default()
        }
    }

    /// A built-in type that has namespaces and a version `v1`, by a name such as `jobs.batch`.
    pub fn of_name(name: &str) -> Self {
        Self { namespaced: true, ..Self::assumed(request::Resource::of(name, "", "")) }
    }

    pub fn resource<'a>(&'a self, namespace: &'a str, name: &'a str) -> request::Resource<'a> {
        let Self { group, version, plural, .. } = self;
        request::Resource { group, version, namespace, resource: plural, name, subresource: "" }
    }

    /// As in a manifest: `v1`, `apps/v1`.
    pub fn api_version(&self) -> String {
        format!("{}/{}", self.group, self.version).trim_start_matches('/').into()
    }

    /// As in `1 Ingress` and `2 Ingresses`.
    pub fn counted(&self, count: usize) -> String {
        if count == 1 {
            return format!("1 {}", self.kind);
        }
        // The plural has the right ending, and the kind the right capitals.
        let same =
            self.kind.chars().zip(self.plural.chars()).take_while(|(a, b)| a.eq_ignore_ascii_case(b)).count();
        let word: String = self.kind.chars().take(same).chain(self.plural.chars().skip(same)).collect();
        format!("{count} {word}")
    }

    /// An empty name is the collection, and an empty namespace is all of them.
    pub fn url(&self, namespace: &str, name: &str) -> String {
        self.resource(if self.namespaced { namespace } else { "" }, name).url()
    }
}
