//! Request bodies, within one bound on memory for the whole process.
//!
//! A body is held in memory if there is room, because only then can it be sent again after a GOAWAY. Otherwise it
//! is streamed, as it would be directly. Large bodies leave room for smaller ones, so no upload holds up a delete.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::CONTENT_LENGTH;
use http::{Request, StatusCode};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Sleep, sleep, timeout};

use crate::cluster::body::{Body, BoxError, Tap};
use crate::k8s::body::MAX_BYTES;
use crate::k8s::caller::header_text;
use crate::k8s::status::Status;

/// Pairs of a size and a bound. A body of up to that size is held only if all held bodies then stay within the bound.
const BOUNDS: [(usize, usize); 3] = [(128 << 10, 24 << 20), (MEDIUM, 20 << 20), (usize::MAX, 12 << 20)];
/// As large as a ConfigMap or a Secret gets.
const MEDIUM: usize = 3 << 19;
/// The longest wait for a held body to arrive, for a streamed one's next chunk, or for a permit to stream.
const TIMEOUT: Duration = Duration::from_secs(30);

static HELD: AtomicUsize = AtomicUsize::new(0);
/// Limits on how many bodies are streamed at once, since each fills its connections' buffers.
static LARGE_STREAMS: Semaphore = Semaphore::const_new(64);
static MEDIUM_STREAMS: Semaphore = Semaphore::const_new(32);

/// What came of trying to hold a body. In the last two cases the request still has all of it, as a stream.
pub enum Buffered {
    Whole(Bytes),
    TooLarge,
    NoRoom,
}

/// Bytes that count against the [`BOUNDS`] for as long as anything refers to them.
#[derive(Default)]
struct Held {
    bytes: Vec<u8>,
    charged: usize,
}

impl Held {
    /// Grows with the bytes that have arrived. A client can announce any Content-Length at no cost.
    fn make_room(&mut self, needed: usize, announced: Option<usize>) -> bool {
        if needed <= self.charged {
            return true;
        }
        let capacity = (self.charged * 2).min(announced.unwrap_or(MAX_BYTES)).max(needed);
        let (more, size) = (capacity - self.charged, announced.unwrap_or(needed));
        let bound = BOUNDS.iter().find(|(up_to, _)| size <= *up_to).map_or(0, |(_, bound)| *bound);
        let fits = HELD.try_update(Relaxed, Relaxed, |held| Some(held + more).filter(|all| *all <= bound));
        if fits.is_ok() {
            self.charged = capacity;
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        fits.is_ok()
    }
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        HELD.fetch_sub(self.charged, Relaxed);
    }
}

/// Reads a request's body into memory, if it has at most `limit` bytes and there is room.
pub async fn try_buffer(request: &mut Request<Body>, limit: usize) -> Result<Buffered, Status> {
    if request.body().size_hint().lower() > limit as u64 {
        return Ok(Buffered::TooLarge);
    }
    if let Some(bytes) = request.body().as_full() {
        return Ok(Buffered::Whole(bytes.clone()));
    }
    Box::pin(timeout(TIMEOUT, read(request.body_mut(), limit))).await.map_err(|_| too_slow())?.map_err(
        |error| Status::new(StatusCode::BAD_REQUEST, format!("the request's body broke off: {error}")),
    )
}

/// For a body that has to be read. `None` if it is larger than the apiserver accepts.
pub async fn buffer(request: &mut Request<Body>) -> Result<Option<Bytes>, Status> {
    buffer_up_to(request, MAX_BYTES).await
}

/// `None` if it has more than `limit` bytes.
pub async fn buffer_up_to(request: &mut Request<Body>, limit: usize) -> Result<Option<Bytes>, Status> {
    match try_buffer(request, limit).await? {
        Buffered::Whole(bytes) => Ok(Some(bytes)),
        Buffered::TooLarge => Ok(None),
        Buffered::NoRoom => Err(busy()),
    }
}

async fn read(body: &mut Body, limit: usize) -> Result<Buffered, BoxError> {
    let announced = body.size_hint().upper().map(|size| size as usize);
    let mut held = Held::default();
    while let Some(frame) = body.frame().await {
        let Ok(data) = frame?.into_data() else { continue };
        let needed = held.bytes.len() + data.len();
        if needed > limit || !held.make_room(needed, announced) {
            // Put back what was read, so that the request can still be streamed whole.
            let read = stream::iter([Bytes::from_owner(held), data].map(|data| Ok(Frame::data(data))));
            let rest = BodyStream::new(std::mem::replace(body, Body::empty()));
            *body = Body::boxed(StreamBody::new(read.chain(rest)));
            return Ok(if needed > limit { Buffered::TooLarge } else { Buffered::NoRoom });
        }
        held.bytes.extend(&data);
    }
    let whole = Bytes::from_owner(held);
    *body = Body::Full(whole.clone());
    Ok(Buffered::Whole(whole))
}

/// Tells whether a streamed body was cut because its client stopped sending.
#[derive(Clone, Default)]
pub struct Stall(Arc<AtomicBool>);

impl Stall {
    /// The answer for the client, if it did stop.
    pub fn status(&self) -> Option<Status> {
        self.0.load(Relaxed).then(too_slow)
    }
}

/// Waits for a permit to stream the body, and from then on cuts the body if it stalls.
pub async fn stream(request: &mut Request<Body>) -> Result<Stall, Status> {
    let announced = header_text(request.headers(), CONTENT_LENGTH).parse::<usize>();
    let permits = if announced.is_ok_and(|size| size <= MEDIUM) { &MEDIUM_STREAMS } else { &LARGE_STREAMS };
    let permit = timeout(TIMEOUT, permits.acquire()).await.ok().and_then(Result::ok).ok_or_else(busy)?;
    let stall = Stall::default();
    let watchdog = Watchdog { deadline: None, stall: stall.clone(), _permit: permit };
    *request.body_mut() = std::mem::replace(request.body_mut(), Body::empty()).tapped(watchdog);
    Ok(stall)
}

/// Cuts a streamed body whose client has stopped sending.
struct Watchdog {
    /// Runs only while we wait for the client, and not while the apiserver keeps us waiting.
    deadline: Option<Pin<Box<Sleep>>>,
    stall: Stall,
    _permit: SemaphorePermit<'static>,
}

impl Tap for Watchdog {
    fn data(&mut self, _: &Bytes) {
        self.deadline = None;
    }

    fn poll_cut(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.deadline.get_or_insert_with(|| Box::pin(sleep(TIMEOUT))).as_mut().poll(cx).map(|()| {
            self.stall.0.store(true, Relaxed);
            Err("the request's body stalled".into())
        })
    }
}

fn too_slow() -> Status {
    Status::new(StatusCode::REQUEST_TIMEOUT, format!("the request's body took over {TIMEOUT:?} to arrive"))
}

fn busy() -> Status {
    let message = "the proxy has no room for another request's body just now; try again";
    Status {
        retry_after: Some(Duration::from_secs(1)),
        ..Status::new(StatusCode::TOO_MANY_REQUESTS, message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_body_that_stalls_gets_408_whether_it_is_held_or_streamed() {
        let stalling = |size: usize| {
            let start = stream::iter([Ok(Frame::data(vec![0; size].into()))]);
            Request::new(Body::boxed(StreamBody::new(start.chain(stream::pending()))))
        };
        assert_eq!(buffer(&mut stalling(10)).await, Err(too_slow()));

        let mut large = stalling(MAX_BYTES + 1);
        assert_eq!(buffer(&mut large).await, Ok(None));
        let stall = stream(&mut large).await.unwrap();
        assert_eq!(stall.status(), None);
        assert!(large.into_body().collect().await.is_err());
        assert_eq!(stall.status(), Some(too_slow()));
    }
}
