//! Which of many objects exist, from one list of each type in place of a read of each.

use std::collections::HashMap;

use super::api::Api;
use crate::k8s::object::{ACCEPT_METADATA_LIST, Object};
use crate::undo::history::SavedObject;

/// Up to so many objects of a type are read one by one.
const FEW: usize = 16;
/// A list is given up once it has shown this many objects for each one that is sought.
const WORTH_LISTING: usize = 50;

/// By a saved object's UID, the resourceVersion of what has its name, or `None` if nothing has.
#[derive(Default)]
pub struct Census(HashMap<String, Option<String>>);

impl Census {
    /// It knows nothing of those whose list fails, or is not worth making.
    pub async fn take<'e>(api: &Api<'_>, objects: impl Iterator<Item = &'e SavedObject>) -> Self {
        let mut groups = HashMap::<_, Vec<_>>::new();
        for object in objects {
            groups.entry((&object.group, &object.resource, &object.namespace)).or_default().push(object);
        }
        let mut census = Self::default();
        for group in groups.values().filter(|group| group.len() > FEW && api.check_is_answering().is_ok()) {
            let (url, most) = (group[0].kind().url(&group[0].namespace, ""), group.len() * WORTH_LISTING);
            let mut versions = HashMap::new();
            let page = |objects: Vec<Object>| {
                versions
                    .extend(objects.into_iter().map(|it| (it.metadata.name, it.metadata.resource_version)));
                versions.len() <= most
            };
            if let Err(failure) = api.client.list(&url, "", ACCEPT_METADATA_LIST, page).await {
                api.failed(failure).await;
            } else if versions.len() <= most {
                census
                    .0
                    .extend(group.iter().map(|object| (object.uid.clone(), versions.remove(&object.name))));
            }
        }
        census
    }

    pub fn shows_absent(&self, object: &SavedObject) -> bool {
        self.0.get(&object.uid) == Some(&None)
    }

    pub fn shows_at(&self, object: &SavedObject, version: &str) -> bool {
        self.0.get(&object.uid).is_some_and(|found| found.as_deref() == Some(version))
    }
}
