//! The sizes of the batches that actors collect and of those that ranks train on.
//!
//! An on-policy agent trains on each collected batch once. An agent with replay inserts it, and then draws as many
//! batches for training as `replay.samplesPerInsert` allows.

use std::ops::Range;

use super::resolved::Settings;
use crate::{choices::ReplayItems, worker::RankPlan};

/// A rank inserts at most this many steps at once, or one unroll.
const MAX_INSERTED_STEPS: u32 = 2048;

/// How the job collects experience.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Collection {
    /// The number of unrolls in one collected batch, over all ranks.
    pub unrolls: usize,
    /// How many batches actors may collect beyond the one that is being trained on.
    pub batches_ahead: u32,
}

impl Settings {
    /// Returns whether a batch for training is made of whole unrolls, as opposed to single steps.
    pub fn trains_on_unrolls(&self) -> bool {
        match self.python_agent() {
            Some(agent) => agent.replay_items == Some(ReplayItems::Unrolls),
            None => self.algorithm.kind().defaults().trains_on_unrolls,
        }
    }

    /// Returns the steps in one item of a batch for training: an unroll, or a single step.
    pub fn item_length(&self) -> u32 {
        if self.trains_on_unrolls() { self.training.unroll_length } else { 1 }
    }

    /// Returns the number of items in one batch for training.
    pub fn batch_items(&self) -> usize {
        (self.training.batch_size / self.item_length()) as usize
    }

    pub fn collection(&self) -> Collection {
        let training = &self.training;
        let Some(replay) = &self.replay else {
            return Collection { unrolls: training.unrolls(), batches_ahead: training.max_policy_lag };
        };
        // Each rank gets the same number of unrolls, and together they allow at least one update where that is few.
        let (ranks, length) = (self.learners.world_size(), training.unroll_length);
        let unrolls_per_update = f64::from(training.batch_size) / replay.samples_per_insert / f64::from(length);
        let per_rank = (unrolls_per_update / f64::from(ranks)).ceil() as u32;
        let unrolls = ranks * per_rank.min(MAX_INSERTED_STEPS / length).max(1);
        let ahead = f64::from(training.max_policy_lag) * unrolls_per_update / f64::from(unrolls);
        Collection { unrolls: unrolls as usize, batches_ahead: ahead as u32 }
    }

    /// Returns the unrolls of each collected batch that a learner with these ranks collects.
    pub fn collected_by(&self, ranks: &[RankPlan]) -> Range<usize> {
        if self.replay.is_some() {
            let per_rank = self.collection().unrolls / self.learners.world_size() as usize;
            let first = ranks[0].rank as usize;
            return first * per_rank..(first + ranks.len()) * per_rank;
        }
        let steps: u32 = ranks.iter().map(|rank| rank.batch_size).sum();
        let first = ranks[0].first_unroll;
        first as usize..(first + steps / self.training.unroll_length) as usize
    }

    /// Returns the steps that a rank is prepared to train on in one pass. With replay, a rank's part of a batch follows
    /// its shard's part of all priorities, so this is somewhat more than an even share.
    pub fn steps_per_pass(&self, rank: &RankPlan) -> u32 {
        if self.replay.is_none() {
            return rank.batch_size;
        }
        let share = (self.batch_items() as u32).div_ceil(self.learners.world_size());
        ((share + share.div_ceil(8)) * self.item_length()).min(self.training.batch_size)
    }
}
