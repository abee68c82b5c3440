//! Cuts finished unrolls into this learner's share of each batch.

use std::collections::BTreeMap;

use rljob_core::unrolls::{Shape, Unrolls};

#[derive(Debug)]
pub struct UnrollQueue {
    /// The number of unrolls that this learner contributes to each batch.
    share: usize,
    /// The unrolls of the share that is not complete yet.
    partial: Unrolls,
    /// In deterministic mode: the next ticket in order, and the unrolls of later tickets that have arrived early.
    reorder_buffer: Option<(u64, BTreeMap<u64, Unrolls>)>,
}

impl UnrollQueue {
    /// With a `first_ticket`, unrolls are queued in the order of their tickets. Without one, they are queued in order
    /// of arrival.
    pub fn new(shape: Shape, share: usize, first_ticket: Option<u64>) -> Self {
        Self {
            share,
            partial: Unrolls::empty(shape),
            reorder_buffer: first_ticket.map(|first| (first, BTreeMap::new())),
        }
    }

    /// Adds the unrolls of the grant with `ticket`, and returns the shares that they complete.
    pub fn push(&mut self, ticket: u64, unrolls: Unrolls) -> Vec<Unrolls> {
        let mut ready = Vec::new();
        if let Some((next, early)) = &mut self.reorder_buffer {
            early.insert(ticket, unrolls);
            while let Some(unrolls) = early.remove(next) {
                ready.push(unrolls);
                *next += 1;
            }
        } else {
            ready.push(unrolls);
        }

        let mut shares = Vec::new();
        for unrolls in ready {
            if self.partial.count() == 0 && unrolls.count() == self.share {
                shares.push(unrolls);
                continue;
            }
            let mut first = 0;
            while first < unrolls.count() {
                let end = unrolls.count().min(first + self.share - self.partial.count());
                // Reserve the whole share now, so that observations are not copied again whenever the vector grows.
                let remaining_bytes =
                    (self.share - self.partial.count()) * (unrolls.observations.len() / unrolls.count());
                self.partial.observations.reserve_exact(remaining_bytes);
                self.partial.extend(&unrolls, first..end);
                first = end;
                if self.partial.count() == self.share {
                    shares.push(std::mem::replace(&mut self.partial, Unrolls::empty(unrolls.shape)));
                }
            }
        }
        shares
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unrolls_spill_across_shares_in_order_of_arrival_or_of_ticket() {
        let shape = Shape { length: 1, observation_bytes: 1, action_width: 1, state_size: 0 };
        let cut = |first_ticket| {
            let mut queue = UnrollQueue::new(shape, 2, first_ticket);
            let push = |(ticket, rewards): (u64, Vec<f32>)| {
                let blank = Unrolls::zeroed(shape, rewards.len());
                queue.push(ticket, Unrolls { rewards, ..blank })
            };
            let grants = [(1, vec![1.]), (2, vec![2., 3., 4., 5., 6.]), (0, vec![0.])];
            grants.into_iter().flat_map(push).map(|share| share.rewards).collect::<Vec<_>>()
        };
        assert_eq!(cut(None), [[1., 2.], [3., 4.], [5., 6.]]);
        assert_eq!(cut(Some(0)), [[0., 1.], [2., 3.], [4., 5.]]);
    }
}
