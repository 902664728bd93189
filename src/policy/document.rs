//! The policy document.

use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::rules::engine::Rules;
use super::rules::units::{Period, Size};

pub const API_VERSION: &str = "kubepawl/v1";
pub const KIND: &str = "Policy";

/// What kubepawl does to the requests that pass through it. Every key is optional.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    /// Send Warning headers.
    pub warnings: bool,
    /// Record refusals and latches as Kubernetes Events.
    pub events: bool,
    pub rules: Rules,
    pub cache: CacheSettings,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CacheSettings {
    pub discovery: DiscoverySettings,
    pub namespace_probe: ProbeSettings,
}

/// The cache of discovery and OpenAPI documents.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DiscoverySettings {
    pub enabled: bool,
    /// How long a document is served without asking the apiserver.
    pub ttl: Period,
    /// The most memory that cached documents may take.
    pub max_bytes: Size,
    /// How long to serve an API group's last good discovery once it fails. 0s is off.
    pub last_known_good: Period,
}

/// Answers the namespace GETs that `kubectl apply` repeats and disregards.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProbeSettings {
    pub enabled: bool,
}

impl Default for Policy {
    fn default() -> Self {
        let discovery = DiscoverySettings {
            enabled: true,
            ttl: Period::seconds(10),
            max_bytes: Size(64 << 20),
            last_known_good: Period::seconds(0),
        };
        let cache = CacheSettings { discovery, namespace_probe: ProbeSettings { enabled: true } };
        Self { warnings: true, events: false, rules: Rules::default(), cache }
    }
}

impl Policy {
    /// The document, with every default spelled out.
    pub fn to_json(&self) -> Value {
        json!({"apiVersion": API_VERSION, "kind": KIND, "warnings": self.warnings, "events": self.events, "rules": self.rules, "cache": self.cache})
    }

    /// Whether a path such as `rules.gracePeriod.minSeconds` names a key. Paths do not lead into lists.
    pub fn has_key(path: &str) -> bool {
        static SCHEMA: LazyLock<Value> = LazyLock::new(Policy::schema);
        let described = path.split('.').try_fold(&*SCHEMA, |parent, key| {
            let referred = parent["$ref"].as_str().and_then(|at| SCHEMA.pointer(at.trim_start_matches('#')));
            referred.unwrap_or(parent)["properties"].get(key)
        });
        described.is_some()
    }

    pub fn schema() -> Value {
        /// Only a limit and a guard have keys that must be given.
        fn relax(schema: &mut Value) {
            let Some(keys) = schema.as_object_mut() else { return };
            if keys.get("properties").is_some_and(|properties| properties.get("latch").is_some()) {
                keys.insert("required".into(), json!(["name", "max"]));
            } else if keys.get("properties").is_some_and(|properties| properties.get("against").is_some()) {
                keys.insert("required".into(), json!(["name"]));
            } else {
                keys.shift_remove("required");
            }
            keys.values_mut().for_each(relax);
        }
        let mut schema = schemars::schema_for!(Self).to_value();
        relax(&mut schema);
        schema["properties"]["apiVersion"] = json!({"const": API_VERSION});
        schema["properties"]["kind"] = json!({"const": KIND});
        schema
    }
}
