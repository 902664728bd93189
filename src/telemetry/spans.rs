//! Turns a finished request into its server span and the client spans under it.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::SystemTime;

use http::{HeaderValue, Method, Version};
use opentelemetry::trace::{Event, SpanKind, Status};
use opentelemetry::{InstrumentationScope, KeyValue, SpanId};
use opentelemetry_sdk::trace::SpanData;
use opentelemetry_semantic_conventions::attribute as key;

use super::record::{Attempt, Measured, Notes, Record};
use super::report::finding::Kind;
use super::report::request::cut;
use super::trace::Trace;
use crate::k8s::discovery::Endpoint;
use crate::k8s::request::RequestInfo;
use crate::text::keyword::Keyword;

/// Something that has ended, and whose spans are yet to be made.
pub enum Finished {
    Request(Arc<Record>),
    Command { trace: Trace, started: SystemTime, ended: SystemTime, program: String, exit_code: u8 },
}

impl Finished {
    pub fn span_count(&self) -> usize {
        match self {
            Self::Request(record) => 1 + record.notes.lock().attempts.len(),
            Self::Command { .. } => 1,
        }
    }
}

/// Makes spans, and holds what all of them have in common.
pub struct Spans {
    scope: InstrumentationScope,
}

impl Default for Spans {
    fn default() -> Self {
        Self {
            scope: InstrumentationScope::builder("kubepawl").with_version(env!("CARGO_PKG_VERSION")).build(),
        }
    }
}

impl Spans {
    pub fn make(&self, finished: &Finished, into: &mut Vec<SpanData>) {
        match finished {
            Finished::Request(record) => {
                let (Some(trace), notes) = (&record.trace, record.notes.lock()) else { return };
                let start = record.start_time();
                into.push(self.server(record, &notes, trace, start));
                into.extend(
                    notes.attempts.iter().map(|attempt| self.client(record, &notes, attempt, trace, start)),
                );
            }
            Finished::Command { trace, started, ended, program, exit_code } => {
                let mut span =
                    self.span(trace, SpanKind::Internal, format!("run {program}").into(), *started, *ended);
                span.attributes.push(KeyValue::new(key::PROCESS_EXECUTABLE_NAME, program.clone()));
                span.attributes.push(KeyValue::new(key::PROCESS_EXIT_CODE, i64::from(*exit_code)));
                fail_if(&mut span, (*exit_code != 0).then(|| exit_code.to_string().into()));
                into.push(span);
            }
        }
    }

    fn span(
        &self,
        trace: &Trace,
        span_kind: SpanKind,
        name: Cow<'static, str>,
        start_time: SystemTime,
        end_time: SystemTime,
    ) -> SpanData {
        SpanData {
            span_context: trace.context(trace.span_id),
            parent_span_id: trace.parent.as_ref().map_or(SpanId::INVALID, |parent| parent.span_id()),
            parent_span_is_remote: trace.parent.as_ref().is_some_and(|parent| parent.is_remote()),
            attributes: Vec::with_capacity(if span_kind == SpanKind::Server { 24 } else { 8 }),
            span_kind,
            name,
            start_time,
            end_time,
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: Status::Unset,
            instrumentation_scope: self.scope.clone(),
        }
    }

    fn server(&self, record: &Record, notes: &Notes, trace: &Trace, start: SystemTime) -> SpanData {
        let (method, route) = (method(&record.method), route(&record.info));
        let verb = if method == "_OTHER" { "HTTP" } else { method };
        let name = route.as_ref().map_or(verb.into(), |route| [verb, route].join(" ").into());
        let mut span = self.span(trace, SpanKind::Server, name, start, start + notes.took);
        let attributes = &mut span.attributes;
        attributes.extend([
            KeyValue::new(key::HTTP_REQUEST_METHOD, method),
            KeyValue::new(key::URL_SCHEME, "https"),
            KeyValue::new(key::URL_PATH, record.info.path().to_owned()),
            KeyValue::new(
                key::NETWORK_PROTOCOL_VERSION,
                if record.version == Version::HTTP_2 { "2" } else { "1.1" },
            ),
            KeyValue::new(key::CLIENT_ADDRESS, record.peer.ip().to_string()),
            KeyValue::new("kubepawl.verb", record.info.verb.as_str()),
        ]);
        attributes.extend(
            record.destination.as_ref().map(|to| KeyValue::new("kubepawl.context", to.context.clone())),
        );
        let target = record.info.resource().unwrap_or_default();
        let texts = [
            (key::USER_AGENT_ORIGINAL, record.user_agent.as_str()),
            (key::K8S_NAMESPACE_NAME, target.namespace),
            ("kubepawl.group", target.group),
            ("kubepawl.resource", target.resource),
            ("kubepawl.subresource", target.subresource),
            ("kubepawl.name", target.name),
        ];
        attributes.extend(
            texts
                .into_iter()
                .filter(|(_, text)| !text.is_empty())
                .map(|(key, text)| KeyValue::new(key, text.to_owned())),
        );
        attributes.extend(
            (method == "_OTHER")
                .then(|| KeyValue::new(key::HTTP_REQUEST_METHOD_ORIGINAL, record.method.to_string())),
        );
        attributes.extend(route.map(|route| KeyValue::new(key::HTTP_ROUTE, route)));
        attributes.extend(
            notes
                .status
                .map(|status| KeyValue::new(key::HTTP_RESPONSE_STATUS_CODE, i64::from(status.as_u16()))),
        );
        attributes.extend(audit_id(&notes.audit_id));
        attributes.extend(notes.dry_run.then(|| KeyValue::new("kubepawl.dry_run", true)));
        attributes.extend(notes.cache.map(|outcome| KeyValue::new("kubepawl.cache", outcome.as_str())));
        attributes
            .extend(notes.uid_source.map(|source| KeyValue::new("kubepawl.uid_source", source.as_str())));
        notes.measured.iter().for_each(|measured| add_measures(measured, notes, attributes));
        span.events.events.extend(notes.decisions.iter().map(|decision| {
            let attributes = vec![
                KeyValue::new("kubepawl.rule", decision.rule),
                KeyValue::new("kubepawl.mode", decision.mode.as_str()),
                KeyValue::new("kubepawl.outcome", decision.outcome.as_str()),
                KeyValue::new("kubepawl.before", decision.before.clone()),
                KeyValue::new("kubepawl.after", decision.after.clone()),
                KeyValue::new("kubepawl.reason", decision.reason.clone()),
            ];
            Event::new("kubepawl.decision", start, attributes, 0)
        }));
        let failure = notes
            .status
            .filter(|status| status.is_server_error())
            .map(|status| status.as_str().to_owned().into());
        fail_if(&mut span, failure.or(notes.broken.then_some("broken".into())));
        span
    }

    fn client(
        &self,
        record: &Record,
        notes: &Notes,
        attempt: &Attempt,
        trace: &Trace,
        start: SystemTime,
    ) -> SpanData {
        let method = method(&attempt.method);
        let end = start + attempt.ended.unwrap_or(notes.took).max(attempt.started);
        let name = if method == "_OTHER" { "HTTP" } else { method };
        let mut span = self.span(trace, SpanKind::Client, name.into(), start + attempt.started, end);
        (span.span_context, span.parent_span_id, span.parent_span_is_remote) =
            (trace.context(attempt.span_id), trace.span_id, false);
        let attributes = &mut span.attributes;
        attributes.push(KeyValue::new(key::HTTP_REQUEST_METHOD, method));
        if let Some(to) = &record.destination {
            let path = attempt.lookup_path.as_deref().unwrap_or(record.info.path());
            attributes.extend([
                KeyValue::new(key::SERVER_ADDRESS, to.host.clone()),
                KeyValue::new(key::SERVER_PORT, i64::from(to.port)),
                KeyValue::new(key::URL_FULL, [&to.url, path].concat()),
            ]);
        }
        attributes.extend(attempt.lookup_path.as_ref().map(|_| KeyValue::new("kubepawl.lookup", true)));
        attributes.extend(
            (attempt.resends > 0)
                .then(|| KeyValue::new(key::HTTP_REQUEST_RESEND_COUNT, i64::from(attempt.resends))),
        );
        attributes.extend(audit_id(&attempt.audit_id));
        match attempt.result {
            Some(Ok(status)) => {
                attributes.push(KeyValue::new(key::HTTP_RESPONSE_STATUS_CODE, i64::from(status.as_u16())));
                fail_if(&mut span, (status.as_u16() >= 400).then(|| status.as_str().to_owned().into()));
            }
            Some(Err(kind)) => fail_if(&mut span, Some(kind.into())),
            None => {}
        }
        span
    }
}

fn add_measures(measured: &Measured, notes: &Notes, attributes: &mut Vec<KeyValue>) {
    let Measured { asked, answered, verdict, priority_level, flow_schema } = measured;
    let numbers = [
        (key::HTTP_REQUEST_BODY_SIZE, notes.sent.map(|sent| sent.bytes).filter(|bytes| *bytes > 0)),
        (key::HTTP_RESPONSE_BODY_SIZE, answered.status.map(|_| answered.bytes)),
        ("kubepawl.objects", answered.objects.map(|count| count as u64)),
        ("kubepawl.limit", asked.limit.map(u64::from)),
    ];
    attributes.extend(
        numbers.into_iter().filter_map(|(key, number)| Some(KeyValue::new(key, number?.cast_signed()))),
    );
    let kinds: Vec<_> =
        Kind::ALL.iter().filter(|kind| verdict.has(**kind)).map(|kind| kind.as_str()).collect();
    let texts = [
        ("kubepawl.label_selector", &asked.label_selector),
        ("kubepawl.field_selector", &asked.field_selector),
        ("kubepawl.priority_level", priority_level),
        ("kubepawl.flow_schema", flow_schema),
        ("kubepawl.finding", &kinds.join(",")),
    ];
    let given = texts.into_iter().filter(|(_, text)| !text.is_empty());
    attributes.extend(given.map(|(key, text)| KeyValue::new(key, cut(text))));
    attributes.extend(verdict.changed.map(|changed| KeyValue::new("kubepawl.changed", changed)));
}

fn fail_if(span: &mut SpanData, error_type: Option<Cow<'static, str>>) {
    if let Some(error_type) = error_type {
        span.attributes.push(KeyValue::new(key::ERROR_TYPE, error_type));
        span.status = Status::error("");
    }
}

fn audit_id(id: &Option<HeaderValue>) -> Option<KeyValue> {
    Some(KeyValue::new("kubepawl.audit_id", id.as_ref()?.to_str().ok()?.to_owned()))
}

/// OpenTelemetry's conventions name any unknown method `_OTHER`, so that clients cannot invent span names.
fn method(method: &Method) -> &'static str {
    let known = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "CONNECT", "TRACE"];
    known.into_iter().find(|name| method == name).unwrap_or("_OTHER")
}

/// The path with no object's name in it.
fn route(info: &RequestInfo) -> Option<String> {
    let Some(target) = info.resource() else {
        let probe =
            ["/healthz", "/livez", "/readyz", "/metrics"].into_iter().find(|path| *path == info.path());
        return probe.or(Endpoint::of(info.path()).map(Endpoint::route)).map(Into::into);
    };
    let unless_empty = |part: &str, text: &'static str| if part.is_empty() { "" } else { text };
    let parts = [
        if target.group.is_empty() { "/api" } else { "/apis/" },
        target.group,
        "/",
        target.version,
        unless_empty(target.namespace, "/namespaces/{namespace}"),
        "/",
        target.resource,
        unless_empty(target.name, "/{name}"),
        unless_empty(target.subresource, "/"),
        target.subresource,
    ];
    Some(parts.concat())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::request::tests::info;

    #[test]
    fn routes_hold_no_names() {
        for (path, expected) in [
            (
                "/api/v1/namespaces/n/pods/p/proxy/a/b",
                Some("/api/v1/namespaces/{namespace}/pods/{name}/proxy"),
            ),
            ("/api/v1/namespaces/n/finalize", Some("/api/v1/namespaces/{name}/finalize")),
            ("/apis/apps/v1/deployments", Some("/apis/apps/v1/deployments")),
            ("/apis/apps/v1/", Some("/apis/{group}/{version}")),
            ("/logs/secret.txt", None),
        ] {
            assert_eq!(route(&info(&format!("GET {path}"))).as_deref(), expected);
        }
    }
}
