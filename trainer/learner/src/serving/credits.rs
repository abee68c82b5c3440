//! Credit-based flow control: how many unrolls a learner may request from actors.
//!
//! A credit is taken when an unroll is granted, and is returned when its batch has been consumed: when the update that
//! trained on it is complete or, with replay, the updates that its insertion allowed. With `K + 1` batches of credit, an
//! unroll sees on average at most `K` batches go by before its own (Little's law), however many actors there are. With
//! one batch, every sample comes from the newest weights.

#[derive(Debug)]
pub struct Credits {
    /// The number of unrolls that this learner contributes to each batch.
    share: u64,
    max_lag: u64,
    consumed_batches: u64,
    granted: u64,
}

impl Credits {
    pub fn new(share: usize, max_lag: u32) -> Self {
        Self { share: share as u64, max_lag: max_lag.into(), consumed_batches: 0, granted: 0 }
    }

    pub fn set_consumed_batches(&mut self, count: u64) {
        self.consumed_batches = count;
    }

    /// Returns the credit of a grant that will never be filled.
    pub fn refund(&mut self, unrolls: usize) {
        self.granted -= unrolls as u64;
    }

    /// Takes credit for up to `wanted` unrolls, given that the actors can collect `capacity` at once.
    pub fn take(&mut self, wanted: usize, capacity: usize) -> Option<usize> {
        // Once every actor is busy and two batches are waiting, more credit would add lag and no speed.
        let window = ((self.max_lag + 1) * self.share).min(capacity as u64 + 2 * self.share);
        let open = self.granted - self.consumed_batches * self.share;
        let count = window.saturating_sub(open).min(wanted as u64);
        // A small grant costs as many messages as a full one, so it is made only to keep training going.
        let worthwhile = count == wanted as u64 || 2 * count >= window || open < self.share;
        (count > 0 && worthwhile).then(|| {
            self.granted += count;
            count as usize
        })
    }
}

#[cfg(test)]
mod tests {
    use rljob_core::seed::Key;

    use super::*;

    /// Grants finish, are lost and are trained on in a random order. Returns the updates made and the mean lag.
    fn simulate(seed: u64, share: usize, max_lag: u32, group: usize, slots: usize) -> (u64, f64) {
        let (mut rng, mut credits) = (Key(seed).rng(), Credits::new(share, max_lag));
        let (mut open, mut queue, mut version, mut lag) = (Vec::new(), Vec::new(), 0, 0);
        for _ in 0..2000 {
            while open.len() < slots
                && let Some(count) = credits.take(group, group * slots)
            {
                open.push((count, version));
            }
            assert!(!open.is_empty() || queue.len() >= share, "nothing can happen");
            if queue.len() >= share && (open.is_empty() || rng.uniform() < 0.3) {
                lag += queue.drain(..share).map(|granted: u64| version - granted).sum::<u64>();
                version += 1;
                credits.set_consumed_batches(version);
            } else {
                match open.swap_remove(rng.bits() as usize % open.len()) {
                    (count, _) if rng.uniform() < 0.05 => credits.refund(count),
                    (count, granted) => queue.extend(std::iter::repeat_n(granted, count)),
                }
            }
        }
        (version, lag as f64 / (version as f64 * share as f64))
    }

    #[test]
    fn any_actors_keep_training_going_within_the_lag_bound() {
        for seed in 0..300 {
            let mut rng = Key(seed).child(0).rng();
            let [share, max_lag, group, slots] = [40, 6, 100, 50].map(|bound| rng.bits() as usize % bound);
            let (updates, lag) = simulate(seed, share + 1, max_lag as u32, group + 1, slots + 1);
            assert!(updates >= 30 && lag <= max_lag as f64, "seed {seed}: {updates} updates at a lag of {lag}");
        }
    }

    #[test]
    fn a_few_actors_do_not_fill_a_generous_bound() {
        let (_, lag) = simulate(0, 64, 16, 32, 2);
        assert!(lag <= 2., "{lag}");
    }

    #[test]
    fn a_learner_with_no_share_asks_for_nothing() {
        assert_eq!(Credits::new(0, 16).take(8, 8), None);
    }
}
