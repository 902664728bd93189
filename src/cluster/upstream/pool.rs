//! Connections to the apiserver.
//!
//! - A request never waits for a stream: streams are counted, and a full connection gets a sibling.
//! - Watches have connections of their own, so that a request is never queued behind one.
//! - A connection's window is larger than all of its streams' together, so no stream can stall another.
//! - A stream is counted until its [`Lease`] is dropped, which the response's body does.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use http::{Request, Response};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;

use super::dial::{Dialer, Io};
use super::error::Error;
use super::http2::{self, MAX_STREAMS};
use crate::cluster::body::{Body, Tap};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_IDLE_HTTP1: usize = 32;
/// For a new connection to say how many streams it allows.
const SETTINGS_TIMEOUT: Duration = Duration::from_secs(1);

/// Which connections a request may share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Lane {
    #[default]
    Short,
    LongRunning,
    /// A connection for this request alone, over HTTP/1.1, since HTTP/2 has no Upgrade.
    Upgrade,
}

/// An HTTP/2 connection, and the count of its streams.
pub struct Multiplexed {
    connection: http2::Connection,
    dialer: Arc<Dialer>,
    streams: AtomicUsize,
    /// Until the server's stream limit is known, or this time has come, the connection takes only one watch. One over
    /// the limit would be queued for ever.
    awaits_settings_until: Option<Instant>,
    retired: AtomicBool,
}

/// HTTP/1.1 connections between requests.
type Idle = Arc<Mutex<Vec<(http1::SendRequest<Body>, Arc<Dialer>)>>>;

/// The HTTP/2 connections of one lane.
#[derive(Default)]
struct LaneConnections {
    connections: Mutex<Vec<Arc<Multiplexed>>>,
    /// Locked while dialling. It holds the last failure and its time, for the requests that were queued behind it.
    dialling: tokio::sync::Mutex<Option<(Instant, Error)>>,
}

/// Every connection to one server.
#[derive(Default)]
pub struct Pool {
    short: LaneConnections,
    long_running: LaneConnections,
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

    fn connections_of(&self, lane: Lane) -> &LaneConnections {
        if lane == Lane::Short { &self.short } else { &self.long_running }
    }

    /// Room on a connection that is open already.
    pub fn reuse(&self, lane: Lane, dialer: &Arc<Dialer>) -> Option<Lease> {
        if lane == Lane::Upgrade {
            return None;
        }
        let mut connections = self.connections_of(lane).connections.lock();
        // Another dialer means that the TLS settings or the client certificate have changed since.
        connections.retain(|c| {
            !c.retired.load(Relaxed) && !c.connection.is_closed() && Arc::ptr_eq(&c.dialer, dialer)
        });
        if let Some(free) = connections.iter().find(|c| c.has_room()) {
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
        let mut failure = self.connections_of(lane).dialling.lock().await;
        // A dial failed while this one was queued. Share that failure, or each would wait out a timeout of its own.
        if let Some((_, error)) = failure.as_ref().filter(|(at, _)| *at > asked) {
            return Err(error.clone());
        }
        loop {
            if let Some(lease) = self.reuse(lane, dialer) {
                return Ok(lease);
            }
            if !self.connections_of(lane).connections.lock().iter().any(|c| c.awaits_settings()) {
                break;
            }
            // Poll, since h2 has no event for the arrival of the server's settings.
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        self.connect(lane, dialer).await.inspect_err(|error| *failure = Some((Instant::now(), error.clone())))
    }

    /// Ends when the server has answered a ping on each connection for short requests. False if there can be no
    /// such answer: the server is not reached, or speaks HTTP/1.1.
    pub async fn ping(&self, dialer: &Arc<Dialer>) -> bool {
        if self.http1.load(Relaxed) || !self.open(Lane::Short, dialer).await.is_ok_and(|it| it.is_http2()) {
            return false;
        }
        let connections = self.short.connections.lock().clone();
        futures_util::future::join_all(connections.iter().map(|it| it.connection.ping())).await;
        true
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
        let (connection, work) = http2::Connection::start(io).await?;
        self.drive(work);
        let shared = Arc::new(Multiplexed {
            connection,
            dialer: dialer.clone(),
            streams: 1.into(),
            awaits_settings_until: (lane == Lane::LongRunning).then(|| Instant::now() + SETTINGS_TIMEOUT),
            retired: false.into(),
        });
        self.connections_of(lane).connections.lock().push(shared.clone());
        Ok(Lease::Stream(shared))
    }
}

impl Multiplexed {
    fn awaits_settings(&self) -> bool {
        self.awaits_settings_until
            .is_some_and(|deadline| self.connection.stream_limit().is_none() && Instant::now() < deadline)
    }

    fn has_room(&self) -> bool {
        let limit = self.connection.stream_limit().unwrap_or(http2::PRESUMED_STREAMS).min(MAX_STREAMS);
        self.streams.load(Relaxed) < if self.awaits_settings() { 1 } else { limit }
    }
}

impl Lease {
    pub fn is_http2(&self) -> bool {
        matches!(self, Self::Stream(_))
    }

    pub async fn send(&mut self, request: Request<Body>) -> Result<Response<Body>, Error> {
        match self {
            Self::Stream(shared) => {
                // Whatever went wrong, the next request is better off on a new connection.
                shared.connection.send(request).await.inspect_err(|_| shared.retired.store(true, Relaxed))
            }
            Self::Whole(Some((sender, _)), _) => match sender.try_send_request(request).await {
                Ok(response) => Ok(response.map(Body::Incoming)),
                Err(error) => {
                    // hyper gives the request back only if none of it was written.
                    let kind = if error.message().is_some() { Error::Unprocessed } else { Error::Broken };
                    Err(kind(format!("{:#}", anyhow::Error::from(error.into_error()))))
                }
            },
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

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures_util::future::join_all;
    use hyper_util::rt::TokioExecutor;
    use hyper_util::server::conn::auto;
    use rustls::pki_types::PrivateKeyDer;
    use tokio::net::TcpListener;

    use super::*;
    use crate::cluster::upstream::target::{Server, Target};

    const STREAMS: usize = 3;

    fn dialer(address: SocketAddr) -> Arc<Dialer> {
        let target = Target::new(Server::parse(&format!("https://{address}")).unwrap(), "c".into());
        Dialer::new(&Target { insecure: true, ..target }, None).unwrap().into()
    }

    /// A server on loopback that speaks this protocol, and allows [`STREAMS`] on a connection.
    async fn server(protocol: &str) -> SocketAddr {
        let pair = rcgen::generate_simple_self_signed([]).unwrap();
        let key = PrivateKeyDer::try_from(pair.signing_key.serialize_der()).unwrap();
        let config = crate::cluster::crypto::server().unwrap().with_no_client_auth();
        let mut config = config.with_single_cert(vec![pair.cert.der().clone()], key).unwrap();
        config.alpn_protocols = vec![protocol.into()];
        let tls = tokio_rustls::TlsAcceptor::from(Arc::new(config));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move {
            while let Ok((tcp, _)) = listener.accept().await {
                let handshake = tls.accept(tcp);
                tokio::spawn(async move {
                    let answer = |_| async { Ok::<_, Infallible>(Response::new(Body::empty())) };
                    let mut http = auto::Builder::new(TokioExecutor::new());
                    http.http2().max_concurrent_streams(STREAMS as u32);
                    http.serve_connection(TokioIo::new(handshake.await?), hyper::service::service_fn(answer))
                        .await
                });
            }
        });
        address
    }

    async fn get(lease: &mut Lease, dialer: &Dialer) -> Result<Response<Body>, Error> {
        let mut request = Request::new(Body::empty());
        dialer.address(&mut request, "/".try_into().unwrap(), lease.is_http2()).unwrap();
        lease.send(request).await
    }

    async fn until(mut holds: impl FnMut() -> bool) {
        let wait = async {
            while !holds() {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(90), wait).await.unwrap();
    }

    #[tokio::test]
    async fn requests_that_arrive_together_share_one_dial() {
        let (pool, dialer) = (Pool::default(), dialer(server("h2").await));
        let leases = join_all((0..STREAMS).map(|_| pool.open(Lane::Short, &dialer))).await;
        assert!(leases.iter().all(Result::is_ok));
        assert_eq!(pool.open_connections(), 1);
    }

    #[tokio::test]
    async fn a_full_connection_gets_a_sibling_and_a_dropped_lease_frees_its_stream() {
        let (pool, dialer) = (Pool::default(), dialer(server("h2").await));
        let mut leases = vec![pool.open(Lane::Short, &dialer).await.unwrap()];
        until(|| pool.short.connections.lock()[0].connection.stream_limit() == Some(STREAMS)).await;
        leases.extend(std::iter::from_fn(|| pool.reuse(Lane::Short, &dialer)));
        assert_eq!(leases.len(), STREAMS);
        leases.pop();
        leases.push(pool.reuse(Lane::Short, &dialer).unwrap());
        leases.push(pool.open(Lane::Short, &dialer).await.unwrap());
        assert_eq!(pool.open_connections(), 2);
    }

    #[tokio::test]
    async fn watches_that_arrive_before_the_servers_settings_never_exceed_them() {
        let (pool, dialer) = (Pool::default(), dialer(server("h2").await));
        let leases = join_all((0..2 * STREAMS).map(|_| pool.open(Lane::LongRunning, &dialer))).await;
        assert!(leases.iter().all(Result::is_ok));
        assert_eq!(pool.open_connections(), 2);
    }

    #[tokio::test]
    async fn lanes_share_no_connection() {
        let (pool, dialer) = (Pool::default(), dialer(server("h2").await));
        pool.open(Lane::Short, &dialer).await.unwrap();
        assert!(pool.reuse(Lane::Short, &dialer).is_some());
        assert!(
            pool.reuse(Lane::LongRunning, &dialer).is_none() && pool.reuse(Lane::Upgrade, &dialer).is_none()
        );
    }

    #[tokio::test]
    async fn new_tls_settings_close_an_old_connection_once_its_requests_end() {
        let (pool, address) = (Pool::default(), server("h2").await);
        let (old, new) = (dialer(address), dialer(address));
        let mut lease = pool.open(Lane::Short, &old).await.unwrap();
        assert!(pool.reuse(Lane::Short, &new).is_none());
        get(&mut lease, &old).await.unwrap();
        drop(lease);
        until(|| pool.open_connections() == 0).await;
    }

    #[tokio::test]
    async fn an_http1_connection_serves_one_request_at_a_time() {
        let (pool, dialer) = (Pool::default(), dialer(server("http/1.1").await));
        let mut lease = pool.open(Lane::Short, &dialer).await.unwrap();
        get(&mut lease, &dialer).await.unwrap();
        assert!(!lease.is_http2() && pool.reuse(Lane::Short, &dialer).is_none());
        drop(lease);
        until(|| pool.reuse(Lane::Short, &dialer).is_some()).await;
        assert_eq!(pool.open_connections(), 1);
    }

    #[tokio::test]
    async fn a_loop_back_to_the_proxy_is_provably_unsent() {
        let (pool, address) = (Pool::default(), server("h2").await);
        pool.own_address.set(address).unwrap();
        let error = pool.open(Lane::Short, &dialer(address)).await.err().unwrap();
        assert!(matches!(error, Error::Unreachable(_)) && !error.may_have_been_applied());
    }
}
