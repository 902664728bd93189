//! Answers one command's reads: discovery from the cache, and the rest from the apiserver.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use http::request::Parts;
use http::{Method, Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};

use super::clusters::{Cluster, Clusters};
use crate::cluster::body::Body;
use crate::cluster::upstream::Call;
use crate::cluster::upstream::background::Place;
use crate::cluster::upstream::background::wire::{self, Socket};
use crate::k8s::caller::{Identity, digest, header_text};
use crate::k8s::discovery::Endpoint;
use crate::policy::DiscoverySettings;
use crate::policy::rules::units::{Period, Size};
use crate::proxy::cache::{BYPASS, Cache, Query};

/// For all clusters together.
const CACHE_BYTES: u64 = 16 << 20;

/// What one command's reads need.
pub struct Reads {
    pub clusters: Arc<Clusters>,
    pub cluster: Arc<Cluster>,
    pub cache: Arc<Cache>,
    pub place: Place,
    /// The key of the command's plugin, if it has one.
    pub login: Option<String>,
}

impl Reads {
    pub async fn serve(self, socket: Socket) -> anyhow::Result<()> {
        let this = Arc::new(self);
        let mut http = http2::Builder::new(TokioExecutor::new());
        http.max_concurrent_streams(10_000).max_header_list_size(1 << 20).max_send_buf_size(64 << 10);
        let service = service_fn(move |request| this.clone().answer(request));
        Ok(http.serve_connection(TokioIo::new(socket), service).await?)
    }

    /// An error resets the stream. The command then asks the apiserver itself, and reports what it finds.
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> anyhow::Result<Response<Body>> {
        let (mut request, _) = request.into_parts();
        if request.method == wire::CHECK {
            // In a task of its own, since the command hangs up sooner.
            let answers = tokio::spawn(self.clusters.clone().check(self.cluster.clone())).await?;
            ensure!(answers, "the apiserver does not answer");
            return Ok(Response::new(Body::empty()));
        }
        ensure!(request.method == Method::GET, "only reads are relayed");
        self.cluster.note_read();
        let max_age = Duration::from_millis(header_text(&request.headers, wire::MAX_AGE).parse()?);
        request.headers.remove(wire::MAX_AGE);
        match Endpoint::of(request.uri.path()).filter(|_| !max_age.is_zero()) {
            Some(endpoint) => self.discover(request, endpoint, max_age).await,
            None => Ok(self.cluster.upstream.send(&request, Body::empty(), Call::default()).await?),
        }
    }

    async fn discover(
        &self,
        mut request: Parts,
        endpoint: Endpoint,
        max_age: Duration,
    ) -> anyhow::Result<Response<Body>> {
        // What was fetched before a CRD changed, or just after, may lack the change.
        let ttl = max_age.min(self.place.since_discovery_changed().saturating_sub(BYPASS));
        let settings = DiscoverySettings {
            enabled: !ttl.is_zero(),
            ttl: Period(ttl),
            max_bytes: Size(CACHE_BYTES),
            last_known_good: Period(Duration::ZERO),
        };
        if let Some(login) = &self.login {
            let impersonation = Identity::impersonation(&request.headers).to_le_bytes();
            request.extensions.insert(Identity(digest([login.as_bytes(), &impersonation])));
        }
        let query =
            Query { upstream: self.cluster.upstream.clone(), request, endpoint, settings, observer: None };
        Ok(self.cache.get(query).await?.0)
    }
}
