//! Gives each request its place in a trace. All the rest of a span is made later, on the exporter's thread.

use std::sync::Arc;
use std::time::SystemTime;

use http::{HeaderMap, HeaderName, HeaderValue};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanContext, SpanKind, TraceContextExt};
use opentelemetry::{Context, SpanId, TraceFlags, TraceId};
use opentelemetry_http::HeaderExtractor;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{Config, SamplingDecision, ShouldSample};

use super::export::{Finished, Queue};
use super::record::Record;
use crate::upstream::target::Server;

const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");

#[derive(Clone, Debug)]
pub struct Trace {
    pub id: TraceId,
    pub span_id: SpanId,
    pub sampled: bool,
    pub parent: Option<SpanContext>,
}

pub struct Tracer {
    sampler: Box<dyn ShouldSample>,
    queue: Queue,
    /// Under `run`, the span of the whole command, and when it began.
    command: Option<(Trace, SystemTime)>,
}

pub fn new_span_id() -> SpanId {
    fastrand::u64(1..).into()
}

fn parent_in(headers: &HeaderMap) -> Option<SpanContext> {
    headers.get(TRACEPARENT)?;
    let context =
        TraceContextPropagator::new().extract_with_context(&Context::new(), &HeaderExtractor(headers));
    Some(context.span().span_context().clone()).filter(SpanContext::is_valid)
}

impl Tracer {
    /// `None`, with nothing dialled or started, unless the `OTEL_*` variables ask for an exporter.
    pub fn from_env(upstream: &Server, for_a_command: bool) -> anyhow::Result<Option<Self>> {
        let Some(queue) = Queue::from_env(upstream)? else { return Ok(None) };
        let mut tracer = Self { sampler: Config::default().sampler, queue, command: None };
        if for_a_command {
            let carried = [("traceparent", "TRACEPARENT"), ("tracestate", "TRACESTATE")].into_iter();
            let headers = carried.filter_map(|(name, variable)| {
                Some((HeaderName::from_static(name), std::env::var(variable).ok()?.try_into().ok()?))
            });
            tracer.command = Some((tracer.start(&headers.collect()), SystemTime::now()));
        }
        Ok(Some(tracer))
    }

    pub fn start(&self, headers: &HeaderMap) -> Trace {
        let parent = parent_in(headers)
            .or_else(|| self.command.as_ref().map(|(trace, _)| trace.context(trace.span_id)));
        let id = parent.as_ref().map_or_else(|| fastrand::u128(1..).into(), SpanContext::trace_id);
        let context = parent.clone().map(|parent| Context::new().with_remote_span_context(parent));
        let decision =
            self.sampler.should_sample(context.as_ref(), id, "", &SpanKind::Server, &[], &[]).decision;
        Trace { id, span_id: new_span_id(), sampled: decision == SamplingDecision::RecordAndSample, parent }
    }

    pub(super) fn finished(&self, record: Arc<Record>) {
        if record.trace.as_ref().is_some_and(|trace| trace.sampled) {
            self.queue.push(Finished::Request(record));
        }
    }

    /// The `TRACEPARENT` for the command that `run` starts.
    pub fn command_traceparent(&self) -> Option<String> {
        self.command.as_ref().map(|(trace, _)| trace.traceparent(trace.span_id))
    }

    pub fn command_finished(&self, program: String, exit_code: u8) {
        if let Some((trace, started)) = self.command.clone().filter(|(trace, _)| trace.sampled) {
            self.queue.push(Finished::Command {
                trace,
                started,
                ended: SystemTime::now(),
                program,
                exit_code,
            });
        }
    }

    pub fn queue(&self) -> &Queue {
        &self.queue
    }
}

impl Trace {
    /// A span of this trace.
    pub fn context(&self, span_id: SpanId) -> SpanContext {
        let state = self.parent.as_ref().map(|parent| parent.trace_state().clone()).unwrap_or_default();
        SpanContext::new(self.id, span_id, TraceFlags::default().with_sampled(self.sampled), false, state)
    }

    fn traceparent(&self, span_id: SpanId) -> String {
        format!("00-{}-{span_id}-0{}", self.id, u8::from(self.sampled))
    }

    pub fn propagate(&self, span_id: SpanId, headers: &mut HeaderMap) {
        if let Ok(mut value) = HeaderValue::try_from(self.traceparent(span_id)) {
            // It is never the same twice, so it would only churn HPACK's table.
            value.set_sensitive(true);
            headers.insert(TRACEPARENT, value);
        }
    }
}
