//! The apiserver: where it is, the credentials for it, and connections to it.

mod dial;
mod error;
mod exec;
pub mod kubeconfig;
pub mod lookup;
mod pool;
mod session;
pub mod target;
mod tls;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use http::header::{AUTHORIZATION, HOST};
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{HeaderMap, Method, Request, Response, StatusCode, Uri};

pub use self::error::Error;
use self::kubeconfig::Source;
pub use self::pool::Lane;
use self::pool::{Lease, Pool};
pub use self::session::Credentials;
use self::session::{Session, Sessions};
use self::target::Target;
use crate::body::Body;

/// GOAWAY is routine: each 401 of any caller drains a shared connection.
const MAX_ATTEMPTS: u32 = 30;

/// Is told of each attempt, to trace it.
pub trait Observer: Send + Sync {
    /// May add headers. What it returns comes back in [`Self::ended`].
    fn started(&self, request: &Parts, resends: u32, is_lookup: bool, headers: &mut HeaderMap) -> usize;

    fn ended(&self, attempt: usize, result: Result<&Response<Body>, &Error>);
}

#[derive(Clone, Copy, Default)]
pub struct Call<'a> {
    pub lane: Lane,
    pub is_lookup: bool,
    pub observer: Option<&'a dyn Observer>,
}

pub struct Upstream {
    /// As it was at start. Its server never changes.
    pub target: Target,
    pub credentials: Credentials,
    sessions: Arc<Sessions>,
    pool: Pool,
    failing: AtomicBool,
}

impl Upstream {
    pub fn new(source: Source, credentials: Credentials) -> anyhow::Result<Self> {
        let target = source.load()?;
        let sessions = Arc::new(Sessions::new(source, &target, credentials)?);
        Ok(Self { target, credentials, sessions, pool: Pool::default(), failing: false.into() })
    }

    /// From now on a connection to this address is a loop, and is refused.
    pub fn listening_on(&self, address: SocketAddr) {
        _ = self.pool.own_address.set(address);
    }

    pub fn open_connections(&self) -> usize {
        self.pool.open_connections()
    }

    /// Runs the credential plugin, if there is one, while it can still have the terminal.
    pub async fn log_in(&self) -> anyhow::Result<()> {
        self.sessions.renew(None).await.map(drop).map_err(anyhow::Error::msg)
    }

    async fn session(&self) -> Result<Arc<Session>, Error> {
        match self.sessions.fresh() {
            Some(session) => Ok(session),
            None => self.sessions.renew(None).await.map_err(Error::Credentials),
        }
    }

    /// Sends a request, and again only if it provably had no effect. A streamed body is sent once.
    pub async fn send(&self, request: &Parts, body: Body, call: Call<'_>) -> Result<Response<Body>, Error> {
        let spare = body.as_full().cloned();
        let mut body = body;
        let mut session = self.session().await?;
        let (mut renewed, mut repeated) = (false, false);
        let mut resends = 0;
        loop {
            let result = self.attempt(&session, request, body, call, resends).await;
            let again = match result.as_ref().map(Response::status) {
                _ if spare.is_none() || resends + 1 == MAX_ATTEMPTS => false,
                Ok(StatusCode::UNAUTHORIZED) if self.credentials == Credentials::Proxy && !renewed => {
                    let next =
                        self.sessions.renew(Some(session.clone())).await.map_err(Error::Credentials)?;
                    renewed = true;
                    !std::mem::replace(&mut session, next).proves_the_same_as(&session)
                }
                Err(Error::Unprocessed(_)) => true,
                // A read that met a connection which had just died.
                Err(Error::Broken(_)) if request.method == Method::GET && call.lane != Lane::Upgrade => {
                    !std::mem::replace(&mut repeated, true)
                }
                _ => false,
            };
            if !again {
                self.log_change(result.as_ref().err());
                return result;
            }
            body = Body::Full(spare.clone().unwrap_or_default());
            resends += 1;
        }
    }

    async fn attempt(
        &self,
        session: &Session,
        parts: &Parts,
        body: Body,
        call: Call<'_>,
        resends: u32,
    ) -> Result<Response<Body>, Error> {
        let mut request = Request::new(body);
        *request.method_mut() = parts.method.clone();
        *request.headers_mut() = parts.headers.clone();
        let headers = request.headers_mut();
        if let Some(authorization) = &session.authorization {
            headers.insert(AUTHORIZATION, authorization.clone());
        }
        // As in kubectl, `--as` replaces the kubeconfig's impersonation.
        if !session.impersonation.is_empty() && !headers.contains_key("impersonate-user") {
            headers.extend(session.impersonation.clone());
        }
        let attempt = call
            .observer
            .map(|observer| (observer, observer.started(parts, resends, call.is_lookup, headers)));
        let result = async {
            let mut lease = match self.pool.reuse(call.lane, &session.dialer) {
                Some(lease) => lease,
                None => Box::pin(self.pool.open(call.lane, &session.dialer)).await?,
            };
            self.address(&mut request, &parts.uri, &lease)
                .map_err(|error| Error::Unreachable(error.to_string()))?;
            let response = lease.send(request).await?;
            Ok(response.map(|body| Body::Incoming(body).tapped(lease)))
        }
        .await;
        attempt.inspect(|(observer, attempt)| observer.ended(*attempt, result.as_ref()));
        result
    }

    /// The raw path and query go under the server's prefix, untouched.
    fn address(&self, request: &mut Request<Body>, asked: &Uri, lease: &Lease) -> Result<(), http::Error> {
        let server = &self.target.server;
        let mut path = asked.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
        if !server.prefix.is_empty() {
            path = format!("{}{path}", server.prefix).try_into()?;
        }
        let mut uri = Uri::builder().path_and_query(path);
        if lease.is_http2() {
            uri = uri.scheme(server.scheme.clone()).authority(server.authority.clone());
        } else {
            request.headers_mut().insert(HOST, server.authority.as_str().try_into()?);
        }
        *request.uri_mut() = uri.build()?;
        Ok(())
    }

    /// One line when the apiserver goes and one when it is back, however many requests there are.
    fn log_change(&self, error: Option<&Error>) {
        match (self.failing.swap(error.is_some(), Relaxed), error) {
            (false, Some(error)) => tracing::info!(error = error.to_string(), "the apiserver is failing"),
            (true, None) => tracing::info!("the apiserver is back"),
            _ => {}
        }
    }
}
