//! Tracks each grant from when it is sent until its unrolls are in a batch.
//!
//! 1. [`Pipeline::send_grants`] asks actors for as many unrolls as the [`GrantScheduler`] allows.
//! 2. If the learner runs inference, the actor sends each step to [`Pipeline::handle_step`], and the [`Batcher`]
//!    returns actions and records the unrolls. Otherwise the actor sends finished unrolls, or a gradient, to
//!    [`Pipeline::handle_delivery`].
//! 3. The [`Queue`] gathers the unrolls into this learner's share of each batch, which goes to the first rank.
//! 4. Once the ranks have consumed a batch, [`Pipeline::publish`] receives the new weights, which allows new grants.

use std::{collections::HashMap, mem, time::Instant};

use flume::Sender;
use rljob_core::{
    BoxError, actions::ActionLayout, counters::Counters, error::WrongSize, frames::FrameStack, policy::Gradient,
    space::Spaces, unrolls::Unrolls,
};
use rljob_proto::{
    ProtocolError,
    columns::decode_context,
    packing::{unpack, unpack_episodes},
    v1::{self, Chunk, Delivery, Grant, Step, delivery::Content, from_learner::Message},
};

use super::{
    actor_registry::{ActorRegistry, SessionId},
    batcher::Batcher,
    event::{InferenceBatch, ModelSizes},
    grant_scheduler::{GrantScheduler, ScheduledGrant, learner_share},
    inference_workers::InferenceWorkers,
    queue::Queue,
    reorder_buffer::ReorderBuffer,
};
use crate::{
    batch::{Batch, BatchData, Collected, RankMessage},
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
    sizes: ModelSizes,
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
    counters: Counters,
    /// The encoded form of `weights`, which is computed when the first actor needs it.
    weight_chunks: Option<Vec<Chunk>>,
    /// This is `None` if actors run inference themselves.
    batcher: Option<Batcher>,
    /// Only deterministic mode has one.
    reorder_buffer: Option<ReorderBuffer<Unrolls>>,
    queue: Queue,
    /// How often this generation has published weights: once at its start, and once for each batch that it has consumed.
    publications: u64,
    to_rank: Sender<RankMessage>,
}

impl Pipeline {
    /// Creates the pipeline for the generation of `weights`. Call [`publish`](Self::publish) next.
    pub fn new(
        learner: &LearnerConfig,
        sizes: ModelSizes,
        spaces: &Spaces,
        agents: usize,
        workers: Option<InferenceWorkers>,
        weights: &PublishedWeights,
        to_rank: Sender<RankMessage>,
    ) -> Self {
        let lockstep = learner.settings.training.lockstep_actors.is_some();
        Self {
            action_layout: ActionLayout::new(&spaces.action),
            share: learner_share(learner),
            agents,
            scheduler: GrantScheduler::new(learner, agents, weights.generation),
            open_grants: HashMap::new(),
            next_ticket: 0,
            weights: weights.clone(),
            counters: Counters::default(),
            weight_chunks: None,
            batcher: workers.map(|workers| Batcher::new(workers, sizes.schema.clone(), agents, lockstep)),
            reorder_buffer: lockstep.then(|| ReorderBuffer::new(0)),
            queue: Queue::new(&sizes.schema, learner_share(learner)),
            publications: 0,
            sizes,
            to_rank,
        }
    }

    /// Drops all open grants and queued unrolls, and sends no grant until the new `generation` has published weights.
    /// Returns the sessions that had open grants, which the caller must close.
    pub fn reset(&mut self, learner: &LearnerConfig, generation: u64) -> Vec<SessionId> {
        self.scheduler = GrantScheduler::new(learner, self.agents, generation);
        self.share = learner_share(learner);
        self.queue = Queue::new(&self.sizes.schema, self.share);
        self.publications = 0;
        if let Some(buffer) = &mut self.reorder_buffer {
            *buffer = ReorderBuffer::new(self.next_ticket);
        }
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

    /// Switches to new weights, and allows the grants for a further batch.
    pub fn publish(&mut self, weights: PublishedWeights, counters: Counters) {
        self.scheduler.set_consumed_batches(self.publications);
        self.publications += 1;
        self.queue.begin_batch();
        self.weights = weights;
        self.counters = counters;
        self.weight_chunks = None;
        self.send_full_shares();
    }

    /// Sends every grant that is possible now. An actor that runs inference itself first gets the newest weights.
    pub fn send_grants(&mut self, actors: &mut ActorRegistry) -> Result<(), LearnerError> {
        while self.publications > 0
            && let Some(scheduled) = self.scheduler.next_grant(actors, self.share, self.agents)
        {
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
            let Counters { env_steps, step_limit, .. } = self.counters;
            let grant = Grant { ticket: self.next_ticket, unrolls: unrolls as u32, turn, env_steps, step_limit };
            session.outbox.send([Message::Grant(grant)]);
            self.open_grants.insert(self.next_ticket, OpenGrant { session: id, unrolls });
            self.next_ticket += 1;
        }
        Ok(())
    }

    /// Handles one step of a group, in a job where the learner runs inference.
    pub fn handle_step(
        &mut self,
        id: SessionId,
        mut step: Step,
        stacks: Option<Vec<FrameStack>>,
        actors: &mut ActorRegistry,
    ) -> Result<(), ProtocolError> {
        let ticket = step.ticket;
        let count = self.granted_unrolls(id, ticket)?;
        let pending_moves = step.pending.as_ref().map(v1::Moves::unpack).transpose()?;
        pending_moves.iter().flatten().try_for_each(|pending| self.check_actions(&pending.action))?;
        let context = step.transitions.is_none().then(|| decode_context(mem::take(&mut step.context))).transpose()?;
        context.iter().try_for_each(|context| self.check_actions(&context.previous_actions))?;
        let batcher =
            self.batcher.as_mut().ok_or_else(|| ProtocolError::new("in this job, actors do their own inference"))?;
        if let Some(unrolls) = batcher.add_step(step, stacks, context, pending_moves, count)? {
            self.insert(ticket, unrolls);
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
        match (delivery.content, self.sizes.gradient) {
            (Some(Content::Unrolls(unrolls)), None) if self.batcher.is_none() => {
                WrongSize::check("unrolls", unrolls.count as usize, count)?;
                let unrolls = unrolls.unpack(&self.sizes.schema)?;
                self.check_actions(&unrolls.actions)?;
                self.check_actions(&unrolls.context.previous_actions)?;
                self.insert(delivery.ticket, unrolls);
            }
            (Some(Content::Gradient(v1::Gradient { version, values, statistics, episodes, steps })), Some(size)) => {
                let gradient = Gradient { values: unpack(&values)?, statistics: unpack(&statistics)? };
                WrongSize::check("the gradient", gradient.values.len(), size.values)?;
                WrongSize::check("the gradient's statistics", gradient.statistics.len(), size.statistics)?;
                let steps = steps.min((count * self.sizes.schema.length) as u64);
                let collected = Collected { steps, episodes: unpack_episodes(episodes)? };
                self.send_batch(Batch { data: BatchData::Gradient { gradient, version }, collected });
            }
            _ => return Err(ProtocolError::new("this job does not take that kind of delivery")),
        }
        self.complete_grant(id, delivery.ticket, actors);
        Ok(())
    }

    fn check_actions(&self, actions: &[f32]) -> Result<(), ProtocolError> {
        if self.action_layout.allows(actions) {
            Ok(())
        } else {
            Err(ProtocolError::new("an action lies outside the action space"))
        }
    }

    /// Drops the partial unrolls of a session that has ended, and returns their credit. In deterministic mode no other
    /// actor can replace those unrolls, so the rank is told that `actor` was lost.
    pub fn cancel_grants(&mut self, id: SessionId, actor: u32) {
        let GrantScheduler::OnDemand { credits, .. } = &mut self.scheduler else {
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
        if let GrantScheduler::OnDemand { .. } = self.scheduler {
            actors.release_slot(id);
        }
    }

    /// Passes the unrolls of a filled grant to the queue.
    fn insert(&mut self, ticket: u64, unrolls: Unrolls) {
        match &mut self.reorder_buffer {
            Some(buffer) => buffer.push(ticket, unrolls).into_iter().for_each(|unrolls| self.queue.push(unrolls)),
            None => self.queue.push(unrolls),
        }
        self.send_full_shares();
    }

    fn send_full_shares(&mut self) {
        while let Some(unrolls) = self.queue.pop() {
            self.send_batch(Batch::of(unrolls));
        }
    }

    fn send_batch(&self, batch: Batch) {
        // Sending fails only if the rank has stopped, in which case the learner is about to exit.
        self.to_rank.send(RankMessage::Batch { generation: self.weights.generation, batch }).ok();
    }
}
