//! Gathers unrolls into this learner's share of each collected batch, in order of arrival.

use std::collections::VecDeque;

use rljob_core::unrolls::{Schema, Unrolls};

#[derive(Debug)]
pub struct Queue {
    /// The number of unrolls that this learner contributes to each batch.
    share: usize,
    /// The share that is being filled.
    partial: Unrolls,
    full: VecDeque<Unrolls>,
}

impl Queue {
    pub fn new(schema: &Schema, share: usize) -> Self {
        Self { share, partial: Unrolls::empty(schema), full: VecDeque::new() }
    }

    pub fn push(&mut self, unrolls: Unrolls) {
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

    /// Returns the oldest share that is complete.
    pub fn pop(&mut self) -> Option<Unrolls> {
        self.full.pop_front()
    }

    /// Call it whenever the ranks are ready for another batch.
    pub fn begin_batch(&mut self) {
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
    use crate::batch::{Batch, BatchData};

    fn schema() -> Schema {
        Schema { length: 1, observation_bytes: 1, action_width: 1, state_size: 0, extras: [].into() }
    }

    #[test]
    fn unrolls_fill_shares_in_order_of_arrival_and_padding_is_not_counted() {
        let mut queue = Queue::new(&schema(), 2);
        for rewards in [vec![1.], vec![2., 3., 4., 5., 6.], vec![0.]] {
            let endings = rewards.iter().map(|&it| if it == 4. { Ending::Absent } else { Ending::Continues }).collect();
            let zeroed = Unrolls::zeroed(&schema(), rewards.len());
            queue.push(Unrolls { rewards, endings, ..zeroed });
        }
        let samples = std::iter::from_fn(|| queue.pop()).map(Batch::of).map(|batch| match batch.data {
            BatchData::Unrolls(unrolls) => (unrolls.rewards, batch.collected.steps),
            BatchData::Gradient { .. } => unreachable!(),
        });
        assert_eq!(samples.collect::<Vec<_>>(), [(vec![1., 2.], 2), (vec![3., 4.], 1), (vec![5., 6.], 2)]);
    }

    #[test]
    fn a_learner_with_no_share_gets_one_empty_sample_for_each_update() {
        let mut queue = Queue::new(&schema(), 0);
        queue.begin_batch();
        assert_eq!([queue.pop(), queue.pop()].map(|share| share.map(|it| it.count())), [Some(0), None]);
    }
}
