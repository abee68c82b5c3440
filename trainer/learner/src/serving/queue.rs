//! Cuts finished unrolls into this learner's share of each batch.

use std::collections::BTreeMap;

use rljob_core::unrolls::{Shape, Unrolls};

#[derive(Debug)]
pub struct Queue {
    share: usize,
    filling: Unrolls,
    /// In lockstep: the next ticket in order, and unrolls that have overtaken it.
    order: Option<(u64, BTreeMap<u64, Unrolls>)>,
}

impl Queue {
    /// With a `first_ticket`, unrolls keep the order of their tickets.
    pub fn new(shape: Shape, share: usize, first_ticket: Option<u64>) -> Self {
        Self { share, filling: Unrolls::empty(shape), order: first_ticket.map(|first| (first, BTreeMap::new())) }
    }

    /// Returns the shares that these unrolls complete.
    pub fn push(&mut self, ticket: u64, unrolls: Unrolls) -> Vec<Unrolls> {
        let mut due = Vec::new();
        if let Some((next, early)) = &mut self.order {
            early.insert(ticket, unrolls);
            while let Some(unrolls) = early.remove(next) {
                due.push(unrolls);
                *next += 1;
            }
        } else {
            due.push(unrolls);
        }

        let mut full = Vec::new();
        for unrolls in due {
            if self.filling.count() == 0 && unrolls.count() == self.share {
                full.push(unrolls);
                continue;
            }
            let mut first = 0;
            while first < unrolls.count() {
                let end = unrolls.count().min(first + self.share - self.filling.count());
                // Frames would otherwise be copied again each time that the share outgrows its memory.
                let room = (self.share - self.filling.count()) * (unrolls.observations.len() / unrolls.count());
                self.filling.observations.reserve_exact(room);
                self.filling.extend(&unrolls, first..end);
                first = end;
                if self.filling.count() == self.share {
                    full.push(std::mem::replace(&mut self.filling, Unrolls::empty(unrolls.shape)));
                }
            }
        }
        full
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unrolls_spill_across_shares_in_order_of_arrival_or_of_ticket() {
        let shape = Shape { length: 1, observation_bytes: 1, action_width: 1, state_size: 0 };
        let cut = |first_ticket| {
            let mut queue = Queue::new(shape, 2, first_ticket);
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
