//! One HTTP/2 connection to the apiserver.
//!
//! It is built on h2 itself. hyper's client costs a task and two channels for each request, and hides the streams'
//! numbers, without which a stream cannot have a window of its own.

mod backlog;
mod download;
mod upload;
mod window;
mod wire;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::Bytes;
use h2::client::SendRequest;
use h2::{Ping, PingPong};
use http::header::CONTENT_LENGTH;
use http::{Method, Request, Response};
use http_body::Body as _;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use self::backlog::{Backlog, Backlogs};
use self::download::{Borrower, Download};
use self::window::{Lender, Window};
use self::wire::{Grants, Wire};
use super::dial::Io;
use super::error::Error;
use crate::body::Body;
use crate::k8s::query;

/// A frozen server is noticed within the sum of these two, and a `LOOK`.
const PING_AFTER: Duration = Duration::from_secs(4);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
const LOOK: Duration = Duration::from_secs(1);
const SETTINGS_RETRY: Duration = Duration::from_millis(50);
/// Assumed until the server's settings arrive. It is odd so that their arrival shows.
pub const PRESUMED_STREAMS: usize = 99;
const MAX_HEADER_BYTES: u32 = 1 << 20;
/// More than all of a connection's streams can hold together, so that none can stall another.
const UNBOUNDED_WINDOW: u32 = 1 << 30;

/// How much the server may send on a stream before it is read.
pub enum Windows {
    /// The same for each, to suit the distance.
    Fixed,
    /// Little, unless the stream is being read and needs more.
    Lent(Lending),
}

/// What the lent windows of all connections to one server share.
#[derive(Clone, Default)]
pub struct Lending {
    lender: Arc<Lender>,
    backlogs: Arc<Backlogs>,
}

/// The sending side. The connection closes when this and its last stream are gone.
pub struct Connection {
    sender: SendRequest<Bytes>,
    health: Arc<Health>,
    lending: Option<(Lending, Arc<Grants>)>,
}

/// What the streams and the connection's task tell each other.
#[derive(Default)]
struct Health {
    has_heard: Arc<AtomicBool>,
    is_silent: AtomicBool,
    is_closed: AtomicBool,
}

impl Connection {
    /// With it comes the future that does its reading and writing.
    pub async fn start(
        mut io: Box<dyn Io>,
        windows: Windows,
    ) -> Result<(Self, impl Future<Output = ()> + Send), h2::Error> {
        let (own_window, lending) = match windows {
            Windows::Fixed => (window::fixed(Duration::ZERO), None),
            Windows::Lent(lending) => (UNBOUNDED_WINDOW, Some((lending, Arc::new(Grants::default())))),
        };
        if let Some((_, grants)) = &lending {
            io = Box::new(Wire::new(io, grants.clone(), window::BASE as u32));
        }
        let (sender, mut connection) = h2::client::Builder::new()
            .initial_window_size(own_window)
            .initial_connection_window_size(UNBOUNDED_WINDOW)
            .initial_max_send_streams(PRESUMED_STREAMS)
            .enable_push(false)
            // What an upload holds while the apiserver is slow to read it.
            .max_send_buffer_size(64 << 10)
            .max_header_list_size(MAX_HEADER_BYTES)
            .max_local_error_reset_streams(None)
            .handshake(io)
            .await?;
        let (health, pings) = (Arc::new(Health::default()), connection.ping_pong());
        let (own, backlogs) = (health.clone(), lending.as_ref().map(|(lending, _)| lending.backlogs.clone()));
        let drive = async move {
            let (measured, round_trip) = oneshot::channel();
            // In a task of its own, since this one is polled for every frame.
            let mut watchdog =
                AbortOnDropHandle::new(tokio::spawn(until_silent(pings, own.clone(), measured)));
            let work = async {
                match backlogs {
                    Some(backlogs) => backlogs.bound(&mut connection).await,
                    None => widening(&mut connection, round_trip).await,
                }
            };
            tokio::select! {
                biased;
                () = work => {}
                _ = &mut watchdog => own.is_silent.store(true, Relaxed),
            }
            own.is_closed.store(true, Relaxed);
        };
        Ok((Self { sender, health, lending }, drive))
    }

    pub fn is_closed(&self) -> bool {
        self.health.is_closed.load(Relaxed)
    }

    /// How many streams the server allows, once it has said so.
    pub fn stream_limit(&self) -> Option<usize> {
        Some(self.sender.current_max_send_streams()).filter(|limit| *limit != PRESUMED_STREAMS)
    }

    pub async fn send(&self, request: Request<Body>) -> Result<Response<Body>, Error> {
        let (mut head, body) = request.into_parts();
        let takes_body = matches!(head.method, Method::POST | Method::PUT | Method::PATCH);
        if let Some(length) = body.size_hint().exact().filter(|length| *length > 0 || takes_body) {
            head.headers.entry(CONTENT_LENGTH).or_insert_with(|| length.into());
        }
        let watch = || query::first(head.uri.query()?, "watch");
        let is_watch = self.lending.is_some() && watch().is_some_and(|value| query::is_true(&value));
        let sent = self.sender.clone().send_request(Request::from_parts(head, ()), body.is_end_stream());
        let (answer, stream) = sent.map_err(|error| Error::Unprocessed(error.to_string()))?;
        let uploading = upload::start(body, stream);
        let lending = self.lending.as_ref().map(|lending| (lending, Instant::now()));
        let answer = answer.await.map_err(|error| self.failure(&error))?;
        // The server may answer before it has read all.
        _ = uploading.map(AbortOnDropHandle::detach);
        self.health.has_heard.store(true, Relaxed);
        Ok(answer.map(|stream| {
            let borrower = lending.map(|((lending, grants), asked)| Borrower {
                window: Window::new(lending.lender.clone(), asked, Instant::now()),
                grants: grants.clone(),
                backlogs: is_watch.then(|| lending.backlogs.clone()),
            });
            Body::boxed(Download {
                backlog: Backlog::of(stream),
                borrower,
                has_heard: self.health.has_heard.clone(),
            })
        }))
    }

    fn failure(&self, error: &h2::Error) -> Error {
        // h2 gives the server's GOAWAY only to streams above the last one that the server says it took.
        if error.is_remote() && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM)) {
            Error::Unprocessed(error.to_string())
        } else if self.health.is_silent.load(Relaxed) {
            Error::Silent
        } else {
            Error::Broken(error.to_string())
        }
    }
}

/// Reads and writes until the connection ends, and widens its windows once the round trip is known. They start small
/// because h2 may stall a stream whose window shrinks.
async fn widening(
    connection: &mut h2::client::Connection<Box<dyn Io>>,
    round_trip: oneshot::Receiver<Duration>,
) {
    let size = tokio::select! {
        _ = &mut *connection => return,
        Ok(round_trip) = round_trip => window::fixed(round_trip),
    };
    // It fails until the server has acknowledged our first settings.
    while connection.set_initial_window_size(size).is_err() {
        if timeout(SETTINGS_RETRY, &mut *connection).await.is_ok() {
            return;
        }
    }
    _ = connection.await;
}

/// Pings the server at once, which measures the round trip, and again when it is quiet. Ends when it does not answer.
async fn until_silent(pings: Option<PingPong>, health: Arc<Health>, round_trip: oneshot::Sender<Duration>) {
    let Some(mut pings) = pings else { return std::future::pending().await };
    let started = Instant::now();
    let mut is_alive = answers(&mut pings, &health).await;
    _ = round_trip.send(started.elapsed());
    while is_alive {
        let mut quiet = Duration::ZERO;
        while quiet < PING_AFTER {
            sleep(LOOK).await;
            quiet = if health.has_heard.swap(false, Relaxed) { Duration::ZERO } else { quiet + LOOK };
        }
        is_alive = answers(&mut pings, &health).await;
    }
}

/// A pong may wait behind data, which is an answer too.
async fn answers(pings: &mut PingPong, health: &Health) -> bool {
    let mut pong = std::pin::pin!(pings.ping(Ping::opaque()));
    while timeout(PING_TIMEOUT, &mut pong).await.is_err() {
        if !health.has_heard.swap(false, Relaxed) {
            return false;
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use super::*;

    #[tokio::test]
    async fn a_server_that_is_far_away_may_send_as_much_ahead_as_to_client_go() {
        let (near, far) = tokio::io::duplex(1 << 16);
        let (client, work) = Connection::start(Box::new(near), Windows::Fixed).await.unwrap();
        tokio::spawn(work);
        let request = Request::get("https://server/").body(Body::empty()).unwrap();
        tokio::spawn(async move { (client.send(request).await, std::future::pending::<()>().await) });
        // The ping goes out during the first.
        for _ in 0..2 {
            sleep(Duration::from_millis(10)).await;
        }
        let server = h2::server::Builder::new().max_send_buffer_size(8 << 20).handshake::<_, Bytes>(far);
        let mut server = server.await.unwrap();
        let mut answer =
            server.accept().await.unwrap().unwrap().1.send_response(Response::new(()), false).unwrap();
        tokio::spawn(async move { server.accept().await.is_some() });
        answer.reserve_capacity(8 << 20);
        while answer.capacity() != 4 << 20 {
            timeout(Duration::from_secs(90), poll_fn(|cx| answer.poll_capacity(cx)))
                .await
                .unwrap()
                .unwrap()
                .unwrap();
        }
    }
}
