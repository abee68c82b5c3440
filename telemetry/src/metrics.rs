//! Prometheus metrics whose values are read at each scrape.

use std::{fmt, sync::Arc};

use axum::{Router, http::header::CONTENT_TYPE, routing::get};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, text},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge},
    registry::Registry,
};

/// A gauge or a counter with at most one label, and its values at one scrape.
#[derive(Debug)]
pub struct Metric {
    /// The name without the prefix `rljob_` and, for a counter, without the suffix `_total`.
    name: &'static str,
    help: &'static str,
    is_counter: bool,
    label: Option<&'static str>,
    /// Each series' label value and sample.
    series: Vec<(String, f64)>,
}

impl Metric {
    pub fn gauge(name: &'static str, help: &'static str) -> Self {
        Self { name, help, is_counter: false, label: None, series: Vec::new() }
    }

    pub fn counter(name: &'static str, help: &'static str) -> Self {
        Self { is_counter: true, ..Self::gauge(name, help) }
    }

    /// Sets the metric's only sample. With `None`, the metric has no sample.
    pub fn value(self, value: impl Into<Option<f64>>) -> Self {
        Self { series: value.into().map(|value| (String::new(), value)).into_iter().collect(), ..self }
    }

    /// Sets one sample for each value of `label`. The values must come from a small, fixed set.
    pub fn labelled(self, label: &'static str, series: impl IntoIterator<Item = (impl AsRef<str>, f64)>) -> Self {
        // The encoder writes label values as they are.
        let escape = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let series = series.into_iter().map(|(name, value)| (escape(name.as_ref()), value)).collect();
        Self { label: Some(label), series, ..self }
    }
}

impl Collector for Metric {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let kind = if self.is_counter { MetricType::Counter } else { MetricType::Gauge };
        let mut family = encoder.encode_descriptor(self.name, self.help, None, kind)?;
        for (label_value, value) in &self.series {
            let labels: Vec<_> = self.label.map(|label| (label, label_value.as_str())).into_iter().collect();
            let series = family.encode_family(&labels)?;
            if self.is_counter {
                ConstCounter::new(*value).encode(series)
            } else {
                ConstGauge::new(*value).encode(series)
            }?;
        }
        Ok(())
    }
}

/// Returns a router that serves `/metrics`, and calls `read` at each scrape.
pub fn routes(read: impl Fn() -> Vec<Metric> + Send + Sync + 'static) -> Router {
    let read = Arc::new(read);
    let scrape = async move || {
        let mut registry = Registry::with_prefix("rljob");
        for metric in read() {
            registry.register_collector(Box::new(metric));
        }
        let mut body = String::new();
        text::encode(&mut body, &registry).expect("writing to a string cannot fail");
        ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], body)
    };
    Router::new().route("/metrics", get(scrape))
}
