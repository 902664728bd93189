//! Learns the UIDs that a program is shown. Each chunk is scanned before it is passed on, and is never altered.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use tokio::sync::oneshot;

use crate::cluster::body::{Body, Tap, is_gzipped};
use crate::k8s::body::cheap_size;
use crate::k8s::encoding::{Encoding, is_apply};
use crate::k8s::object::created_name;
use crate::k8s::query;
use crate::k8s::request::{Removal, Resource, Verb};
use crate::k8s::scan::{Lost, Scanner, Shape, Sighting, Sink, WebSocketScanner};
use crate::k8s::status::Status;
use crate::policy::rules::decision::Mode;
use crate::policy::rules::uid_precondition::UidPrecondition;
use crate::proxy::exchange::{Exchange, Handler, Reply, TunnelTap};
use crate::proxy::fair_queue;
use crate::proxy::pins::{Open, ScopeId, Shown, View};
use crate::proxy::state::cluster::Cluster;
use crate::proxy::upload::{Buffered, try_buffer};
use crate::telemetry::record::Record;

/// The subresources whose answer has the object's own name and UID.
const WHOLE_OBJECT: [&str; 7] =
    ["", "status", "scale", "finalize", "approval", "resize", "ephemeralcontainers"];

/// Gzip inflated before other requests get the thread: about a quarter of a millisecond's work. Without gzip, the
/// client's window causes a pause just as soon.
const INFLATED_PER_YIELD: u64 = 256 << 10;

/// The layer that feeds the store of UIDs.
pub struct Learn<H>(pub H);

impl<H: Handler> Handler for Learn<H> {
    async fn handle(&self, cx: &Exchange, mut request: Request<Body>) -> Reply {
        let Some(shown) = how_it_shows(cx, &request) else { return self.0.handle(cx, request).await };
        let (verb, target) = (cx.info().verb, cx.subject().target);
        let shape = Shape::of(verb, request.headers());
        let mut learner = Learner::new(cx, &request, shown);
        if let Shown::List(view) = shown {
            learner.begin_load(view, is_later_page(request.uri().query().unwrap_or("")));
        }
        if matches!(verb, Verb::Create | Verb::Patch) && cx.cluster.seen.is_watching(learner.scope) {
            Box::pin(learner.note_create(&mut request)).await?;
        }
        let reply = self.0.handle(cx, request).await;
        let will_retry =
            |status: StatusCode| status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        if let Shown::List(view) | Shown::Watch(view) = shown
            && reply.as_ref().map_or(true, |response| will_retry(response.status()))
        {
            cx.cluster.seen.retry_failed(learner.scope, view, &learner.settings);
        }
        let mut response = reply?;
        let status = response.status();
        if status == StatusCode::NOT_FOUND && verb == Verb::Get && target.subresource.is_empty() {
            cx.cluster.seen.forget(learner.scope, &target);
        }
        if status == StatusCode::SWITCHING_PROTOCOLS && shape.watch {
            learner.start(Ok(Reader::WebSocket(WebSocketScanner::new(shape))));
            response.extensions_mut().insert(TunnelTap::new(move |bytes| learner.feed(bytes)));
            return Ok(response);
        }
        if !status.is_success() || shown == Shown::Deleted && cx.record.notes.lock().dry_run {
            return Ok(response);
        }
        // A PUT or an apply that gets 201 has created the object, so it was no blind write.
        if status == StatusCode::CREATED {
            learner.shown = Shown::ByName;
        }
        learner.start(reader(shape, &response));
        Ok(response.map(|body| body.tapped(learner)))
    }
}

/// `None` if no UID can be learned from the answer. A delete of one object is handled in `enforce::pins`.
fn how_it_shows(cx: &Exchange, request: &Request<Body>) -> Option<Shown> {
    let rule = &cx.policy().rules.uid_precondition;
    let target = cx.info().resource().filter(|target| WHOLE_OBJECT.contains(&target.subresource))?;
    if rule.mode == Mode::Disabled || request.method() == Method::HEAD {
        return None;
    }
    let query = request.uri().query().unwrap_or("");
    let is_real = || query::first(query, "dryRun").is_none();
    match cx.info().verb {
        Verb::Get => Some(Shown::ByName),
        Verb::Create => is_real().then_some(Shown::ByName),
        Verb::Update | Verb::Patch => is_real().then_some(Shown::Written),
        Verb::List => Some(Shown::List(View::of(&target, query))),
        Verb::Watch => rule.settings.from_watches.then(|| Shown::Watch(View::of(&target, query))),
        _ => (cx.info().removal() == Some(Removal::Collection)).then_some(Shown::Deleted),
    }
}

fn is_later_page(query: &str) -> bool {
    query::first(query, "continue").is_some_and(|token| !token.is_empty())
}

fn page_size(query: &str) -> usize {
    if is_later_page(query) {
        return 0;
    }
    query::first(query, "limit")
        .and_then(|limit| limit.parse().ok())
        .filter(|limit| *limit > 0)
        .unwrap_or(usize::MAX)
}

/// What finds the objects in an answer.
enum Reader {
    Body(Scanner),
    WebSocket(WebSocketScanner),
}

fn reader(shape: Shape, response: &Response<Body>) -> Result<Reader, Lost> {
    let encoding = Encoding::of(response.headers()).ok_or(Lost)?;
    Scanner::new(shape, encoding, is_gzipped(response.headers())).map(Reader::Body)
}

impl Reader {
    fn has_had_bookmark(&self) -> bool {
        match self {
            Self::Body(scanner) => scanner.has_had_bookmark(),
            Self::WebSocket(scanner) => scanner.has_had_bookmark(),
        }
    }

    fn feed(&mut self, bytes: &[u8], sink: Sink<'_>) -> Result<(), Lost> {
        match self {
            Self::Body(scanner) => scanner.feed(bytes, sink),
            Self::WebSocket(scanner) => scanner.feed(bytes, sink),
        }
    }
}

/// Follows one request, from before it is sent until its answer ends.
struct Learner {
    cluster: Arc<Cluster>,
    record: Arc<Record>,
    scope: ScopeId,
    /// For a kubectl command's create or delete, the scope of the program that started the command.
    parent: Option<ScopeId>,
    shown: Shown,
    settings: UidPrecondition,
    /// `None` before the answer, and once it cannot be followed.
    reader: Option<Reader>,
    open: Option<Open>,
    is_watch_list: bool,
    /// The view of a watcher's cache, while this answer is filling it.
    loading: Option<View>,
    count: usize,
    /// A list is whole if it has fewer objects than this. 0 for a later page, and for what is no list.
    page_size: usize,
    /// The count of inflated bytes at which to let other requests run.
    yield_at: u64,
    resume: Option<oneshot::Receiver<()>>,
}

impl Learner {
    fn new(cx: &Exchange, request: &Request<Body>, shown: Shown) -> Self {
        let (program, target) = (cx.connection.programs.of(request.headers()), cx.subject().target);
        if cx.info().verb == Verb::Watch {
            cx.connection.note_watcher(program.id);
        }
        let query = request.uri().query().unwrap_or("");
        let parent = program.parent.filter(|_| cx.shared.serves_one_program && cx.info().verb.is_write());
        Self {
            cluster: cx.cluster.clone(),
            record: cx.record.clone(),
            scope: ScopeId::of(program.id, &target),
            parent: parent.map(|parent| ScopeId::of(parent, &target)),
            shown,
            settings: cx.policy().rules.uid_precondition.settings.clone(),
            reader: None,
            open: None,
            is_watch_list: matches!(shown, Shown::Watch(_))
                && query::first(query, "sendInitialEvents").is_some_and(|value| query::is_true(&value)),
            loading: None,
            count: 0,
            yield_at: INFLATED_PER_YIELD,
            resume: None,
            page_size: if matches!(shown, Shown::List(_)) { page_size(query) } else { 0 },
        }
    }

    async fn note_create(&mut self, request: &mut Request<Body>) -> Result<(), Status> {
        let (record, encoding) = (self.record.clone(), Encoding::of(request.headers()));
        let target = record.info.resource().unwrap_or_default();
        let name = if record.info.verb == Verb::Create {
            let Buffered::Whole(body) = try_buffer(request, cheap_size(encoding)).await? else {
                return Ok(());
            };
            created_name(encoding, body)
        } else {
            // An apply creates only a missing object. If the program knows a live one, treat it as a plain write.
            let pin = self.cluster.seen.pin(self.scope, &target, &self.settings);
            let may_create = is_apply(request.headers()) && pin.is_none_or(|pin| pin.is_gone);
            may_create.then(|| target.name.to_owned())
        };
        if let Some(name) = name {
            self.set_open(Some(Open::Create(self.cluster.seen.name(&Resource { name: &name, ..target }))));
        }
        Ok(())
    }

    fn set_open(&mut self, open: Option<Open>) {
        // The new one first, so that the store keeps the scope in between.
        if let Some(open) = open {
            self.cluster.seen.began(self.scope, open);
        }
        if let Some(ended) = std::mem::replace(&mut self.open, open) {
            self.cluster.seen.ended(self.scope, ended, &self.settings);
        }
    }

    fn start(&mut self, reader: Result<Reader, Lost>) {
        let Ok(reader) = reader else { return self.give_up() };
        self.reader = Some(reader);
        if let Shown::Watch(view) = self.shown {
            self.set_open(Some(Open::Watch(view)));
            if self.is_watch_list {
                self.begin_load(view, false);
            }
        }
    }

    fn begin_load(&mut self, view: View, is_later_page: bool) {
        self.loading =
            self.cluster.seen.load_began(self.scope, view, is_later_page, &self.settings).then_some(view);
    }

    fn end_load(&mut self) {
        if let Some(view) = self.loading.take() {
            self.cluster.seen.load_ended(self.scope, view, &self.settings);
        }
    }

    fn give_up(&mut self) {
        self.reader = None;
        if let Shown::Watch(_) = self.shown {
            self.set_open(Some(Open::UnreadableWatch));
        }
        self.cluster.seen.lost_track(self.scope, &self.record.info.resource().unwrap_or_default());
    }

    fn feed(&mut self, bytes: &[u8]) {
        let Some(reader) = &mut self.reader else { return };
        let seen = &self.cluster.seen;
        let mut record = |sighting: Sighting<'_>| {
            self.count += 1;
            seen.record(self.scope, self.shown, sighting, &self.settings);
            if let Some(parent) = self.parent.filter(|_| self.shown != Shown::Written) {
                let [namespace, name] =
                    [sighting.namespace, sighting.name].map(|text| str::from_utf8(text).unwrap_or(""));
                seen.forget_unless_watched(
                    parent,
                    &Resource { namespace, name, ..Resource::default() },
                    &self.settings,
                );
            }
        };
        if reader.feed(bytes, &mut record).is_err() {
            self.give_up();
        } else if reader.has_had_bookmark() {
            self.end_load();
        }
    }
}

impl Tap for Learner {
    fn data(&mut self, chunk: &Bytes) {
        self.feed(chunk);
    }

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(Reader::Body(scanner)) = &self.reader
            && scanner.inflated() >= self.yield_at
        {
            _ = ready!(Pin::new(self.resume.get_or_insert_with(fair_queue::next)).poll(cx));
            (self.resume, self.yield_at) = (None, scanner.inflated() + INFLATED_PER_YIELD);
        }
        Poll::Ready(())
    }

    fn ended(&mut self) {
        if self.reader.is_some() && matches!(self.shown, Shown::List(_) | Shown::Deleted) {
            self.record.notes.lock().objects = Some(self.count);
        }
        if let Shown::List(view) = self.shown
            && self.reader.take().is_some()
            && self.count < self.page_size
        {
            self.cluster.seen.listed(self.scope, view, self.count, self.record.started, &self.settings);
        }
    }
}

impl Drop for Learner {
    fn drop(&mut self) {
        self.end_load();
        self.set_open(None);
    }
}
