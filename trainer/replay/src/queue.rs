//! The source of on-policy agents: every unroll is trained on in exactly one update, in order of arrival.

use std::collections::VecDeque;

use rljob_core::unrolls::{Schema, Unrolls};

use crate::{
    credits::Credits,
    source::{Collected, ExperienceSource, Sample},
};

#[derive(Debug)]
pub struct Queue {
    /// The number of unrolls that this learner contributes to each batch.
    share: usize,
    credits: Credits,
    /// The share that is being filled.
    partial: Unrolls,
    full: VecDeque<Unrolls>,
}

impl Queue {
    /// The mean policy lag stays within `max_lag`. The job has completed `updates` updates so far.
    pub fn new(schema: &Schema, share: usize, max_lag: u32, updates: u64) -> Self {
        let credits = Credits::new(share, max_lag, updates);
        Self { share, credits, partial: Unrolls::empty(schema), full: VecDeque::new() }
    }
}

impl ExperienceSource for Queue {
    fn reserve(&mut self, wanted: usize, capacity: usize) -> Option<usize> {
        self.credits.take(wanted, capacity)
    }

    fn cancel(&mut self, unrolls: usize) {
        self.credits.refund(unrolls);
    }

    fn insert(&mut self, unrolls: Unrolls) {
        if self.partial.count() == 0 && unrolls.count() == self.share {
            self.full.push_back(unrolls);
            return;
        }
        let mut first = 0;
        while first < unrolls.count() {
            let missing = self.share - self.partial.count();
            let end = unrolls.count().min(first + missing);
            // Without this, frames would be copied again each time that the share outgrows its allocation.
            self.partial.observations.reserve_exact(missing * (unrolls.observations.len() / unrolls.count()));
            self.partial.extend(&unrolls, first..end);
            first = end;
            if self.partial.count() == self.share {
                self.full.push_back(std::mem::replace(&mut self.partial, Unrolls::empty(&unrolls.schema)));
            }
        }
    }

    fn sample(&mut self) -> Option<Sample> {
        self.full.pop_front().map(|unrolls| Sample { collected: Collected::of(&unrolls), unrolls })
    }

    fn set_updates(&mut self, updates: u64) {
        self.credits.set_updates(updates);
        // A learner with no share of the batch still takes part in every update.
        if self.share == 0 {
            self.full.push_back(self.partial.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use rljob_core::env::Ending;

    use super::*;

    fn schema() -> Schema {
        Schema { length: 1, observation_bytes: 1, action_width: 1, state_size: 0, extras: [].into() }
    }

    #[test]
    fn unrolls_fill_shares_in_order_of_arrival_and_padding_is_not_counted() {
        let mut queue = Queue::new(&schema(), 2, 0, 0);
        for rewards in [vec![1.], vec![2., 3., 4., 5., 6.], vec![0.]] {
            let endings = rewards.iter().map(|&it| if it == 4. { Ending::Absent } else { Ending::Continues }).collect();
            let zeroed = Unrolls::zeroed(&schema(), rewards.len());
            queue.insert(Unrolls { rewards, endings, ..zeroed });
        }
        let samples =
            std::iter::from_fn(|| queue.sample()).map(|sample| (sample.unrolls.rewards, sample.collected.steps));
        assert_eq!(samples.collect::<Vec<_>>(), [(vec![1., 2.], 2), (vec![3., 4.], 1), (vec![5., 6.], 2)]);
    }

    #[test]
    fn a_learner_with_no_share_gets_one_empty_sample_for_each_update() {
        let mut queue = Queue::new(&schema(), 0, 4, 9);
        queue.set_updates(9);
        assert_eq!([queue.sample(), queue.sample()].map(|sample| sample.map(|it| it.unrolls.count())), [Some(0), None]);
    }
}
