//! Resource types, and which of them a name means to kubectl.

use std::sync::LazyLock;

use super::discovery::{Aggregated, GroupVersion};
use super::request::Resource;

/// A resource type with all its names, in lower case.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResourceType {
    pub group: String,
    pub plural: String,
    pub is_cluster_scoped: bool,
    singular: String,
    kind: String,
    short_names: Vec<String>,
    categories: Vec<String>,
    versions: Vec<String>,
}

/// Resource types, in the order in which kubectl prefers them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Catalog {
    pub types: Vec<ResourceType>,
    /// Whether the list of all groups was read. If not, a type that is missing here may share a name with one.
    pub has_every_group: bool,
}

/// What a name stands for.
#[derive(Debug)]
pub enum Meaning<'a> {
    /// The types that have this name, of which kubectl takes the first. Empty if none has.
    Types(Vec<&'a ResourceType>),
    /// A category such as `all`, which stands for each of its members.
    Category(Vec<&'a ResourceType>),
}

impl ResourceType {
    fn from_row(row: &str) -> Option<Self> {
        let list = |column: &str| column.split(',').filter(|word| *word != "-").map(String::from).collect();
        let [name, kind, short_names, categories, scope] = row.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (plural, group) = name.split_once('.').unwrap_or((name, ""));
        Some(Self {
            group: group.into(),
            plural: plural.into(),
            is_cluster_scoped: scope == "cluster",
            singular: kind.to_lowercase(),
            kind: kind.to_lowercase(),
            short_names: list(short_names),
            categories: list(categories),
            versions: Vec::new(),
        })
    }

    pub fn is(&self, target: Resource<'_>) -> bool {
        target.is(&self.group, &self.plural)
    }

    /// `pods`, or `deployments.apps`.
    pub fn full_name(&self) -> String {
        Resource { group: &self.group, resource: &self.plural, ..Resource::default() }.to_string()
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        [&self.plural, &self.singular, &self.kind].into_iter().chain(&self.short_names)
    }

    /// The group in what follows a name's first dot, which may begin with a version.
    fn without_version<'a>(&self, qualifier: &'a str) -> &'a str {
        let (first, rest) = qualifier.split_once('.').unwrap_or((qualifier, ""));
        let is_version = is_usual_version(first) || self.versions.iter().any(|version| version == first);
        if is_version && !self.group.starts_with(qualifier) { rest } else { qualifier }
    }
}

/// An object as a person would type it: `namespace/shop`, `pvc/orders`, `widgets.example.com/w`.
pub fn spoken(target: Resource<'_>) -> String {
    let known = Catalog::built_in().types.iter().find(|known| known.is(target));
    let Some(known) = known.filter(|_| !target.name.is_empty()) else { return target.to_string() };
    let short = known.short_names.first().filter(|short| ["pvc", "pv", "crd"].contains(&short.as_str()));
    format!("{}/{}", short.unwrap_or(&known.singular), target.name)
}

/// `v1`, or `v2beta3`.
fn is_usual_version(text: &str) -> bool {
    let is_number = |text: &str| text.parse::<u32>().is_ok();
    let Some(rest) = text.strip_prefix('v') else { return false };
    let unstable = rest.split_once("alpha").or_else(|| rest.split_once("beta"));
    unstable.map_or(is_number(rest), |(major, minor)| is_number(major) && is_number(minor))
}

impl Catalog {
    /// The types that need no discovery.
    pub fn built_in() -> &'static Self {
        static BUILT_IN: LazyLock<Catalog> = LazyLock::new(|| {
            Catalog::from_table(concat!(
                include_str!("built_in_types.txt"),
                include_str!("optional_types.txt")
            ))
        });
        &BUILT_IN
    }

    /// The built-in types that every cluster serves. An optional type's name may be a CRD's, as `workloads` is Kueue's.
    pub fn in_every_cluster() -> &'static Self {
        static EVERYWHERE: LazyLock<Catalog> =
            LazyLock::new(|| Catalog::from_table(include_str!("built_in_types.txt")));
        &EVERYWHERE
    }

    fn from_table(table: &str) -> Self {
        let rows = table.lines().filter(|row| !row.starts_with('#'));
        Self { types: rows.filter_map(ResourceType::from_row).collect(), has_every_group: true }
    }

    pub fn from_aggregated(discovery: &Aggregated) -> Self {
        let mut catalog = Self { types: Vec::new(), has_every_group: !discovery.items.is_empty() };
        for group in &discovery.items {
            let start = catalog.types.len();
            for version in &group.versions {
                for found in &version.resources {
                    let same = catalog.types[start..].iter_mut().find(|known| known.plural == found.resource);
                    if let Some(known) = same {
                        known.versions.push(version.version.clone());
                        continue;
                    }
                    catalog.types.push(ResourceType {
                        group: group.metadata.name.clone(),
                        plural: found.resource.clone(),
                        singular: found.singular_resource.to_lowercase(),
                        kind: found.response_kind.as_ref().map_or(String::new(), |of| of.kind.to_lowercase()),
                        short_names: found.short_names.clone(),
                        categories: found.categories.clone(),
                        versions: vec![version.version.clone()],
                        is_cluster_scoped: found.scope == "Cluster",
                    });
                }
            }
        }
        catalog
    }

    /// Adds the target's type, from the document of its group and version.
    pub fn add(&mut self, target: Resource<'_>, document: GroupVersion) {
        let found = document.resources.into_iter().find(|found| found.name == target.resource);
        self.types.extend(found.map(|found| ResourceType {
            group: target.group.into(),
            plural: found.name,
            singular: found.singular_name.to_lowercase(),
            kind: found.kind.to_lowercase(),
            short_names: found.short_names,
            categories: found.categories,
            versions: vec![target.version.into()],
            is_cluster_scoped: !found.namespaced,
        }));
    }

    pub fn has(&self, target: Resource<'_>) -> bool {
        self.types.iter().any(|known| known.is(target))
    }

    /// Reads `NAME[.VERSION][.GROUP]` in any case. Every version serves the same objects, so it narrows nothing.
    pub fn meaning(&self, text: &str) -> Meaning<'_> {
        let text = text.to_lowercase();
        let (name, qualifier) = text.split_once('.').unwrap_or((&text, ""));
        let is_named = |known: &&ResourceType| {
            !name.is_empty()
                && known.names().any(|own| own == name)
                && known.group.starts_with(known.without_version(qualifier))
        };
        let mut types: Vec<_> = self.types.iter().filter(is_named).collect();
        // As in kubectl, an exact group wins over a prefix of one, and a type's own name over another's short name.
        let is_exact = |known: &&ResourceType| known.group == known.without_version(qualifier);
        if types.iter().any(is_exact) {
            types.retain(is_exact);
        }
        types.sort_by_key(|known| known.plural != name && known.singular != name && known.kind != name);
        let members: Vec<_> = self.types.iter().filter(|known| known.categories.contains(&text)).collect();
        if members.is_empty() { Meaning::Types(types) } else { Meaning::Category(members) }
    }
}
