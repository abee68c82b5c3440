//! Splits the whole job's batch into minibatches, and finds one rank's part of each.

use std::ops::Range;

use rljob_core::seed::Key;

#[derive(Clone, Copy, Debug)]
pub struct MinibatchSampler {
    /// The number of steps in the whole batch.
    pub steps: usize,
    /// The number of steps that stay together: 1, or an unroll if the model has memory.
    pub sequence_length: usize,
    pub minibatches: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Minibatch {
    /// The number of its steps on all ranks together.
    pub size: usize,
    /// The steps that this rank holds, counted from the start of its shard.
    pub local: Vec<usize>,
}

impl MinibatchSampler {
    /// Returns one epoch's minibatches, whose sizes differ by at most one sequence. Every rank draws the same permutation.
    pub fn epoch(self, key: Key, shard: Range<usize>) -> Vec<Minibatch> {
        if self.minibatches == 1 {
            return vec![Minibatch { size: self.steps, local: (0..shard.len()).collect() }];
        }
        let order = key.rng().permutation(self.steps / self.sequence_length);
        let minibatch = |index: usize| {
            let sequences =
                &order[index * order.len() / self.minibatches..(index + 1) * order.len() / self.minibatches];
            let steps = sequences
                .iter()
                .flat_map(|sequence| sequence * self.sequence_length..(sequence + 1) * self.sequence_length);
            let local = steps.filter(|step| shard.contains(step)).map(|step| step - shard.start).collect();
            Minibatch { size: sequences.len() * self.sequence_length, local }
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
            sequences in 5..40usize, sequence_length in 1..4usize, minibatches in 1..=5usize, cut in 0..=5usize, seed: u64,
        ) {
            let (sampler, cut) = (MinibatchSampler { steps: sequences * sequence_length, sequence_length, minibatches }, cut * sequence_length);
            let [whole, left, right] = [0..sampler.steps, 0..cut, cut..sampler.steps].map(|shard| sampler.epoch(Key(seed), shard));
            let sorted = |mut steps: Vec<usize>| {
                steps.sort_unstable();
                steps
            };
            for ((whole, left), right) in whole.iter().zip(left).zip(right) {
                prop_assert_eq!([left.size, right.size], [whole.local.len(); 2]);
                prop_assert!((whole.size / sequence_length).abs_diff(sequences / minibatches) <= 1);
                let both = left.local.into_iter().chain(right.local.into_iter().map(|step| step + cut)).collect();
                prop_assert_eq!(sorted(both), sorted(whole.local.clone()));
            }
            let all = whole.into_iter().flat_map(|minibatch| minibatch.local).collect();
            prop_assert_eq!(sorted(all), (0..sampler.steps).collect::<Vec<_>>());
        }
    }
}
