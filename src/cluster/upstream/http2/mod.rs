//! One HTTP/2 connection to the apiserver.
//!
//! It is built on h2 itself, since hyper's client costs a task and two channels for each request.

mod download;
mod upload;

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
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use self::download::Download;
use super::dial::Io;
use super::error::Error;
use crate::cluster::body::Body;

/// A frozen server is noticed within the sum of these three.
const PING_AFTER: Duration = Duration::from_secs(4);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const SETTINGS_RETRY: Duration = Duration::from_millis(50);
/// Assumed until the server's settings arrive. h2 reports no such event, so this is an unusual number, whose change
/// shows it.
pub const PRESUMED_STREAMS: usize = 99;
const MAX_HEADER_BYTES: u32 = 1 << 20;
/// The most streams that a connection is given.
pub const MAX_STREAMS: usize = 250;
/// The least and the most that the server may send on a stream before it is read. The most is client-go's.
const NEAR_WINDOW: u32 = 256 << 10;
const FAR_WINDOW: u32 = 4 << 20;
/// The largest that HTTP/2 has. Unread streams cannot use it up, so they cannot starve one that is read.
const CONNECTION_WINDOW: u32 = i32::MAX.unsigned_abs();
const _: () = assert!(2 * MAX_STREAMS * FAR_WINDOW as usize <= CONNECTION_WINDOW as usize);

/// The sending side. The connection closes when this and its last stream are gone.
pub struct Connection {
    sender: SendRequest<Bytes>,
    health: Arc<Health>,
}

/// What the streams and the connection's task tell each other.
#[derive(Default)]
struct Health {
    has_heard: Arc<AtomicBool>,
    is_silent: AtomicBool,
    is_closed: AtomicBool,
    wants_ping: Notify,
    got_pong: Notify,
}

impl Connection {
    /// With it comes the future that does its reading and writing.
    pub async fn start(io: Box<dyn Io>) -> Result<(Self, impl Future<Output = ()> + Send), h2::Error> {
        let (sender, mut connection) = h2::client::Builder::new()
            .initial_window_size(NEAR_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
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
            let (measured, round_trip) = oneshot::channel();
            // In a task of its own, since this one is polled for every frame.
            let mut watchdog =
                AbortOnDropHandle::new(tokio::spawn(until_silent(pings, own.clone(), measured)));
            tokio::select! {
                biased;
                () = widening(&mut connection, round_trip) => {}
                _ = &mut watchdog => own.is_silent.store(true, Relaxed),
            }
            own.is_closed.store(true, Relaxed);
        };
        Ok((Self { sender, health }, drive))
    }

    pub fn is_closed(&self) -> bool {
        self.health.is_closed.load(Relaxed)
    }

    /// Pings the server now. It ends when that answers, which may be never.
    pub async fn ping(&self) {
        let pong = self.health.got_pong.notified();
        self.health.wants_ping.notify_one();
        pong.await;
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
        let answer = answer.await.map_err(|error| self.failure(&error))?;
        // The server may answer before it has read the whole body, so let the upload go on.
        _ = uploading.map(AbortOnDropHandle::detach);
        self.health.has_heard.store(true, Relaxed);
        Ok(answer.map(|stream| Body::boxed(Download { stream, has_heard: self.health.has_heard.clone() })))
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

/// A stream moves one window in each round trip. But an unread window is memory, and a small answer queues behind
/// all that the others may send. So near the server it is only what keeps the line busy.
fn stream_window(round_trip: Duration) -> u32 {
    let steps = (round_trip.as_micros() / 500).clamp(1, (FAR_WINDOW / NEAR_WINDOW).into());
    steps as u32 * NEAR_WINDOW
}

/// Reads and writes until the connection ends, and widens its windows once the round trip is known. They start small
/// because h2 may stall a stream whose window shrinks.
async fn widening(
    connection: &mut h2::client::Connection<Box<dyn Io>>,
    round_trip: oneshot::Receiver<Duration>,
) {
    let size = tokio::select! {
        _ = &mut *connection => return,
        Ok(round_trip) = round_trip => stream_window(round_trip),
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
    let mut is_alive = answers_ping(&mut pings, &health).await;
    _ = round_trip.send(started.elapsed());
    while is_alive {
        health.got_pong.notify_waiters();
        let mut quiet = Duration::ZERO;
        while quiet < PING_AFTER && timeout(CHECK_INTERVAL, health.wants_ping.notified()).await.is_err() {
            quiet =
                if health.has_heard.swap(false, Relaxed) { Duration::ZERO } else { quiet + CHECK_INTERVAL };
        }
        is_alive = answers_ping(&mut pings, &health).await;
    }
}

/// A pong may be queued behind data, so data counts as an answer too.
async fn answers_ping(pings: &mut PingPong, health: &Health) -> bool {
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

    use tokio::time::sleep;

    use super::*;

    #[test]
    fn a_stream_has_client_gos_window_far_away_and_less_nearby() {
        let windows = [0, 1, 8, 100_000].map(|millis| stream_window(Duration::from_millis(millis)));
        assert_eq!(windows, [256 << 10, 512 << 10, 4 << 20, 4 << 20]);
    }

    #[tokio::test]
    async fn a_server_that_is_far_away_may_send_as_much_ahead_as_to_client_go() {
        let (near, far) = tokio::io::duplex(1 << 16);
        let (client, work) = Connection::start(Box::new(near)).await.unwrap();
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

    #[tokio::test(start_paused = true)]
    async fn a_server_may_be_quiet_for_an_hour_but_is_given_up_15_seconds_after_it_freezes() {
        let (near, far) = tokio::io::duplex(1 << 16);
        let (client, work) = Connection::start(Box::new(near)).await.unwrap();
        tokio::spawn(work);
        let mut server = h2::server::handshake(far).await.unwrap();
        // It answers pings for as long as it is polled.
        assert!(timeout(Duration::from_secs(3600), server.accept()).await.is_err());
        assert!(!client.is_closed());
        let request = Request::get("https://server/").body(Body::empty()).unwrap();
        let answer = timeout(Duration::from_millis(15_001), client.send(request)).await;
        assert!(matches!(answer, Ok(Err(Error::Silent))));
    }
}
