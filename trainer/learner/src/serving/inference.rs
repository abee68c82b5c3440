//! Inference on the learner: one batch across all actors whose groups are waiting.

use std::{
    collections::{HashMap, HashSet},
    time::Instant,
};

use rljob_core::{
    BoxError,
    recorder::Recorder,
    seed::Key,
    turns::Move,
    unrolls::{Shape, Unrolls, WrongSize},
};
use rljob_proto::{
    ProtocolError,
    packing::{pack, unpack},
    v1::{Actions, Step},
};

use super::stations::{Groups, Stations};
use crate::board::Published;

pub struct Batcher {
    stations: Stations,
    shape: Shape,
    agents: usize,
    /// Groups whose actions are out, by ticket.
    stepping: HashMap<u64, Recorder>,
    /// Groups that wait for actions, and since when the first has.
    waiting: Groups,
    opened: Instant,
    /// The tickets of the groups that are at a station.
    away: HashSet<u64>,
    /// Whether a batch has come back since [`keeps_up`](Self::keeps_up) was last asked.
    answered: bool,
}

impl Batcher {
    /// With `fixed_shapes` no two groups share a batch, since rounding can depend on a batch's size.
    pub fn new(mut stations: Stations, shape: Shape, agents: usize, fixed_shapes: bool) -> Self {
        if fixed_shapes {
            stations.batching.rows = 1;
        }
        let (stepping, waiting, away) = Default::default();
        Self { stations, shape, agents, stepping, waiting, opened: Instant::now(), away, answered: false }
    }

    /// Takes a step of a grant of `count` unrolls. Returns the unrolls if it was their last.
    pub fn step(
        &mut self,
        step: Step,
        pending: Option<Vec<Move>>,
        count: usize,
    ) -> Result<Option<Unrolls>, ProtocolError> {
        let recorder = match (self.stepping.remove(&step.ticket), step.transitions) {
            (Some(mut recorder), Some(transitions)) => {
                recorder.observe(&step.observations, &transitions.try_into()?)?;
                recorder
            }
            // A first step, perhaps in place of unrolls that a failed environment has made void.
            (_, None)
                if !self.away.contains(&step.ticket)
                    && self.waiting.iter().all(|(ticket, _)| *ticket != step.ticket) =>
            {
                let keys: Vec<_> = unpack(&step.keys)?.into_iter().map(Key).collect();
                WrongSize::check("keys", keys.len(), count.next_multiple_of(self.agents))?;
                let recorder = Recorder::new(self.shape, keys, &step.observations, &unpack(&step.state)?)?;
                match pending {
                    Some(pending) => recorder.taking_turns(pending)?,
                    None => recorder,
                }
            }
            _ => return Err(ProtocolError::new("a step came out of turn")),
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
        self.away.remove(&ticket);
        self.waiting.retain(|(other, _)| *other != ticket);
    }

    pub fn keeps_up(&mut self) -> bool {
        std::mem::take(&mut self.answered) || self.away.is_empty()
    }

    pub fn is_full(&self) -> bool {
        let rows: usize = self.waiting.iter().map(|(_, recorder)| recorder.count()).sum();
        self.stations.has_room() && rows >= self.stations.batching.rows
    }

    /// When the open batch closes, if there is one and a station is free for it.
    pub fn deadline(&self) -> Option<Instant> {
        // With its station's share of the groups here, waiting for more would leave none to step during inference.
        let patient = self.waiting.len() * self.stations.count < self.stepping.len();
        let wait = if patient { self.stations.batching.wait } else { Default::default() };
        (self.stations.has_room() && !self.waiting.is_empty()).then(|| self.opened + wait)
    }

    /// Sends the open batch to a free station, leaving what is too much for one batch. A group is never split.
    pub fn close(&mut self, weights: &Published) -> Option<Result<Groups, BoxError>> {
        let totals = self.waiting.iter().scan(0, |rows, (_, group)| {
            *rows += group.count();
            Some(*rows)
        });
        let count = totals.take_while(|&rows| rows <= self.stations.batching.rows).count().max(1);
        let groups: Groups = self.waiting.drain(..count).collect();
        self.away.extend(groups.iter().map(|(ticket, _)| ticket));
        self.stations.engage(weights, groups)
    }

    /// Takes a batch back from its station.
    pub fn answer(&mut self, groups: Groups) -> Vec<Actions> {
        self.stations.release();
        self.answered = true;
        let reply = |(ticket, recorder): (u64, Recorder)| {
            let state = if recorder.remaining() == 1 { recorder.state() } else { &[] };
            let moves = Some(recorder.moves()).filter(|moves| !moves.is_empty()).map(Into::into);
            let actions = Actions { ticket, actions: pack(recorder.actions()), state: pack(state), moves };
            self.stepping.insert(ticket, recorder);
            actions
        };
        groups.into_iter().filter(|(ticket, _)| self.away.remove(ticket)).map(reply).collect()
    }
}
