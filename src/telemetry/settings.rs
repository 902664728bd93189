//! What the `OTEL_*` variables ask for, where the SDK does not read them for us.
//!
//! The SDK's queue and span limits belong to its tracer, which we do not use, and it does not percent-decode the
//! resource.

use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::TelemetryResourceDetector;
use opentelemetry_semantic_conventions::attribute::{SERVICE_NAME, SERVICE_VERSION};
use percent_encoding::percent_decode_str;

use super::limits::Limits;
use super::otlp::Collector;
use super::variables::{self, Variables, duration, one_of, size, text, timeout};

/// How spans are made and where they go.
pub struct Settings {
    /// Whether `traceparent` is read and written.
    pub propagate: bool,
    pub export: Export,
}

/// The part of [`Settings`] that the exporter's thread takes.
pub struct Export {
    pub console: bool,
    pub collector: Option<Collector>,
    pub resource: Resource,
    pub limits: Limits,
    pub delay: Duration,
    pub timeout: Duration,
    /// In spans, as is the batch's size.
    pub queue_size: usize,
    pub batch_size: usize,
}

/// A value of `OTEL_TRACES_EXPORTER`.
#[derive(Clone, Copy, PartialEq)]
enum Exporter {
    Otlp,
    Console,
    None,
}

impl Settings {
    /// `None` if spans have nowhere to go. `service` is the default name.
    pub fn read(env: &mut Variables<'_>, service: &str) -> Option<Self> {
        if env.boolean(&["OTEL_SDK_DISABLED"]) {
            return None;
        }
        let known = [("otlp", Exporter::Otlp), ("console", Exporter::Console), ("none", Exporter::None)];
        let exporters =
            env.list("OTEL_TRACES_EXPORTER", |name| one_of(name, &known)).unwrap_or(vec![Exporter::Otlp]);
        let console = exporters.contains(&Exporter::Console);
        let collector = if exporters.contains(&Exporter::Otlp) { Collector::read(env) } else { None };
        if !console && collector.is_none() {
            return None;
        }
        let default_delay = Duration::from_millis(if console { 50 } else { 1000 });
        let queue_size = env.get("OTEL_BSP_MAX_QUEUE_SIZE", size).unwrap_or(8192);
        let export = Export {
            console,
            collector,
            resource: resource(env, service),
            limits: Limits::read(env),
            delay: env.get("OTEL_BSP_SCHEDULE_DELAY", duration).unwrap_or(default_delay),
            timeout: env.get("OTEL_BSP_EXPORT_TIMEOUT", timeout).unwrap_or(Duration::from_secs(30)),
            queue_size,
            batch_size: env.get("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", size).unwrap_or(512).min(queue_size),
        };
        // Baggage needs no work: it passes through as any header does.
        let known = [("tracecontext", true), ("baggage", false), ("none", false)];
        let propagators = env.list("OTEL_PROPAGATORS", |name| one_of(name, &known));
        let propagate = propagators.is_none_or(|are_tracecontext| are_tracecontext.contains(&true));
        Some(Self { propagate, export })
    }
}

/// Later attributes replace earlier ones.
fn resource(env: &mut Variables<'_>, service: &str) -> Resource {
    let own = [
        KeyValue::new(SERVICE_NAME, service.to_owned()),
        KeyValue::new(SERVICE_VERSION, env!("CARGO_PKG_VERSION")),
    ];
    let given = env.get("OTEL_RESOURCE_ATTRIBUTES", attributes).unwrap_or_default();
    let name = env.get("OTEL_SERVICE_NAME", text).map(|name| KeyValue::new(SERVICE_NAME, name));
    Resource::builder_empty()
        .with_detector(Box::new(TelemetryResourceDetector))
        .with_attributes(own.into_iter().chain(given).chain(name))
        .build()
}

/// One bad member discards them all, as the specification asks.
fn attributes(list: &str) -> Result<Vec<KeyValue>, String> {
    let mut attributes = Vec::new();
    for member in variables::members(list) {
        let (key, value) = variables::pair(member)?;
        let (Ok(key), Ok(value)) = (percent_decode_str(key).decode_utf8(), String::from_utf8(value)) else {
            return Err("it does not decode to UTF-8".into());
        };
        if key != SERVICE_NAME || !value.is_empty() {
            attributes.push(KeyValue::new(key.into_owned(), value));
        }
    }
    Ok(attributes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::variables::FOREVER;

    /// `pairs` are `NAME=value` without the `OTEL_`. An endpoint is set unless they say otherwise.
    fn read(pairs: &[&str]) -> (Settings, Vec<String>) {
        let lookup = |name: &str| {
            let mut all = pairs.iter().chain(&["EXPORTER_OTLP_ENDPOINT=http://c:1"]);
            all.find_map(|pair| pair.strip_prefix(name.strip_prefix("OTEL_")?)?.strip_prefix('='))
                .map(Into::into)
        };
        let mut env = Variables::new(&lookup);
        (Settings::read(&mut env, "kubepawl").unwrap(), env.warnings)
    }

    #[test]
    fn the_resource_is_decoded_and_the_service_name_wins() {
        for (pairs, key, expected) in [
            (&["SERVICE_NAME=a", "RESOURCE_ATTRIBUTES=service.name=b"][..], "service.name", Some("a")),
            (&["SERVICE_NAME=", "RESOURCE_ATTRIBUTES= service.name = b ,"], "service.name", Some("b")),
            (&["RESOURCE_ATTRIBUTES=k8s.service.name=web"], "service.name", Some("kubepawl")),
            (&["RESOURCE_ATTRIBUTES=service.name="], "service.name", Some("kubepawl")),
            (&["RESOURCE_ATTRIBUTES=service.version=7"], "service.version", Some("7")),
            (&["RESOURCE_ATTRIBUTES=a%3Db=c%2Cd+%C3%A9=="], "a=b", Some("c,d+é==")),
            (&["RESOURCE_ATTRIBUTES=a=b,junk"], "a", None),
            (&["RESOURCE_ATTRIBUTES=a=b,c=%FF"], "a", None),
        ] {
            let (settings, warnings) = read(pairs);
            let value = settings.export.resource.get(&key.into()).map(|value| value.to_string());
            assert_eq!((value.as_deref(), warnings.is_empty()), (expected, expected.is_some()), "{pairs:?}");
        }
    }

    #[test]
    fn zero_is_no_limit_for_a_timeout_no_wait_for_a_delay_and_invalid_for_a_size() {
        let (Settings { export, .. }, warnings) =
            read(&["BSP_EXPORT_TIMEOUT=0", "BSP_SCHEDULE_DELAY=0", "BSP_MAX_QUEUE_SIZE=0"]);
        assert_eq!((export.timeout, export.delay, export.queue_size), (FOREVER, Duration::ZERO, 8192));
        assert_eq!(warnings, ["OTEL_BSP_MAX_QUEUE_SIZE is ignored: it is not a whole number above 0"]);
    }

    #[test]
    fn unknown_propagators_are_ignored() {
        for (list, expected) in
            [("", true), ("b3", true), ("b3,baggage", false), ("TraceContext, baggage", true)]
        {
            assert_eq!(read(&[&format!("PROPAGATORS={list}")]).0.propagate, expected, "{list}");
        }
    }
}
