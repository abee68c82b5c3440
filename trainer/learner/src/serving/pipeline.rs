//! Tracks each grant from when it is sent until its unrolls are in a batch.
//!
//! 1. [`Pipeline::send_grants`] asks actors for as many unrolls as the [`GrantScheduler`] allows.
//! 2. If the learner runs inference, the actor sends each step to [`Pipeline::handle_step`], and the [`Batcher`]
//!    returns actions and records the unrolls. Otherwise the actor sends finished unrolls, or a gradient, to
//!    [`Pipeline::handle_delivery`].
//! 3. The [`UnrollQueue`] cuts the unrolls into this learner's share of each batch, which goes to the first rank.
//! 4. After the update, [`Pipeline::publish`] receives the new weights, which allows new grants.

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
    actor_registry::{ActorRegistry, SessionId},
    batcher::Batcher,
    event::{InferenceBatch, ModelSizes},
    grant_scheduler::{GrantScheduler, GrantSize, ScheduledGrant, learner_share},
    inference_workers::InferenceWorkers,
    queue::UnrollQueue,
};
use crate::{
    batch::{Batch, RankMessage},
    config::LearnerConfig,
    error::LearnerError,
    weights::PublishedWeights,
};

/// A grant that has been sent and not yet filled.
struct OpenGrant {
    session: SessionId,
    unrolls: usize,
}

pub struct Pipeline {
    shape: Shape,
    /// The number of values and the number of statistics in a gradient.
    gradient_size: (usize, usize),
    action_layout: ActionLayout,
    /// The number of unrolls that this learner contributes to each batch.
    share: usize,
    /// The number of agents in each environment.
    agents: usize,
    scheduler: GrantScheduler,
    /// The open grants, by ticket.
    open_grants: HashMap<u64, OpenGrant>,
    next_ticket: u64,
    weights: PublishedWeights,
    position: Position,
    /// The encoded form of `weights`, which is computed when the first actor needs it.
    weight_chunks: Option<Vec<Chunk>>,
    /// This is `None` if actors run inference themselves.
    batcher: Option<Batcher>,
    queue: UnrollQueue,
    to_rank: Sender<RankMessage>,
}

impl Pipeline {
    /// Creates the pipeline for the generation of `weights`. Call [`publish`](Self::publish) next.
    pub fn new(
        learner: &LearnerConfig,
        ModelSizes { shape, gradient }: ModelSizes,
        spaces: &Spaces,
        agents: usize,
        workers: Option<InferenceWorkers>,
        weights: &PublishedWeights,
        to_rank: Sender<RankMessage>,
    ) -> Self {
        let share = learner_share(learner);
        let lockstep = learner.settings.training.lockstep_actors.is_some();
        Self {
            shape,
            gradient_size: gradient,
            action_layout: ActionLayout::new(&spaces.action),
            share,
            agents,
            scheduler: GrantScheduler::new(learner, agents, weights),
            open_grants: HashMap::new(),
            next_ticket: 0,
            weights: weights.clone(),
            position: Position::default(),
            weight_chunks: None,
            batcher: workers.map(|workers| Batcher::new(workers, shape, agents, lockstep)),
            queue: UnrollQueue::new(shape, share, lockstep.then_some(0)),
            to_rank,
        }
    }

    pub fn generation(&self) -> u64 {
        self.weights.generation
    }

    /// Drops all open grants and queued unrolls, for the new generation of `weights`. Returns the sessions that had
    /// open grants, which the caller must close.
    pub fn reset(&mut self, learner: &LearnerConfig, weights: &PublishedWeights) -> Vec<SessionId> {
        self.scheduler = GrantScheduler::new(learner, self.agents, weights);
        let first_ticket = matches!(self.scheduler, GrantScheduler::Lockstep { .. }).then_some(self.next_ticket);
        self.queue = UnrollQueue::new(self.shape, self.share, first_ticket);
        let mut sessions = Vec::new();
        for (ticket, grant) in self.open_grants.drain() {
            if let Some(batcher) = &mut self.batcher {
                batcher.cancel(ticket);
            }
            sessions.push(grant.session);
        }
        sessions
    }

    /// In deterministic mode, returns the actor that is next in the schedule but has not connected.
    pub fn missing_lockstep_actor(&self) -> Option<u32> {
        let GrantScheduler::Lockstep { pending, .. } = &self.scheduler else { return None };
        pending.front().map(|assignment| assignment.actor)
    }

    /// Returns true if inference has finished a batch since the last call, or has no batch to work on.
    pub fn check_inference_responsive(&mut self) -> bool {
        self.batcher.as_mut().is_none_or(Batcher::check_responsive)
    }

    /// Switches to new weights, and lets the scheduler grant the unrolls of one more batch.
    pub fn publish(&mut self, weights: PublishedWeights, position: Position) {
        match &mut self.scheduler {
            GrantScheduler::Credits { credits, .. } => credits.publish(weights.version),
            GrantScheduler::Lockstep { schedule, pending } => pending.extend(schedule.assignments(weights.version)),
        }
        self.weights = weights;
        self.position = position;
        self.weight_chunks = None;
        // A learner with no share still takes part in every update, with an empty batch.
        if self.share == 0 {
            self.send_batch(Batch::Unrolls(Unrolls::empty(self.shape)));
        }
    }

    /// Sends every grant that is possible now. An actor that runs inference itself first gets the newest weights.
    pub fn send_grants(&mut self, actors: &mut ActorRegistry) -> Result<(), LearnerError> {
        while let Some(scheduled) = self.scheduler.next_grant(actors, self.share, self.agents) {
            let ScheduledGrant { session: id, unrolls, turn } = scheduled;
            let Some(session) = actors.get_mut(id) else { continue };
            if session.open_grants == 0 {
                session.last_seen = Instant::now();
            }
            session.open_grants += 1;
            let version = Some((self.weights.generation, self.weights.version));
            if self.batcher.is_none() && session.sent_weights != version {
                session.sent_weights = version;
                let chunks = match &self.weight_chunks {
                    Some(chunks) => chunks,
                    None => self.weight_chunks.insert(self.weights.chunks()?),
                };
                session.outbox.send(chunks.iter().cloned().map(Message::Weights));
            }
            let Position { env_steps, step_limit, .. } = self.position;
            let grant = Grant { ticket: self.next_ticket, unrolls: unrolls as u32, turn, env_steps, step_limit };
            session.outbox.send([Message::Grant(grant)]);
            self.open_grants.insert(self.next_ticket, OpenGrant { session: id, unrolls });
            self.next_ticket += 1;
        }
        Ok(())
    }

    /// Handles one step of a group, in a job where the learner runs inference.
    pub fn handle_step(&mut self, id: SessionId, step: Step, actors: &mut ActorRegistry) -> Result<(), ProtocolError> {
        let ticket = step.ticket;
        let count = self.granted_unrolls(id, ticket)?;
        let pending_moves = step.pending.as_ref().map(v1::Moves::unpack).transpose()?;
        if pending_moves.iter().flatten().any(|pending| !self.action_layout.allows(&pending.action)) {
            return Err(ProtocolError::new("an action lies outside the action space"));
        }
        let batcher =
            self.batcher.as_mut().ok_or_else(|| ProtocolError::new("in this job, actors do their own inference"))?;
        if let Some(unrolls) = batcher.add_step(step, pending_moves, count)? {
            self.enqueue(ticket, unrolls);
            self.complete_grant(id, ticket, actors);
        }
        Ok(())
    }

    /// Handles the finished unrolls or the gradient of an actor that runs inference itself.
    pub fn handle_delivery(
        &mut self,
        id: SessionId,
        delivery: Delivery,
        actors: &mut ActorRegistry,
    ) -> Result<(), ProtocolError> {
        let count = self.granted_unrolls(id, delivery.ticket)?;
        let expects_gradients = matches!(self.scheduler, GrantScheduler::Credits { size: GrantSize::Batch, .. });
        match delivery.content {
            Some(Content::Unrolls(unrolls)) if self.batcher.is_none() && !expects_gradients => {
                WrongSize::check("unrolls", unrolls.count as usize, count)?;
                let unrolls = unrolls.unpack(self.shape)?;
                if !self.action_layout.allows(&unrolls.actions) {
                    return Err(ProtocolError::new("an action lies outside the action space"));
                }
                self.enqueue(delivery.ticket, unrolls);
            }
            Some(Content::Gradient(v1::Gradient { version, values, statistics, episodes, steps }))
                if expects_gradients =>
            {
                let gradient = Gradient { values: unpack(&values)?, statistics: unpack(&statistics)? };
                WrongSize::check("the gradient", gradient.values.len(), self.gradient_size.0)?;
                WrongSize::check("the gradient's statistics", gradient.statistics.len(), self.gradient_size.1)?;
                let steps = steps.min((count * self.shape.length) as u64);
                self.send_batch(Batch::Gradient { gradient, version, steps, episodes: unpack_episodes(episodes)? });
            }
            _ => return Err(ProtocolError::new("this job does not take that kind of delivery")),
        }
        self.complete_grant(id, delivery.ticket, actors);
        Ok(())
    }

    /// Drops the partial unrolls of a session that has ended, and refunds their credits. In deterministic mode no other
    /// actor can replace those unrolls, so the rank is told that `actor` was lost.
    pub fn cancel_grants(&mut self, id: SessionId, actor: u32) {
        let GrantScheduler::Credits { credits, .. } = &mut self.scheduler else {
            self.to_rank.send(RankMessage::ActorLost { generation: self.weights.generation, actor }).ok();
            return;
        };
        for (ticket, grant) in self.open_grants.extract_if(|_, grant| grant.session == id) {
            credits.refund(grant.unrolls);
            if let Some(batcher) = &mut self.batcher {
                batcher.cancel(ticket);
            }
        }
    }

    /// Returns when the waiting groups should go to inference, even if they do not fill a batch.
    pub fn inference_deadline(&self) -> Option<Instant> {
        self.batcher.as_ref()?.deadline()
    }

    pub fn inference_batch_is_full(&self) -> bool {
        self.batcher.as_ref().is_some_and(Batcher::is_full)
    }

    /// Submits the waiting groups to an inference worker. If that worker runs on this thread, also sends the actions.
    pub fn run_inference(&mut self, actors: &mut ActorRegistry) -> Result<(), LearnerError> {
        match self.batcher.as_mut().and_then(|batcher| batcher.submit(&self.weights)) {
            Some(result) => self.send_actions(result, actors),
            None => Ok(()),
        }
    }

    /// Sends each group of a finished inference batch its actions.
    pub fn send_actions(
        &mut self,
        result: Result<InferenceBatch, BoxError>,
        actors: &mut ActorRegistry,
    ) -> Result<(), LearnerError> {
        let Some(batcher) = &mut self.batcher else { return Ok(()) };
        for actions in batcher.complete(result.map_err(LearnerError::inference)?) {
            if let Some(session) = self.open_grants.get(&actions.ticket).and_then(|grant| actors.get_mut(grant.session))
            {
                session.outbox.send([Message::Actions(actions)]);
            }
        }
        Ok(())
    }

    /// Returns the size of the grant with `ticket`. Fails unless the session `id` holds that grant.
    fn granted_unrolls(&self, id: SessionId, ticket: u64) -> Result<usize, ProtocolError> {
        match self.open_grants.get(&ticket) {
            Some(grant) if grant.session == id => Ok(grant.unrolls),
            _ => Err(ProtocolError(format!("this actor holds no ticket {ticket}"))),
        }
    }

    fn complete_grant(&mut self, id: SessionId, ticket: u64, actors: &mut ActorRegistry) {
        self.open_grants.remove(&ticket);
        if let Some(session) = actors.get_mut(id) {
            session.open_grants -= 1;
        }
        if let GrantScheduler::Credits { .. } = self.scheduler {
            actors.release_slot(id);
        }
    }

    fn enqueue(&mut self, ticket: u64, unrolls: Unrolls) {
        for share in self.queue.push(ticket, unrolls) {
            self.send_batch(Batch::Unrolls(share));
        }
    }

    fn send_batch(&self, batch: Batch) {
        // Sending fails only if the rank has stopped, in which case the learner is about to exit.
        self.to_rank.send(RankMessage::Batch { generation: self.weights.generation, batch }).ok();
    }
}
