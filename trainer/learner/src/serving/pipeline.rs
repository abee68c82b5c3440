//! A grant's life: from credit, through steps or a delivery, into a batch.

use std::{collections::HashMap, time::Instant};

use flume::Sender;
use rljob_agent::Position;
use rljob_core::{
    BoxError,
    actions::ActionLayout,
    policy::Gradient,
    space::Spaces,
    unrolls::{Shape, Unrolls, WrongSize},
};
use rljob_proto::{
    ProtocolError,
    packing::{unpack, unpack_episodes},
    v1::{self, Chunk, Delivery, Grant, Step, delivery::Content, from_learner::Message},
};

use super::{
    Sizes,
    demand::{Demand, GrantSize, share},
    inference::Batcher,
    queue::Queue,
    roster::{Roster, SessionId},
    stations::{Groups, Stations},
};
use crate::{
    Learner, LearnerError,
    board::Published,
    feed::{Batch, Feed},
};

pub struct Pipeline {
    shape: Shape,
    gradient_size: (usize, usize),
    actions: ActionLayout,
    /// This learner's unrolls in each batch.
    share: usize,
    agents: usize,
    demand: Demand,
    /// Each open grant's session and size, by ticket.
    open: HashMap<u64, (SessionId, usize)>,
    next_ticket: u64,
    weights: Published,
    position: Position,
    /// The weights as actors get them, encoded when the first one needs them.
    encoded: Option<Vec<Chunk>>,
    /// Absent when actors infer.
    batcher: Option<Batcher>,
    queue: Queue,
    feed: Sender<Feed>,
}

impl Pipeline {
    /// Call [`publish`](Self::publish) next.
    pub fn new(
        learner: &Learner,
        Sizes { shape, gradient }: Sizes,
        (spaces, agents): (&Spaces, usize),
        stations: Option<Stations>,
        weights: &Published,
        feed: Sender<Feed>,
    ) -> Self {
        let share = share(&learner.plan, &learner.settings);
        let lockstep = learner.settings.training.lockstep_actors.is_some();
        Self {
            shape,
            gradient_size: gradient,
            actions: ActionLayout::new(&spaces.action),
            share,
            agents,
            demand: Demand::new(learner, agents, weights),
            open: HashMap::new(),
            next_ticket: 0,
            weights: weights.clone(),
            position: Position::default(),
            encoded: None,
            batcher: stations.map(|stations| Batcher::new(stations, shape, agents, lockstep)),
            queue: Queue::new(shape, share, lockstep.then_some(0)),
            feed,
        }
    }

    pub fn generation(&self) -> u64 {
        self.weights.generation
    }

    /// Drops all that is under way, for a new generation. Gives the sessions that had grants, which must be closed.
    pub fn restart(&mut self, learner: &Learner, weights: &Published) -> Vec<SessionId> {
        self.demand = Demand::new(learner, self.agents, weights);
        let first_ticket = matches!(self.demand, Demand::Lockstep { .. }).then_some(self.next_ticket);
        self.queue = Queue::new(self.shape, self.share, first_ticket);
        let void = |(ticket, (holder, _))| {
            self.batcher.iter_mut().for_each(|batcher| batcher.abandon(ticket));
            holder
        };
        self.open.drain().map(void).collect()
    }

    /// In lockstep, the actor whose turn it is and that has not connected.
    pub fn absentee(&self) -> Option<u32> {
        let Demand::Lockstep { due, .. } = &self.demand else { return None };
        due.front().map(|duty| duty.actor)
    }

    /// Whether inference has answered since the last call, or had nothing to answer.
    pub fn keeps_up(&mut self) -> bool {
        self.batcher.as_mut().is_none_or(Batcher::keeps_up)
    }

    pub fn publish(&mut self, weights: Published, position: Position) {
        match &mut self.demand {
            Demand::Credits { credits, .. } => credits.publish(weights.version),
            Demand::Lockstep { timetable, due } => due.extend(timetable.duties(weights.version)),
        }
        (self.weights, self.position, self.encoded) = (weights, position, None);
        if self.share == 0 {
            self.send(Batch::Unrolls(Unrolls::empty(self.shape)));
        }
    }

    /// Makes every grant that is possible now.
    pub fn grant(&mut self, roster: &mut Roster) -> Result<(), LearnerError> {
        while let Some((id, unrolls, turn)) = self.demand.next_grant(roster, self.share, self.agents) {
            let Some(session) = roster.get(id) else { continue };
            let version = Some((self.weights.generation, self.weights.version));
            if session.grants == 0 {
                session.heard = Instant::now();
            }
            session.grants += 1;
            if self.batcher.is_none() && std::mem::replace(&mut session.weights, version) != version {
                let chunks = self.encoded.take().map_or_else(|| self.weights.chunks(), Ok)?;
                session.outbox.send(self.encoded.insert(chunks).iter().cloned().map(Message::Weights));
            }
            let Position { env_steps, step_limit, .. } = self.position;
            let grant = Grant { ticket: self.next_ticket, unrolls: unrolls as u32, turn, env_steps, step_limit };
            session.outbox.send([Message::Grant(grant)]);
            self.open.insert(self.next_ticket, (id, unrolls));
            self.next_ticket += 1;
        }
        Ok(())
    }

    pub fn step(&mut self, id: SessionId, step: Step, roster: &mut Roster) -> Result<(), ProtocolError> {
        let (ticket, count) = (step.ticket, self.size_of(id, step.ticket)?);
        let pending = step.pending.as_ref().map(v1::Moves::unpack).transpose()?;
        if pending.iter().flatten().any(|pending| !self.actions.allows(&pending.action)) {
            return Err(ProtocolError::new("an action lies outside the action space"));
        }
        let batcher =
            self.batcher.as_mut().ok_or_else(|| ProtocolError::new("in this job, actors do their own inference"))?;
        if let Some(unrolls) = batcher.step(step, pending, count)? {
            self.enqueue(ticket, unrolls);
            self.settle(id, ticket, roster);
        }
        Ok(())
    }

    pub fn deliver(&mut self, id: SessionId, delivery: Delivery, roster: &mut Roster) -> Result<(), ProtocolError> {
        let count = self.size_of(id, delivery.ticket)?;
        let wants_gradients = matches!(self.demand, Demand::Credits { size: GrantSize::Batch, .. });
        match delivery.content {
            Some(Content::Unrolls(unrolls)) if self.batcher.is_none() && !wants_gradients => {
                WrongSize::check("unrolls", unrolls.count as usize, count)?;
                let unrolls = unrolls.unpack(self.shape)?;
                if !self.actions.allows(&unrolls.actions) {
                    return Err(ProtocolError::new("an action lies outside the action space"));
                }
                self.enqueue(delivery.ticket, unrolls);
            }
            Some(Content::Gradient(v1::Gradient { version, values, statistics, episodes, steps }))
                if wants_gradients =>
            {
                let gradient = Gradient { values: unpack(&values)?, statistics: unpack(&statistics)? };
                WrongSize::check("the gradient", gradient.values.len(), self.gradient_size.0)?;
                WrongSize::check("the gradient's statistics", gradient.statistics.len(), self.gradient_size.1)?;
                let steps = steps.min((count * self.shape.length) as u64);
                self.send(Batch::Gradient { gradient, version, steps, episodes: unpack_episodes(episodes)? });
            }
            _ => return Err(ProtocolError::new("this job does not take that kind of delivery")),
        }
        self.settle(id, delivery.ticket, roster);
        Ok(())
    }

    /// Drops the partial unrolls of a session that has ended, and takes their credit back.
    pub fn abandon(&mut self, id: SessionId, actor: u32) {
        let Demand::Credits { credits, .. } = &mut self.demand else {
            self.feed.send(Feed::ActorLost(self.weights.generation, actor)).ok();
            return;
        };
        for (ticket, (_, unrolls)) in self.open.extract_if(|_, (holder, _)| *holder == id) {
            credits.refund(unrolls);
            self.batcher.iter_mut().for_each(|batcher| batcher.abandon(ticket));
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.batcher.as_ref()?.deadline()
    }

    pub fn batch_is_full(&self) -> bool {
        self.batcher.as_ref().is_some_and(Batcher::is_full)
    }

    pub fn infer(&mut self, roster: &mut Roster) -> Result<(), LearnerError> {
        let inferred = self.batcher.as_mut().and_then(|batcher| batcher.close(&self.weights));
        inferred.map_or(Ok(()), |inferred| self.answer(inferred, roster))
    }

    pub fn answer(&mut self, inferred: Result<Groups, BoxError>, roster: &mut Roster) -> Result<(), LearnerError> {
        let Some(batcher) = &mut self.batcher else { return Ok(()) };
        for actions in batcher.answer(inferred.map_err(LearnerError::inference)?) {
            if let Some(session) = self.open.get(&actions.ticket).and_then(|&(id, _)| roster.get(id)) {
                session.outbox.send([Message::Actions(actions)]);
            }
        }
        Ok(())
    }

    fn size_of(&self, id: SessionId, ticket: u64) -> Result<usize, ProtocolError> {
        let grant = self.open.get(&ticket).filter(|(holder, _)| *holder == id);
        grant.map(|&(_, unrolls)| unrolls).ok_or_else(|| ProtocolError(format!("this actor holds no ticket {ticket}")))
    }

    fn settle(&mut self, id: SessionId, ticket: u64, roster: &mut Roster) {
        self.open.remove(&ticket);
        roster.get(id).into_iter().for_each(|session| session.grants -= 1);
        if let Demand::Credits { .. } = self.demand {
            roster.release(id);
        }
    }

    fn enqueue(&mut self, ticket: u64, unrolls: Unrolls) {
        for share in self.queue.push(ticket, unrolls) {
            self.send(Batch::Unrolls(share));
        }
    }

    /// If the rank has stopped, the learner is about to.
    fn send(&self, batch: Batch) {
        self.feed.send(Feed::Batch(self.weights.generation, batch)).ok();
    }
}
