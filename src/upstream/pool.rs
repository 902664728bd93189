//! Connections to the apiserver.
//!
//! - A request never waits for a stream: streams are counted, and a full connection gets a sibling.
//! - Watches have connections of their own, with small windows, so an unread one holds little memory.
//! - A connection's window is larger than all of its streams' together, so no stream can stall another.
//! - A stream is counted until its [`Lease`] is dropped, which the response's body does.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;

use super::dial::{Dialer, Io};
use super::error::Error;
use crate::body::{Body, Tap};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A frozen server is noticed within the sum of these two.
const PING_AFTER: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_STREAMS: usize = 250;
/// Assumed until the server's settings arrive. It is odd so that their arrival shows.
const PRESUMED_STREAMS: usize = 99;
const MAX_IDLE_HTTP1: usize = 32;
const MAX_HEADER_BYTES: u32 = 1 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Lane {
    #[default]
    Short,
    LongRunning,
    /// A connection for this request alone, over HTTP/1.1, since HTTP/2 has no Upgrade.
    Upgrade,
}

pub struct Multiplexed {
    sender: http2::SendRequest<Body>,
    dialer: Arc<Dialer>,
    streams: AtomicUsize,
    limit: Arc<AtomicUsize>,
    retired: AtomicBool,
}

type Idle = Arc<Mutex<Vec<(http1::SendRequest<Body>, Arc<Dialer>)>>>;

#[derive(Default)]
struct Shared {
    connections: Mutex<Vec<Arc<Multiplexed>>>,
    /// Held while dialling, with the last failure and when it came, for those who waited on it.
    dialling: tokio::sync::Mutex<Option<(Instant, Error)>>,
}

#[derive(Default)]
pub struct Pool {
    short: Shared,
    long_running: Shared,
    idle: Idle,
    /// The server has chosen HTTP/1.1, so there is no connection to wait for and share.
    http1: AtomicBool,
    open: Arc<AtomicUsize>,
    pub own_address: OnceLock<SocketAddr>,
}

/// The right to send one request.
pub enum Lease {
    Stream(Arc<Multiplexed>),
    Whole(Option<(http1::SendRequest<Body>, Arc<Dialer>)>, Idle),
}

impl Pool {
    pub fn open_connections(&self) -> usize {
        self.open.load(Relaxed)
    }

    fn shared(&self, lane: Lane) -> &Shared {
        if lane == Lane::Short { &self.short } else { &self.long_running }
    }

    /// Room on a connection that is open already.
    pub fn reuse(&self, lane: Lane, dialer: &Arc<Dialer>) -> Option<Lease> {
        if lane == Lane::Upgrade {
            return None;
        }
        let mut connections = self.shared(lane).connections.lock();
        connections
            .retain(|c| !c.retired.load(Relaxed) && !c.sender.is_closed() && Arc::ptr_eq(&c.dialer, dialer));
        if let Some(free) =
            connections.iter().find(|c| c.streams.load(Relaxed) < c.limit.load(Relaxed).min(MAX_STREAMS))
        {
            free.streams.fetch_add(1, Relaxed);
            return Some(Lease::Stream(free.clone()));
        }
        let mut idle = self.idle.lock();
        idle.retain(|(sender, own)| !sender.is_closed() && Arc::ptr_eq(own, dialer));
        let ready = idle.iter().rposition(|(sender, _)| sender.is_ready())?;
        Some(Lease::Whole(Some(idle.remove(ready)), self.idle.clone()))
    }

    pub async fn open(&self, lane: Lane, dialer: &Arc<Dialer>) -> Result<Lease, Error> {
        if lane == Lane::Upgrade || self.http1.load(Relaxed) {
            return self.connect(lane, dialer).await;
        }
        let asked = Instant::now();
        let mut failure = self.shared(lane).dialling.lock().await;
        if let Some((_, error)) = failure.as_ref().filter(|(at, _)| *at > asked) {
            return Err(error.clone());
        }
        if let Some(lease) = self.reuse(lane, dialer) {
            return Ok(lease);
        }
        self.connect(lane, dialer).await.inspect_err(|error| *failure = Some((Instant::now(), error.clone())))
    }

    async fn connect(&self, lane: Lane, dialer: &Arc<Dialer>) -> Result<Lease, Error> {
        let connect = async {
            let (io, http2) = dialer.dial(lane != Lane::Upgrade, self.own_address.get().copied()).await?;
            if lane != Lane::Upgrade {
                self.http1.store(!http2, Relaxed);
            }
            if http2 { self.start_http2(io, lane, dialer).await } else { self.start_http1(io, dialer).await }
        };
        match tokio::time::timeout(CONNECT_TIMEOUT, connect).await {
            Ok(result) => result.map_err(|error| Error::Unreachable(format!("{error:#}"))),
            Err(_) => Err(Error::Unreachable(format!("no answer within {CONNECT_TIMEOUT:?}"))),
        }
    }

    fn drive(&self, connection: impl Future + Send + 'static) {
        let open = self.open.clone();
        open.fetch_add(1, Relaxed);
        tokio::spawn(async move {
            connection.await;
            open.fetch_sub(1, Relaxed);
        });
    }

    async fn start_http1(&self, io: Box<dyn Io>, dialer: &Arc<Dialer>) -> anyhow::Result<Lease> {
        let (sender, connection) =
            http1::Builder::new().max_headers(1000).handshake(TokioIo::new(io)).await?;
        self.drive(connection.with_upgrades());
        Ok(Lease::Whole(Some((sender, dialer.clone())), self.idle.clone()))
    }

    async fn start_http2(&self, io: Box<dyn Io>, lane: Lane, dialer: &Arc<Dialer>) -> anyhow::Result<Lease> {
        let (sender, mut connection) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .initial_stream_window_size(if lane == Lane::Short { 2 << 20 } else { 128 << 10 })
            .initial_connection_window_size(1 << 30)
            .initial_max_send_streams(PRESUMED_STREAMS)
            .max_header_list_size(MAX_HEADER_BYTES)
            .max_local_error_reset_streams(None)
            .keep_alive_interval(PING_AFTER)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true)
            .handshake(TokioIo::new(io))
            .await?;
        // A watch queued behind others would wait for ever, so learn the real limit first. hyper has no event for it.
        let deadline = Instant::now() + Duration::from_secs(1);
        while lane == Lane::LongRunning
            && connection.current_max_send_streams() == PRESUMED_STREAMS
            && Instant::now() < deadline
        {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let limit = Arc::new(AtomicUsize::new(connection.current_max_send_streams()));
        let shared = Arc::new(Multiplexed {
            sender,
            dialer: dialer.clone(),
            streams: 1.into(),
            limit: limit.clone(),
            retired: false.into(),
        });
        self.drive(poll_fn(move |cx| {
            limit.store(connection.current_max_send_streams(), Relaxed);
            Pin::new(&mut connection).poll(cx)
        }));
        self.shared(lane).connections.lock().push(shared.clone());
        Ok(Lease::Stream(shared))
    }
}

impl Lease {
    pub fn is_http2(&self) -> bool {
        matches!(self, Self::Stream(_))
    }

    pub async fn send(&mut self, request: Request<Body>) -> Result<Response<Incoming>, Error> {
        let failed =
            |error: TrySendError<Request<Body>>| Error::of(error.message().is_some(), error.into_error());
        match self {
            Self::Stream(connection) => {
                let sent = connection.sender.clone().try_send_request(request).await.map_err(failed);
                // Whatever went wrong, the next request is better off on a new connection.
                sent.inspect_err(|_| connection.retired.store(true, Relaxed))
            }
            Self::Whole(Some((sender, _)), _) => sender.try_send_request(request).await.map_err(failed),
            Self::Whole(None, _) => Err(Error::Unprocessed("the connection is gone".into())),
        }
    }
}

impl Tap for Lease {}

impl Drop for Lease {
    fn drop(&mut self) {
        match self {
            Self::Stream(connection) => _ = connection.streams.fetch_sub(1, Relaxed),
            Self::Whole(connection, idle) => {
                let mut idle = idle.lock();
                idle.extend(connection.take());
                if idle.len() > MAX_IDLE_HTTP1 {
                    idle.remove(0);
                }
            }
        }
    }
}
