//! Minibatches of the whole job's batch, and a rank's part of each.

use std::ops::Range;

use rljob_core::seed::Key;

/// How a batch is dealt out.
#[derive(Clone, Copy, Debug)]
pub struct Deal {
    /// The steps in the whole batch.
    pub steps: usize,
    /// The steps that stay together: 1, or an unroll if the model has memory.
    pub run: usize,
    pub minibatches: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Minibatch {
    /// Its steps on all ranks together.
    pub size: usize,
    /// Those that this rank holds, counted from the start of its share.
    pub own: Vec<usize>,
}

impl Deal {
    /// One epoch's minibatches, whose sizes differ by at most one run. Every rank draws the same permutation.
    pub fn epoch(self, key: Key, share: Range<usize>) -> Vec<Minibatch> {
        let order = key.rng().permutation(self.steps / self.run);
        let minibatch = |index: usize| {
            let runs = &order[index * order.len() / self.minibatches..(index + 1) * order.len() / self.minibatches];
            let steps = runs.iter().flat_map(|run| run * self.run..(run + 1) * self.run);
            let own = steps.filter(|step| share.contains(step)).map(|step| step - share.start).collect();
            Minibatch { size: runs.len() * self.run, own }
        };
        (0..self.minibatches).map(minibatch).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn two_ranks_hold_between_them_the_minibatches_of_one(
            runs in 5..40usize, run in 1..4usize, minibatches in 1..=5usize, cut in 0..=5usize, seed: u64,
        ) {
            let (deal, cut) = (Deal { steps: runs * run, run, minibatches }, cut * run);
            let [whole, left, right] = [0..deal.steps, 0..cut, cut..deal.steps].map(|share| deal.epoch(Key(seed), share));
            let sorted = |mut steps: Vec<usize>| {
                steps.sort_unstable();
                steps
            };
            for ((whole, left), right) in whole.iter().zip(left).zip(right) {
                prop_assert_eq!([left.size, right.size], [whole.own.len(); 2]);
                prop_assert!((whole.size / run).abs_diff(runs / minibatches) <= 1);
                let both = left.own.into_iter().chain(right.own.into_iter().map(|step| step + cut)).collect();
                prop_assert_eq!(sorted(both), sorted(whole.own.clone()));
            }
            let all = whole.into_iter().flat_map(|minibatch| minibatch.own).collect();
            prop_assert_eq!(sorted(all), (0..deal.steps).collect::<Vec<_>>());
        }
    }
}
