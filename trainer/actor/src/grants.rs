//! The queue that carries grants from the sessions to the groups.

use std::{
    collections::VecDeque,
    sync::{Arc, Condvar, Mutex, PoisonError},
};

use flume::{Receiver, Sender};
use rljob_proto::{
    ProtocolError,
    v1::{Actions, Grant, from_actor::Message},
};

use crate::mutex::lock;

/// A grant that has yet to be filled, with the channels to and from its session. Both close when the session does.
pub struct OpenGrant {
    pub grant: Grant,
    /// Messages for the learner. Those in one `Vec` are sent consecutively, as the chunks of a delivery must be.
    pub outbox: Sender<Vec<Message>>,
    pub actions: Receiver<Actions>,
}

/// Decides which groups may fill a grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routing {
    /// Any idle group fills it.
    AnyGroup,
    /// The groups are dealt out to the members of the view, and each fills only its learner's grants. A learner that is dealt
    /// none is served by any.
    ByLearner,
    /// The grant names the group, as it does in deterministic mode.
    Lockstep,
}

/// The queue is unbounded, because each learner limits its open grants to the actor's slots or to one batch.
#[derive(Default)]
struct Queue {
    /// Each grant with its learner, oldest first.
    grants: VecDeque<(u32, OpenGrant)>,
    /// The learner that each group is dealt to. It is empty unless the routing is by learner.
    learner_of_group: Vec<u32>,
    is_closed: bool,
}

type Shared = Arc<(Mutex<Queue>, Condvar)>;

/// The sending end of the queue, which the sessions share.
pub struct GrantRouter {
    shared: Shared,
    groups: usize,
    routing: Routing,
    actor: u32,
}

/// A group's receiving end. As an iterator it blocks until the next grant is due, and ends when the router is dropped.
pub struct GrantQueue {
    shared: Shared,
    group: usize,
    /// The generation and position of the next grant to fill in lockstep. Grants from different learners can overtake each
    /// other.
    next_turn: (u64, u64),
}

impl GrantRouter {
    pub fn new(actor: u32, groups: usize, routing: Routing) -> Self {
        Self { shared: Shared::default(), groups, routing, actor }
    }

    pub fn queue(&self, group: usize) -> GrantQueue {
        GrantQueue { shared: self.shared.clone(), group, next_turn: (0, 0) }
    }

    /// Deals the groups out to `members`. Each actor begins where the one before it ended, which evens out any remainder.
    pub fn deal(&self, members: &[u32]) {
        if self.routing == Routing::ByLearner {
            let first = self.actor as usize * self.groups % members.len();
            lock(&self.shared.0).learner_of_group =
                members.iter().copied().cycle().skip(first).take(self.groups).collect();
            self.shared.1.notify_all();
        }
    }

    /// Queues a grant from the learner with the index `learner`.
    pub fn send(&self, learner: u32, open: OpenGrant) -> Result<(), ProtocolError> {
        if let Some(turn) = open.grant.turn.filter(|turn| turn.group as usize >= self.groups) {
            return Err(ProtocolError(format!("a grant names group {}", turn.group)));
        }
        lock(&self.shared.0).grants.push_back((learner, open));
        if self.routing == Routing::AnyGroup {
            self.shared.1.notify_one()
        } else {
            self.shared.1.notify_all()
        }
        Ok(())
    }
}

impl Drop for GrantRouter {
    fn drop(&mut self) {
        lock(&self.shared.0).is_closed = true;
        self.shared.1.notify_all();
    }
}

impl Iterator for GrantQueue {
    type Item = OpenGrant;

    fn next(&mut self) -> Option<OpenGrant> {
        let group = self.group;
        let own_turn = |open: &OpenGrant| {
            open.grant.turn.filter(|turn| turn.group as usize == group).map(|turn| (turn.generation, turn.position))
        };
        let mut queue = lock(&self.shared.0);
        loop {
            let Queue { grants, learner_of_group, is_closed } = &mut *queue;
            // A new generation of learners starts again at position 0, and the grants of earlier ones are dropped.
            let starts = grants.iter().filter_map(|(_, open)| own_turn(open)).map(|(generation, _)| (generation, 0));
            self.next_turn = starts.fold(self.next_turn, Ord::max);
            grants.retain(|(_, open)| own_turn(open).is_none_or(|turn| turn >= self.next_turn));
            let is_due = |(learner, open): &(u32, OpenGrant)| match open.grant.turn {
                Some(_) => own_turn(open) == Some(self.next_turn),
                None => learner_of_group.get(group) == Some(learner) || !learner_of_group.contains(learner),
            };
            if let Some((_, open)) = grants.iter().position(is_due).and_then(|position| grants.remove(position)) {
                self.next_turn.1 += u64::from(open.grant.unrolls);
                return Some(open);
            }
            if *is_closed {
                return None;
            }
            queue = self.shared.1.wait(queue).unwrap_or_else(PoisonError::into_inner);
        }
    }
}

#[cfg(test)]
mod tests {
    use rljob_proto::v1::Turn;

    use super::*;

    fn send(router: &GrantRouter, learner: u32, grant: Grant) {
        router.send(learner, OpenGrant { grant, outbox: flume::bounded(1).0, actions: flume::bounded(1).1 }).unwrap();
    }

    fn tickets(queue: &mut GrantQueue, count: usize) -> Vec<u64> {
        queue.take(count).map(|open| open.grant.ticket).collect()
    }

    #[test]
    fn in_lockstep_a_group_takes_its_grants_by_position_within_the_newest_generation() {
        let router = GrantRouter::new(0, 2, Routing::Lockstep);
        let mut queues = [0, 1].map(|group| router.queue(group));
        let send_all = |grants: [(u64, u32, u64, u32, u64); 4]| {
            for (ticket, group, position, unrolls, generation) in grants {
                let turn = Some(Turn { group, position, generation });
                send(&router, 0, Grant { ticket, unrolls, turn, ..Grant::default() });
            }
        };
        send_all([(0, 1, 5, 1, 7), (1, 1, 2, 3, 7), (2, 0, 0, 4, 7), (3, 1, 0, 2, 7)]);
        assert_eq!(tickets(&mut queues[0], 1), [2]);
        send_all([(4, 0, 5, 1, 7), (5, 0, 1, 1, 8), (6, 0, 4, 1, 7), (7, 0, 0, 1, 8)]);
        drop(router);
        assert_eq!(queues.map(|mut queue| tickets(&mut queue, 9)), [vec![7, 5], vec![3, 1, 0]]);
    }

    #[test]
    fn a_group_serves_the_member_that_it_is_dealt_to_and_any_that_has_no_group() {
        let router = GrantRouter::new(0, 2, Routing::ByLearner);
        let queues = [0, 1].map(|group| router.queue(group));
        router.deal(&[1, 3, 4]);
        for learner in [3, 4, 1] {
            send(&router, learner, Grant { ticket: learner.into(), ..Grant::default() });
        }
        drop(router);
        assert_eq!(queues.map(|mut queue| tickets(&mut queue, 9)), [vec![4, 1], vec![3]]);
    }
}
