//! The queues that carry grants from the sessions to the groups.

use std::collections::BTreeMap;

use flume::{Receiver, Sender};
use rljob_proto::{
    ProtocolError,
    v1::{Actions, Grant, from_actor::Message},
};

/// A grant that has yet to be filled, with the channels to and from its session. Both close when the session does.
pub struct OpenGrant {
    pub grant: Grant,
    /// Messages for the learner. Those in one `Vec` are sent consecutively, as the chunks of a delivery must be.
    pub outbox: Sender<Vec<Message>>,
    pub actions: Receiver<Actions>,
}

/// The sending end of the queues, which the sessions share.
///
/// The queues are unbounded, because each learner limits its open grants to the actor's slots or to one batch.
pub struct GrantRouter {
    queues: Vec<Sender<OpenGrant>>,
    routing: Routing,
}

/// Decides which groups may fill a grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routing {
    /// Any idle group fills it.
    AnyGroup,
    /// The groups are dealt out to the learners, and each fills only its learner's grants. The number of groups must be
    /// a multiple of the number of learners.
    ByLearner,
    /// The grant names the group, as it does in deterministic mode.
    Lockstep,
}

/// A group's receiving end. As an iterator it blocks until the next grant is due, and ends when the router is dropped.
pub struct GrantQueue {
    receiver: Receiver<OpenGrant>,
    /// Grants that arrived before their turn, by generation and position. In lockstep, grants from different learners
    /// can overtake each other.
    out_of_order: BTreeMap<(u64, u64), OpenGrant>,
    /// The generation and position of the next grant to fill in lockstep.
    next_turn: (u64, u64),
}

/// Returns the router and a queue for each group. Groups that may fill the same grants share one channel.
pub fn channels(groups: usize, learners: usize, routing: Routing) -> (GrantRouter, Vec<GrantQueue>) {
    let channels = match routing {
        Routing::AnyGroup => 1,
        Routing::ByLearner => learners,
        Routing::Lockstep => groups,
    };
    let (senders, receivers): (_, Vec<_>) = (0..channels).map(|_| flume::unbounded()).unzip();
    let queues = receivers.iter().cycle().take(groups).map(|receiver| GrantQueue {
        receiver: receiver.clone(),
        out_of_order: BTreeMap::new(),
        next_turn: (0, 0),
    });
    (GrantRouter { queues: senders, routing }, queues.collect())
}

impl GrantRouter {
    /// Queues a grant from the learner with the index `learner`.
    pub fn send(&self, learner: usize, open: OpenGrant) -> Result<(), ProtocolError> {
        let unnamed = if self.routing == Routing::ByLearner { learner } else { 0 };
        let group = open.grant.turn.map_or(unnamed, |turn| turn.group as usize);
        let queue = self.queues.get(group).ok_or_else(|| ProtocolError(format!("a grant names group {group}")))?;
        // Sending fails only if the group has stopped, and the group's thread reports why.
        queue.send(open).ok();
        Ok(())
    }
}

impl Iterator for GrantQueue {
    type Item = OpenGrant;

    fn next(&mut self) -> Option<OpenGrant> {
        loop {
            if let Some(open) = self.out_of_order.remove(&self.next_turn) {
                self.next_turn.1 += u64::from(open.grant.unrolls);
                return Some(open);
            }
            let open = self.receiver.recv().ok()?;
            let Some(turn) = open.grant.turn else { return Some(open) };
            // A new generation of learners starts again at position 0, and the grants of earlier ones are dropped.
            self.next_turn = self.next_turn.max((turn.generation, 0));
            self.out_of_order.insert((turn.generation, turn.position), open);
            self.out_of_order = self.out_of_order.split_off(&self.next_turn);
        }
    }
}

#[cfg(test)]
mod tests {
    use rljob_proto::v1::Turn;

    use super::*;

    #[test]
    fn in_lockstep_a_group_takes_its_grants_by_position_within_the_newest_generation() {
        let (router, queues) = channels(2, 1, Routing::Lockstep);
        let first = [(0, 1, 5, 1, 7), (1, 1, 2, 3, 7), (2, 0, 0, 4, 7), (3, 1, 0, 2, 7)];
        let after_a_gap = [(4, 0, 5, 1, 7), (5, 0, 1, 1, 8), (6, 0, 4, 1, 7), (7, 0, 0, 1, 8)];
        for (ticket, group, position, unrolls, generation) in first.into_iter().chain(after_a_gap) {
            let grant = Grant { ticket, unrolls, turn: Some(Turn { group, position, generation }), ..Grant::default() };
            router.send(0, OpenGrant { grant, outbox: flume::bounded(1).0, actions: flume::bounded(1).1 }).unwrap();
        }
        drop(router);
        let tickets = |queue: GrantQueue| queue.map(|open| open.grant.ticket).collect::<Vec<_>>();
        assert_eq!(queues.into_iter().map(tickets).collect::<Vec<_>>(), [vec![2, 7, 5], vec![3, 1, 0]]);
    }
}
