//! Accepts clients, within limits, and serves each one's connection until it is idle or the proxy drains.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{select_all, unfold};
use http::header::{CONNECTION, UPGRADE};
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use rustix::process::{Resource, getrlimit};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{self, AsyncBufRead, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::escaping::Escaping;
use crate::cluster::body::Body;
use crate::k8s::status::Status;
use crate::proxy::{Connection, Handler, Proxy, ProxyState};

/// For the TLS handshake, and again for the first request's headers.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a connection with no open request is kept. It bounds the headers of later requests too.
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
const MAX_CONNECTIONS: u64 = 32_768;
/// How many connections over the limit get a 503 at once. The rest are just closed.
const MAX_REFUSALS: usize = 16;
/// The most that an HTTP/2 connection gathers for one write.
const PIPE_BYTES: usize = 48 << 10;

/// Each client may need a connection upstream too, and some descriptors stay free for all else.
fn connection_limit(ports: usize) -> usize {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (descriptors.saturating_sub(47 + ports as u64) / 2).clamp(4, MAX_CONNECTIONS) as usize
}

/// Gives a bound port to the runtime. The kernel has held any connection that came before.
pub fn register(socket: std::net::TcpListener) -> std::io::Result<TcpListener> {
    socket.set_nonblocking(true)?;
    TcpListener::from_std(socket)
}

/// The next connection. When descriptors run out it waits for some to be freed.
pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    let mut has_warned = false;
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) if !has_warned => {
                tracing::warn!(error = error.to_string(), "cannot accept a connection");
                has_warned = true;
            }
            Err(_) => sleep(Duration::from_millis(50)).await,
        }
    }
}

/// Serves all of a proxy's ports, which share one limit on connections, until it drains.
pub async fn serve<H: Handler>(
    shared: Arc<ProxyState>,
    ports: Vec<(TcpListener, Arc<Proxy<H>>)>,
    tls: TlsAcceptor,
) {
    let limit = connection_limit(ports.len());
    let (permits, refusals) = (Arc::new(Semaphore::new(limit)), Arc::new(Semaphore::new(MAX_REFUSALS)));
    let mut clients = select_all(ports.into_iter().map(|(listener, proxy)| {
        let next = |listener| async { Some((accept(&listener).await, listener)) };
        Box::pin(unfold(listener, next).map(move |client| (client, proxy.clone())))
    }));
    while let Some(Some(((stream, address), proxy))) =
        shared.draining.run_until_cancelled(clients.next()).await
    {
        let tls = tls.clone();
        if let Ok(permit) = permits.clone().try_acquire_owned() {
            shared.tasks.spawn(connection(stream, Connection::new(address, permit).into(), tls, proxy));
        } else if let Ok(permit) = refusals.clone().try_acquire_owned() {
            tokio::spawn(async move {
                (timeout(Duration::from_secs(1), refuse(stream, tls, limit)).await, permit)
            });
        }
    }
}

async fn refuse(stream: TcpStream, tls: TlsAcceptor, limit: usize) -> Option<()> {
    let message = format!(
        "the proxy has its limit of {limit} connections open; close some, or raise its limit on open files"
    );
    let status = Status {
        retry_after: Some(Duration::from_secs(1)),
        ..Status::new(StatusCode::SERVICE_UNAVAILABLE, message)
    };
    let service =
        service_fn(|_| std::future::ready(Ok::<_, Infallible>(status.to_response().map(Body::Full))));
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().keep_alive(false);
    http.serve_connection(TokioIo::new(tls.accept(stream).await.ok()?), service).await.ok()
}

async fn handshake(
    mut stream: TcpStream,
    tls: TlsAcceptor,
) -> Option<tokio_rustls::server::TlsStream<TcpStream>> {
    _ = stream.set_nodelay(true);
    // Not HTTP/2 pings: a client that is paused in a debugger is still there.
    _ = SockRef::from(&stream).set_tcp_keepalive(
        &TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10)),
    );
    let mut first = [0];
    stream.peek(&mut first).await.ok()?;
    // A TLS handshake starts with the byte 0x16, and plain HTTP with its method.
    if first[0].is_ascii_uppercase() {
        let body = Status::new(StatusCode::BAD_REQUEST, "this port speaks TLS; use https://")
            .to_response()
            .into_body();
        let head = format!(
            "HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\ncontent-length: {}\r\nconnection: close\r\n\r\n",
            body.len()
        );
        stream.write_all(&[head.as_bytes(), &body].concat()).await.ok()?;
        // Closing with the request unread would reset the connection, and lose the answer.
        return io::copy(&mut stream, &mut io::sink()).await.ok().and(None);
    }
    tls.accept(stream).await.ok()
}

async fn connection<H: Handler>(
    stream: TcpStream,
    client: Arc<Connection>,
    tls: TlsAcceptor,
    proxy: Arc<Proxy<H>>,
) {
    let draining = &proxy.shared.draining;
    let Some(Ok(Some(stream))) =
        Box::pin(draining.run_until_cancelled(timeout(HANDSHAKE_TIMEOUT, handshake(stream, tls)))).await
    else {
        return;
    };
    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    let answer = |request| proxy.clone().serve(client.clone(), request);
    serve_http(stream, is_http2, &client, draining, answer).await;
}

/// `answer` keeps a clone of `client` for as long as a request is open.
async fn serve_http<F: Future<Output = Response<Body>> + Send + 'static>(
    stream: impl AsyncBufRead + AsyncWrite + Unpin + Send + 'static,
    is_http2: bool,
    client: &Arc<Connection>,
    draining: &CancellationToken,
    answer: impl Fn(Request<Incoming>) -> F,
) {
    let stream = Escaping::new(stream);
    let is_full = stream.is_full.clone();
    if !is_http2 {
        return serve_requests(stream, || is_full.load(Relaxed), client, draining, answer).await;
    }
    // h2 flushes after each frame, so answers that are ready together would each cost a system call, which is a
    // quarter of a small request's cost. Through a pipe they gather, and leave in one write.
    let ((from_client, mut to_client), (into_pipe, out_of_pipe)) =
        (io::split(stream), io::duplex(PIPE_BYTES));
    let send = async {
        // The pipe's end is dropped here, so a write that has failed fails h2's next one.
        io::copy_buf(&mut BufReader::with_capacity(PIPE_BYTES, out_of_pipe), &mut to_client).await?;
        to_client.shutdown().await
    };
    // `|| true`, since HTTP/2's flow control can hold back the end of an answer without our seeing it.
    _ = tokio::join!(
        serve_requests(io::join(from_client, into_pipe), || true, client, draining, answer),
        send
    );
}

/// `may_owe_bytes` says whether the end of an answer may be on its way to a client that is paused.
async fn serve_requests<F: Future<Output = Response<Body>> + Send + 'static>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    may_owe_bytes: impl Fn() -> bool,
    client: &Arc<Connection>,
    draining: &CancellationToken,
    answer: impl Fn(Request<Incoming>) -> F,
) {
    let (used, was_ever_used) = (AtomicBool::new(false), AtomicBool::new(false));
    let service = service_fn(|request: Request<_>| {
        used.store(true, Relaxed);
        was_ever_used.store(true, Relaxed);
        let asks_to_upgrade = request.headers().contains_key(UPGRADE);
        // Boxed, because a stream's task would otherwise keep the room for this future for as long as a watch lasts.
        let response = Box::pin(answer(request));
        async move {
            let mut response = response.await;
            // `Escaping` has stopped reading this connection's URLs, so it must carry no other request.
            if asks_to_upgrade && response.status() != StatusCode::SWITCHING_PROTOCOLS {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        }
    });
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().max_buf_size(1 << 20).max_headers(1000).header_read_timeout(None);
    // Controllers hold hundreds of watches on one connection, and drop them all at once.
    http.http2()
        .max_concurrent_streams(10_000)
        .max_pending_accept_reset_streams(10_000)
        .max_header_list_size(1 << 20)
        // All that a queued upload can buffer, so that many of those still leave the connection's window open.
        .initial_stream_window_size(64 << 10)
        .initial_connection_window_size(32 << 20)
        .max_send_buf_size(32 << 10);
    let mut served = pin!(http.serve_connection_with_upgrades(TokioIo::new(stream), service));
    let idle = async {
        let mut time_left = HANDSHAKE_TIMEOUT;
        while !time_left.is_zero() {
            sleep(HANDSHAKE_TIMEOUT).await;
            // Each open request holds a clone of `client`.
            let busy = used.swap(false, Relaxed) || Arc::strong_count(client) > 1;
            time_left = if busy { IDLE_TIMEOUT } else { time_left - HANDSHAKE_TIMEOUT };
        }
    };
    tokio::select! {
        _ = served.as_mut() => return,
        () = idle => {}
        () = draining.cancelled() => {}
    }
    served.as_mut().graceful_shutdown();
    let is_owed = || was_ever_used.load(Relaxed) && may_owe_bytes();
    // A request may have slipped in, or an answer be unread. A client that never sent a request is not waited for.
    while timeout(Duration::from_secs(1), served.as_mut()).await.is_err()
        && (draining.is_cancelled() || Arc::strong_count(client) > 1 || is_owed())
    {}
}

#[cfg(test)]
mod tests {
    use http_body_util::BodyExt;
    use tokio::io::{AsyncReadExt, DuplexStream};

    use super::*;

    /// More than a window of HTTP/2.
    const ANSWER_BYTES: usize = 270_000;

    /// The client's end of a connection.
    fn connect(is_http2: bool) -> DuplexStream {
        let (near, far) = io::duplex(1 << 16);
        let permit = Arc::new(Semaphore::new(1)).try_acquire_owned().unwrap();
        let client = Arc::new(Connection::new(([127, 0, 0, 1], 0).into(), permit));
        let answer = |_| async { Response::new(Body::Full(vec![b'x'; ANSWER_BYTES].into())) };
        tokio::spawn(async move {
            serve_http(BufReader::new(far), is_http2, &client, &CancellationToken::new(), answer).await
        });
        near
    }

    /// The answer has been handed over whole, so no request is open, and its end waits past the limit on idleness.
    #[tokio::test(start_paused = true)]
    async fn a_client_that_pauses_for_minutes_still_gets_the_end_of_its_answer() {
        use hyper::client::conn::{http1, http2};
        for is_http2 in [true, false] {
            let stream = TokioIo::new(connect(is_http2));
            let request = Request::get("https://proxy/logs").body(String::new()).unwrap();
            let answer = if is_http2 {
                let mut builder = http2::Builder::new(TokioExecutor::new());
                let (mut sender, work) =
                    builder.initial_stream_window_size(1 << 16).handshake(stream).await.unwrap();
                tokio::spawn(work);
                sender.send_request(request).await
            } else {
                let (mut sender, work) = http1::handshake(stream).await.unwrap();
                tokio::spawn(work);
                sender.send_request(request).await
            };
            sleep(3 * IDLE_TIMEOUT).await;
            assert_eq!(answer.unwrap().collect().await.unwrap().to_bytes().len(), ANSWER_BYTES);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_is_dropped_if_its_headers_never_end_or_it_stays_idle() {
        for (sent, limit) in [
            ("", HANDSHAKE_TIMEOUT),
            ("GET / HTTP/1.1\r\nx-never-ends: ", HANDSHAKE_TIMEOUT),
            ("HEAD / HTTP/1.1\r\n\r\n", IDLE_TIMEOUT),
        ] {
            let (mut stream, mut received) = (connect(false), Vec::new());
            stream.write_all(sent.as_bytes()).await.unwrap();
            let mut closed = pin!(stream.read_to_end(&mut received));
            assert!(timeout(limit - Duration::from_secs(1), &mut closed).await.is_err(), "{sent}");
            assert!(timeout(HANDSHAKE_TIMEOUT + Duration::from_secs(3), closed).await.is_ok(), "{sent}");
        }
    }
}
