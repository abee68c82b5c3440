//! Dynamic batching for inference on the learner, across the waiting groups of all actors.
//!
//! Until its unrolls are complete, a group cycles through three states: it waits for a batch, it is in flight at an
//! inference worker, and it is stepping on its actor. A [`Recorder`] collects its steps on the way.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use rljob_core::{
    BoxError,
    context::StepContext,
    error::WrongSize,
    frames::FrameStack,
    recorder::{Recorder, UnrollStart},
    seed::Key,
    turns::Move,
    unrolls::{Schema, Unrolls},
};
use rljob_proto::{
    ProtocolError,
    packing::{pack, unpack},
    v1::{Actions, Step},
};

use super::{event::InferenceBatch, inference_workers::InferenceWorkers};
use crate::weights::PublishedWeights;

pub struct Batcher {
    workers: InferenceWorkers,
    schema: Schema,
    /// The number of agents in each environment.
    agents: usize,
    /// The groups that are waiting for an inference batch.
    waiting: InferenceBatch,
    /// When `waiting` last got a group while it was empty.
    waiting_since: Instant,
    /// The tickets of the groups that an inference worker is processing.
    in_flight: HashSet<u64>,
    /// The groups whose actors have been sent actions and are stepping their environments, by ticket.
    stepping: HashMap<u64, Recorder>,
    /// Whether a batch has completed since the last call of [`check_responsive`](Self::check_responsive).
    has_completed_batch: bool,
}

impl Batcher {
    /// With `deterministic`, no two groups share a batch, because rounding can depend on a batch's size.
    pub fn new(mut workers: InferenceWorkers, schema: Schema, agents: usize, deterministic: bool) -> Self {
        if deterministic {
            workers.limits.max_rows = 1;
        }
        Self {
            workers,
            schema,
            agents,
            waiting: Vec::new(),
            waiting_since: Instant::now(),
            in_flight: HashSet::new(),
            stepping: HashMap::new(),
            has_completed_batch: false,
        }
    }

    /// Records a step of a grant for `count` unrolls. Returns the unrolls if the step completes them, and otherwise
    /// queues the group for inference. Only a grant's first step has a `context` and `pending_moves`.
    pub fn add_step(
        &mut self,
        step: Step,
        stacks: Option<Vec<FrameStack>>,
        context: Option<StepContext>,
        pending_moves: Option<Vec<Move>>,
        count: usize,
    ) -> Result<Option<Unrolls>, ProtocolError> {
        let recorder = match (self.stepping.remove(&step.ticket), step.transitions) {
            (Some(mut recorder), Some(transitions)) => {
                let transitions = transitions.try_into()?;
                match stacks {
                    Some(stacks) => recorder.observe_stacks(stacks, &transitions)?,
                    None => recorder.observe(&step.observations, &transitions)?,
                }
                recorder
            }
            // A step without transitions is a first step. After an environment has failed, it replaces the grant's
            // partial unrolls.
            (_, None) if !self.is_awaiting_actions(step.ticket) => {
                let keys: Vec<_> = unpack(&step.keys)?.into_iter().map(Key).collect();
                WrongSize::check("keys", keys.len(), count.next_multiple_of(self.agents))?;
                let start = UnrollStart {
                    keys,
                    observations: step.observations.into(),
                    context: context.unwrap_or_default(),
                    state: unpack(&step.state)?,
                    pending: pending_moves,
                };
                match stacks {
                    Some(stacks) => Recorder::with_stacks(&self.schema, start, stacks)?,
                    None => Recorder::new(&self.schema, start)?,
                }
            }
            _ => return Err(ProtocolError::new("a step came out of turn")),
        };
        if recorder.remaining() == 0 {
            return Ok(Some(recorder.finish().trimmed(count, Key(step.ticket))));
        }
        if self.waiting.is_empty() {
            self.waiting_since = Instant::now();
        }
        self.waiting.push((step.ticket, recorder));
        Ok(None)
    }

    fn is_awaiting_actions(&self, ticket: u64) -> bool {
        self.in_flight.contains(&ticket) || self.waiting.iter().any(|(other, _)| *other == ticket)
    }

    /// Drops the partial unrolls of a grant.
    pub fn cancel(&mut self, ticket: u64) {
        self.stepping.remove(&ticket);
        self.in_flight.remove(&ticket);
        self.waiting.retain(|(other, _)| *other != ticket);
    }

    /// Returns true if a batch has completed since the last call, or if none is in flight.
    pub fn check_responsive(&mut self) -> bool {
        std::mem::take(&mut self.has_completed_batch) || self.in_flight.is_empty()
    }

    /// Returns true if the waiting groups fill a batch and a worker is idle.
    pub fn is_full(&self) -> bool {
        let rows: usize = self.waiting.iter().map(|(_, recorder)| recorder.count()).sum();
        self.workers.has_idle_worker() && rows >= self.workers.limits.max_rows
    }

    /// Returns when to submit the waiting groups, or `None` if there are none or no worker is idle.
    pub fn deadline(&self) -> Option<Instant> {
        // Once one worker's share of the groups is waiting, submit at once. Waiting for more would leave no groups to
        // step during inference.
        let should_wait = self.waiting.len() * self.workers.count < self.stepping.len();
        let wait = if should_wait { self.workers.limits.max_wait } else { Duration::ZERO };
        (self.workers.has_idle_worker() && !self.waiting.is_empty()).then(|| self.waiting_since + wait)
    }

    /// Submits as many waiting groups as fit in one batch, and at least one, to an idle worker. A group is never split.
    /// Returns the same as [`InferenceWorkers::submit`].
    pub fn submit(&mut self, weights: &PublishedWeights) -> Option<Result<InferenceBatch, BoxError>> {
        let (mut groups, mut rows) = (0, 0);
        for (_, recorder) in &self.waiting {
            rows += recorder.count();
            if rows > self.workers.limits.max_rows {
                break;
            }
            groups += 1;
        }
        let batch: InferenceBatch = self.waiting.drain(..groups.max(1)).collect();
        self.in_flight.extend(batch.iter().map(|(ticket, _)| ticket));
        self.workers.submit(weights, batch)
    }

    /// Takes a finished batch back from its worker, and returns the actions for each grant that is still open.
    pub fn complete(&mut self, batch: InferenceBatch) -> Vec<Actions> {
        self.workers.release();
        self.has_completed_batch = true;
        let mut replies = Vec::with_capacity(batch.len());
        for (ticket, recorder) in batch {
            if !self.in_flight.remove(&ticket) {
                continue;
            }
            // The last actions of an unroll come with the recurrent state, which the actor keeps for its next grant.
            let state = if recorder.remaining() == 1 { recorder.state() } else { &[] };
            let moves = Some(recorder.moves()).filter(|moves| !moves.is_empty()).map(Into::into);
            replies.push(Actions { ticket, actions: pack(recorder.actions()), state: pack(state), moves });
            self.stepping.insert(ticket, recorder);
        }
        replies
    }
}
