//! Looks up many objects by their names.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::join_all;

use super::gatherer::Gatherer;
use crate::cluster::impact::{Lister, Place, throttled};
use crate::k8s::discovery::Kind;
use crate::k8s::graph::Item;
use crate::proxy::state::commands::Target;

/// From so many of one type in one namespace, they are picked out of a list.
const WORTH_A_LIST: usize = 3;

impl Gatherer<'_> {
    /// Those that exist, and that the caller may read.
    pub async fn named(&self, targets: Vec<Target>) -> Vec<Arc<Item>> {
        let lister = &self.fresh_lister();
        let Ok(kinds) = self.kinds(lister).await else { return Vec::new() };
        let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
        for Target { type_name, namespace, name } in targets {
            groups.entry((type_name, namespace)).or_default().insert(name);
        }
        let lookups = groups.iter().filter_map(|((type_name, namespace), names)| {
            Some(of_one_type(lister, kinds.named(type_name)?, namespace, names))
        });
        join_all(lookups.collect::<Vec<_>>()).await.concat()
    }
}

async fn of_one_type(
    lister: &Lister<'_>,
    kind: &Arc<Kind>,
    namespace: &str,
    names: &BTreeSet<String>,
) -> Vec<Arc<Item>> {
    let place = if kind.namespaced { Place::In(namespace.into()) } else { Place::Everywhere };
    if names.len() >= WORTH_A_LIST
        && let Some(Ok(items)) = lister.lists(std::slice::from_ref(kind), &place).await.pop()
    {
        return items.iter().filter(|item| names.contains(&item.metadata.name)).cloned().collect();
    }
    let read = |url: String| async move {
        let metadata = throttled(|| lister.client.metadata(&url)).await.ok()?;
        Some(Arc::new(Item { kind: kind.clone(), metadata }))
    };
    let reads: Vec<_> = names.iter().map(|name| read(kind.url(namespace, name))).collect();
    join_all(reads).await.into_iter().flatten().collect()
}
