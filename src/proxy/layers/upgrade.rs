//! Hop-by-hop headers, and the one case where they cross the proxy: an upgrade to WebSocket or SPDY.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use http::header::{
    ACCEPT, CONNECTION, CONTENT_TYPE, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE, TRAILER,
    TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderMap, HeaderName, Request, StatusCode};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio_util::either::Either;
use tokio_util::io::{InspectReader, ReaderStream, StreamReader};

use crate::cluster::body::Body;
use crate::cluster::upstream::Lane;
use crate::k8s::caller::is_identity_header;
use crate::proxy::exchange::{Exchange, Handler, Reply, TunnelRewrite, TunnelTap};

/// How long one direction may go on after the other has failed.
const LINGER: Duration = Duration::from_secs(10);

/// The layer that strips hop-by-hop headers, or splices a tunnel.
pub struct Upgrade<H>(pub H);

/// Both ends of an upgraded connection.
#[derive(Clone)]
pub struct Tunnel {
    client: OnUpgrade,
    server: OnUpgrade,
    tap: Option<TunnelTap>,
    rewrite: Option<TunnelRewrite>,
}

impl<H: Handler> Handler for Upgrade<H> {
    async fn handle(&self, cx: &Exchange, mut request: Request<Body>) -> Reply {
        // `Upgrade: h2c` is about this hop. A removal is never an upgrade, whatever it claims.
        let wanted = request.headers().get(UPGRADE).is_some_and(|protocol| protocol != "h2c")
            && cx.info().removal().is_none();
        let client = wanted.then(|| request.extensions_mut().remove::<OnUpgrade>()).flatten();
        // It names the proxy. The dialer adds the apiserver's own.
        request.headers_mut().remove(HOST);
        let Some(client) = client else {
            strip_hop_by_hop(request.headers_mut());
            let mut response = self.0.handle(cx, request).await?;
            strip_hop_by_hop(response.headers_mut());
            return Ok(response);
        };
        request.extensions_mut().insert(Lane::Upgrade);
        let mut response = self.0.handle(cx, request).await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let (tap, rewrite) = (response.extensions_mut().remove(), response.extensions_mut().remove());
            let tunnel = Tunnel { client, server: hyper::upgrade::on(&mut response), tap, rewrite };
            response.extensions_mut().insert(tunnel);
        } else {
            strip_hop_by_hop(response.headers_mut());
        }
        Ok(response)
    }
}

fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let is_hop = |name: &HeaderName| {
        matches!(
            *name,
            CONNECTION
                | UPGRADE
                | TE
                | TRAILER
                | TRANSFER_ENCODING
                | PROXY_AUTHORIZATION
                | PROXY_AUTHENTICATE
        ) || matches!(name.as_str(), "keep-alive" | "proxy-connection")
    };
    if !headers.keys().any(is_hop) {
        return;
    }
    let listed = headers
        .get_all(CONNECTION)
        .into_iter()
        .flat_map(|value| value.to_str())
        .flat_map(|list| list.split(','));
    // The apiserver itself would heed these, and without them the request would mean something else.
    let listed = listed
        .flat_map(|name| name.trim().parse())
        .filter(|name| !is_identity_header(name) && name != CONTENT_TYPE && name != ACCEPT);
    for name in listed.chain(headers.keys().filter(|name| is_hop(name)).cloned()).collect::<Vec<HeaderName>>()
    {
        headers.remove(name);
    }
}

impl Tunnel {
    /// Copies both ways. An end is passed on as a half-close, so the tail of a `kubectl cp` still arrives.
    pub async fn splice(self) {
        let Ok((client, server)) = tokio::try_join!(self.client, self.server) else { return };
        let (from_client, to_client) = tokio::io::split(TokioIo::new(client));
        let (from_server, to_server) = tokio::io::split(TokioIo::new(server));
        let from_server =
            InspectReader::new(from_server, |bytes| self.tap.iter().for_each(|tap| tap.show(bytes)));
        let from_server = match self.rewrite {
            Some(rewrite) => Either::Left(rewritten(from_server, rewrite)),
            None => Either::Right(from_server),
        };
        let (mut up, mut down) =
            (Box::pin(pump(from_client, to_server)), Box::pin(pump(from_server, to_client)));
        tokio::select! {
            clean = &mut up => finish(down, clean).await,
            // With the server gone, a client that never closes must not hold the tunnel.
            _ = &mut down => finish(up, false).await,
        }
    }
}

fn rewritten(from: impl AsyncRead + Unpin, rewrite: TunnelRewrite) -> impl AsyncRead + Unpin {
    let apply = move |chunk: io::Result<Bytes>| -> io::Result<Bytes> {
        Ok(rewrite.apply(&chunk?).ok_or(io::ErrorKind::InvalidData)?.into())
    };
    StreamReader::new(ReaderStream::new(from).map(apply))
}

/// Says whether the reader ended cleanly.
async fn pump(from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> bool {
    let clean = tokio::io::copy_buf(&mut BufReader::with_capacity(32 << 10, from), &mut to).await.is_ok();
    _ = to.shutdown().await;
    clean
}

async fn finish(other_direction: impl Future, without_timeout: bool) {
    _ = tokio::time::timeout(if without_timeout { Duration::MAX } else { LINGER }, other_direction).await;
}
