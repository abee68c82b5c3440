//! Holds the steps trained on at `samplesPerInsert` times the steps collected.
//!
//! The job alternates. It inserts one collected batch, makes every update that the limiter then allows, and only then
//! gives actors the credit for a further batch. One side can thus always proceed, and the ratio is never off by more than
//! one batch of either kind. The counts are the job's, and the same on all ranks.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limiter {
    /// The steps that must still be inserted before training begins. They do not count towards the ratio.
    missing: u64,
    inserted: u64,
    sampled: u64,
}

impl Limiter {
    /// Allows no update until this many further steps have been inserted.
    pub fn wait_for(&mut self, steps: u64) {
        self.missing = steps;
    }

    pub fn record_insert(&mut self, steps: u64) {
        self.inserted += steps.saturating_sub(self.missing);
        self.missing = self.missing.saturating_sub(steps);
    }

    pub fn record_sample(&mut self, steps: u64) {
        self.sampled += steps;
    }

    pub fn allows_update(self, samples_per_insert: f64) -> bool {
        self.missing == 0 && (self.sampled as f64) < samples_per_insert * self.inserted as f64
    }

    /// Returns the ratio so far, or 0 before training has begun.
    pub fn samples_per_insert(self) -> f64 {
        self.sampled as f64 / self.inserted.max(1) as f64
    }
}

#[cfg(test)]
mod tests {
    use rljob_core::seed::Key;

    use super::*;

    #[test]
    fn the_ratio_is_within_one_batch_after_any_inserts_and_the_first_steps_do_not_count() {
        for seed in 0..200 {
            let mut rng = Key(seed).rng();
            let (ratio, batch, min_size) = (rng.within(5.).exp(), 1 + rng.bits() % 300, 1 + rng.bits() % 2000);
            let (mut limiter, mut inserted, mut sampled) = (Limiter::default(), 0, 0);
            limiter.wait_for(min_size);
            for steps in (0..100).map(|_| rng.bits() % 100) {
                limiter.record_insert(steps);
                inserted += steps;
                while limiter.allows_update(ratio) {
                    limiter.record_sample(batch);
                    sampled += batch;
                }
                let surplus = sampled as f64 - ratio * inserted.saturating_sub(min_size) as f64;
                assert!((0.0..batch as f64).contains(&surplus), "seed {seed}: {surplus} steps too many");
            }
        }
    }
}
