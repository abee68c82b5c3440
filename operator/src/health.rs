//! The endpoints of the operator's probes and metrics.

use std::{
    io,
    sync::{Arc, OnceLock},
};

use axum::{Router, http::StatusCode, routing::get};
use tokio::net::TcpListener;

use crate::metrics::Metrics;

/// Ready means that the operator has read the cluster, which a missing CRD or permission prevents, or stands by.
pub async fn serve(listener: TcpListener, ready: Arc<OnceLock<()>>, metrics: Arc<Metrics>) -> io::Result<()> {
    let readiness = async move || match ready.get() {
        Some(()) => (StatusCode::OK, "ok\n"),
        None => (StatusCode::SERVICE_UNAVAILABLE, "still listing RLJobs, pods and Services; see the log\n"),
    };
    let routes = Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(readiness));
    axum::serve(listener, routes.merge(rljob_telemetry::metrics::routes(move || metrics.read()))).await
}
