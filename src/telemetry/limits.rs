//! OpenTelemetry's limits on the size of a span.

use opentelemetry::{KeyValue, Value};
use opentelemetry_sdk::trace::SpanData;

use super::variables::{Variables, count};

const DEFAULT_COUNT: usize = 128;

/// The most that one span may hold.
pub struct Limits {
    /// In characters.
    value_length: Option<usize>,
    attributes: usize,
    events: usize,
    event_attributes: usize,
}

impl Limits {
    pub fn read(env: &mut Variables<'_>) -> Self {
        let lengths = ["OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT", "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"];
        let attributes = env.get("OTEL_ATTRIBUTE_COUNT_LIMIT", count).unwrap_or(DEFAULT_COUNT);
        Self {
            value_length: env.first(&lengths, count),
            attributes: env.get("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", count).unwrap_or(attributes),
            events: env.get("OTEL_SPAN_EVENT_COUNT_LIMIT", count).unwrap_or(DEFAULT_COUNT),
            event_attributes: env.get("OTEL_EVENT_ATTRIBUTE_COUNT_LIMIT", count).unwrap_or(attributes),
        }
    }

    /// Cuts a span down, and notes in it how much was dropped.
    pub fn apply(&self, span: &mut SpanData) {
        span.dropped_attributes_count = self.cut(&mut span.attributes, self.attributes);
        span.events.dropped_count = keep_first(&mut span.events.events, self.events);
        for event in &mut span.events.events {
            event.dropped_attributes_count = self.cut(&mut event.attributes, self.event_attributes);
        }
    }

    fn cut(&self, attributes: &mut Vec<KeyValue>, most: usize) -> u32 {
        for attribute in attributes.iter_mut() {
            if let (Some(length), Value::String(text)) = (self.value_length, &attribute.value)
                && let Some((end, _)) = text.as_str().char_indices().nth(length)
            {
                attribute.value = text.as_str()[..end].to_owned().into();
            }
        }
        keep_first(attributes, most)
    }
}

/// Returns how many were dropped.
fn keep_first<T>(items: &mut Vec<T>, most: usize) -> u32 {
    let dropped = items.len().saturating_sub(most);
    items.truncate(most);
    dropped as u32
}
