//! Sends each member of the view an [`ActorReport`] about once a second, with the actor's time in each stage, environment
//! restarts, `info` statistics, warnings and evaluation scores.

use std::{collections::BTreeMap, convert::Infallible, mem, sync::Mutex, time::Duration};

use futures::future::join_all;
use rljob_config::outcome::{ActorTime, MAX_WARNINGS};
use rljob_core::episodes::RunningMean;
use rljob_proto::v1::{ActorReport, Score};
use tokio::{sync::Notify, time};

use crate::{learners::Learners, mutex::lock, stage_timer::StageTimer};

const REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// The shortest gap between reports, however often they are flushed.
const MIN_REPORT_INTERVAL: Duration = Duration::from_millis(20);
const SEND_TIMEOUT: Duration = Duration::from_secs(5);

/// Collects the contents of the next report from the actor's threads.
#[derive(Default)]
pub struct Reporter {
    actor_index: u32,
    /// What has been recorded since the last report.
    pending: Mutex<ActorReport>,
    flush_requested: Notify,
    /// All warnings so far, by subject. Every report repeats them, since a learner may have been replaced.
    warnings: Mutex<BTreeMap<String, String>>,
}

impl Reporter {
    pub fn new(actor_index: u32) -> Self {
        Self { actor_index, ..Self::default() }
    }

    /// Has the next report sent at once. This is for events that the learners must receive before the job ends.
    pub fn flush(&self) {
        self.flush_requested.notify_one();
    }

    pub fn record_warnings(&self, warnings: BTreeMap<String, String>) {
        for (subject, message) in warnings {
            let mut known = lock(&self.warnings);
            if known.len() < MAX_WARNINGS && known.insert(subject, message).is_none() {
                self.flush();
            }
        }
    }

    pub fn record_restart(&self, cause: String) {
        tracing::warn!("an environment was restarted: {cause}");
        let mut pending = lock(&self.pending);
        pending.environment_restarts += 1;
        pending.last_environment_error = format!("actor {}: {cause}", self.actor_index);
        self.flush();
    }

    /// Adds the statistics of the environments' `info` values, by key.
    pub fn record_info(&self, info_stats: Vec<(String, RunningMean)>) {
        for (key, RunningMean { sum, count }) in info_stats {
            let mut pending = lock(&self.pending);
            let total = pending.info.entry(key).or_default();
            total.sum += sum;
            total.count += count;
        }
    }

    pub fn record_evaluation(&self, score: Score) {
        lock(&self.pending).evaluation = Some(score);
        self.flush();
    }

    /// Sends reports forever. An unreachable learner misses a report, which is harmless to training.
    pub async fn run(
        &self,
        learners: &Learners,
        timer: &StageTimer,
        training_is_over: impl Fn() -> bool,
    ) -> Infallible {
        let mut reported_seconds = timer.totals().named();
        let mut reported_steps = 0;
        loop {
            time::timeout(REPORT_INTERVAL, self.flush_requested.notified()).await.ok();
            let seconds = timer.totals().named();
            let elapsed = std::array::from_fn(|stage| seconds[stage].1 - reported_seconds[stage].1);
            reported_seconds = seconds;
            let steps = timer.steps() - reported_steps;
            reported_steps += steps;
            // This is read first, so that a report that is marked as final has all that was recorded during training.
            let final_report_of = training_is_over().then_some(self.actor_index);
            let warnings = lock(&self.warnings).clone();
            let pending = mem::take(&mut *lock(&self.pending));
            let report = &ActorReport {
                time: Some(ActorTime::from_array(elapsed).into()),
                steps,
                warnings,
                final_report_of,
                ..pending
            };
            let send = async |learner: u32| {
                let mut client = learners.client(learner).ok()?;
                tokio::select! {
                    _ = time::timeout(SEND_TIMEOUT, client.send_report(report.clone())) => Some(()),
                    () = learners.departure(learner, None) => None,
                }
            };
            let members: Vec<_> = learners.view.borrow().members().collect();
            join_all(members.into_iter().map(send)).await;
            time::sleep(MIN_REPORT_INTERVAL).await;
        }
    }
}
