//! Passes weights from rank 0 to the evaluator, and scores from the evaluator to the checkpoint thread.

use std::time::Duration;

use rljob_config::{outcome::Score, wait::Stage};

use super::{LearnerStatus, State};
use crate::weights::PublishedWeights;

/// The number of evaluation scores that are kept until the checkpoint thread takes them.
const MAX_PENDING_SCORES: usize = 4;

impl LearnerStatus {
    /// Asks rank 0 for its newest weights, and waits for them. The rank also sends its whole state to the
    /// checkpointer, where it becomes the best checkpoint if these weights score highest.
    pub(crate) async fn request_evaluation_weights(&self) -> Option<PublishedWeights> {
        self.lock().evaluation_requested = true;
        self.poll_while(Duration::from_millis(5), |state| state.evaluation_requested && !state.finished).await;
        self.lock().evaluation_weights.clone()
    }

    pub(crate) fn is_evaluation_requested(&self) -> bool {
        self.lock().evaluation_requested
    }

    pub(crate) fn evaluation_weights_version(&self) -> Option<u64> {
        self.lock().evaluation_weights.as_ref().map(|weights| weights.version)
    }

    pub(crate) fn set_evaluation_weights(&self, weights: PublishedWeights) {
        self.lock().evaluation_weights = Some(weights);
    }

    /// Lets [`request_evaluation_weights`](Self::request_evaluation_weights) return.
    pub(crate) fn complete_evaluation_request(&self) {
        self.lock().evaluation_requested = false;
    }

    /// Queues a score for the checkpoint thread, unless it is not finite or is already queued.
    pub(crate) fn record_score(&self, score: Option<Score>) {
        let scores = &mut self.lock().pending_scores;
        if let Some(score) = score.filter(|score| score.mean_return.is_finite() && !scores.contains(score)) {
            scores.push(score);
            scores.drain(..scores.len().saturating_sub(MAX_PENDING_SCORES));
        }
    }

    pub(crate) fn take_scores(&self) -> Vec<Score> {
        std::mem::take(&mut self.lock().pending_scores)
    }

    /// Waits until the newest weights have been evaluated, or until the evaluator has disconnected.
    pub(crate) async fn await_final_evaluation(&self) {
        self.set_waiting(Stage::Actors, "the final evaluation", None);
        let is_pending = |state: &State| {
            let progress = state.full_progress().unwrap_or_default();
            state.has_evaluator && progress.evaluation.is_none_or(|score| score.updates < progress.updates)
        };
        self.poll_while(Duration::from_millis(20), is_pending).await;
    }
}
