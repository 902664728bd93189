//! A span's place in a trace, and the W3C header that carries it.

use http::{HeaderMap, HeaderName, HeaderValue};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanContext, TraceContextExt};
use opentelemetry::{Context, SpanId, TraceFlags, TraceId};
use opentelemetry_http::HeaderExtractor;
use opentelemetry_sdk::propagation::TraceContextPropagator;

const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");

/// The identity of one span, decided when it starts.
#[derive(Clone, Debug)]
pub struct Trace {
    pub id: TraceId,
    pub span_id: SpanId,
    pub sampled: bool,
    pub parent: Option<SpanContext>,
    /// Whether the apiserver is told of it.
    pub propagated: bool,
}

pub fn new_span_id() -> SpanId {
    // W3C Trace Context forbids an id of zero.
    fastrand::u64(1..).into()
}

/// The span that these headers name, if they are valid.
pub fn parent_in(headers: &HeaderMap) -> Option<SpanContext> {
    headers.get(TRACEPARENT)?;
    let context =
        TraceContextPropagator::new().extract_with_context(&Context::new(), &HeaderExtractor(headers));
    Some(context.span().span_context().clone()).filter(SpanContext::is_valid)
}

impl Trace {
    /// A span of this trace.
    pub fn context(&self, span_id: SpanId) -> SpanContext {
        let state = self.parent.as_ref().map(|parent| parent.trace_state().clone()).unwrap_or_default();
        SpanContext::new(self.id, span_id, TraceFlags::default().with_sampled(self.sampled), false, state)
    }

    pub(super) fn traceparent(&self, span_id: SpanId) -> String {
        format!("00-{}-{span_id}-0{}", self.id, u8::from(self.sampled))
    }

    /// Names this span as the parent of a request that is going upstream.
    pub fn propagate(&self, span_id: SpanId, headers: &mut HeaderMap) {
        if self.propagated
            && let Ok(mut value) = HeaderValue::try_from(self.traceparent(span_id))
        {
            // This keeps it out of HTTP/2's header table, where a value that never repeats would only push others out.
            value.set_sensitive(true);
            headers.insert(TRACEPARENT, value);
        }
    }
}
