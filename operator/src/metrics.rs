//! The operator's Prometheus metrics. No label names a job, since each job's workers serve that job's metrics.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use kube::{api::DynamicObject, runtime::reflector::Store};
use rljob_telemetry::metrics::Metric;

const PHASES: [&str; 6] = ["Pending", "Queued", "Running", "Suspended", "Complete", "Failed"];

#[derive(Default)]
pub struct Metrics(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    /// The cache of jobs in each watched scope. The list is empty until this replica leads.
    jobs: Vec<Store<DynamicObject>>,
    /// The numbers of successful and of failed reconciles.
    reconciles: [f64; 2],
    seconds: f64,
}

impl Metrics {
    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn track(&self, jobs: Store<DynamicObject>) {
        self.counts().jobs.push(jobs);
    }

    pub fn record_reconcile(&self, time: Duration, failed: bool) {
        let mut counts = self.counts();
        counts.reconciles[usize::from(failed)] += 1.;
        counts.seconds += time.as_secs_f64();
    }

    pub fn read(&self) -> Vec<Metric> {
        let counts = self.counts();
        let jobs: Vec<_> = counts.jobs.iter().flat_map(Store::state).collect();
        let is_in = |job: &DynamicObject, phase| job.data["status"]["phase"].as_str().unwrap_or(PHASES[0]) == phase;
        let phases = PHASES.map(|phase| (phase, jobs.iter().filter(|job| is_in(job, phase)).count() as f64));
        vec![
            Metric::gauge("operator_leading", "Whether this replica acts.").value(f64::from(!counts.jobs.is_empty())),
            Metric::gauge("operator_jobs", "RLJobs that this replica serves.").labelled("phase", phases),
            Metric::counter("operator_reconciles", "Reconciles of a job.")
                .labelled("result", ["ok", "error"].into_iter().zip(counts.reconciles)),
            Metric::counter("operator_reconcile_seconds", "The time spent in reconciles.").value(counts.seconds),
        ]
    }
}
