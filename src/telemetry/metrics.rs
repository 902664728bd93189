//! Prometheus metrics. No label takes a value that a client is free to invent.

use std::collections::HashMap;
use std::fmt::{self, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::record::Record;
use crate::k8s::discovery::Endpoint;
use crate::k8s::request::Resource;

const MAX_RESOURCES: usize = 256;
const BUCKETS: [f64; 10] = [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0];

/// The names and values of one series.
type Labels = Vec<(&'static str, Arc<str>)>;

/// The metrics that are counted as requests pass.
pub struct Metrics {
    requests: Family<Labels, Counter>,
    errors: Family<Labels, Counter>,
    durations: Family<Labels, Histogram>,
    /// The resources that the apiserver has confirmed by answering for them.
    resources: Mutex<HashMap<String, Arc<str>>>,
    /// Whether series have a `context`. Those of a proxy with one context do not.
    pub by_context: bool,
}

/// A metric that is read off the proxy's state at each scrape. A name that ends in `_total` is a counter.
#[derive(Debug)]
pub struct Reading {
    pub name: &'static str,
    pub help: &'static str,
    pub samples: Vec<(Vec<(&'static str, String)>, u64)>,
}

/// With no label.
pub fn one(name: &'static str, help: &'static str, value: u64) -> Reading {
    Reading { name, help, samples: vec![(vec![], value)] }
}

/// With one label.
pub fn by<'a>(
    name: &'static str,
    help: &'static str,
    label: &'static str,
    values: impl IntoIterator<Item = (&'a str, u64)>,
) -> Reading {
    let samples = values.into_iter().map(|(text, value)| (vec![(label, text.to_owned())], value));
    Reading { name, help, samples: samples.collect() }
}

impl Metrics {
    pub fn new(by_context: bool) -> Self {
        let durations = Family::new_with_constructor((|| Histogram::new(BUCKETS)) as fn() -> Histogram);
        Self {
            requests: Family::default(),
            errors: Family::default(),
            durations,
            resources: Mutex::default(),
            by_context,
        }
    }

    fn labels(&self, record: &Record, confirmed: bool) -> Labels {
        let resource = match record.info.resource() {
            None if Endpoint::of(record.info.path()).is_some() => "discovery".into(),
            None => "other".into(),
            Some(target) => {
                let mut name = Resource { name: "", ..target }.to_string();
                if !target.subresource.is_empty() {
                    _ = write!(name, "/{}", target.subresource);
                }
                let mut known = self.resources.lock();
                let plain = name.len() < 200
                    && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"./-".contains(&byte));
                // A client can put any word in a path, so a resource gets a label only once the apiserver has served
                // it.
                match known.get(&name) {
                    Some(label) => label.clone(),
                    None if confirmed && plain && known.len() < MAX_RESOURCES => {
                        known.entry(name.clone()).or_insert(name.into()).clone()
                    }
                    None => "other".into(),
                }
            }
        };
        let mut labels = vec![("verb", record.info.verb.as_str().into()), ("resource", resource)];
        labels.extend(self.by_context.then(|| ("context", record.context())));
        labels
    }

    pub(super) fn answered(&self, record: &Record) {
        let notes = record.notes.lock();
        let labels = self.labels(
            record,
            notes.status.is_some_and(|status| status.is_success() || status.is_informational()),
        );
        // nginx's code for a client that left.
        let code = notes.status.as_ref().map_or("499", |status| status.as_str());
        self.requests.get_or_create(&[&labels[..], &[("code", code.into())]].concat()).inc();
        self.durations.get_or_create(&labels).observe(record.started.elapsed().as_secs_f64());
        if notes.status.is_some_and(|status| status.is_server_error()) {
            self.errors.get_or_create(&labels).inc();
        }
    }

    pub(super) fn finished(&self, record: &Record) {
        if record.notes.lock().broken {
            self.errors.get_or_create(&self.labels(record, false)).inc();
        }
    }

    pub fn render(&self, readings: Vec<Reading>) -> Result<String, fmt::Error> {
        let mut registry = Registry::with_prefix("kubepawl");
        registry.register("requests", "Requests answered", self.requests.clone());
        registry.register("request_errors", "Answers that were 5xx or broke off", self.errors.clone());
        registry.register("request_duration_seconds", "Time until the answer's head", self.durations.clone());
        render(registry, readings)
    }
}

/// The text format that every version of Prometheus and promtool reads.
pub fn render(mut registry: Registry, readings: Vec<Reading>) -> Result<String, fmt::Error> {
    readings.into_iter().for_each(|reading| registry.register_collector(Box::new(reading)));
    let mut open_metrics = String::new();
    text::encode_registry(&mut open_metrics, &registry)?;
    // OpenMetrics declares a counter without its `_total`; the older format wants the samples' own name.
    let counters: Vec<_> = open_metrics
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter"))
        .collect();
    let declare = |line: &str| match line.splitn(4, ' ').collect::<Vec<_>>()[..] {
        ["#", word, name, rest] if counters.contains(&name) => format!("# {word} {name}_total {rest}\n"),
        _ => format!("{line}\n"),
    };
    Ok(open_metrics.lines().map(declare).collect())
}

impl Collector for Reading {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (name, kind) = self
            .name
            .strip_suffix("_total")
            .map_or((self.name, MetricType::Gauge), |name| (name, MetricType::Counter));
        let mut metric = encoder.encode_descriptor(name, self.help, None, kind)?;
        match &self.samples[..] {
            [(labels, value)] if labels.is_empty() => encode(kind, *value, metric),
            samples => samples
                .iter()
                .try_for_each(|(labels, value)| encode(kind, *value, metric.encode_family(labels)?)),
        }
    }
}

fn encode(kind: MetricType, value: u64, into: MetricEncoder<'_>) -> fmt::Result {
    match kind {
        MetricType::Counter => ConstCounter::new(value).encode(into),
        _ => ConstGauge::new(value.cast_signed()).encode(into),
    }
}
