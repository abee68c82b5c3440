//! `summary.json`: how the run ended.

use std::time::Duration;

use rljob_config::{
    outcome::{CheckpointStatus, Outcome, Progress, RETURN_WINDOW},
    worker::Limits,
};
use rljob_crds::status::{Phase, RLJobStatus};
use rljob_supervision::poll_result::PollResult;
use serde::Serialize;

use crate::{conditions::verdict, signals::Received};

const VERSION: u32 = 1;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    version: u32,
    pub phase: Phase,
    pub reason: String,
    pub message: String,
    #[serde(flatten)]
    pub progress: Progress,
    /// Includes starting and stopping, which `seconds` does not.
    wall_seconds: f64,
    parameters: Option<u64>,
    weight_checksums: Vec<String>,
    pub checkpoint: Option<CheckpointStatus>,
}

impl Summary {
    /// With no `failure`, some learner succeeded.
    pub fn new(failure: Option<Outcome>, learners: &[Outcome], polled: &PollResult, wall: Duration) -> Self {
        let verdict = failure.or_else(|| learners.iter().find(|learner| learner.success).cloned());
        let Outcome { success, reason, message, .. } = verdict.expect("the job has ended");
        let reported = learners.iter().rev().filter_map(|learner| learner.progress.clone());
        // Of equally advanced figures this takes the last: the first learner's final ones.
        let progress = polled.progress.clone().into_iter().chain(reported).max_by_key(Progress::recency);
        let saved = learners.iter().rev().filter_map(|learner| learner.saving.clone());
        let parameters = learners.iter().find_map(|learner| learner.parameters);
        let checksums = learners.iter().map(|learner| learner.weight_checksums.as_slice());
        // A list with a learner missing would put checksums at the wrong ranks.
        let whole = checksums.clone().all(|checksums| !checksums.is_empty());
        Self {
            version: VERSION,
            phase: if success { Phase::Complete } else { Phase::Failed },
            reason,
            message,
            progress: progress.unwrap_or_default(),
            wall_seconds: wall.as_secs_f64(),
            parameters: parameters.or(polled.parameters),
            checkpoint: saved.max_by_key(|saving| saving.updates).or(polled.saving.clone()),
            weight_checksums: checksums.filter(|_| whole).flatten().cloned().collect(),
        }
    }

    /// A signal may come after a limit has been reached, while the run saves or evaluates.
    pub fn explain_signal(&mut self, signal: &Received, limits: &Limits, learners: &[Outcome]) {
        let Progress { env_steps, seconds, mean_return, episodes, updates, .. } = self.progress;
        if let Some(Outcome { reason, message, .. }) = learners.iter().find(|learner| learner.success).cloned() {
            (self.phase, self.reason, self.message) = (Phase::Complete, reason, message);
        } else if let Some(field) =
            limits.reached(env_steps, seconds, mean_return.filter(|_| episodes >= RETURN_WINDOW as u64))
        {
            let is_saved = self.checkpoint.as_ref().is_some_and(|saving| saving.updates >= Some(updates));
            let unsaved = if is_saved { "" } else { ", before the last checkpoint could be written" };
            self.message = format!("stopped by {} after reaching stop.{field}{unsaved}", signal.name());
        }
    }

    /// Of a job on a cluster, which may yet go on.
    pub fn of(status: &RLJobStatus) -> Self {
        let (reason, message) = verdict(status);
        let end = status.completion_time.as_ref().map_or_else(jiff::Timestamp::now, |time| time.0);
        Self {
            version: VERSION,
            phase: status.phase,
            reason: reason.into(),
            message: message.into(),
            progress: status.progress.clone().unwrap_or_default(),
            wall_seconds: status.start_time.as_ref().map_or(0., |start| end.duration_since(start.0).as_secs_f64()),
            parameters: status.parameters,
            weight_checksums: status.weight_checksums.clone(),
            checkpoint: status.checkpoint.clone(),
        }
    }

    pub fn completed(&self) -> bool {
        self.phase == Phase::Complete
    }
}
