//! Grants on their way from sessions to groups.

use std::collections::BTreeMap;

use flume::{Receiver, Sender};
use rljob_proto::{
    ProtocolError,
    v1::{Actions, Grant, from_actor::Message},
};

/// One grant, with the two ends of its session. Both close when the session does.
pub struct Order {
    pub grant: Grant,
    /// Messages that are sent together stay together, as the chunks of a delivery must.
    pub outbox: Sender<Vec<Message>>,
    pub actions: Receiver<Actions>,
}

/// The queues need no bound of their own: a learner keeps its open grants within the actor's slots or one batch.
pub struct Router(Vec<Sender<Order>>);

pub struct Inbox {
    orders: Receiver<Order>,
    /// In lockstep, orders from different learners can overtake each other.
    early: BTreeMap<(u64, u64), Order>,
    /// The generation and the position of the next one.
    next: (u64, u64),
}

/// In lockstep each group has its own queue. Otherwise they share one.
pub fn channels(groups: usize, lockstep: bool) -> (Router, Vec<Inbox>) {
    let (senders, receivers): (_, Vec<_>) = (0..if lockstep { groups } else { 1 }).map(|_| flume::unbounded()).unzip();
    let inbox = |orders: &Receiver<Order>| Inbox { orders: orders.clone(), early: BTreeMap::new(), next: (0, 0) };
    (Router(senders), receivers.iter().cycle().take(groups).map(inbox).collect())
}

impl Router {
    pub fn send(&self, order: Order) -> Result<(), ProtocolError> {
        let group = order.grant.turn.map_or(0, |turn| turn.group as usize);
        let queue = self.0.get(group).ok_or_else(|| ProtocolError(format!("a grant names group {group}")))?;
        // A group that has stopped reports why by itself.
        queue.send(order).ok();
        Ok(())
    }
}

impl Iterator for Inbox {
    type Item = Order;

    fn next(&mut self) -> Option<Order> {
        loop {
            if let Some(order) = self.early.remove(&self.next) {
                self.next.1 += u64::from(order.grant.unrolls);
                return Some(order);
            }
            let order = self.orders.recv().ok()?;
            let Some(turn) = order.grant.turn else { return Some(order) };
            // Learners that have re-formed start the timetable again, and want nothing that they asked for before.
            self.next = self.next.max((turn.generation, 0));
            self.early.insert((turn.generation, turn.position), order);
            self.early = self.early.split_off(&self.next);
        }
    }
}

#[cfg(test)]
mod tests {
    use rljob_proto::v1::Turn;

    use super::*;

    #[test]
    fn in_lockstep_a_group_takes_its_own_orders_by_position_within_the_newest_generation() {
        let (router, inboxes) = channels(2, true);
        let first = [(0, 1, 5, 1, 7), (1, 1, 2, 3, 7), (2, 0, 0, 4, 7), (3, 1, 0, 2, 7)];
        let after_a_gap = [(4, 0, 5, 1, 7), (5, 0, 1, 1, 8), (6, 0, 4, 1, 7), (7, 0, 0, 1, 8)];
        for (ticket, group, position, unrolls, generation) in first.into_iter().chain(after_a_gap) {
            let grant = Grant { ticket, unrolls, turn: Some(Turn { group, position, generation }), ..Grant::default() };
            router.send(Order { grant, outbox: flume::bounded(1).0, actions: flume::bounded(1).1 }).unwrap();
        }
        drop(router);
        let tickets = |inbox: Inbox| inbox.map(|order| order.grant.ticket).collect::<Vec<_>>();
        assert_eq!(inboxes.into_iter().map(tickets).collect::<Vec<_>>(), [vec![2, 7, 5], vec![3, 1, 0]]);
    }
}
