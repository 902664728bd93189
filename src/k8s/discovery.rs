//! Discovery: which URLs serve it, and what its aggregated form says.

use std::collections::HashSet;

use serde::Deserialize;

use super::query::escape;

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
                kinds.extend(new.map(|found| Kind::new(&metadata.name, version, found)));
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
pub struct Kind {
    /// As kubectl takes it: `pods`, `deployments.apps`.
    pub name: String,
    pub group: String,
    pub namespaced: bool,
    /// Its plural, singular and short names.
    pub aliases: Vec<String>,
    /// It can be listed and deleted, and is not events, which go by themselves.
    pub holds_things: bool,
    root: String,
    plural: String,
}

impl Kind {
    fn new(group: &str, version: &str, found: &Resource) -> Self {
        let can = |verb: &&str| found.verbs.iter().flatten().any(|own| own == verb);
        let root = if group.is_empty() { "/api".into() } else { format!("/apis/{}", escape(group)) };
        Self {
            name: format!("{}.{group}", found.resource).trim_end_matches('.').into(),
            group: group.into(),
            namespaced: found.scope == "Namespaced",
            aliases: found
                .short_names
                .iter()
                .chain([&found.singular_resource, &found.resource])
                .cloned()
                .collect(),
            holds_things: found.resource != "events" && ["list", "delete"].iter().all(can),
            root: format!("{root}/{}", escape(version)),
            plural: escape(&found.resource),
        }
    }

    /// An empty name is the collection, and an empty namespace is all of them.
    pub fn url(&self, namespace: &str, name: &str) -> String {
        let scope = if self.namespaced && !namespace.is_empty() {
            format!("/namespaces/{}", escape(namespace))
        } else {
            String::new()
        };
        format!("{}{scope}/{}/{}", self.root, self.plural, escape(name)).trim_end_matches('/').into()
    }
}
