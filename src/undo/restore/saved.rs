//! A saved object with its content.

use serde_json::Value;

use crate::k8s::catalog::Catalog;
use crate::k8s::discovery::Kind;
use crate::store::Store;
use crate::undo::history::{self, SavedObject};

/// An object as it was.
pub struct Saved<'a> {
    pub about: &'a SavedObject,
    pub body: Value,
    /// In the version of `body`.
    pub kind: Kind,
}

impl<'a> Saved<'a> {
    pub async fn load(store: &Store, about: &'a SavedObject) -> anyhow::Result<Self> {
        Ok(Self::new(about, history::body(store, about.first_write.as_deref().unwrap_or(about)).await?))
    }

    /// The content's own version counts, since that is the shape of its fields. An item of a list may name none.
    pub fn new(about: &'a SavedObject, body: Value) -> Self {
        let own = body["apiVersion"].as_str().and_then(|text| text.rsplit('/').next());
        let kind = Kind { version: own.unwrap_or(&about.version).into(), ..about.kind() };
        Self { about, body, kind }
    }

    pub fn url(&self) -> String {
        self.kind.url(&self.about.namespace, &self.about.name)
    }

    /// The plural of a built-in type, and empty for any other.
    pub fn built_in(&self) -> &str {
        built_in(self.about)
    }
}

/// The plural of a built-in type, and empty for any other.
pub fn built_in(object: &SavedObject) -> &str {
    if Catalog::built_in().has(object.resource()) { &object.resource } else { "" }
}

pub fn is_terminating(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

/// For tests: `widgets.example.com/w`, whose UID is its name.
#[cfg(test)]
pub fn about(text: &str) -> SavedObject {
    let (resource, name) = text.split_once('/').unwrap();
    let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
    let [group, version, resource, kind, name, uid, root] =
        [group, "v1", resource, "Kind", name, name, name].map(String::from);
    SavedObject { group, version, resource, kind, name, uid, root, ..SavedObject::default() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_object_is_sent_in_the_version_of_its_content_whatever_its_label() {
        let about = SavedObject { version: "v2".into(), ..about("horizontalpodautoscalers.autoscaling/h") };
        for (body, version) in [(json!({"apiVersion": "autoscaling/v1"}), "v1"), (json!({}), "v2")] {
            let url = Saved::new(&about, body).url();
            assert_eq!(url, format!("/apis/autoscaling/{version}/horizontalpodautoscalers/h"));
        }
    }
}
