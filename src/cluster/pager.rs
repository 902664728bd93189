//! Lists, a page at a time. A page is read as it streams in, and one that is too much is asked for again smaller.

use std::time::Duration;

use http::StatusCode;
use http_body_util::BodyExt;
use jiff::Timestamp;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::time::{Instant, timeout};

use super::body::Body;
use super::client::{Client, Failure, MAX_BYTES};
use crate::k8s::json;
use crate::k8s::object::List;
use crate::k8s::query::{self, escape};
use crate::k8s::scan::ItemSplitter;

/// The most objects in a page, as with kubectl.
pub const MAX_LIMIT: usize = 500;
/// The size that a page should have. Even the metadata of one object can have 256 KiB.
const PAGE_BYTES: usize = 8 << 20;

impl Client<'_> {
    /// Pages through a list until it ends, or `page` returns false. Options with a `limit` of their own get one
    /// page, as they do in a collection delete. Returns the apiserver's time.
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        options: &str,
        accept: &'static str,
        mut page: impl FnMut(Vec<T>) -> bool,
    ) -> Result<Timestamp, Failure> {
        let (mut pager, mut time) = (self.pager(path, options), Timestamp::now());
        while let Some((items, now)) = pager.next(accept, MAX_LIMIT).await? {
            time = now;
            if !page(items) {
                break;
            }
        }
        Ok(time)
    }

    pub fn pager(&self, path: &str, options: &str) -> Pager<'_> {
        Pager { client: self, path: path.into(), options: Some(options.into()), limit: MAX_LIMIT }
    }
}

/// A place in a list.
pub struct Pager<'a> {
    client: &'a Client<'a>,
    path: String,
    /// Of the next page, if there is one.
    options: Option<String>,
    /// How many objects the next page should have.
    pub limit: usize,
}

impl Pager<'_> {
    /// A page of at most `limit` objects, with the apiserver's time.
    pub async fn next<T: DeserializeOwned>(
        &mut self,
        accept: &'static str,
        limit: usize,
    ) -> Result<Option<(Vec<T>, Timestamp)>, Failure> {
        self.limit = self.limit.min(limit);
        while let Some(url) = self.url() {
            let (body, now) = self.client.stream(&url, accept, 0).await?;
            let mut page = Page::new(body, self.client);
            let most = if self.can_shrink() { 2 * PAGE_BYTES } else { MAX_BYTES };
            match page.parse(most).await {
                Ok(items) => return self.advance(&page).map(|()| Some((items, now))),
                Err(_) if page.bytes > most && self.shrink() => {}
                Err(failure) => return Err(failure),
            }
        }
        Ok(None)
    }

    /// Of the next page, if there is one.
    pub fn url(&self) -> Option<String> {
        // The apiserver takes the first `limit`, so one in the caller's options wins.
        let query = format!("{}&limit={}", self.options.as_ref()?, self.limit);
        Some(format!("{}?{}", self.path, query.trim_start_matches('&')))
    }

    /// Moves past a page that has been read to its end, and sizes the next by it.
    pub fn advance(&mut self, page: &Page) -> Result<(), Failure> {
        let list: List<IgnoredAny> =
            json::from_slice(page.splitter.envelope()).map_err(|_| Failure::unexpected())?;
        let goes_on = !self.has_own_limit() && !list.metadata.r#continue.is_empty();
        self.options = self.options.take().filter(|_| goes_on).map(|options| {
            // The token has the list's resourceVersion in it, and the apiserver refuses another beside it.
            let start_keys = ["continue", "resourceVersion", "resourceVersionMatch"];
            let kept = query::only(&options, |pair| !start_keys.contains(&&*pair.key));
            format!("{kept}&continue={}", escape(&list.metadata.r#continue))
        });
        if let Some(bytes_each) = page.bytes.checked_div(page.count) {
            self.limit = (PAGE_BYTES / bytes_each).clamp(1, MAX_LIMIT);
        }
        Ok(())
    }

    /// Makes the page that has failed smaller, if it can be.
    pub fn shrink(&mut self) -> bool {
        let can = self.can_shrink();
        self.limit = self.limit.div_ceil(8);
        can
    }

    fn can_shrink(&self) -> bool {
        self.limit > 1 && !self.has_own_limit()
    }

    fn has_own_limit(&self) -> bool {
        self.options.as_ref().is_some_and(|options| query::first(options, "limit").is_some())
    }
}

/// A page that is coming in.
pub struct Page {
    body: Body,
    splitter: ItemSplitter,
    /// Only the wait for the server counts against it, and not the reader's own work.
    time_left: Duration,
    timeout: Duration,
    bytes: usize,
    count: usize,
}

impl Page {
    pub fn new(body: Body, client: &Client<'_>) -> Self {
        let (splitter, timeout) = (ItemSplitter::default(), client.timeout);
        Self { body, splitter, time_left: timeout, timeout, bytes: 0, count: 0 }
    }

    /// The JSON of the items that end in the next chunk, or `None` after the last.
    pub async fn items(&mut self) -> Result<Option<Vec<Vec<u8>>>, Failure> {
        let asked = Instant::now();
        let frame = timeout(self.time_left, self.body.frame()).await;
        self.time_left = self.time_left.saturating_sub(asked.elapsed());
        let Some(frame) = frame.map_err(|_| Failure::silent(self.timeout))? else { return Ok(None) };
        let chunk = frame.map_err(|error| Failure::Other(error.to_string()))?.into_data().unwrap_or_default();
        let items = self.splitter.feed(&chunk).map_err(|_| Failure::unexpected())?;
        self.bytes += chunk.len();
        self.count += items.len();
        if self.splitter.held() > MAX_BYTES { Err(Failure::too_large()) } else { Ok(Some(items)) }
    }

    async fn parse<T: DeserializeOwned>(&mut self, max_bytes: usize) -> Result<Vec<T>, Failure> {
        let mut parsed = Vec::new();
        while let Some(items) = self.items().await? {
            if self.bytes > max_bytes {
                return Err(Failure::too_large());
            }
            for item in items {
                parsed.push(json::from_slice(&item).map_err(|_| Failure::unexpected())?);
            }
        }
        Ok(parsed)
    }
}

/// Whether a page's size may be why the server did not begin it.
pub fn may_be_too_much(failure: &Failure, client: &Client<'_>) -> bool {
    let gave_up = [StatusCode::INTERNAL_SERVER_ERROR, StatusCode::GATEWAY_TIMEOUT].map(Failure::Status);
    gave_up.contains(failure) || *failure == Failure::silent(client.timeout)
}
