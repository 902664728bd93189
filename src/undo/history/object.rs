//! What an entry says of one object, apart from its content.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::change::Change;
use crate::k8s::discovery::Kind;
use crate::k8s::graph::Item;
use crate::k8s::impact::Reason;
use crate::k8s::object::{Metadata, Owner};
use crate::k8s::request::Resource;

/// Its JSON is stored, so a field can be added, and none removed or renamed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SavedObject {
    pub group: String,
    pub version: String,
    pub resource: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub owners: Vec<Owner>,
    pub finalizers: Vec<String>,
    /// The UID of the object that the request named, and that took this one along. For that one, its own.
    pub root: String,
    /// It is a volume that went with its claim.
    pub is_erased: bool,
    /// Why its content was not saved. Empty if it was.
    pub unsaved: String,
    /// Why the cluster was to remove it, perhaps much later, if the request was no delete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trigger: Option<Reason>,
    /// The UID of what an undo last made of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restored_as: Option<String>,
    pub change: Change,
    /// `scale`, if the write was to that. The content is the whole object all the same.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub subresource: String,
    /// No answer came to the write. For a create, the UID is then empty, and the name may be.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_uncertain: bool,
    /// The write's field manager, and whether it was a server-side apply.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub manager: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_apply: bool,
    /// The resourceVersion that the write made.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub version_after: String,
    /// An undo has reversed this write, and not yet all of its entry.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_undone: bool,
    /// The entry's first write to an object that it went on to delete. Only an undo sets it.
    #[serde(skip)]
    pub first_write: Option<Box<Self>>,
    /// Where its content is. Only a reader sets it.
    #[serde(skip)]
    pub save: i64,
}

impl SavedObject {
    pub fn of(Item { kind, metadata }: &Item, root: &str) -> Self {
        Self {
            group: kind.group.clone(),
            version: kind.version.clone(),
            resource: kind.plural.clone(),
            kind: kind.kind.clone(),
            namespace: metadata.namespace.clone(),
            name: metadata.name.clone(),
            uid: metadata.uid.clone(),
            owners: metadata.owner_references.clone(),
            finalizers: metadata.finalizers.clone(),
            root: root.into(),
            ..Self::default()
        }
    }

    /// As far as a request's URL tells.
    pub fn at(target: Resource<'_>) -> Self {
        let Resource { group, version, namespace, resource, name, subresource } = target;
        let [group, version, namespace, resource, name, subresource] =
            [group, version, namespace, resource, name, subresource].map(String::from);
        Self {
            group,
            version,
            namespace,
            resource,
            name,
            subresource,
            kind: target.type_name(),
            ..Self::default()
        }
    }

    /// Takes the rest from one of its versions.
    pub fn describe(&mut self, object: &Value) {
        let Metadata { uid, name, owner_references, finalizers, .. } = Metadata::of(object);
        (self.root, self.uid, self.name) = (uid.clone(), uid, name);
        (self.owners, self.finalizers) = (owner_references, finalizers);
        if let Some(kind) = object["kind"].as_str() {
            self.kind = kind.into();
        }
    }

    pub fn resource(&self) -> Resource<'_> {
        let Self { group, version, resource, namespace, name, .. } = self;
        Resource { group, version, resource, namespace, name, subresource: "" }
    }

    /// Its resource type, as it was served then.
    pub fn kind(&self) -> Kind {
        Kind { kind: self.kind.clone(), ..Kind::assumed(self.resource()) }
    }

    pub fn url(&self) -> String {
        self.kind().url(&self.namespace, &self.name)
    }

    pub fn is(&self, group: &str, resource: &str) -> bool {
        self.resource().is(group, resource)
    }

    /// When the cluster removes it, if the request was no delete. It follows "goes".
    pub fn goes_when(&self) -> Option<&'static str> {
        self.trigger.map(|reason| match reason {
            Reason::OwnersGone => "when the garbage collector finds that its owners are gone",
            Reason::ClaimGone => "when its driver finds that its claim is gone",
            Reason::AccountGone => "when the cluster finds that its service account is gone",
            Reason::Expires => "when the Job has finished and its ttlSecondsAfterFinished is up",
            Reason::ScaledDown => "when the StatefulSet has removed its pod",
            Reason::Replaced => "when its controller can do without it",
            Reason::Tainted => "when the node's taint evicts it",
            Reason::Evicted => "when it is evicted",
            Reason::Autoscaled => "when the autoscaler has scaled its workload down",
            Reason::Adopted => "when the workload that adopts it can do without it",
        })
    }

    pub fn is_scale(&self) -> bool {
        self.subresource == "scale"
    }

    /// Whether the request itself named or selected it.
    pub fn is_named(&self) -> bool {
        self.root == self.uid
    }
}
