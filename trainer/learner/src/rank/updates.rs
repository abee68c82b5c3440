//! Votes and updates until a limit is reached.
//!
//! No rank enters an update until all have their share of the batch. One that has none says so in a vote a few
//! times a second, so a job without actors still reports progress and stops on time, and no collective times out.

use std::{
    thread,
    time::{Duration, Instant},
};

use rljob_agent::{Agent, AgentError, Update};
use rljob_config::{outcome::Outcome, wait::Stage};
use rljob_torch::Collective;

use super::{Rank, TICK, join::Timed, muster::Training, progress::Times, stop::Limit, vote::Ballot};
use crate::{
    LearnerError,
    board::NOTICEABLE,
    feed::{Batch, Supply},
};

const UPDATES_BETWEEN_CHECKSUMS: u64 = 50;
const MAX_SKIPPED_IN_A_ROW: u32 = 20;
/// How long the last checkpoint is tried for. The result is at stake, so there is time to free a disk.
const LAST_CHECKPOINT_PATIENCE: Duration = Duration::from_secs(30 * 60);

impl Rank {
    pub(super) fn run(
        &mut self,
        mut training: Training,
        supply: &mut impl Supply,
        ranks: &mut Timed,
    ) -> Result<Outcome, LearnerError> {
        self.kept = None;
        self.keep_if_at_risk(&training, ranks)?;
        supply.publish(training.tracker.position(), &mut training.agent)?;
        let finished =
            self.update_until_done(&mut training, supply, ranks).and_then(|it| self.finish(it, &training, ranks));
        if ranks.size() == 1 && finished.as_ref().is_err_and(LearnerError::spares_the_state) {
            self.kept = Some(training.keep()?);
        }
        finished
    }

    /// A lost peer can leave an update half made. A rank that is alone only ever stops between two.
    fn keep_if_at_risk(&mut self, training: &Training, ranks: &Timed) -> Result<(), LearnerError> {
        if ranks.size() > 1 {
            self.kept = Some(training.keep()?);
        }
        Ok(())
    }

    fn update_until_done(
        &mut self,
        training: &mut Training,
        supply: &mut impl Supply,
        ranks: &mut Timed,
    ) -> Result<Limit, LearnerError> {
        let (clock, interval) = (training.clock, self.learner.settings.storage.checkpoint_seconds);
        let (mut held, mut times, mut skipped_in_a_row) = (None::<Batch>, Times::default(), 0);
        // One loss often comes before the next.
        let mut save_at = clock.seconds() + if training.healed { 0. } else { interval };
        ranks.take_seconds();
        loop {
            let began = clock.seconds();
            let progress = training.tracker.recent(began);
            let limits = self.board.notes().limits;
            let stop =
                Limit::reached(&limits, &progress, training.tracker.full_window_return()).filter(|_| self.leads());
            let step_limit = limits.env_steps.filter(|_| self.plan.rank == 0);
            if held.is_none() {
                held = supply.batch(if stop.is_some() { Duration::ZERO } else { TICK })?;
            }
            (times.waiting, times.inferring) = (clock.seconds() - began, self.board.take_inference().as_secs_f64());

            let own_times = if self.leads() { times } else { Times::default() };
            let tally = self.vote(
                Ballot { stop, step_limit, times: own_times, ..Ballot::on(held.as_ref(), progress.updates) },
                ranks,
            )?;
            times = Times { voting: ranks.take_seconds(), ..Times::default() };
            training.tracker.spent(tally.times);
            // Only now is it sure that every rank has completed the last update, so that no loss can take it back.
            self.board.notes().progress = Some(progress);
            if let Some(limit) = tally.stop {
                return self.enter_for_best(training, true).map(|()| limit);
            }
            if began >= save_at && self.offer_checkpoint(training)? {
                save_at = began + interval;
            }
            self.enter_for_best(training, false)?;
            let Some(batch) = held.take_if(|_| tally.unready == 0) else {
                if clock.seconds() - training.tracker.updated_at() > NOTICEABLE.as_secs_f64() {
                    self.report_missing_data(held.is_some());
                }
                continue;
            };
            self.board.stop_waiting();
            if let Some(change) = training.tracker.follow_limit(tally.step_limit, &self.learner.settings) {
                tracing::warn!("{change}");
                self.board.note_change(change);
                save_at = began;
            }

            let (began, position) = (clock.seconds(), training.tracker.position());
            if let (Batch::Unrolls(unrolls), 0) = (&batch, position.updates)
                && training.agent.has_dim_image(unrolls)
            {
                let message = "an image of bytes uses under a tenth of its range, which makes learning slow; give its Box \
                               its true upper bound, or set this to true";
                self.board.notes().digest.warn("training.normalizeObservations".into(), message.into());
            }
            let Training { agent, tracker, .. } = training;
            let update = match &batch {
                Batch::Unrolls(unrolls) => agent.update(unrolls, self.plan.first_unroll as usize, position, ranks),
                Batch::Gradient { gradient, .. } => agent.apply(gradient, position),
            };
            let update = confirmed(update, ranks)?;
            tracker.trained(&tally, update.skipped.is_some(), clock.seconds());
            tracing::debug!(device = %self.plan.device, updates = tracker.updates(), "updated");
            supply.publish(tracker.position(), agent)?;
            self.board.notes().metrics = update.metrics;
            self.keep_if_at_risk(training, ranks)?;

            let Training { agent, tracker, .. } = training;
            skipped_in_a_row = if update.skipped.is_some() { skipped_in_a_row + 1 } else { 0 };
            if let Some(cause) = update.skipped.filter(|_| skipped_in_a_row >= MAX_SKIPPED_IN_A_ROW) {
                self.board.notes().progress = Some(tracker.overall(clock.seconds()));
                return Err(LearnerError::NonFinite { count: skipped_in_a_row, cause });
            }
            if ranks.size() > 1 && tracker.updates().is_multiple_of(UPDATES_BETWEEN_CHECKSUMS) {
                compare_weights(agent, ranks, tracker.updates())?;
            }
            times.reducing = ranks.take_seconds();
            times.training = clock.seconds() - began - times.reducing;
        }
    }

    /// Gives whether the checkpoint is off this rank's hands.
    fn offer_checkpoint(&self, training: &Training) -> Result<bool, LearnerError> {
        let Some(keeper) = self.keeper.as_ref().filter(|_| self.plan.rank == 0) else { return Ok(true) };
        let wanted = keeper.backlog() == 0 && keeper.lacks(training.tracker.updates());
        if wanted {
            keeper.save(training.keep()?.draft(&self.board));
        }
        Ok(wanted)
    }

    fn report_missing_data(&self, elsewhere: bool) {
        let actors = self.board.notes().actors;
        match actors {
            _ if elsewhere => {
                self.board.wait_for(Stage::AllReduce, "another learner's share of the batch".into(), None)
            }
            0 => self.board.wait_for(Stage::Actors, "an actor to connect".into(), None),
            _ => self.board.wait_for(Stage::Actors, format!("a batch from {actors} connected actors"), None),
        }
    }

    /// No rank leaves until the last checkpoint is written, so that losing its writer loses nothing.
    fn finish(&self, limit: Limit, training: &Training, ranks: &mut Timed) -> Result<Outcome, LearnerError> {
        let progress = training.tracker.overall(training.clock.seconds());
        let (keeper, start) = (self.keeper.as_ref().filter(|_| self.plan.rank == 0), Instant::now());
        let unsaved = || keeper.filter(|keeper| keeper.lacks(progress.updates));
        if let Some(keeper) = unsaved() {
            keeper.save(training.keep()?.draft(&self.board));
        }
        while !self.agree(unsaved().is_none(), ranks)? {
            if let Some(keeper) = unsaved().filter(|_| start.elapsed() > LAST_CHECKPOINT_PATIENCE) {
                return Err(keeper.give_up());
            }
            if start.elapsed() > TICK {
                self.board.wait_for_storage("the last checkpoint to be written");
            }
            thread::sleep(TICK / 50);
        }

        let mut weight_checksums = compare_weights(&training.agent, ranks, progress.updates)?;
        weight_checksums.truncate(self.learner.plan.ranks.len());
        ranks.part();
        let outcome = Outcome { weight_checksums, ..limit.outcome(&progress) };
        self.board.finish(progress);
        Ok(outcome)
    }
}

/// Nothing may depend on an update until this has returned it. A partial sum can also show as a wrong count of steps,
/// so that error stands only if every rank completed the all-reduce behind it.
fn confirmed(update: Result<Update, AgentError>, ranks: &mut dyn Collective) -> Result<Update, LearnerError> {
    if matches!(update, Ok(_) | Err(AgentError::Input(_))) {
        ranks.confirm()?;
    }
    Ok(update?)
}

/// Every rank's checksum, if they are all equal.
fn compare_weights(agent: &Agent, ranks: &mut dyn Collective, updates: u64) -> Result<Vec<String>, LearnerError> {
    let checksums: Vec<_> = ranks.gather(agent.checksum()?)?.iter().map(|sum| format!("{sum:016x}")).collect();
    if checksums.iter().all(|checksum| *checksum == checksums[0]) {
        return Ok(checksums);
    }
    ranks.part();
    Err(LearnerError::Diverged { updates, checksums })
}
