//! Discovery: which URLs serve it, and what its aggregated form says.

use serde::Deserialize;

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
        Some(match segments[..] {
            _ if segments.iter().any(|segment| matches!(*segment, "" | "." | "..")) => return None,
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
    pub scope: String,
    pub verbs: Option<Vec<String>>,
}

impl Aggregated {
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
