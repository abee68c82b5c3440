//! The training loop, which turns batches into updates until the job reaches a stop condition.
//!
//! No rank begins an update until all ranks have their shard of the batch. A rank that has none says so in a
//! [`sync_step`] a few times a second. A job without actors therefore still reports progress and stops on time, and
//! no collective operation times out.

use std::{
    thread,
    time::{Duration, Instant},
};

use rljob_agent::{AgentError, Update};
use rljob_config::{
    outcome::{Outcome, Progress},
    wait::Stage,
};
use rljob_torch::Collective;

use super::{
    batch_source::BatchSource,
    best_state::{BestStateSelector, Moment},
    stage_times::StageTimes,
    state::{RecoveryState, TrainingState},
    stop::StopReason,
    sync_step::{SYNC_INTERVAL, StepStatus, all_ready, sync_step},
};
use crate::{
    batch::{Batch, BatchData},
    checkpointer::Checkpointer,
    context::RankContext,
    error::LearnerError,
    rendezvous::TimedCollective,
    status::LONG_WAIT,
};

const UPDATES_BETWEEN_CHECKSUMS: u64 = 50;
const MAX_CONSECUTIVE_SKIPS: u32 = 20;
/// How long writing the final checkpoint is retried. It holds the job's result, so the user gets time to free a disk.
const FINAL_CHECKPOINT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const FINAL_CHECKPOINT_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// One rank's training in one generation.
pub struct TrainingLoop<'a> {
    pub context: &'a RankContext,
    pub ranks: &'a mut TimedCollective,
    pub batch_source: &'a mut dyn BatchSource,
    /// Only rank 0 writes checkpoints during training. Other learners use theirs only on exit.
    pub checkpointer: Option<&'a Checkpointer>,
    pub best_state: &'a mut BestStateSelector,
    /// Where the loop leaves the last confirmed state, for the next generation or for a checkpoint on exit.
    pub recovery: &'a mut Option<RecoveryState>,
    pub state: TrainingState,
}

impl TrainingLoop<'_> {
    pub fn run(mut self) -> Result<Outcome, LearnerError> {
        *self.recovery = None;
        self.update_recovery_state()?;
        self.batch_source.publish_weights(self.state.tracker.advance_weight_version(), &mut self.state.agent)?;
        let result = self.train_until_stopped().and_then(|reason| self.finish(reason));
        // A job's only rank is never interrupted during an update, so it copies its state only when it stops.
        if self.ranks.size() == 1 && result.as_ref().is_err_and(LearnerError::leaves_state_valid) {
            *self.recovery = Some(self.state.copy_for_recovery()?);
        }
        result
    }

    fn train_until_stopped(&mut self) -> Result<StopReason, LearnerError> {
        let (context, clock) = (self.context, self.state.clock);
        let checkpoint_interval = context.settings().storage.checkpoint_seconds;
        // A job that has just healed writes a checkpoint at once, because one failure is often followed by another.
        let mut next_checkpoint_at =
            clock.seconds() + if self.state.is_from_live_rank { 0. } else { checkpoint_interval };
        let mut next_batch = None;
        let mut times = StageTimes::default();
        let mut consecutive_skips = 0;
        // Discard the time that state synchronization spent in the collective.
        self.ranks.take_seconds();
        loop {
            // 1. Wait briefly for this rank's shard of a batch, then exchange statuses with the other ranks.
            let step_start = clock.seconds();
            let progress = self.state.tracker.recent(step_start);
            let local = self.prepare_step(&mut next_batch, &progress, times)?;
            let step = sync_step(context, self.ranks, local)?;
            times = StageTimes { sync_step: self.ranks.take_seconds(), ..StageTimes::default() };
            self.state.tracker.record_times(step.times);

            // 2. Every rank has completed the previous update, so losing a rank can no longer undo that update. It is
            //    safe to report it and to save it.
            context.status.set_progress(progress);
            if let Some(reason) = step.stop {
                self.best_state.save_candidate(context, self.checkpointer, &self.state, Moment::Final)?;
                return Ok(reason);
            }
            if step_start >= next_checkpoint_at && self.try_save_checkpoint()? {
                next_checkpoint_at = step_start + checkpoint_interval;
            }
            self.best_state.save_candidate(context, self.checkpointer, &self.state, Moment::Training)?;

            // 3. Start again unless every rank has its shard.
            let Some(batch) = next_batch.take_if(|_| step.unready_ranks == 0) else {
                if clock.seconds() - self.state.tracker.last_update_at() > LONG_WAIT.as_secs_f64() {
                    self.report_waiting_for_data(next_batch.is_some());
                }
                continue;
            };
            context.status.clear_waiting();
            if let Some(change) = self.state.tracker.update_step_limit(step.step_limit, context.settings()) {
                tracing::warn!("{change}");
                context.status.record_settings_change(change);
                next_checkpoint_at = step_start;
            }

            // 4. Update the weights, and check the result.
            let update_start = clock.seconds();
            let skip_cause = self.update(&batch, &step)?;
            consecutive_skips = if skip_cause.is_some() { consecutive_skips + 1 } else { 0 };
            if let Some(cause) = skip_cause.filter(|_| consecutive_skips >= MAX_CONSECUTIVE_SKIPS) {
                context.status.set_progress(self.state.tracker.overall(clock.seconds()));
                return Err(LearnerError::NonFinite { count: consecutive_skips, cause });
            }
            if self.ranks.size() > 1 && self.state.tracker.updates().is_multiple_of(UPDATES_BETWEEN_CHECKSUMS) {
                self.verify_checksums()?;
            }
            times.all_reduce = self.ranks.take_seconds();
            times.training = clock.seconds() - update_start - times.all_reduce;
        }
    }

    /// Checks the stop conditions, and tries to fill `next_batch` if it is empty. Returns this rank's status for
    /// [`sync_step`].
    ///
    /// `progress` is the progress at the start of this step, and `times` holds the times of the previous step.
    fn prepare_step(
        &mut self,
        next_batch: &mut Option<Batch>,
        progress: &Progress,
        mut times: StageTimes,
    ) -> Result<StepStatus, LearnerError> {
        let context = self.context;
        // Only a learner's first rank receives changes to the limits, so only it may ask to stop.
        let limits = context.status.limits();
        let stop = StopReason::reached(&limits, progress, self.state.tracker.full_window_return())
            .filter(|_| context.is_first_local_rank());
        if next_batch.is_none() {
            *next_batch = self.batch_source.next_batch(if stop.is_some() { Duration::ZERO } else { SYNC_INTERVAL })?;
        }
        times.waiting = self.state.clock.seconds() - progress.seconds;
        times.inference = context.status.take_inference_time().as_secs_f64();
        Ok(StepStatus {
            stop,
            step_limit: limits.env_steps.filter(|_| context.is_rank_zero()),
            times: if context.is_first_local_rank() { times } else { StageTimes::default() },
            ..StepStatus::for_batch(next_batch.as_ref(), progress.updates)
        })
    }

    /// Makes one update together with the other ranks, and publishes the new weights. If the optimizer step was
    /// skipped, returns the cause.
    fn update(&mut self, batch: &Batch, step: &StepStatus) -> Result<Option<String>, LearnerError> {
        let RankContext { plan, status, .. } = self.context;
        let TrainingState { agent, tracker, clock, .. } = &mut self.state;
        let counters = tracker.counters();
        if counters.updates == 0
            && let BatchData::Unrolls(unrolls) = &batch.data
        {
            agent.warnings(unrolls).iter().for_each(|warning| status.warn(&warning.field, &warning.message));
        }

        let result = match &batch.data {
            // The agent computes the loss, all-reduces the gradient and steps the optimizer.
            BatchData::Unrolls(unrolls) => agent.update(unrolls, plan.first_unroll as usize, counters, self.ranks),
            BatchData::Gradient { gradient, .. } => agent.apply(gradient, counters),
        };
        let update = confirm_update(result, self.ranks)?;

        tracker.record_update(step, update.skipped.is_some(), clock.seconds());
        tracing::debug!(device = %plan.device, updates = tracker.updates(), "updated");
        self.batch_source.publish_weights(tracker.advance_weight_version(), agent)?;
        status.set_metrics(update.metrics);
        self.update_recovery_state()?;
        Ok(update.skipped)
    }

    /// Copies the state if the job has several ranks, because losing a peer can leave the next update half done.
    fn update_recovery_state(&mut self) -> Result<(), LearnerError> {
        if self.ranks.size() > 1 {
            *self.recovery = Some(self.state.copy_for_recovery()?);
        }
        Ok(())
    }

    /// Queues a checkpoint, unless the checkpointer has a backlog or has already written this state. Returns true if
    /// the checkpoint was queued or this rank writes none.
    fn try_save_checkpoint(&self) -> Result<bool, LearnerError> {
        let Some(checkpointer) = self.checkpointer else { return Ok(true) };
        let should_save = checkpointer.backlog() == 0 && checkpointer.needs_save(self.state.tracker.updates());
        if should_save {
            checkpointer.save(self.state.copy_for_checkpoint(&self.context.status)?);
        }
        Ok(should_save)
    }

    fn report_waiting_for_data(&self, has_local_batch: bool) {
        let status = &self.context.status;
        let actors = status.connected_actors();
        if has_local_batch {
            status.set_waiting(Stage::AllReduce, "another learner's share of the batch", None);
        } else if actors == 0 {
            status.set_waiting(Stage::Actors, "an actor to connect", None);
        } else {
            status.set_waiting(Stage::Actors, format!("a batch from {actors} connected actors"), None);
        }
    }

    /// Returns the checksum of every rank's weights, or an error if they differ.
    fn verify_checksums(&mut self) -> Result<Vec<String>, LearnerError> {
        let checksums = self.ranks.all_gather(self.state.agent.checksum()?)?;
        let checksums: Vec<_> = checksums.iter().map(|checksum| format!("{checksum:016x}")).collect();
        if checksums.iter().all(|checksum| *checksum == checksums[0]) {
            return Ok(checksums);
        }
        self.ranks.final_barrier();
        Err(LearnerError::Diverged { updates: self.state.tracker.updates(), checksums })
    }

    fn finish(&mut self, reason: StopReason) -> Result<Outcome, LearnerError> {
        let progress = self.state.tracker.overall(self.state.clock.seconds());
        self.save_final_checkpoint()?;
        let mut weight_checksums = self.verify_checksums()?;
        weight_checksums.truncate(self.context.learner.plan.ranks.len());
        self.ranks.final_barrier();
        let outcome = Outcome { weight_checksums, ..reason.outcome(&progress) };
        self.context.status.mark_finished(progress);
        Ok(outcome)
    }

    /// All ranks wait here until rank 0 has written the final checkpoint, so that the result survives if rank 0 is
    /// lost first.
    fn save_final_checkpoint(&mut self) -> Result<(), LearnerError> {
        let (context, checkpointer) = (self.context, self.checkpointer);
        let updates = self.state.tracker.updates();
        let start = Instant::now();
        let unsaved = || checkpointer.filter(|checkpointer| checkpointer.needs_save(updates));
        if let Some(checkpointer) = unsaved() {
            checkpointer.save(self.state.copy_for_checkpoint(&context.status)?);
        }
        while !all_ready(context, self.ranks, unsaved().is_none())? {
            if unsaved().is_some() && start.elapsed() > FINAL_CHECKPOINT_TIMEOUT {
                let cause = context.status.storage_error().unwrap_or("the storage does not answer".into());
                return Err(LearnerError::CheckpointFailed(cause));
            }
            if start.elapsed() > SYNC_INTERVAL {
                context.status.set_waiting_for_storage("the last checkpoint to be written");
            }
            thread::sleep(FINAL_CHECKPOINT_POLL_INTERVAL);
        }
        Ok(())
    }
}

/// Returns `result` once every rank has confirmed that it completed the update's all-reduces. Nothing may depend on an
/// update before that, because an aborted all-reduce can return a partial sum with no error.
///
/// A partial sum can also show up as a wrong step count, which is an [`AgentError::Input`]. That error is therefore
/// also returned only after the confirmation.
fn confirm_update(result: Result<Update, AgentError>, ranks: &mut dyn Collective) -> Result<Update, LearnerError> {
    if matches!(result, Ok(_) | Err(AgentError::Input(_))) {
        ranks.confirm()?;
    }
    Ok(result?)
}
