//! Gives each request its place in a trace. All the rest of a span is made later, on the exporter's thread.

use std::sync::Arc;
use std::time::SystemTime;

use http::{HeaderMap, HeaderName};
use opentelemetry::Context;
use opentelemetry::trace::{SpanContext, SpanKind, TraceContextExt};
use opentelemetry_sdk::trace::{Config, SamplingDecision, ShouldSample};

use super::export::Queue;
use super::record::Record;
use super::sdk_warnings::{log_unusable, reading_settings};
use super::settings::Settings;
use super::spans::{Finished, Spans};
use super::trace::{Trace, new_span_id, parent_in};
use super::variables::Variables;

/// Starts spans, and queues the finished ones.
pub struct Tracer {
    sampler: Box<dyn ShouldSample>,
    propagate: bool,
    queue: Arc<Queue>,
    /// Under `run`, the span of the whole command, and when it began.
    command: Option<(Trace, SystemTime)>,
}

impl Tracer {
    /// `None`, with nothing dialled or started, unless the `OTEL_*` variables ask for an exporter.
    /// Whatever is wrong with them is only a warning.
    pub fn from_env(for_a_command: bool, service: &str) -> Option<Self> {
        let mut env = Variables::new(&|name| std::env::var_os(name));
        let settings = Settings::read(&mut env, service);
        env.warnings.iter().for_each(|problem| log_unusable(problem));
        let Settings { propagate, export } = settings?;
        let sampler = reading_settings(Config::default).sampler;
        let queue = Queue::start(export, Spans::default())
            .inspect_err(|error| tracing::warn!(error = error.to_string(), "spans cannot be exported"))
            .ok()?;
        let mut tracer = Self { sampler, propagate, queue, command: None };
        if for_a_command {
            let carried = [("traceparent", "TRACEPARENT"), ("tracestate", "TRACESTATE")].into_iter();
            let headers = carried.filter_map(|(name, variable)| {
                Some((HeaderName::from_static(name), std::env::var(variable).ok()?.try_into().ok()?))
            });
            tracer.command = Some((tracer.start(&headers.collect()), SystemTime::now()));
        }
        Some(tracer)
    }

    /// The span of a request with these headers.
    pub fn start(&self, headers: &HeaderMap) -> Trace {
        let carried = if self.propagate { parent_in(headers) } else { None };
        let parent = carried.or_else(|| self.command.as_ref().map(|(trace, _)| trace.context(trace.span_id)));
        let id = parent.as_ref().map_or_else(|| fastrand::u128(1..).into(), SpanContext::trace_id);
        let context = parent.clone().map(|parent| Context::new().with_remote_span_context(parent));
        let decision =
            self.sampler.should_sample(context.as_ref(), id, "", &SpanKind::Server, &[], &[]).decision;
        let sampled = decision == SamplingDecision::RecordAndSample;
        Trace { id, span_id: new_span_id(), sampled, parent, propagated: self.propagate }
    }

    pub(super) fn finished(&self, record: Arc<Record>) {
        if record.trace.as_ref().is_some_and(|trace| trace.sampled) {
            self.queue.push(Finished::Request(record));
        }
    }

    /// The `TRACEPARENT` for the command that `run` starts.
    pub fn command_traceparent(&self) -> Option<String> {
        let (trace, _) = self.command.as_ref()?;
        self.propagate.then(|| trace.traceparent(trace.span_id))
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
