//! One HTTP/2 connection to the apiserver.
//!
//! It is built on h2 itself. hyper's client costs a task and two channels for each request, and hides the streams'
//! numbers, without which a stream cannot have a window of its own.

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
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use self::download::Download;
pub use self::window::Lender;
use self::window::Window;
use self::wire::{Grants, Wire};
use super::dial::Io;
use super::error::Error;
use crate::body::Body;

/// A frozen server is noticed within the sum of these two, and a `LOOK`.
const PING_AFTER: Duration = Duration::from_secs(4);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
const LOOK: Duration = Duration::from_secs(1);
/// Assumed until the server's settings arrive. It is odd so that their arrival shows.
pub const PRESUMED_STREAMS: usize = 99;
const MAX_HEADER_BYTES: u32 = 1 << 20;
/// More than all of a connection's streams can hold together, so that none can stall another.
const UNBOUNDED_WINDOW: u32 = 1 << 30;

/// How much the server may send on a stream before it is read.
pub enum Windows {
    /// The same for each, to suit a connection that took this long to open.
    Fixed(Duration),
    /// Little, unless the stream is being read and needs more.
    Lent(Arc<Lender>),
}

/// The sending side. The connection closes when this and its last stream are gone.
pub struct Connection {
    sender: SendRequest<Bytes>,
    health: Arc<Health>,
    lending: Option<(Arc<Lender>, Arc<Grants>)>,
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
            Windows::Fixed(handshake) => (window::fixed(handshake), None),
            Windows::Lent(lender) => (UNBOUNDED_WINDOW, Some((lender, Arc::new(Grants::default())))),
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
        let own = health.clone();
        let drive = async move {
            // In a task of its own, since this one is polled for every frame.
            let mut watchdog = AbortOnDropHandle::new(tokio::spawn(until_silent(pings, own.clone())));
            tokio::select! {
                biased;
                _ = &mut connection => {}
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
        let sent = self.sender.clone().send_request(Request::from_parts(head, ()), body.is_end_stream());
        let (answer, stream) = sent.map_err(|error| Error::Unprocessed(error.to_string()))?;
        let uploading = upload::start(body, stream);
        let lending = self.lending.as_ref().map(|lending| (lending, Instant::now()));
        let answer = answer.await.map_err(|error| self.failure(&error))?;
        // The server may answer before it has read all.
        _ = uploading.map(AbortOnDropHandle::detach);
        self.health.has_heard.store(true, Relaxed);
        Ok(answer.map(|stream| {
            let window = lending.map(|((lender, grants), asked)| {
                (Window::new(lender.clone(), asked, Instant::now()), grants.clone())
            });
            Body::boxed(Download { stream, window, has_heard: self.health.has_heard.clone() })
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

/// Pings a quiet server, and ends when it does not answer. A pong may wait behind data, which is an answer too.
async fn until_silent(pings: Option<PingPong>, health: Arc<Health>) {
    let Some(mut pings) = pings else { return std::future::pending().await };
    loop {
        let mut quiet = Duration::ZERO;
        while quiet < PING_AFTER {
            sleep(LOOK).await;
            quiet = if health.has_heard.swap(false, Relaxed) { Duration::ZERO } else { quiet + LOOK };
        }
        let mut pong = std::pin::pin!(pings.ping(Ping::opaque()));
        while timeout(PING_TIMEOUT, &mut pong).await.is_err() {
            if !health.has_heard.swap(false, Relaxed) {
                return;
            }
        }
    }
}
