//! Inference on the learner: one batch across all actors whose groups are waiting.

use std::{collections::HashMap, time::Instant};

use rljob_core::{
    Fault,
    policy::{Batching, Policy, Weights},
    recorder::{Inference, Recorder},
    seed::Key,
    unrolls::{Shape, Unrolls, WrongSize},
};
use rljob_proto::{
    Malformed,
    packing::{pack, unpack},
    v1::{Actions, Step},
};

pub struct Batcher {
    policy: Box<dyn Policy>,
    shape: Shape,
    agents: usize,
    batching: Batching,
    /// The version in the policy.
    loaded: Option<u64>,
    inference: Inference,
    /// Groups whose actions are out, by ticket.
    stepping: HashMap<u64, Recorder>,
    /// Groups that wait for actions, and since when the first has.
    waiting: Vec<(u64, Recorder)>,
    opened: Instant,
}

impl Batcher {
    /// With `fixed_shapes` no two groups share a batch, since rounding can depend on a batch's size.
    pub fn new(policy: Box<dyn Policy>, shape: Shape, agents: usize, fixed_shapes: bool) -> Self {
        let batching = if fixed_shapes { Batching { rows: 1, ..policy.batching() } } else { policy.batching() };
        let (inference, stepping, waiting) = Default::default();
        Self { policy, shape, agents, batching, loaded: None, inference, stepping, waiting, opened: Instant::now() }
    }

    /// Takes a step of a grant of `count` unrolls. Returns the unrolls if it was their last.
    pub fn step(&mut self, step: Step, count: usize) -> Result<Option<Unrolls>, Malformed> {
        let recorder = match (self.stepping.remove(&step.ticket), step.transitions) {
            (Some(mut recorder), Some(transitions)) => {
                recorder.observe(&step.observations, &transitions.try_into()?)?;
                recorder
            }
            // A first step, perhaps in place of unrolls that a failed environment has made void.
            (_, None) if self.waiting.iter().all(|(ticket, _)| *ticket != step.ticket) => {
                let keys: Vec<_> = unpack(&step.keys)?.into_iter().map(Key).collect();
                WrongSize::check("keys", keys.len(), count.next_multiple_of(self.agents))?;
                Recorder::new(self.shape, keys, &step.observations, &unpack(&step.state)?)?
            }
            _ => return Err(Malformed::new("a step came out of turn")),
        };
        if recorder.remaining() == 0 {
            return Ok(Some(recorder.finish().trimmed(count, Key(step.ticket))));
        }
        if self.waiting.is_empty() {
            self.opened = Instant::now();
        }
        self.waiting.push((step.ticket, recorder));
        Ok(None)
    }

    pub fn abandon(&mut self, ticket: u64) {
        self.stepping.remove(&ticket);
        self.waiting.retain(|(other, _)| *other != ticket);
    }

    pub fn is_full(&self) -> bool {
        self.waiting.iter().map(|(_, recorder)| recorder.count()).sum::<usize>() >= self.batching.rows
    }

    /// When the open batch closes, if there is one.
    pub fn deadline(&self) -> Option<Instant> {
        // With half of the groups here, waiting for more would leave none to step during inference.
        let patient = self.waiting.len() < self.stepping.len();
        (!self.waiting.is_empty()).then(|| if patient { self.opened + self.batching.wait } else { self.opened })
    }

    /// Runs the open batch.
    pub fn infer(&mut self, weights: &Weights) -> Result<Vec<Actions>, Fault> {
        if self.loaded != Some(weights.version) {
            self.policy.load(&weights.values)?;
            self.loaded = Some(weights.version);
        }
        let mut groups: Vec<_> = self.waiting.iter_mut().map(|(_, recorder)| recorder).collect();
        self.inference.decide(self.policy.as_mut(), weights.version, &mut groups)?;
        let reply = |(ticket, recorder): (u64, Recorder)| {
            let state = if recorder.remaining() == 1 { recorder.state() } else { &[] };
            let actions = Actions { ticket, actions: pack(recorder.actions()), state: pack(state) };
            self.stepping.insert(ticket, recorder);
            actions
        };
        Ok(self.waiting.drain(..).map(reply).collect())
    }
}
