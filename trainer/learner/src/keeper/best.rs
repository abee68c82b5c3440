//! Finds the best state of a run, at a bounded share of its time.
//!
//! A state is copied to the host when it sets a record, and the last such copy is written a little later. While a job
//! improves with every update, most copies are therefore never written.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use rljob_checkpoint::Checkpoint;
use rljob_config::{Settings, outcome::Score};
use serde_json::{Value, json};

/// The time from one copy to the next is at least this many times that of a copy.
const COPY_SPACING: u32 = 100;
/// The same for writes, with the shortest time between two.
const WRITE_SPACING: (u32, Duration) = (20, Duration::from_secs(10));

/// Decides on the rank's thread which states are worth a copy, where training's returns rank them.
#[derive(Debug, Default)]
pub struct Offers {
    record: Option<f64>,
    last: Option<Instant>,
    /// The quickest copy, since a slow one may only have waited for a core.
    cost: Option<Duration>,
}

impl Offers {
    pub fn wants(&self, mean_return: f64, now: Instant) -> bool {
        let is_due = self.last.zip(self.cost).is_none_or(|(last, cost)| now - last >= cost * COPY_SPACING);
        is_due && self.record.is_none_or(|record| mean_return > record)
    }

    pub fn made(&mut self, mean_return: f64, began: Instant, cost: Duration) {
        *self = Self {
            record: Some(mean_return),
            last: Some(began),
            cost: Some(self.cost.map_or(cost, |it| it.min(cost))),
        };
    }
}

/// The copies on the host.
#[derive(Default)]
pub(super) struct Candidates {
    /// The one that is being evaluated and, at the end, the final one.
    unscored: VecDeque<Checkpoint>,
    /// The best that has yet to be written, with its mean return.
    pub leader: Option<(f64, Checkpoint)>,
    record: Option<f64>,
    next_write: Option<Instant>,
}

impl Candidates {
    pub fn add(&mut self, checkpoint: Checkpoint, mean_return: Option<f64>) {
        match mean_return {
            // Of equals, the one that has trained for longer is taken.
            Some(mean) if self.record.is_none_or(|record| mean >= record) => {
                (self.leader, self.record) = (Some((mean, checkpoint)), Some(mean));
            }
            Some(_) => {}
            None => {
                self.unscored.drain(..self.unscored.len().saturating_sub(1));
                self.unscored.push_back(checkpoint);
            }
        }
    }

    pub fn score(&mut self, score: Score) {
        let place = self.unscored.iter().position(|it| it.state.counters.updates == score.updates);
        if let Some(mut checkpoint) = place.and_then(|place| self.unscored.remove(place)) {
            let mean_return = checkpoint.state.counters.evaluation.insert(score).mean_return;
            self.add(checkpoint, Some(mean_return));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.unscored.is_empty() && self.leader.is_none()
    }

    pub fn is_due(&self) -> bool {
        self.leader.is_some() && self.next_write.is_none_or(|next| Instant::now() >= next)
    }

    /// Puts the next write off, after one that `began` then.
    pub fn rest(&mut self, began: Instant) {
        self.next_write = Some(Instant::now() + (began.elapsed() * WRITE_SPACING.0).max(WRITE_SPACING.1));
    }
}

/// What two returns must share in order to be compared. It is null for those of training.
pub(super) fn measure(settings: &Settings) -> Value {
    json!(
        settings
            .evaluation
            .as_ref()
            .map(|it| json!({"episodes": it.environments * it.episodes_per_environment, "kwargs": it.kwargs}))
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_take_a_bounded_share_of_a_run_that_improves_with_every_update() {
        let (mut offers, start, cost) = (Offers::default(), Instant::now(), Duration::from_millis(1));
        let mut copies = 0;
        for update in 0..10_000 {
            let (mean_return, now) = (f64::from(update), start + cost * update);
            if offers.wants(mean_return, now) {
                offers.made(mean_return, now, cost);
                copies += 1;
            }
        }
        assert_eq!(copies, 100);
        let later = start + Duration::from_secs(60);
        assert!(!offers.wants(9900., later) && offers.wants(9900.5, later));
    }
}
