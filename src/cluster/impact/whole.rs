//! Reads whole objects for those who save them, in memory that does not grow with their number or their size.

use std::mem::take;
use std::sync::Arc;

use tokio::sync::mpsc::Sender;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::cluster::body::Body;
use crate::cluster::client::{Client, Failure};
use crate::cluster::discovery::version::lossless;
use crate::cluster::pager::{Page, may_be_too_much};
use crate::k8s::discovery::Kind;
use crate::k8s::graph::Item;
use crate::k8s::json;
use crate::k8s::object::{ACCEPT_JSON, Object};

/// An object can have megabytes, so the first page is short, and tells how long the others may be.
const FIRST_LIMIT: usize = 50;
/// An answer over this size needs a permit, since dozens of types are read at once.
const SMALL_BYTES: usize = 128 << 10;
static LARGE_ANSWERS: Semaphore = Semaphore::const_new(3);
/// Objects are sent on once they come to so much.
const BATCH_BYTES: usize = 512 << 10;

/// An object, and its JSON.
pub type Whole = (Arc<Item>, Box<str>);

/// Where objects go. It holds a list back while it is full. An object may come twice.
pub type Sink = Sender<Vec<Whole>>;

/// Makes GETs. It takes a permit at its first large answer, and keeps it until it is dropped.
#[derive(Default)]
struct ThrottledReader(Option<SemaphorePermit<'static>>);

impl ThrottledReader {
    async fn get(&mut self, client: &Client<'_>, url: &str) -> Result<Body, Failure> {
        loop {
            let (body, _) = client.stream(url, ACCEPT_JSON, SMALL_BYTES).await?;
            if body.as_full().is_some() || self.0.is_some() {
                return Ok(body);
            }
            self.0 = LARGE_ANSWERS.try_acquire().ok();
            if self.0.is_some() {
                return Ok(body);
            }
            // Ask again once there is a permit. An unread answer would fill its HTTP/2 window, and the apiserver would
            // give up on it after a minute.
            drop(body);
            self.0 = LARGE_ANSWERS.acquire().await.ok();
        }
    }
}

/// Sends the object to the sink. Another object with the same name counts as not found.
pub async fn one(client: &Client<'_>, item: &Item, sink: &Sink) -> Result<(), Failure> {
    let mut reader = ThrottledReader::default();
    let body = client.rest_of(reader.get(client, &item.url()).await?).await?;
    let (found, json) = read(&item.kind, body.into())?;
    if found.metadata.uid != item.metadata.uid {
        return Err(Failure::NOT_FOUND);
    }
    send(sink, vec![(found, json)]).await
}

/// Sends the objects that `wanted` picks to the sink, in the version that loses nothing, and returns their metadata.
pub async fn list(
    client: &Client<'_>,
    kind: &Arc<Kind>,
    namespace: &str,
    sink: &Sink,
    wanted: impl Fn(&Item) -> bool,
) -> Result<Vec<Arc<Item>>, Failure> {
    let kind = &lossless(client, kind).await?;
    let (mut pager, mut reader) = (client.pager(&kind.url(namespace, ""), ""), ThrottledReader::default());
    let mut items = Vec::new();
    pager.limit = FIRST_LIMIT;
    while let Some(url) = pager.url() {
        let mut page = match reader.get(client, &url).await {
            Ok(body) => Page::new(body, client),
            // The first page is not asked for again: a type whose server is broken fails in the same way.
            Err(failure)
                if pager.limit > FIRST_LIMIT && may_be_too_much(&failure, client) && pager.shrink() =>
            {
                continue;
            }
            Err(failure) => return Err(failure),
        };
        match pass_on(&mut page, kind, sink, &wanted)
            .await
            .and_then(|sent| pager.advance(&page).map(|()| sent))
        {
            Ok(sent) => items.extend(sent),
            // It broke off, or took too long.
            Err(_) if !sink.is_closed() && pager.shrink() => {}
            Err(failure) => return Err(failure),
        }
    }
    Ok(items)
}

async fn pass_on(
    page: &mut Page,
    kind: &Arc<Kind>,
    sink: &Sink,
    wanted: &impl Fn(&Item) -> bool,
) -> Result<Vec<Arc<Item>>, Failure> {
    let (mut sent, mut batch, mut bytes) = (Vec::new(), Vec::new(), 0);
    while let Some(items) = page.items().await? {
        for json in items {
            let (item, json) = read(kind, json)?;
            if wanted(&item) {
                bytes += json.len();
                sent.push(item.clone());
                batch.push((item, json));
            }
        }
        if bytes >= BATCH_BYTES {
            bytes = 0;
            send(sink, take(&mut batch)).await?;
        }
    }
    if !batch.is_empty() {
        send(sink, batch).await?;
    }
    Ok(sent)
}

/// Only the metadata is parsed.
fn read(kind: &Arc<Kind>, json: Vec<u8>) -> Result<Whole, Failure> {
    let json =
        String::from_utf8(json).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into());
    let Object { metadata } = json::from_slice(json.as_bytes()).map_err(|_| Failure::unexpected())?;
    Ok((Arc::new(Item { kind: kind.clone(), metadata }), json.into()))
}

async fn send(sink: &Sink, objects: Vec<Whole>) -> Result<(), Failure> {
    sink.send(objects).await.map_err(|_| Failure::Other("the save has stopped".into()))
}
