//! A span as one readable line, for `OTEL_TRACES_EXPORTER=console`.

use std::fmt::Write;

use opentelemetry::{KeyValue, SpanId, Value};
use opentelemetry_sdk::trace::SpanData;

use crate::text::escape::{Syntax, escape};

pub fn line(span: &SpanData) -> String {
    let took = span.end_time.duration_since(span.start_time).unwrap_or_default();
    let kind = format!("{:?}", span.span_kind).to_lowercase();
    let context = &span.span_context;
    let mut line = format!(
        "span {kind} {:?} {took:.1?} trace={} id={}",
        span.name,
        context.trace_id(),
        context.span_id()
    );
    if span.parent_span_id != SpanId::INVALID {
        _ = write!(line, " parent={}", span.parent_span_id);
    }
    line += &pairs(&span.attributes);
    for event in span.events.iter() {
        _ = write!(line, " [{}{}]", event.name, pairs(&event.attributes).replace(" kubepawl.", " "));
    }
    escape(&line, Syntax::Line) + "\n"
}

fn pairs(attributes: &[KeyValue]) -> String {
    let pair = |KeyValue { key, value, .. }: &KeyValue| match value {
        Value::String(text) => format!(" {key}={:?}", text.as_str()),
        other => format!(" {key}={other}"),
    };
    attributes.iter().map(pair).collect()
}
