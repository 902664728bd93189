//! Answers a discovery request from the store, or with one fetch that concurrent requests share.

use std::sync::Arc;
use std::time::Duration;

use http::header::{CACHE_CONTROL, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH};
use http::request::Parts;
use http::{HeaderMap, Response, StatusCode};
use tokio::sync::watch;
use tokio::time::Instant;

use super::query::{Query, has_directive};
use super::store::{Answer, Class, Flight};
use super::{Cache, State, reply};
use crate::cluster::body::Body;
use crate::cluster::client::{Client, TIMEOUT};
use crate::cluster::upstream::background::MaxAge;
use crate::cluster::upstream::{Call, Error, Observer, Upstream};
use crate::k8s::discovery::{ACCEPT_AGGREGATED, Aggregated, Endpoint};
use crate::policy::DiscoverySettings;
use crate::telemetry::cache_outcome::CacheOutcome;

/// No client can cancel a fetch, so it needs a timeout of its own. The apiserver gives up after 60 s.
const FILL_TIMEOUT: Duration = Duration::from_secs(70);

/// An answer, held whole if it fits.
enum Fetched {
    Whole(Answer),
    Stream(Response<Body>),
}

/// How a query is to be answered.
enum Plan {
    Serve(Answer),
    Join(Flight),
    /// With the entry to revalidate, if there is one.
    Fetch(Option<Answer>, Fill),
}

/// Where the result of a fetch goes.
struct Fill {
    /// The cache's generation. `None` if the answer is not to be stored.
    generation: Option<u64>,
    waiters: watch::Sender<Option<Result<Answer, Error>>>,
}

/// Room in the store for an answer that is still arriving.
struct ReservedBytes<'a> {
    cache: &'a Cache,
    size: usize,
}

impl Cache {
    pub async fn get(self: &Arc<Self>, query: Query) -> Result<(Response<Body>, CacheOutcome), Error> {
        let query = Arc::new(query);
        Ok(match self.find(&query).await? {
            (Fetched::Stream(response), outcome) => (response, outcome),
            (Fetched::Whole(answer), outcome) => match self.last_good(&query, &answer) {
                Some(last_good) => {
                    (reply::to(&query.request.headers, last_good), CacheOutcome::LastKnownGood)
                }
                None => (reply::to(&query.request.headers, answer), outcome),
            },
        })
    }

    /// Aggregated discovery as the apiserver gives it to this caller. `lastKnownGood` is not applied.
    pub async fn aggregated(
        self: &Arc<Self>,
        upstream: &Arc<Upstream>,
        caller: &HeaderMap,
        endpoint: Endpoint,
        settings: DiscoverySettings,
        observer: Option<Arc<dyn Observer>>,
    ) -> Option<Aggregated> {
        let request = Client::new(upstream, caller).request(endpoint.route(), ACCEPT_AGGREGATED).ok()?;
        let query = Arc::new(Query { upstream: upstream.clone(), request, endpoint, settings, observer });
        let found = tokio::time::timeout(TIMEOUT, self.find(&query)).await.ok()?;
        let Ok((Fetched::Whole(answer), _)) = found else { return None };
        serde_json::from_slice(&answer.body).ok()
    }

    async fn find(self: &Arc<Self>, query: &Arc<Query>) -> Result<(Fetched, CacheOutcome), Error> {
        let plan = self.state.lock().plan(query);
        match plan {
            Plan::Serve(answer) => Ok((Fetched::Whole(answer), CacheOutcome::Hit)),
            Plan::Join(mut flight) => {
                let shared = flight.wait_for(Option::is_some).await.ok().and_then(|result| result.clone());
                match shared {
                    Some(result) => Ok((Fetched::Whole(result?), CacheOutcome::Shared)),
                    // The shared answer was too large to hold, so this request needs its own.
                    None => Ok((
                        Fetched::Stream(self.send(query, query.request.clone()).await?),
                        CacheOutcome::Miss,
                    )),
                }
            }
            // In a task of its own, so that a client who hangs up does not fail those waiting with it.
            Plan::Fetch(stale, fill) => tokio::spawn(self.clone().fill(query.clone(), stale, fill))
                .await
                .map_err(|error| Error::Broken(error.to_string()))?,
        }
    }

    async fn send(&self, query: &Query, request: Parts) -> Result<Response<Body>, Error> {
        query
            .upstream
            .send(&request, Body::empty(), Call { observer: query.observer.as_deref(), ..Call::default() })
            .await
    }

    async fn fill(
        self: Arc<Self>,
        query: Arc<Query>,
        stale: Option<Answer>,
        fill: Fill,
    ) -> Result<(Fetched, CacheOutcome), Error> {
        let result =
            tokio::time::timeout(FILL_TIMEOUT, self.fetch(&query, stale)).await.unwrap_or(Err(Error::Silent));
        let mut state = self.state.lock();
        let key = query.key();
        // A newer fetch may have taken over the key, after a flush or a request to revalidate.
        if state.flights.get(&key).is_some_and(|flight| flight.same_channel(&fill.waiters.subscribe())) {
            state.flights.remove(&key);
        }
        match &result {
            Ok((Fetched::Whole(answer), _)) => {
                state.store_answer(&query, answer, fill.generation);
                fill.waiters.send_replace(Some(Ok(answer.clone())));
            }
            Ok((Fetched::Stream(_), _)) => _ = state.store.remove(key),
            Err(error) => _ = fill.waiters.send_replace(Some(Err(error.clone()))),
        }
        result.map(|(fetched, outcome)| (fetched, fill.generation.map_or(CacheOutcome::Bypass, |_| outcome)))
    }

    async fn fetch(&self, query: &Query, stale: Option<Answer>) -> Result<(Fetched, CacheOutcome), Error> {
        let mut request = query.request.clone();
        // How old a document may be, should the background process answer from its own cache.
        let may_be_cached = query.settings.enabled && stale.is_none();
        request.extensions.insert(MaxAge(if may_be_cached { query.settings.ttl.0 } else { Duration::ZERO }));
        // Last-Modified counts in seconds, which is too coarse to revalidate by.
        request.headers.remove(IF_MODIFIED_SINCE);
        request.headers.remove(IF_NONE_MATCH);
        request
            .headers
            .extend(stale.iter().filter_map(|stale| Some((IF_NONE_MATCH, stale.headers.get(ETAG)?.clone()))));
        let (head, body) = self.send(query, request).await?.into_parts();
        if let Some(stale) = stale.filter(|_| head.status == StatusCode::NOT_MODIFIED) {
            return Ok((Fetched::Whole(stale), CacheOutcome::Revalidated));
        }
        let mut reserved = ReservedBytes { cache: self, size: 0 };
        let body = body
            .buffer(|size| reserved.grow_to(size, query.max_bytes()))
            .await
            .map_err(|error| Error::Broken(error.to_string()))?;
        let fetched = match body {
            Body::Full(body) => Fetched::Whole(Answer { status: head.status, headers: head.headers, body }),
            stream => Fetched::Stream(Response::from_parts(head, stream)),
        };
        Ok((fetched, CacheOutcome::Miss))
    }
}

impl State {
    fn plan(&mut self, query: &Query) -> Plan {
        let key = query.key();
        let is_fresh = |stored: Instant| stored.elapsed() < query.settings.ttl.0;
        let bypass = !query.settings.enabled || self.is_bypassed();
        let revalidate = query.asks_to_revalidate();
        let accepted = self.store.get(query.accepted_key()).is_some_and(|entry| is_fresh(entry.stored));
        let entry = self.store.get(key);
        if let Some(entry) = entry.as_ref().filter(|_| !revalidate) {
            // The URL has the content's hash, so only the caller's credentials can have become invalid.
            let never_changes = entry.class == Class::Immutable && accepted;
            if never_changes || !bypass && is_fresh(entry.stored) {
                return Plan::Serve(entry.answer.clone());
            }
        }
        if !revalidate
            && !bypass
            && let Some(flight) = self.flights.get(&key)
        {
            return Plan::Join(flight.clone());
        }
        let stale = entry.map(|entry| entry.answer.clone());
        let (waiters, flight) = watch::channel(None);
        if !bypass {
            self.flights.insert(key, flight);
        }
        Plan::Fetch(stale, Fill { generation: (!bypass).then_some(self.generation), waiters })
    }

    fn store_answer(&mut self, query: &Query, answer: &Answer, generation: Option<u64>) {
        if answer.status != StatusCode::OK {
            self.store.remove(query.key());
            if matches!(answer.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
                self.store.remove(query.accepted_key());
            }
            return;
        }
        if !query.settings.enabled {
            return;
        }
        // Anyone may read the version, so that proves nothing about the other documents.
        if query.endpoint != Endpoint::Version {
            self.store.insert(query.accepted_key(), Class::Accepted, Answer::default(), query.max_bytes());
        }
        let immutable = query.endpoint == Endpoint::OpenApiV3Document
            && has_directive(&answer.headers, CACHE_CONTROL, "immutable");
        // If the cache was emptied during the fetch, the answer may be from before the change.
        if immutable || generation == Some(self.generation) {
            let class = if immutable { Class::Immutable } else { Class::Document };
            self.store.insert(query.key(), class, answer.clone(), query.max_bytes());
        }
    }
}

impl ReservedBytes<'_> {
    fn grow_to(&mut self, size: usize, max_bytes: usize) -> bool {
        let store = &mut self.cache.state.lock().store;
        let reserved = store.reserved - self.size + size;
        if reserved <= max_bytes {
            store.reserved = reserved;
            self.size = size;
            store.shrink_to(max_bytes);
        }
        reserved <= max_bytes
    }
}

impl Drop for ReservedBytes<'_> {
    fn drop(&mut self) {
        self.cache.state.lock().store.reserved -= self.size;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::rules::units::{Period, Size};

    #[tokio::test(start_paused = true)]
    async fn a_hashed_document_outlives_the_ttl_only_while_its_caller_is_accepted() {
        let (upstream, ttl) = (Arc::new(Upstream::offline()), Duration::from_secs(60));
        let query = |url: &str| Query {
            upstream: upstream.clone(),
            request: http::Request::get(url).body(()).unwrap().into_parts().0,
            endpoint: Endpoint::of(url).unwrap(),
            settings: DiscoverySettings {
                enabled: true,
                ttl: Period(ttl),
                max_bytes: Size(1 << 20),
                last_known_good: Period(Duration::ZERO),
            },
            observer: None,
        };
        let (document, half) = (query("/openapi/v3/api/v1"), ttl / 2);
        // Another request is answered after one ttl, and the document is asked for so much later.
        for (cache_control, other, status, later, is_served) in [
            ("public, immutable", "/openapi/v3", 200, half, true),
            ("public, immutable", "/openapi/v3", 200, ttl, false),
            ("public, immutable", "/openapi/v3", 401, half, false),
            ("public, immutable", "/version", 200, half, false),
            ("public", "/openapi/v3", 200, half, false),
        ] {
            let (mut state, mut answer) = (State::default(), Answer::default());
            answer.headers.insert(CACHE_CONTROL, cache_control.parse().unwrap());
            state.store_answer(&document, &answer, Some(0));
            tokio::time::advance(ttl).await;
            let answer = Answer { status: StatusCode::from_u16(status).unwrap(), ..Answer::default() };
            state.store_answer(&query(other), &answer, Some(0));
            tokio::time::advance(later).await;
            let plan = state.plan(&document);
            assert_eq!(
                matches!(plan, Plan::Serve(_)),
                is_served,
                "{cache_control} {other} {status} {later:?}"
            );
        }
    }
}
