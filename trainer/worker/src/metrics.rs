//! A worker's Prometheus metrics.

use std::{env, net::IpAddr, sync::Arc};

use rljob_actor::StageTimer;
use rljob_config::worker::{ADDRESS_VAR, METRICS_PORT_VAR};
use rljob_learner::LearnerStatus;
use rljob_telemetry::metrics::{Metric, routes};
use tokio::net::TcpListener;

/// Serves metrics if the runner has named a port. Training does not depend on them, so a failure is only logged.
fn serve(collect: impl Fn() -> Vec<Metric> + Send + Sync + 'static) {
    let Ok(port) = env::var(METRICS_PORT_VAR) else { return };
    let server = async move {
        let address: IpAddr = env::var(ADDRESS_VAR)?.parse()?;
        let listener = TcpListener::bind((address, port.parse()?)).await?;
        tracing::info!("serving metrics at {}", listener.local_addr()?);
        anyhow::Ok(axum::serve(listener, routes(collect)).await?)
    };
    tokio::spawn(async { server.await.map_err(|error| tracing::warn!("could not serve metrics: {error}")) });
}

pub fn serve_actor(timer: Arc<StageTimer>) {
    serve(move || {
        let help = "Seconds that the actor's groups have spent in each stage.";
        vec![
            Metric::counter("actor_seconds", help).labelled("stage", timer.totals().named()),
            Metric::counter("actor_steps", "Agent steps taken.").value(timer.steps() as f64),
        ]
    });
}

/// Serves a learner's metrics. Every learner reports the progress of the whole job.
pub fn serve_learner(status: Arc<LearnerStatus>) {
    serve(move || {
        let snapshot = status.snapshot();
        let mut metrics = vec![
            Metric::gauge("actors", "Actors connected to this learner.").value(snapshot.actors as f64),
            Metric::gauge("algorithm", "The algorithm's metrics from the last update.")
                .labelled("name", snapshot.metrics),
        ];
        if let Some(checkpoint) = snapshot.checkpoint {
            let help = "The updates behind the newest checkpoint.";
            metrics.push(Metric::gauge("checkpoint_updates", help).value(checkpoint.updates.map(|count| count as f64)));
            let help = "Whether the last write of a checkpoint failed.";
            metrics.push(Metric::gauge("checkpoint_failing", help).value(f64::from(checkpoint.error.is_some())));
        }
        let Some(progress) = snapshot.progress else { return metrics };
        let counters = [
            ("env_steps", "Agent steps trained on.", progress.env_steps),
            ("updates", "Batches trained on.", progress.updates),
            ("episodes", "Episodes that have ended.", progress.episodes),
            ("skipped_updates", "Updates skipped for a loss that was not finite.", progress.skipped_updates),
            ("learner_restarts", "Learners started again.", progress.learner_restarts),
            ("environment_restarts", "Python environments restarted.", progress.environment_restarts),
        ];
        metrics.extend(counters.map(|(name, help, count)| Metric::counter(name, help).value(count as f64)));
        metrics.extend([
            Metric::gauge("learners", "Learners that train now.").value(progress.learners.map(f64::from)),
            Metric::gauge("steps_per_second", "Agent steps trained on in a second.").value(progress.steps_per_second),
            Metric::gauge("mean_return", "The mean return of the last 100 episodes.").value(progress.mean_return),
            Metric::gauge("policy_lag", "Updates between acting and training.").value(progress.policy_lag),
            Metric::gauge("learner_time_ratio", "The share of the learners' time in each stage.")
                .labelled("stage", progress.learner_time.into_iter().flat_map(|time| time.named())),
        ]);
        if let Some(replay) = progress.replay {
            let help = "The steps trained on for each step collected.";
            metrics.push(Metric::gauge("replay_samples_per_insert", help).value(replay.samples_per_insert));
            metrics.push(Metric::gauge("replay_size", "The steps that replay holds.").value(replay.size as f64));
        }
        metrics
    });
}
