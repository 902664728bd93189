//! Sends requests to one apiserver, with its credentials. `redirect` adds [`Upstream::send`], which callers use.

use std::mem::take;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use http::header::AUTHORIZATION;
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{HeaderMap, Method, Request, Response, StatusCode};

use super::background::{Background, Relay, Way, is_relayed};
use super::call::{Call, Route};
use super::error::Error;
use super::kubeconfig::Source;
use super::pool::{Lane, Pool};
use super::session::{Credentials, Session, Sessions};
use super::target::Target;
use crate::cluster::body::Body;
use crate::cluster::crypto::is_bearer;

/// GOAWAY is routine: each 401 of any caller drains a shared connection.
const MAX_ATTEMPTS: u32 = 30;

/// Stands for no credentials, and is never sent on. kubectl asks for a password if a TLS server's user has none.
pub const ANONYMOUS_TOKEN: &str = "kubepawl-anonymous";

/// The one way to the apiserver.
pub struct Upstream {
    /// As it was at start. Its server never changes.
    pub target: Target,
    pub credentials: Credentials,
    sessions: Arc<Sessions>,
    pool: Pool,
    /// For a command that a link started: the way for its reads, through the background process.
    relay: Option<Relay>,
    failing: AtomicBool,
}

impl Upstream {
    pub fn new(source: Source, credentials: Credentials) -> anyhow::Result<Self> {
        Self::of(source.load()?, &source, credentials)
    }

    /// For a target that was just read from `source`.
    pub fn of(target: Target, source: &Source, credentials: Credentials) -> anyhow::Result<Self> {
        let sessions = Arc::new(Sessions::new(source, &target, credentials)?);
        let relay = Background::in_use().map(|background| Relay::new(background, &target.context));
        Ok(Self { target, credentials, sessions, pool: Pool::default(), relay, failing: false.into() })
    }

    /// For the background process, which reads no kubeconfig. Each request brings its own Authorization.
    pub fn along(way: Way, context: String) -> anyhow::Result<Self> {
        let nowhere = Source::Kubeconfig { files: Vec::new(), context: None };
        Self::of(way.into_target(context)?, &nowhere, Credentials::Proxy)
    }

    /// Whether there is a connection for short requests, or one could be opened.
    pub async fn connect(&self) -> bool {
        let dialer = self.sessions.dialer();
        self.pool.reuse(Lane::Short, &dialer).is_some() || self.pool.open(Lane::Short, &dialer).await.is_ok()
    }

    /// Whether the server answers a ping. It may never end.
    pub async fn ping(&self) -> bool {
        self.pool.ping(&self.sessions.dialer()).await
    }

    /// From now on a connection to this address is a loop, and is refused.
    pub fn listening_on(&self, address: SocketAddr) {
        _ = self.pool.own_address.set(address);
    }

    pub fn open_connections(&self) -> usize {
        self.pool.open_connections()
    }

    /// Opens the connections that a first command is likely to need. It sends no request, and runs a plugin only
    /// for a link's command that is going to write.
    pub async fn dial_ahead(&self) {
        let Some(relay) = &self.relay else { return self.dial_both_lanes().await };
        let borrowed = self.sessions.borrowed().await;
        let session = borrowed.clone().unwrap_or_else(|| self.sessions.current());
        if !relay.expects_writes() {
            if relay.attach(&session.dialer, || session.launch()).await.is_none() {
                self.connect().await;
            }
            return;
        }
        // A held login shows that the plugin has just worked. Any other may prompt, so it waits until it is needed.
        let log_in = async { borrowed.is_some() && self.log_in().await.is_ok() };
        tokio::join!(relay.attach(&session.dialer, || session.launch()), self.connect(), log_in);
    }

    async fn dial_both_lanes(&self) {
        let dialer = self.sessions.dialer();
        let open = async |lane| match self.pool.open(lane, &dialer).await {
            // An HTTP/1.1 server may take one connection at a time, and any lane can use this one. The error cancels
            // the other dial.
            Ok(lease) if !lease.is_http2() => Err(()),
            _ => Ok(()),
        };
        _ = tokio::try_join!(open(Lane::Short), open(Lane::LongRunning));
    }

    /// Runs the credential plugin, if there is one, while it can still have the terminal.
    pub async fn log_in(&self) -> anyhow::Result<()> {
        self.sessions.renew(None).await.map(drop).map_err(anyhow::Error::msg)
    }

    pub(super) async fn session(&self) -> Result<Arc<Session>, Error> {
        match self.sessions.fresh() {
            Some(session) => Ok(session),
            None => self.sessions.renew(None).await.map_err(Error::Credentials),
        }
    }

    pub(super) fn route<'a>(&'a self, call: Call<'a>) -> Route<'a> {
        Route { call, prefix: &self.target.server.prefix, impersonates: true }
    }

    pub(super) async fn send_by(
        &self,
        route: Route<'_>,
        request: &Parts,
        mut body: Body,
    ) -> Result<Response<Body>, Error> {
        let replayable = body.as_full().cloned();
        let is_read = request.method == Method::GET && route.call.lane != Lane::Upgrade;
        // What a lookup finds decides about a write, so both are made as the same person.
        let may_borrow = is_read
            && !route.call.is_lookup
            && self.relay.as_ref().is_some_and(|relay| !relay.expects_writes());
        let borrowed = if may_borrow { Box::pin(self.sessions.borrowed()).await } else { None };
        let is_borrowed = borrowed.is_some();
        let mut session = match borrowed {
            Some(session) => session,
            None => self.session().await?,
        };
        let mut may_renew = self.credentials == Credentials::Proxy;
        // A GET changes nothing, so it is sent once more if its connection turns out to be dead.
        let mut may_repeat = is_read;
        let mut resends = 0;
        loop {
            let result = self.attempt(&session, route, request, body, resends).await;
            let again = replayable.is_some()
                && resends + 1 < MAX_ATTEMPTS
                && match result.as_ref().map(Response::status) {
                    // After a 403 too, if the login is borrowed: the person may have logged in anew to get the right.
                    Ok(status)
                        if status == StatusCode::UNAUTHORIZED
                            || is_borrowed && status == StatusCode::FORBIDDEN =>
                    {
                        take(&mut may_renew) && self.renew_after_401(&mut session).await?
                    }
                    Err(Error::Unprocessed(_)) => true,
                    Err(Error::Broken(_)) => take(&mut may_repeat),
                    _ => false,
                };
            if !again {
                self.log_change(result.as_ref().err());
                return result;
            }
            body = Body::Full(replayable.clone().unwrap_or_default());
            resends += 1;
        }
    }

    /// Renews a session that got a 401, and says whether that gave other credentials.
    async fn renew_after_401(&self, session: &mut Arc<Session>) -> Result<bool, Error> {
        let rejected = session.clone();
        *session = self.sessions.renew(Some(rejected.clone())).await.map_err(Error::Credentials)?;
        Ok(!session.proves_the_same_as(&rejected))
    }

    async fn attempt(
        &self,
        session: &Session,
        route: Route<'_>,
        parts: &Parts,
        body: Body,
        resends: u32,
    ) -> Result<Response<Body>, Error> {
        let call = route.call;
        let mut request = Request::new(body);
        *request.method_mut() = parts.method.clone();
        *request.headers_mut() = parts.headers.clone();
        let headers = request.headers_mut();
        if let Some(authorization) = &session.authorization {
            headers.insert(AUTHORIZATION, authorization.clone());
        } else if headers.get(AUTHORIZATION).is_some_and(|given| is_bearer(given.as_bytes(), ANONYMOUS_TOKEN))
        {
            headers.remove(AUTHORIZATION);
        }
        if route.impersonates && self.credentials == Credentials::Proxy {
            impersonate(headers, &self.target.user.impersonation, session.impersonation());
        }
        let attempt = call
            .observer
            .map(|observer| (observer, observer.started(parts, resends, call.is_lookup, headers)));
        let relay = self.relay.as_ref().filter(|_| {
            // A redirect that is followed here has left the prefix, which the background process would add.
            route.prefix == self.target.server.prefix && is_relayed(call.lane, parts, request.body())
        });
        let relayed = relay.map(|relay| (relay, request.headers().clone()));
        let direct = async {
            let mut lease = match self.pool.reuse(call.lane, &session.dialer) {
                Some(lease) => lease,
                None => Box::pin(self.pool.open(call.lane, &session.dialer)).await?,
            };
            under_prefix(route.prefix, parts)
                .and_then(|path| session.dialer.address(&mut request, path, lease.is_http2()))
                .map_err(|error| Error::Unreachable(error.to_string()))?;
            let response = lease.send(request).await?;
            // The body holds the lease, so the stream counts as in use until the body is dropped.
            Ok(response.map(|body| body.tapped(lease)))
        };
        let result = match relayed {
            None => direct.await,
            Some((relay, headers)) => {
                Box::pin(async {
                    match relay.attach(&session.dialer, || session.launch()).await {
                        Some(attached) => attached.get(parts, headers, direct).await,
                        None => direct.await,
                    }
                })
                .await
            }
        };
        attempt.inspect(|(observer, attempt)| observer.ended(*attempt, result.as_ref()));
        result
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

/// The raw path and query go under the prefix, untouched.
fn under_prefix(prefix: &str, request: &Parts) -> Result<PathAndQuery, http::Error> {
    let path = request.uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
    Ok(if prefix.is_empty() { path } else { format!("{prefix}{path}").try_into()? })
}

/// Adds the kubeconfig's impersonation, unless the caller has chosen its own.
///
/// The generated kubeconfig holds the impersonation as it was `at_start`, so that kubectl merges `--as` and
/// its kin with it as it always does. A caller that only repeats it has chosen nothing.
fn impersonate(headers: &mut HeaderMap, at_start: &HeaderMap, current: &HeaderMap) {
    if !at_start.is_empty() && at_start.keys().all(|name| headers.get_all(name) == at_start.get_all(name)) {
        at_start.keys().for_each(|name| _ = headers.remove(name));
    }
    if !current.is_empty() && !headers.contains_key("impersonate-user") {
        current.iter().for_each(|(name, value)| _ = headers.append(name, value.clone()));
    }
}

#[cfg(test)]
impl Upstream {
    /// Its login fails, so it never opens a connection.
    pub fn offline() -> Self {
        let exec = serde_json::json!({
            "apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never", "command": "false",
        });
        let config = serde_json::json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1", "insecure-skip-tls-verify": true}}],
            "users": [{"name": "u", "user": {"exec": exec}}],
        });
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, config.to_string()).unwrap();
        Self::new(Source::Kubeconfig { files: vec![file.path().into()], context: None }, Credentials::Proxy)
            .unwrap()
    }
}
