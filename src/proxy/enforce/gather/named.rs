//! Looks up all the objects that a command is about to delete, in a way that spares its deletes their own lookups.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::join_all;

use super::gatherer::Gatherer;
use crate::cluster::impact::{Lister, Place, throttled};
use crate::k8s::discovery::{DEFINITIONS, Kind, NAMESPACES};
use crate::k8s::graph::Item;
use crate::policy::rules::decision::Mode;
use crate::proxy::state::commands::Target;

impl Gatherer<'_> {
    /// Those that exist, and that the caller may read.
    pub async fn named(&self, targets: Vec<Target>) -> Vec<Arc<Item>> {
        let lister = &self.command_lister();
        let Ok(kinds) = self.kinds(lister).await else { return Vec::new() };
        let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
        for Target { type_name, namespace, name } in targets {
            groups.entry((type_name, namespace)).or_default().insert(name);
        }
        let saves = self.policy.rules.undo.mode != Mode::Disabled;
        let (mut lookups, mut owners) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for ((type_name, namespace), names) in groups {
            let Some(kind) = kinds.named(&type_name) else { continue };
            // These are read anew when their turn comes, with all that they hold.
            let is_holder = [NAMESPACES, DEFINITIONS].contains(&type_name.as_str());
            if !is_holder {
                owners.entry(namespace.clone()).or_default().push((type_name, names.len()));
            }
            lookups.push(self.of_one_type(lister, kind, namespace, names, saves && !is_holder));
        }
        let lists: Vec<_> =
            owners.iter().map(|(namespace, owners)| self.list_ahead(namespace, owners, saves)).collect();
        tokio::join!(join_all(lookups), join_all(lists), self.user()).0.concat()
    }

    async fn of_one_type(
        &self,
        lister: &Lister<'_>,
        kind: &Arc<Kind>,
        namespace: String,
        mut names: BTreeSet<String>,
        is_whole: bool,
    ) -> Vec<Arc<Item>> {
        let collection = kind.resource(&namespace, "");
        let mut batch = self.batch(self.command, collection, is_whole).await;
        let found = batch.read_named(&lister.client, collection, &mut names).await;
        let mut items: Vec<_> =
            found.into_iter().map(|metadata| Arc::new(Item { kind: kind.clone(), metadata })).collect();
        if names.is_empty() {
            return items;
        }
        let place = if kind.namespaced { Place::In(namespace.clone()) } else { Place::Everywhere };
        if let Some(Ok(all)) = lister.lists(std::slice::from_ref(kind), &place).await.pop() {
            items.extend(all.iter().filter(|item| names.contains(&item.metadata.name)).cloned());
            return items;
        }
        // The caller may get them, and not list them.
        let read = |url: String| async move {
            let metadata = throttled(|| lister.client.metadata(&url)).await.ok()?;
            Some(Arc::new(Item { kind: kind.clone(), metadata }))
        };
        let reads: Vec<_> = names.iter().map(|name| read(kind.url(&namespace, name))).collect();
        items.extend(join_all(reads).await.into_iter().flatten());
        items
    }
}
