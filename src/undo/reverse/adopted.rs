//! What was there before an object that the entry created, and has it as its owner now. Its delete would take that along.

use std::collections::HashSet;
use std::sync::Arc;

use super::run::{Oldest, Run};
use super::work::Written;
use crate::cluster::client::Rejected;
use crate::cluster::impact::{Lister, survey};
use crate::k8s::catalog::spoken;
use crate::k8s::graph::Item;
use crate::k8s::impact::{Cascade, Link};
use crate::k8s::object::Metadata;
use crate::undo::history::SavedObject;
use crate::undo::restore::{Stage, stage};

/// Says what the object has adopted, as a StatefulSet does the pods that its forerunner left.
pub async fn by(run: &Run<'_>, object: &SavedObject, live: &Metadata) -> Result<Option<String>, Rejected> {
    if !may_adopt(object) {
        return Ok(None);
    }
    let oldest = run.oldest_dependents.get_or_try_init(|| oldest(run)).await?;
    let older = oldest.get(&live.uid).filter(|it| it.metadata.creation_timestamp < live.creation_timestamp);
    Ok(older.map(|it| format!("it has adopted {}, which would go with it", spoken(it.resource()))))
}

/// Workloads do, and operators.
fn may_adopt(object: &SavedObject) -> bool {
    matches!(stage(object), Stage::Workloads | Stage::Custom)
}

/// One survey for the whole entry. It goes by the UIDs of then, since a restore makes a workload's revisions first.
async fn oldest(run: &Run<'_>) -> Result<Oldest, Rejected> {
    let kinds = run.owners.kinds().await?;
    let created = run.work.written.iter().filter(|it| it.is_created()).map(Written::object);
    let root = |object: &SavedObject| {
        let (name, namespace, uid) = (object.name.clone(), object.namespace.clone(), object.uid.clone());
        let kind = kinds.of(object.resource()).cloned().unwrap_or_else(|| object.kind().into());
        Arc::new(Item { kind, metadata: Metadata { name, namespace, uid, ..Metadata::default() } })
    };
    let roots = created.clone().filter(|it| may_adopt(it) && !it.uid.is_empty()).map(root).collect();
    let lister = Lister::new(run.settings.restore.api.client.clone());
    let impact = survey(&lister, kinds, roots, Some(Cascade::Background), &|_, _| true).await;
    let own: HashSet<_> = created.map(|it| &it.uid).collect();
    let mut oldest = Oldest::new();
    for item in impact.gone.iter().filter(|it| it.link == Link::Owned).map(|it| &it.item) {
        if own.contains(&item.metadata.uid) || item.metadata.deletion_timestamp.is_some() {
            continue;
        }
        for owner in item.metadata.owner_references.iter().filter(|it| own.contains(&it.uid)) {
            let known = oldest.entry(owner.uid.clone()).or_insert_with(|| item.clone());
            if item.metadata.creation_timestamp < known.metadata.creation_timestamp {
                *known = item.clone();
            }
        }
    }
    Ok(oldest)
}
