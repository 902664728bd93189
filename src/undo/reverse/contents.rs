//! What others have put in a namespace, or made of a CRD, that the entry created. Its delete would take that along.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;

use super::run::Run;
use crate::cluster::client::Rejected;
use crate::cluster::impact::{Lister, survey};
use crate::k8s::catalog::spoken;
use crate::k8s::contents::was_put_there;
use crate::k8s::graph::Item;
use crate::k8s::impact::{Gone, Link};
use crate::k8s::object::Metadata;
use crate::undo::history::SavedObject;

/// Controllers make these of other objects, without an owner reference.
const TRACES: [&str; 4] = ["events", "events.events.k8s.io", "endpoints", "leases.coordination.k8s.io"];

/// Says what it holds, apart from the UIDs in `going`.
pub async fn of_others(
    run: &Run<'_>,
    object: &SavedObject,
    live: &Value,
    going: &HashSet<String>,
) -> Result<Option<String>, Rejected> {
    let kinds = run.owners.kinds().await?;
    let kind = kinds.of(object.resource()).cloned().unwrap_or_else(|| object.kind().into());
    let root = Arc::new(Item { kind, metadata: Metadata::of(live) });
    let lister = Lister::new(run.settings.restore.api.client.clone());
    let impact = survey(&lister, kinds, vec![root], None, &|_, _| true).await;
    let is_of_others = |Gone { item, link, .. }: &&Gone| {
        matches!(link, Link::Contained | Link::Defined)
            && was_put_there(item)
            && item.metadata.owner_references.is_empty()
            && !TRACES.contains(&item.kind.name.as_str())
            && !going.contains(&item.metadata.uid)
    };
    let mut found = impact.gone.iter().filter(is_of_others);
    let Some(first) = found.next() else {
        let unknown = impact.unknown.iter().find(|it| matches!(it.link, Link::Contained | Link::Defined));
        return Ok(unknown.map(|it| format!("it may hold {}, which cannot be listed", it.what)));
    };
    let more = match found.count() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    Ok(Some(format!("{}{more} would go with it", spoken(first.item.resource()))))
}
