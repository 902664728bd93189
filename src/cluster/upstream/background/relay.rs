//! Sends a read through the background process, and straight to the apiserver as soon as that seems stuck.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::header::LOCATION;
use http::request::Parts;
use http::{HeaderMap, Method, Request, Response};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::client::{Background, PATIENCE};
use super::wire::{self, Question, Way};
use crate::cluster::body::{Body, BoxError};
use crate::cluster::upstream::dial::Dialer;
use crate::cluster::upstream::error::Error;
use crate::cluster::upstream::exec::Launch;
use crate::cluster::upstream::http2::Connection;
use crate::cluster::upstream::pool::Lane;
use crate::k8s::discovery::Endpoint;
use crate::k8s::request::{RequestInfo, Verb};

/// After this long with no news of a read, the way is checked. With [`PATIENCE`], it is all that a command can lose.
const CHECK_AFTER: Duration = Duration::from_millis(300);
/// An answer is held until it is whole, so that it can be asked for again if it breaks off. A larger one is left to
/// the command's own connection, which can stream it.
const MAX_HELD_BYTES: usize = 128 << 20;
/// The process knows the real one.
const ORIGIN: &str = "http://background";

/// On a request for discovery: how old the answer may be.
#[derive(Clone, Copy)]
pub struct MaxAge(pub Duration);

/// One context's way through the background process.
pub struct Relay {
    background: &'static Background,
    context: String,
    attached: Mutex<Option<Arc<Attached>>>,
}

/// A connection to the background process, whose requests go where `dialer` would take them.
pub struct Attached {
    background: &'static Background,
    dialer: Arc<Dialer>,
    connection: Connection,
}

/// Whether a request may be sent twice, and has an answer that ends by itself. A log or a pod's own page may not.
pub fn is_relayed(lane: Lane, request: &Parts, body: &Body) -> bool {
    if request.method != Method::GET || lane != Lane::Short || !body.as_full().is_some_and(|it| it.is_empty())
    {
        return false;
    }
    let info = RequestInfo::new(&request.method, &request.uri);
    match info.resource() {
        None => Endpoint::of(info.path()).is_some(),
        Some(target) => {
            matches!(info.verb, Verb::Get | Verb::List)
                && matches!(target.subresource, "" | "scale" | "status")
        }
    }
}

impl Relay {
    pub fn new(background: &'static Background, context: &str) -> Self {
        Self { background, context: context.into(), attached: Mutex::default() }
    }

    pub fn expects_writes(&self) -> bool {
        self.background.expects_writes
    }

    /// `None` if the command must do without. The process starts to dial at once, if it has no connection.
    pub async fn attach(
        &self,
        dialer: &Arc<Dialer>,
        launch: impl FnOnce() -> Option<Launch>,
    ) -> Option<Arc<Attached>> {
        let (background, mut attached) = (self.background, self.attached.lock().await);
        if background.has_given_up() {
            return None;
        }
        // Another dialer means another client certificate. A closed connection means that the process has ended.
        if !attached.as_ref().is_some_and(|it| Arc::ptr_eq(&it.dialer, dialer) && !it.connection.is_closed())
        {
            let way = Way::of(dialer)?;
            let login = launch().and_then(|launch| launch.key().ok());
            let question = Question::Relay { way, context: self.context.clone(), login };
            let ((), socket) = background.ask(&question).await?;
            let (connection, work) = Connection::start(Box::new(socket)).await.ok()?;
            tokio::spawn(work);
            *attached = Some(Arc::new(Attached { background, dialer: dialer.clone(), connection }));
        }
        attached.clone()
    }
}

impl Attached {
    /// `direct` is the same request, not yet begun, on the command's own connection. Every error is that one's.
    pub async fn get(
        &self,
        request: &Parts,
        headers: HeaderMap,
        direct: impl Future<Output = Result<Response<Body>, Error>>,
    ) -> Result<Response<Body>, Error> {
        let has_news = AtomicBool::new(false);
        let mut relayed = pin!(async {
            let answer = self.fetch(request, headers, &has_news).await;
            let answer = answer.inspect_err(|error| self.background.give_up(&error.to_string())).ok();
            // The process has rewritten the Location for a client, and this proxy must see the apiserver's own.
            answer.filter(|answer| !answer.headers().contains_key(LOCATION))
        });
        tokio::select! {
            biased;
            answer = &mut relayed => return match answer {
                Some(answer) => Ok(answer),
                None => direct.await,
            },
            () = self.until_stuck(&has_news) => self.background.give_up("it does not reach the apiserver in time"),
        }
        // The line may only be slow, and then the first request has a head start.
        tokio::select! {
            Some(answer) = relayed => Ok(answer),
            answer = direct => answer,
        }
    }

    async fn fetch(
        &self,
        parts: &Parts,
        headers: HeaderMap,
        has_news: &AtomicBool,
    ) -> Result<Response<Body>, BoxError> {
        let path = parts.uri.path_and_query().map_or("/", |path| path.as_str());
        let mut request = Request::get(format!("{ORIGIN}{path}")).body(Body::empty())?;
        *request.headers_mut() = headers;
        let max_age = parts.extensions.get().map_or(0, |MaxAge(age)| age.as_millis() as u64);
        request.headers_mut().insert(wire::MAX_AGE, max_age.into());
        let (head, body) = self.connection.send(request).await?.into_parts();
        let fits = |size| {
            has_news.store(true, Relaxed);
            size <= MAX_HELD_BYTES
        };
        match body.buffer(fits).await? {
            whole @ Body::Full(_) => Ok(Response::from_parts(head, whole)),
            _ => Err("the answer is too large to hold".into()),
        }
    }

    /// Tells a slow apiserver, which still answers pings, from a hung process or a connection that a sleep or a
    /// change of network has cut.
    async fn until_stuck(&self, has_news: &AtomicBool) {
        loop {
            sleep(CHECK_AFTER).await;
            if has_news.swap(false, Relaxed) {
                continue;
            }
            if timeout(PATIENCE, self.check()).await != Ok(true) && !has_news.load(Relaxed) {
                return;
            }
        }
    }

    async fn check(&self) -> bool {
        let Ok(request) =
            Request::builder().method(wire::CHECK).uri(format!("{ORIGIN}/")).body(Body::empty())
        else {
            return false;
        };
        self.connection.send(request).await.is_ok_and(|answer| answer.status().is_success())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_reads_that_end_by_themselves_are_relayed() {
        for (method, url, expected) in [
            ("GET", "/api/v1/namespaces/a/pods", true),
            ("GET", "/apis/apps/v1/namespaces/a/deployments/b/scale", true),
            ("GET", "/apis?timeout=32s", true),
            ("GET", "/openapi/v3/api/v1?hash=1", true),
            ("GET", "/api/v1/pods?watch=1", false),
            ("GET", "/api/v1/namespaces/a/pods/b/log", false),
            ("GET", "/api/v1/namespaces/a/pods/b/exec", false),
            ("GET", "/api/v1/namespaces/a/pods/b/proxy/quit", false),
            ("GET", "/api/v1/proxy/namespaces/a/pods/b", false),
            ("GET", "/debug/pprof/profile", false),
            ("POST", "/api/v1/namespaces/a/pods", false),
            ("DELETE", "/api/v1/namespaces/a/pods/b", false),
        ] {
            let (request, ()) = Request::builder().method(method).uri(url).body(()).unwrap().into_parts();
            assert_eq!(is_relayed(Lane::Short, &request, &Body::empty()), expected, "{method} {url}");
        }
    }
}
