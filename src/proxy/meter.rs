//! Measures one request and its answer as they pass, for the report and the span.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, HeaderName, Method, Request, Response, StatusCode};
use memchr::memmem::Finder;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::cluster::body::{Body, gunzip, is_gzipped};
use crate::k8s::body::hash::quick_hash;
use crate::k8s::body::summary::Summary;
use crate::k8s::body::{Document, Kind, MAX_BYTES, Schema, field};
use crate::k8s::caller::header_text;
use crate::k8s::encoding::Encoding;
use crate::k8s::request::{Action, Verb};
use crate::k8s::scan::{Scanner, Shape};
use crate::telemetry::record::{Measured, Record};
use crate::telemetry::report::reporter::{Reporter, Verdict};
use crate::telemetry::report::request::{Answered, Asked, Call, Millis, Sent, client_key, cut, object_key};
use crate::telemetry::report::rights::RBAC;

/// The apiserver gzips larger answers. Of most of those only the version is read, as they stream past.
const MAX_SMALL: u64 = 128 << 10;
const PRIORITY_LEVEL: HeaderName = HeaderName::from_static("x-kubernetes-pf-prioritylevel-uid");
const FLOW_SCHEMA: HeaderName = HeaderName::from_static("x-kubernetes-pf-flowschema-uid");

/// Bounds the memory of the large answers that are held to be read whole.
static LARGE_ANSWERS: Semaphore = Semaphore::const_new(2);
static LOCK_ANNOTATION: LazyLock<Finder<'static>> =
    LazyLock::new(|| Finder::new("control-plane.alpha.kubernetes.io/leader"));

/// Follows one request until its answer ends.
#[derive(Default)]
pub struct Meter {
    asked: Asked,
    answered: Answered,
    verdict: Verdict,
    started: Millis,
    reading: Reading,
    room_for_large: Option<SemaphorePermit<'static>>,
    encoding: Option<Encoding>,
    announced: Option<u64>,
    has_ended: bool,
    /// The last four bytes of a gzipped answer, which are its size without gzip.
    gzip_tail: Option<u32>,
    may_be_lock: bool,
    /// The UIDs of its priority level and its flow schema.
    flow: [String; 2],
}

/// How the object in an answer is read.
#[derive(Default)]
enum Reading {
    #[default]
    Not,
    Whole(Vec<Bytes>),
    Version(Box<Scanner>, Option<u64>),
}

/// Notes the body that goes to the apiserver. `whole` is `None` if it is streamed.
pub fn note_sent(record: &Record, headers: &HeaderMap, whole: Option<&Bytes>) {
    let bytes = whole.map_or_else(|| content_length(headers).unwrap_or(0), |body| body.len() as u64);
    let stated = whole.filter(|_| record.trace.is_some() && record.method == Method::PUT);
    let version = stated.and_then(|body| Summary::of(Encoding::of(headers), body)?.version);
    record.notes.lock().sent = Some(Sent { bytes, hash: 0, version });
}

/// Tells a create that has failed from others of its type.
pub fn note_failed(record: &Record, whole: Option<&Bytes>) {
    if let Some(sent) = record.notes.lock().sent.as_mut().filter(|_| record.info.verb == Verb::Create) {
        sent.hash = whole.map_or_else(|| fastrand::u64(..), quick_hash);
    }
}

fn content_length(headers: &HeaderMap) -> Option<u64> {
    header_text(headers, CONTENT_LENGTH).parse().ok()
}

impl Meter {
    pub fn new(record: &Record, reporter: &Reporter, request: &Request<Body>) -> Self {
        let (query, port) = (request.uri().query().unwrap_or(""), record.peer.port());
        let asked = Asked::of(record.info.verb, query, request.headers(), &record.user_agent, port);
        Self { asked, started: reporter.millis(record.started), ..Self::default() }
    }

    pub fn head(&mut self, record: &Record, reporter: &Reporter, response: &Response<Body>) {
        let (info, headers, is_traced) = (&record.info, response.headers(), record.trace.is_some());
        self.answered = Answered::of(response.status(), headers);
        if is_traced {
            self.flow = [PRIORITY_LEVEL, FLOW_SCHEMA].map(|name| header_text(headers, name).into());
        }
        if info.long_running {
            return self.with_call(record, record.started.elapsed(), |call, verdict| {
                reporter.answered(call, &record.method, &record.notes.lock().lookups, verdict);
            });
        }
        self.gzip_tail = is_gzipped(headers).then_some(0);
        let Some(target) = info.resource().filter(|_| response.status().is_success()) else { return };
        self.may_be_lock =
            info.verb == Verb::Get && (target.is("", "configmaps") || target.is("", "endpoints"));
        // What a get shows is the version against which a span can tell whether the next patch changed anything.
        let shows_object = match info.verb {
            Verb::Get => is_traced && target.subresource.is_empty(),
            Verb::Create => info.action == Action::Write && target.subresource.is_empty(),
            _ => info.is_update(),
        };
        if shows_object {
            (self.encoding, self.announced) = (Encoding::of(headers), content_length(headers));
            self.reading = Reading::Whole(Vec::new());
        }
    }

    /// Only a create's answer tells its owner, and only the content tells a flip from a change.
    fn may_hold(&mut self, record: &Record, reporter: &Reporter) -> bool {
        if self.gzip_tail.is_none() && self.answered.bytes <= MAX_SMALL {
            return true;
        }
        let object = || object_key(record.context_name(), record.info.resource().unwrap_or_default());
        if self.room_for_large.is_none()
            && (self.answered.status == Some(StatusCode::CREATED)
                || record.info.is_update() && reporter.wants_content(object()))
        {
            self.room_for_large = LARGE_ANSWERS.try_acquire().ok();
        }
        self.room_for_large.is_some() && self.answered.bytes <= MAX_BYTES as u64
    }

    fn version_only(&self) -> Reading {
        let scanner = self.encoding.map(|it| Scanner::new(Shape::default(), it, self.gzip_tail.is_some()));
        scanner.and_then(Result::ok).map_or(Reading::Not, |scanner| Reading::Version(scanner.into(), None))
    }

    pub fn data(&mut self, record: &Record, reporter: &Reporter, chunk: &Bytes) {
        self.answered.bytes += chunk.len() as u64;
        if let Some(tail) = &mut self.gzip_tail {
            let last = &chunk[chunk.len().saturating_sub(4)..];
            *tail = last.iter().fold(*tail, |tail, byte| tail >> 8 | u32::from(*byte) << 24);
        }
        if std::mem::take(&mut self.may_be_lock) {
            self.answered.is_lock = LOCK_ANNOTATION.find(chunk).is_some();
        }
        if matches!(self.reading, Reading::Whole(_))
            && !self.may_hold(record, reporter)
            && let Reading::Whole(held) = &mut self.reading
        {
            let held = std::mem::take(held);
            self.reading = self.version_only();
            held.iter().for_each(|chunk| self.reading.feed(chunk));
        }
        self.reading.feed(chunk);
    }

    pub fn ended(&mut self) {
        self.has_ended = true;
    }

    /// Once, whether the answer has ended, was abandoned or never came.
    pub fn finish(&mut self, record: &Record, reporter: &Reporter, took: Duration) {
        let is_shown = record.info.long_running && self.answered.status.is_some();
        let lookups = {
            let mut notes = record.notes.lock();
            self.answered.objects = notes.objects;
            std::mem::take(&mut notes.lookups)
        };
        self.with_call(record, took, |call, verdict| {
            if !is_shown {
                reporter.answered(call, &record.method, &lookups, verdict);
            }
            reporter.ended(call, verdict);
        });
        if record.trace.is_some() {
            let Self { asked, answered, verdict, flow: [priority_level, flow_schema], .. } =
                std::mem::take(self);
            let measured = Measured { asked, answered, verdict, priority_level, flow_schema };
            record.notes.lock().measured = Some(measured.into());
        }
    }

    fn with_call(&mut self, record: &Record, took: Duration, show: impl FnOnce(&Call<'_>, &mut Verdict)) {
        let target = record.info.resource().unwrap_or_default();
        let is_whole = self.has_ended || self.announced == Some(self.answered.bytes);
        self.answered.plain_bytes =
            self.gzip_tail.filter(|_| is_whole).map_or(self.answered.bytes, u64::from);
        let mut held = match &self.reading {
            Reading::Whole(chunks) if chunks.len() == 1 => chunks[0].clone(),
            Reading::Whole(chunks) => chunks.concat().into(),
            _ => Bytes::new(),
        };
        if self.gzip_tail.is_some() && !held.is_empty() {
            held = gunzip(&held, MAX_BYTES).unwrap_or_default();
        }
        if target.group == RBAC && target.resource.ends_with("bindings") {
            self.answered.bound_role = bound_role(self.encoding, held.clone());
        }
        let object = match self.reading {
            Reading::Not => None,
            Reading::Version(_, version) => Some(Summary { version, ..Summary::default() }),
            Reading::Whole(_) => Summary::of(self.encoding, &held)
                .map(|object| Summary { content: object.content.filter(|_| is_whole), ..object }),
        };
        let (context, sent) = (record.context_name(), record.notes.lock().sent);
        let call = Call {
            context,
            user_agent: &record.user_agent,
            info: &record.info,
            target,
            asked: &self.asked,
            sent,
            answered: &self.answered,
            object,
            started: self.started,
            took,
            client: client_key(context, &record.user_agent),
        };
        show(&call, &mut self.verdict);
    }
}

impl Reading {
    fn feed(&mut self, chunk: &Bytes) {
        match self {
            Self::Not => {}
            Self::Whole(_) if chunk.is_empty() => {}
            Self::Whole(held) => held.push(chunk.clone()),
            Self::Version(scanner, version) => {
                if scanner
                    .feed(chunk, &mut |it| *version = Summary::hash_of_version(it.resource_version))
                    .is_err()
                {
                    *self = Self::Not;
                }
            }
        }
    }
}

fn bound_role(encoding: Option<Encoding>, binding: Bytes) -> Option<(&'static str, String)> {
    const BINDING: Schema =
        &[field(3, "roleRef", Kind::Message(&[field(2, "kind", Kind::Text), field(3, "name", Kind::Text)]))];
    let binding = Document::read(encoding, binding, BINDING).ok()?;
    let role = &binding.fields()["roleRef"];
    Some((if role["kind"] == "Role" { "roles" } else { "clusterroles" }, cut(role["name"].as_str()?)))
}
