//! Logs and Prometheus metrics, for the operator and the workers.

pub mod logs;
pub mod metrics;
