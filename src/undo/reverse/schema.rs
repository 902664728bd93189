//! What the cluster's OpenAPI document says of a type's lists: by which keys their items are told apart.

use std::collections::HashMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

/// The document at `/openapi/v3/apis/GROUP/VERSION`. In an empty one, no list has keys.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Schema {
    components: Components,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Components {
    schemas: HashMap<String, Node>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Node {
    #[serde(rename = "$ref")]
    reference: Option<String>,
    all_of: Vec<Node>,
    properties: HashMap<String, Node>,
    additional_properties: Option<Values>,
    items: Option<Box<Node>>,
    #[serde(rename = "x-kubernetes-list-type")]
    list_type: String,
    #[serde(rename = "x-kubernetes-list-map-keys")]
    list_keys: Vec<String>,
    #[serde(rename = "x-kubernetes-patch-strategy")]
    patch_strategy: String,
    #[serde(rename = "x-kubernetes-patch-merge-key")]
    merge_key: Option<String>,
    #[serde(rename = "x-kubernetes-group-version-kind")]
    kinds: Vec<Named>,
}

/// What a map holds.
#[derive(Deserialize)]
#[serde(untagged)]
enum Values {
    Typed(Box<Node>),
    Any(IgnoredAny),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    group: String,
    kind: String,
}

/// The schema of one value, as far as it is known.
#[derive(Clone, Copy)]
pub struct Shape<'a> {
    schema: &'a Schema,
    node: Option<&'a Node>,
}

/// How the items of a list are told apart.
pub enum Keys<'a> {
    Fields(&'a [String]),
    /// It is a set.
    Value,
}

impl Schema {
    pub fn of_kind(&self, group: &str, kind: &str) -> Shape<'_> {
        let is_it = |node: &&Node| node.kinds.iter().any(|it| it.group == group && it.kind == kind);
        Shape { schema: self, node: self.components.schemas.values().find(is_it) }
    }
}

impl<'a> Shape<'a> {
    pub fn field(self, name: &str) -> Self {
        self.to(self.node.and_then(|node| match &node.additional_properties {
            Some(Values::Typed(values)) => Some(&**values),
            _ => node.properties.get(name),
        }))
    }

    pub fn item(self) -> Self {
        self.to(self.node.and_then(|node| node.items.as_deref()))
    }

    pub fn is_known(self) -> bool {
        self.node.is_some()
    }

    /// Whether it has fixed fields, and so is no map.
    pub fn is_struct(self) -> bool {
        self.node.is_some_and(|node| !node.properties.is_empty())
    }

    /// `None` for a list that is only ever replaced whole.
    pub fn keys(self) -> Option<Keys<'a>> {
        let node = self.node?;
        match node.list_type.as_str() {
            "map" => Some(Keys::Fields(&node.list_keys)),
            "set" => Some(Keys::Value),
            // Older apiservers give many built-in lists only the keys of their strategic merge.
            "" if node.patch_strategy.contains("merge") => Some(if node.merge_key.is_some() {
                Keys::Fields(node.merge_key.as_slice())
            } else {
                Keys::Value
            }),
            _ => None,
        }
    }

    fn to(self, node: Option<&'a Node>) -> Self {
        // A reference that has a description or a default beside it is wrapped in `allOf`.
        let reference = node.and_then(|node| node.all_of.first().unwrap_or(node).reference.as_deref());
        let name = reference.and_then(|reference| reference.rsplit('/').next());
        Self { node: name.map_or(node, |name| self.schema.components.schemas.get(name)), ..self }
    }
}

/// For tests: the kind `Pod`, with a list of each sort.
#[cfg(test)]
pub fn example() -> Schema {
    let by_name = serde_json::json!({"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"],
        "items": {"allOf": [{"$ref": "#/components/schemas/Container"}]}});
    let schemas = serde_json::json!({
        "Pod": {"x-kubernetes-group-version-kind": [{"group": "", "kind": "Pod"}], "properties": {
            "containers": by_name,
            "finalizers": {"x-kubernetes-list-type": "set"},
            "args": {"x-kubernetes-list-type": "atomic"},
            "labels": {"additionalProperties": true},
            "pools": {"additionalProperties": by_name},
            "probe": {"properties": {"port": {}, "path": {}}},
        }},
        "Container": {"properties": {
            "env": {"x-kubernetes-patch-strategy": "merge", "x-kubernetes-patch-merge-key": "name"},
            "ports": {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["port", "protocol"]},
        }},
    });
    serde_json::from_value(serde_json::json!({"components": {"schemas": schemas}})).unwrap()
}
