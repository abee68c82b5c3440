//! Tracks the best state of a run, and decides when to write it.
//!
//! Each state that beats the best so far is copied to the host, and the latest such copy is written a little later.
//! If a job improves with every update, most copies are therefore never written.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use rljob_checkpoint::Checkpoint;
use rljob_config::{Settings, outcome::Score};
use serde_json::{Value, json};

/// The time from one write to the next is at least this many times the duration of a write.
const WRITE_INTERVAL_FACTOR: u32 = 20;
const MIN_WRITE_INTERVAL: Duration = Duration::from_secs(10);

/// The copies on the host of the states that may be the run's best.
#[derive(Default)]
pub struct BestCandidates {
    /// The fencing epoch of the states.
    epoch: u32,
    /// The states that await a score: the one being evaluated and, at the end of the job, the final one.
    unscored: VecDeque<Checkpoint>,
    /// The best state and its mean return, until that state has been written.
    pub unwritten: Option<(f64, Checkpoint)>,
    best_return: Option<f64>,
    next_write_at: Option<Instant>,
}

impl BestCandidates {
    pub fn add(&mut self, checkpoint: Checkpoint, mean_return: Option<f64>) {
        let epoch = checkpoint.state.counters.fencing_epoch;
        if epoch > self.epoch {
            *self = Self { epoch, ..Self::default() };
        }
        match mean_return {
            // In a tie, the state that has trained for longer wins.
            Some(mean_return) if self.best_return.is_none_or(|best| mean_return >= best) => {
                self.unwritten = Some((mean_return, checkpoint));
                self.best_return = Some(mean_return);
            }
            Some(_) => {}
            None => {
                self.unscored.drain(..self.unscored.len().saturating_sub(1));
                self.unscored.push_back(checkpoint);
            }
        }
    }

    /// Ranks the state that `score` belongs to, if that state is still held.
    pub fn apply_score(&mut self, score: Score) {
        let index = self.unscored.iter().position(|checkpoint| checkpoint.state.counters.updates == score.updates);
        if let Some(mut checkpoint) = index.and_then(|index| self.unscored.remove(index)) {
            let mean_return = score.mean_return;
            checkpoint.state.counters.evaluation = Some(score);
            self.add(checkpoint, Some(mean_return));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.unscored.is_empty() && self.unwritten.is_none()
    }

    pub fn is_write_due(&self) -> bool {
        self.unwritten.is_some() && self.next_write_at.is_none_or(|next| Instant::now() >= next)
    }

    /// Postpones the next write, after a write that took `duration`.
    pub fn postpone_next_write(&mut self, duration: Duration) {
        self.next_write_at = Some(Instant::now() + (duration * WRITE_INTERVAL_FACTOR).max(MIN_WRITE_INTERVAL));
    }
}

/// Returns the evaluation settings that must be equal for two mean returns to be comparable. The value is null if the
/// returns come from training.
pub fn evaluation_protocol(settings: &Settings) -> Value {
    let Some(evaluation) = &settings.evaluation else { return Value::Null };
    json!({"episodes": evaluation.environments * evaluation.episodes_per_environment, "kwargs": evaluation.kwargs})
}
