//! Selects the states that may be the run's best, and provides the weights that the evaluator asks for.
//!
//! States are ranked by their evaluation score if the job evaluates, and otherwise by the mean return in training.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::state::TrainingState;
use crate::{
    checkpointer::Checkpointer, context::RankContext, error::LearnerError, status::LearnerStatus,
    weights::PublishedWeights,
};

/// The time from one copy of the state to the next is at least this many times the duration of a copy.
const COPY_INTERVAL_FACTOR: u32 = 100;

/// Decides which states are worth copying, so that copies take a bounded fraction of the training time.
#[derive(Debug, Default)]
pub struct BestStateSelector {
    best_return: Option<f64>,
    last_copy_at: Option<Instant>,
    /// The duration of the fastest copy. A slower copy may only have been waiting for a core.
    copy_duration: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// Training goes on, so a copy may be skipped to save time.
    Training,
    /// This is the run's last state.
    Final,
}

impl BestStateSelector {
    /// Sends `state` to the checkpointer if it may be the run's best. It does nothing on ranks other than rank 0.
    ///
    /// Call it only with a state that all ranks have confirmed.
    pub fn save_candidate(
        &mut self,
        context: &RankContext,
        checkpointer: Option<&Checkpointer>,
        state: &TrainingState,
        moment: Moment,
    ) -> Result<(), LearnerError> {
        let is_final = moment == Moment::Final;
        if !context.is_rank_zero() {
            return Ok(());
        }
        let checkpointer = checkpointer.filter(|checkpointer| checkpointer.has_folder());
        if context.settings().evaluation.is_some() {
            return provide_for_evaluation(&context.status, checkpointer, state, is_final);
        }
        let mean_return = state.tracker.full_window_return().filter(|_| state.tracker.updates() > 0);
        let start = Instant::now();
        if let Some((checkpointer, mean_return)) = checkpointer.zip(mean_return)
            && (is_final || (checkpointer.backlog() == 0 && self.should_copy(mean_return, start)))
        {
            checkpointer.add_best_candidate(state.copy_for_checkpoint(&context.status)?, Some(mean_return));
            self.record_copy(mean_return, start, start.elapsed());
        }
        Ok(())
    }

    fn should_copy(&self, mean_return: f64, now: Instant) -> bool {
        let last_copy = self.last_copy_at.zip(self.copy_duration);
        let is_due = last_copy.is_none_or(|(start, duration)| now - start >= duration * COPY_INTERVAL_FACTOR);
        is_due && self.best_return.is_none_or(|best| mean_return > best)
    }

    fn record_copy(&mut self, mean_return: f64, start: Instant, duration: Duration) {
        self.best_return = Some(mean_return);
        self.last_copy_at = Some(start);
        self.copy_duration = Some(self.copy_duration.map_or(duration, |fastest| fastest.min(duration)));
    }
}

/// Provides the weights for evaluation if they are final or were requested. The checkpointer gets the whole state,
/// and keeps it until the score arrives.
fn provide_for_evaluation(
    status: &LearnerStatus,
    checkpointer: Option<&Checkpointer>,
    state: &TrainingState,
    is_final: bool,
) -> Result<(), LearnerError> {
    if !is_final && !status.is_evaluation_requested() {
        return Ok(());
    }
    let updates = state.tracker.updates();
    if status.evaluation_weights_version() != Some(updates) {
        // The limit on the backlog keeps a hung storage from filling the device with copies. Evaluation continues.
        if let Some(checkpointer) = checkpointer
            && updates > 0
            && (is_final || checkpointer.backlog() < 2)
        {
            checkpointer.add_best_candidate(state.copy_for_checkpoint(status)?, None);
        }
        let snapshot = Arc::new(state.agent.snapshot()?);
        status.set_evaluation_weights(PublishedWeights { generation: 0, version: updates, snapshot });
    }
    status.complete_evaluation_request();
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_take_a_bounded_share_of_a_run_that_improves_with_every_update() {
        let mut selector = BestStateSelector::default();
        let (start, copy_duration) = (Instant::now(), Duration::from_millis(1));
        let mut copies = 0;
        for update in 0..10_000 {
            let (mean_return, now) = (f64::from(update), start + copy_duration * update);
            if selector.should_copy(mean_return, now) {
                selector.record_copy(mean_return, now, copy_duration);
                copies += 1;
            }
        }
        assert_eq!(copies, 100);
        let later = start + Duration::from_secs(60);
        assert!(!selector.should_copy(9900., later) && selector.should_copy(9900.5, later));
    }
}
