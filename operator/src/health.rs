//! The endpoints of the operator's probes and metrics.

use std::{
    io,
    sync::{Arc, OnceLock},
};

use axum::{Router, http::StatusCode, routing::get};
use tokio::net::TcpListener;

use crate::metrics::Metrics;

/// Serves the endpoints. The operator is ready once it has listed the cluster's objects or is a standby replica. A
/// missing CRD or permission prevents the listing.
pub async fn serve(listener: TcpListener, ready: Arc<OnceLock<()>>, metrics: Arc<Metrics>) -> io::Result<()> {
    let readiness = async move || match ready.get() {
        Some(()) => (StatusCode::OK, "ok\n"),
        None => (StatusCode::SERVICE_UNAVAILABLE, "still listing RLJobs, pods and Services; see the log\n"),
    };
    let routes = Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(readiness));
    axum::serve(listener, routes.merge(rljob_telemetry::metrics::routes(move || metrics.read()))).await
}
