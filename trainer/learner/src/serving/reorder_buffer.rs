//! Puts finished unrolls in the order of their tickets, which deterministic mode needs.

use std::collections::BTreeMap;

#[derive(Debug)]
pub struct ReorderBuffer<T> {
    next_ticket: u64,
    /// The items of later tickets that have arrived early.
    early: BTreeMap<u64, T>,
}

impl<T> ReorderBuffer<T> {
    pub fn new(first_ticket: u64) -> Self {
        Self { next_ticket: first_ticket, early: BTreeMap::new() }
    }

    /// Adds the item of `ticket`, and returns the items that are now next in order.
    pub fn push(&mut self, ticket: u64, item: T) -> Vec<T> {
        self.early.insert(ticket, item);
        let mut ready = Vec::new();
        while let Some(item) = self.early.remove(&self.next_ticket) {
            ready.push(item);
            self.next_ticket += 1;
        }
        ready
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_wait_for_all_earlier_tickets() {
        let mut buffer = ReorderBuffer::new(5);
        assert_eq!([6, 7, 5, 8].map(|ticket| buffer.push(ticket, ticket)), [vec![], vec![], vec![5, 6, 7], vec![8]]);
    }
}
