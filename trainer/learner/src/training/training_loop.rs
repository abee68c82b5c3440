//! The training loop, which turns batches into updates until the job reaches a stop condition.
//!
//! No rank begins an update until all ranks have their shard of the batch. A rank that has none says so in a
//! [`sync_step`] a few times a second. A job without actors therefore still reports progress and stops on time, and
//! no collective operation times out.
//!
//! With replay, each pass of the loop does one of two things. If the limiter allows an update, the ranks draw a batch
//! from their shards and train on it. Otherwise they wait for a collected batch, and insert it.

use std::time::Duration;

use rljob_agent::{AgentError, Update};
use rljob_config::{
    outcome::{Outcome, Progress},
    wait::Stage,
};
use rljob_core::{frames, unrolls::Unrolls};
use rljob_membership::replication::UpdateStage;
use rljob_torch::Collective;

use super::{
    batch_source::BatchSource,
    best_state::{BestStateSelector, Moment},
    final_save::save_final_state,
    illustrations::Illustrations,
    stage_times::StageTimes,
    state::{RecoveryState, TrainingState},
    stop::StopReason,
    sync_step::{SYNC_INTERVAL, StepStatus, sync_step},
};
use crate::{
    batch::{Batch, BatchData},
    checkpointer::Checkpointer,
    context::RankContext,
    error::LearnerError,
    rendezvous::TimedCollective,
    replay::RankReplay,
    status::LONG_WAIT,
};

const UPDATES_BETWEEN_CHECKSUMS: u64 = 50;
const MAX_CONSECUTIVE_SKIPS: u32 = 20;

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
    pub replay: Option<&'a mut RankReplay>,
    pub state: TrainingState,
    pub stage: UpdateStage,
    pub illustrations: Illustrations,
}

/// What a pass of the loop has done.
enum Work {
    /// It holds the cause if the optimizer step was skipped.
    Update(Option<String>),
    Insertion,
}

impl TrainingLoop<'_> {
    pub fn run(mut self) -> Result<Outcome, LearnerError> {
        *self.recovery = None;
        self.update_recovery_state()?;
        self.context.status.mark_adopted(self.state.tracker.fencing_epoch, self.context.view());
        self.context.status.defer_departure(self.replay.is_some() && self.context.view().size() > 1);
        self.publish_weights()?;
        let result = self.train_until_stopped().and_then(|reason| self.finish(reason));
        // A rank that is alone is never interrupted during an update, so it copies its state only when it stops.
        if !self.copies_each_update()
            && self.stage.may_keep()
            && result.as_ref().is_err_and(LearnerError::leaves_state_valid)
        {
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
        // Whether a collected batch has been taken whose credit has not returned to the actors.
        let mut holds_credit = false;
        let mut has_departing_rank = false;
        // Discard the time that state synchronization spent in the collective.
        self.ranks.take_seconds();
        loop {
            // 1. Wait briefly for this rank's shard of a batch, then exchange statuses with the other ranks.
            if let Some(replay) = &mut self.replay {
                replay.rebalance(context, self.ranks, has_departing_rank)?;
            }
            let step_start = clock.seconds();
            let progress = self.state.tracker.recent(step_start);
            let local = self.prepare_step(&mut next_batch, &progress, times)?;
            let step = sync_step(context, self.ranks, local)?;
            self.stage.commit();
            has_departing_rank = step.departing_ranks > 0;
            times = StageTimes { sync_step: self.ranks.take_seconds(), ..StageTimes::default() };
            self.state.tracker.record_times(step.times);
            self.state.tracker.replay_size = step.shards.iter().map(|shard| shard.steps).sum();

            // 2. Every rank has completed the previous update, so losing a rank can no longer undo that update. It is
            //    safe to report it and to save it.
            assert!(self.stage.may_report());
            context.status.set_progress(Progress { replay: self.state.tracker.replay_progress(), ..progress });
            if let Some(reason) = step.stop {
                self.best_state.save_candidate(context, self.checkpointer, &self.state, Moment::Final)?;
                return Ok(reason);
            }
            if step_start >= next_checkpoint_at && self.try_save_checkpoint()? {
                next_checkpoint_at = step_start + checkpoint_interval;
            }
            self.best_state.save_candidate(context, self.checkpointer, &self.state, Moment::Training)?;

            // 3. Start again unless every rank has its shard.
            if step.unready_ranks > 0 {
                if clock.seconds() - self.state.tracker.last_update_at() > LONG_WAIT.as_secs_f64() {
                    self.report_waiting_for_data(next_batch.is_some());
                }
                continue;
            }
            context.status.clear_waiting();
            if let Some(change) = self.state.tracker.update_step_limit(step.step_limit, context.settings()) {
                tracing::warn!("{change}");
                context.status.record_settings_change(change);
                next_checkpoint_at = step_start;
            }

            // 4. Update the weights or insert the batch, and check the result.
            let update_start = clock.seconds();
            let batch = next_batch.take();
            holds_credit |= batch.is_some();
            let work = self.work(batch, &step)?;
            if holds_credit && !self.is_update_due() {
                holds_credit = false;
                self.publish_weights()?;
            }
            self.update_recovery_state()?;
            if let Work::Update(skip_cause) = work {
                consecutive_skips = if skip_cause.is_some() { consecutive_skips + 1 } else { 0 };
                if let Some(cause) = skip_cause.filter(|_| consecutive_skips >= MAX_CONSECUTIVE_SKIPS) {
                    context.status.set_progress(self.state.tracker.overall(clock.seconds()));
                    let learning_rate =
                        context.settings().python_agent().map_or("training.learningRate", |_| "the learning rate");
                    return Err(LearnerError::NonFinite { count: consecutive_skips, cause, learning_rate });
                }
                if self.ranks.size() > 1 && self.state.tracker.updates().is_multiple_of(UPDATES_BETWEEN_CHECKSUMS) {
                    self.verify_checksums()?;
                }
            }
            times.all_reduce = self.ranks.take_seconds();
            times.training = clock.seconds() - update_start - times.all_reduce;
        }
    }

    /// Returns whether the limiter of replay allows an update. It is the same on all ranks.
    fn is_update_due(&self) -> bool {
        let limiter = self.state.tracker.replay.zip(self.context.settings().replay);
        limiter.is_some_and(|(counters, replay)| counters.limiter.allows_update(replay.samples_per_insert))
    }

    /// Checks the stop conditions, and tries to fill `next_batch` if one is needed. Returns this rank's status for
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
        // The last steps get their updates too.
        let is_update_due = self.is_update_due();
        let stop = stop.filter(|&reason| !(is_update_due && reason == StopReason::EnvSteps));
        if next_batch.is_none() && !is_update_due {
            *next_batch = self.batch_source.next_batch(if stop.is_some() { Duration::ZERO } else { SYNC_INTERVAL })?;
        }
        times.waiting = self.state.clock.seconds() - progress.seconds;
        times.inference = context.status.take_inference_time().as_secs_f64();
        let data = if is_update_due {
            StepStatus::default()
        } else {
            StepStatus::for_batch(next_batch.as_ref(), progress.updates)
        };
        Ok(StepStatus {
            shards: self.replay.iter_mut().map(|replay| replay.prepare_step()).collect::<Result<_, _>>()?,
            replay_faults: self.replay.as_deref().map(RankReplay::storage_faults).unwrap_or_default(),
            departing_ranks: context.status.is_departing().into(),
            stop,
            step_limit: limits.env_steps.filter(|_| context.is_rank_zero()),
            times: if context.is_first_local_rank() { times } else { StageTimes::default() },
            ..data
        })
    }

    /// Trains on a collected `batch` or inserts it into replay. Without one, trains on a batch from replay.
    fn work(&mut self, batch: Option<Batch>, step: &StepStatus) -> Result<Work, LearnerError> {
        let context = self.context;
        let TrainingState { agent, tracker, .. } = &mut self.state;
        let counters = tracker.counters();
        agent.state_warnings().iter().for_each(|warning| context.status.warn(&warning.field, &warning.message));
        let mut data = batch.map(|batch| batch.data);
        if let Some(BatchData::Unrolls(unrolls)) = &mut data {
            if !agent.takes_stacks() {
                unrolls.pack();
            }
            if counters.env_steps == 0 {
                agent
                    .warnings(unrolls)
                    .iter()
                    .for_each(|warning| context.status.warn(&warning.field, &warning.message));
            }
        }
        let work = match (&data, &mut self.replay) {
            (None, _) => return self.update_from_replay(step),
            (Some(BatchData::Unrolls(unrolls)), Some(replay)) => {
                if context.is_rank_zero() {
                    self.illustrations.offer(agent, unrolls, counters, &context.status)?;
                }
                let errors = agent.observe(unrolls, self.ranks)?;
                replay.insert(context, unrolls, &errors, &step.shards)?;
                Work::Insertion
            }
            (Some(BatchData::Unrolls(unrolls)), None) => {
                Work::Update(self.update(unrolls, context.plan.first_unroll as usize)?.skipped)
            }
            (Some(BatchData::Gradient { gradient, .. }), _) => {
                self.stage.apply();
                let result = agent.apply(gradient, counters);
                Work::Update(self.record_update(result)?.skipped)
            }
        };
        self.state.tracker.record_collected(step, self.state.clock.seconds());
        Ok(work)
    }

    fn update_from_replay(&mut self, step: &StepStatus) -> Result<Work, LearnerError> {
        let (Some(replay), Some(counters)) = (&mut self.replay, &mut self.state.tracker.replay) else {
            unreachable!("only replay allows an update without a collected batch")
        };
        // Every shard is empty only if learners were lost one after another, with nothing saved.
        if step.shards.iter().all(|shard| shard.steps == 0) {
            counters.limiter.wait_for(replay.settings.min_size);
            return Ok(Work::Insertion);
        }
        let (draw, first_item) = replay.draw(self.context, &step.shards, self.state.tracker.updates(), self.ranks)?;
        let update = self.update(&draw.unrolls, first_item)?;
        self.replay.iter_mut().for_each(|replay| replay.update_priorities(&draw, &update));
        Ok(Work::Update(update.skipped))
    }

    /// Makes one update together with the other ranks. The agent computes the loss, all-reduces the gradient and steps
    /// the optimizer.
    fn update(&mut self, unrolls: &Unrolls, first_unroll: usize) -> Result<Update, LearnerError> {
        self.stage.apply();
        let result = self.state.agent.update(unrolls, first_unroll, self.state.tracker.counters(), self.ranks);
        self.record_update(result)
    }

    fn record_update(&mut self, result: Result<Update, AgentError>) -> Result<Update, LearnerError> {
        let mut update = confirm_update(result, self.ranks)?;
        self.stage.confirm();
        let TrainingState { tracker, clock, .. } = &mut self.state;
        tracker.record_update(self.context.settings().training.batch_size, update.skipped.is_some(), clock.seconds());
        tracing::debug!(device = %self.context.plan.device, updates = tracker.updates(), frame_bytes_copied = frames::copied_bytes(), "updated");
        update.metrics.extend_from_slice(&self.illustrations.metrics);
        self.context.status.set_metrics(std::mem::take(&mut update.metrics));
        Ok(update)
    }

    fn publish_weights(&mut self) -> Result<(), LearnerError> {
        assert!(self.stage.may_keep());
        self.batch_source.publish_weights(self.state.tracker.advance_weight_version(), &mut self.state.agent)
    }

    /// Returns whether an update can be left half done: by the loss of a peer, or by a share that no longer fits in memory.
    fn copies_each_update(&self) -> bool {
        self.ranks.size() > 1 || self.context.has_enlarged_share()
    }

    fn update_recovery_state(&mut self) -> Result<(), LearnerError> {
        if self.copies_each_update() && self.stage.may_keep() {
            *self.recovery = Some(self.state.copy_for_recovery()?);
        }
        Ok(())
    }

    /// Queues a checkpoint, unless the checkpointer has a backlog or has already written this state. Returns true if
    /// the checkpoint was queued or this rank writes none.
    fn try_save_checkpoint(&self) -> Result<bool, LearnerError> {
        let Some(checkpointer) = self.checkpointer else { return Ok(true) };
        let counters = self.state.tracker.counters();
        let should_save = checkpointer.backlog() == 0 && checkpointer.needs_save(counters.updates, counters.env_steps);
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
        let mut checksums = self.ranks.all_gather(self.state.agent.checksum()?)?;
        if checksums.iter().any(|checksum| *checksum != checksums[0]) {
            self.state.agent.reconcile(self.ranks)?;
            checksums = self.ranks.all_gather(self.state.agent.checksum()?)?;
        }
        let checksums: Vec<_> = checksums.iter().map(|checksum| format!("{checksum:016x}")).collect();
        if checksums.iter().all(|checksum| *checksum == checksums[0]) {
            return Ok(checksums);
        }
        self.ranks.final_barrier();
        Err(LearnerError::Diverged { updates: self.state.tracker.updates(), checksums })
    }

    fn finish(&mut self, reason: StopReason) -> Result<Outcome, LearnerError> {
        self.context.status.defer_departure(false);
        let progress = self.state.tracker.overall(self.state.clock.seconds());
        save_final_state(self.context, self.ranks, self.checkpointer, self.replay.as_deref_mut(), &self.state)?;
        let mut weight_checksums = self.verify_checksums()?;
        weight_checksums.truncate(self.context.learner.plan.ranks.len());
        self.ranks.final_barrier();
        let outcome = Outcome { weight_checksums, ..reason.outcome(&progress) };
        self.context.status.mark_finished(progress);
        Ok(outcome)
    }
}

/// Returns `result` once every rank has confirmed that it completed the update's all-reduces. Nothing may depend on an
/// update before that, because an aborted all-reduce can return a partial sum with no error.
///
/// A partial sum can also show up as a wrong step count, which is an [`AgentError::Input`], or as an exception in
/// the user's code. Those errors are therefore also returned only after the confirmation.
fn confirm_update(result: Result<Update, AgentError>, ranks: &mut dyn Collective) -> Result<Update, LearnerError> {
    if matches!(result, Ok(_) | Err(AgentError::Input(_) | AgentError::UserCode { .. })) {
        ranks.confirm()?;
    }
    Ok(result?)
}
