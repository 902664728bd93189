//! Lists of whole objects, in pages of a bounded size, for those who save them.

use std::sync::Arc;

use serde_json::value::RawValue;
use tokio::sync::mpsc::Sender;

use super::version::lossless;
use crate::k8s::discovery::Kind;
use crate::k8s::graph::Item;
use crate::k8s::object::{ACCEPT_JSON, Object};
use crate::upstream::lookup::{Failure, Lookup, Pager};

/// An object can have a megabyte, so the first page is short, and tells how long the others may be.
const FIRST_PAGE: usize = 50;
pub const PAGE_BYTES: usize = 2 << 20;

/// An object, and its JSON.
pub type Whole = (Arc<Item>, Box<str>);

/// Where pages go. It holds a list back while it is full.
pub type Sink = Sender<Vec<Whole>>;

/// The next page. Each item is read only as far as its metadata.
pub async fn page(
    pager: &mut Pager<'_>,
    kind: &Arc<Kind>,
    limit: usize,
) -> Result<Option<Vec<Whole>>, Failure> {
    let Some((page, _)) = pager.next::<Box<RawValue>>(ACCEPT_JSON, limit).await? else { return Ok(None) };
    let read = |raw: Box<RawValue>| {
        let object = serde_json::from_str::<Object>(raw.get())
            .map_err(|_| Failure::Other("an item is not an object".into()))?;
        Ok((Arc::new(Item { kind: kind.clone(), metadata: object.metadata }), raw.into()))
    };
    page.into_iter().map(read).collect::<Result<_, _>>().map(Some)
}

/// Sends the objects that `wanted` picks to the sink, in the version that loses nothing, and returns their metadata.
pub async fn list(
    lookup: &Lookup<'_>,
    kind: &Arc<Kind>,
    namespace: &str,
    sink: &Sink,
    wanted: impl Fn(&Item) -> bool,
) -> Result<Vec<Arc<Item>>, Failure> {
    let kind = &lossless(lookup, kind).await?;
    let (mut pager, mut limit, mut items) =
        (lookup.pager(&kind.url(namespace, ""), ""), FIRST_PAGE, Vec::new());
    while let Some(mut page) = page(&mut pager, kind, limit).await? {
        let bytes: usize = page.iter().map(|(_, json)| json.len()).sum();
        limit = (PAGE_BYTES * page.len() / bytes.max(1)).clamp(2, 1000);
        page.retain(|(item, _)| wanted(item));
        items.extend(page.iter().map(|(item, _)| item.clone()));
        if !page.is_empty() && sink.send(page).await.is_err() {
            return Err(Failure::Other("the save has stopped".into()));
        }
    }
    Ok(items)
}
