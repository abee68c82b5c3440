//! Metrics that are read from their owners at each scrape. Labels are fixed words, so there is a bound on series.

use std::{fmt, sync::Arc};

use axum::{Router, http::header::CONTENT_TYPE, routing::get};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, text},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge},
    registry::Registry,
};

#[derive(Debug)]
pub struct Metric {
    /// Without `rljob_`, and a counter's without `_total`.
    name: &'static str,
    help: &'static str,
    is_counter: bool,
    label: Option<&'static str>,
    series: Vec<(&'static str, f64)>,
}

impl Metric {
    pub fn gauge(name: &'static str, help: &'static str) -> Self {
        Self { name, help, is_counter: false, label: None, series: Vec::new() }
    }

    pub fn counter(name: &'static str, help: &'static str) -> Self {
        Self { is_counter: true, ..Self::gauge(name, help) }
    }

    pub fn of(self, value: impl Into<Option<f64>>) -> Self {
        Self { series: value.into().map(|value| ("", value)).into_iter().collect(), ..self }
    }

    pub fn by(self, label: &'static str, series: impl IntoIterator<Item = (&'static str, f64)>) -> Self {
        Self { label: Some(label), series: series.into_iter().collect(), ..self }
    }
}

impl Collector for Metric {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let kind = if self.is_counter { MetricType::Counter } else { MetricType::Gauge };
        let mut family = encoder.encode_descriptor(self.name, self.help, None, kind)?;
        for &(word, value) in &self.series {
            let labels: Vec<_> = self.label.map(|label| (label, word)).into_iter().collect();
            let series = family.encode_family(&labels)?;
            if self.is_counter {
                ConstCounter::new(value).encode(series)
            } else {
                ConstGauge::new(value).encode(series)
            }?;
        }
        Ok(())
    }
}

/// Serves `/metrics`.
pub fn routes(read: impl Fn() -> Vec<Metric> + Send + Sync + 'static) -> Router {
    let read = Arc::new(read);
    let scrape = async move || {
        let (mut registry, mut body) = (Registry::with_prefix("rljob"), String::new());
        read().into_iter().for_each(|metric| registry.register_collector(Box::new(metric)));
        text::encode(&mut body, &registry).expect("a string takes any text");
        ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], body)
    };
    Router::new().route("/metrics", get(scrape))
}
