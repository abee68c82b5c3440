//! One group of environments, filling orders one at a time.

use std::{ops::Range, sync::Arc};

use flume::WeakSender;
use rljob_core::{
    actions::ActionLayout,
    env::{Env, EnvError, Transitions},
    recorder::forget_ended,
    seed::Key,
    turns::Move,
};
use rljob_proto::{
    packing::{pack, unpack},
    stacking::FrameEncoder,
    v1::{Moves, Step, from_actor::Message},
};

use crate::{
    ActorError,
    local::SharedModel,
    news::Newsroom,
    orders::{Inbox, Order},
    timesheet::{Stage, Stopwatch},
};

/// Why an order was not filled.
pub enum Unfilled {
    /// The learner gives the credit to someone else, and the environments carry on from where they are.
    SessionLost,
    /// An environment was restarted, so the unrolls under way are void and must be begun again.
    Restarted,
    Failed(ActorError),
}

/// Repeats `unroll` until no restart cuts it short. The environments limit how often that can be.
pub fn until_whole<T>(mut unroll: impl FnMut() -> Result<T, Unfilled>) -> Result<T, Unfilled> {
    loop {
        match unroll() {
            Err(Unfilled::Restarted) => {}
            result => return result,
        }
    }
}

pub struct Group {
    env: Box<dyn Env>,
    news: Arc<Newsroom>,
    watch: Stopwatch,
    /// With the session that it last served.
    trimmer: Option<(FrameEncoder, Option<WeakSender<Vec<Message>>>)>,
    pub layout: ActionLayout,
    pub unroll_length: usize,
    key: Key,
    /// For each environment, how many unrolls it has begun.
    unrolls: Vec<u64>,
    /// Recurrent state between unrolls. Empty until a model has given some.
    state: Vec<f32>,
    /// Where the next order starts, so that orders smaller than the group go round it.
    cursor: usize,
    /// Each member's latest, in a turn-based game.
    moves: Vec<Move>,
}

/// The start of one unroll of some of a group's environments.
pub struct Start {
    pub members: Range<usize>,
    pub keys: Vec<Key>,
    pub observations: Vec<u8>,
    pub state: Vec<f32>,
    /// In a turn-based game, the moves whose results are still to come.
    pub pending: Option<Vec<Move>>,
}

impl Group {
    pub fn new(
        index: u32,
        mut env: Box<dyn Env>,
        key: Key,
        unroll_length: usize,
        news: Arc<Newsroom>,
        watch: Stopwatch,
    ) -> Self {
        let (layout, unrolls) = (ActionLayout::new(&env.spaces().action), vec![0; env.count()]);
        let trimmer = FrameEncoder::new(&env.spaces().observation, index).map(|trimmer| (trimmer, None));
        let moves = vec![Move::default(); if env.takes_turns() { env.count() } else { 0 }];
        news.warn(env.take_warnings());
        Self { env, news, watch, trimmer, layout, unroll_length, key, unrolls, state: Vec::new(), cursor: 0, moves }
    }

    pub fn serve(&mut self, inbox: Inbox, model: Option<&SharedModel>) -> Result<(), ActorError> {
        for order in inbox.filter(|order| !order.actions.is_disconnected()) {
            self.watch.enter(if model.is_some() { Stage::Inference } else { Stage::Transport });
            self.env.set_progress(order.grant.env_steps);
            let filled = match model {
                Some(model) => model.fill(&order, self),
                None => until_whole(|| self.stream(&order)),
            };
            self.watch.enter(Stage::Idle);
            self.news.info(self.env.take_metrics());
            self.news.warn(self.env.take_warnings());
            if let Err(Unfilled::Failed(error)) = filled {
                return Err(error);
            }
        }
        Ok(())
    }

    /// Steps with actions from the learner.
    fn stream(&mut self, order: &Order) -> Result<(), Unfilled> {
        let ticket = order.grant.ticket;
        if let Some((trimmer, session)) = &mut self.trimmer {
            let last = session.replace(order.outbox.downgrade()).and_then(|last| last.upgrade());
            if !last.is_some_and(|last| last.same_channel(&order.outbox)) {
                trimmer.forget();
            }
        }
        let Start { members, keys, observations, state, pending } = self.start(order.grant.unrolls as usize);
        let keys = pack(&keys.iter().map(|key| key.0).collect::<Vec<_>>());
        let (observations, pending) = (observations.into(), pending.as_deref().map(Moves::from));
        self.send(order, Step { ticket, observations, keys, state: pack(&state), pending, ..Step::default() })?;
        for _ in 0..self.unroll_length {
            let reply = order.actions.recv().map_err(|_| Unfilled::SessionLost)?;
            let unfit = |error| Unfilled::Failed(ActorError::Model(Box::new(error)));
            let (actions, mut state) = (unpack(&reply.actions).map_err(unfit)?, unpack(&reply.state).map_err(unfit)?);
            let moves = reply.moves.unwrap_or_default().unpack().map_err(unfit)?;
            let (observations, transitions) = self.step(members.clone(), actions, &moves)?;
            forget_ended(&mut state, &transitions.endings);
            self.remember(members.clone(), &state);
            let (observations, transitions) = (observations.into(), Some(transitions.into()));
            self.send(order, Step { ticket, observations, transitions, ..Step::default() })?;
        }
        Ok(())
    }

    fn send(&mut self, order: &Order, mut step: Step) -> Result<(), Unfilled> {
        self.trimmer.iter_mut().for_each(|(trimmer, _)| trimmer.trim(&mut step));
        order.outbox.send(vec![Message::Step(step)]).map_err(|_| Unfilled::SessionLost)
    }

    /// Begins an unroll of `wanted` members and the rest of their environments, or of all if there are fewer.
    pub fn start(&mut self, wanted: usize) -> Start {
        let (size, count) = (self.env.count(), wanted.max(1).next_multiple_of(self.env.agents()).min(self.env.count()));
        let first = self.cursor.min(size - count);
        let members = first..first + count;
        self.cursor = members.end % size;

        let keys = members.clone().map(|member| self.key.child(member as u64).child(self.unrolls[member])).collect();
        self.unrolls[members.clone()].iter_mut().for_each(|begun| *begun += 1);
        // The state leaves with the unroll. If that is abandoned, zeros are a better guess than a stale state.
        let width = self.state.len() / size;
        let state = self.state[first * width..][..count * width].iter_mut().map(std::mem::take).collect();
        let pending = members.clone().filter(|&member| self.env.is_pending(member));
        let pending = pending.map(|member| Move { row: member - first, ..self.moves[member].clone() });
        let pending = self.env.takes_turns().then(|| pending.collect());
        Start { keys, observations: self.observe(members.clone()), state, pending, members }
    }

    /// Keeps the members' recurrent state for their next unroll.
    pub fn remember(&mut self, members: Range<usize>, state: &[f32]) {
        if !state.is_empty() {
            let width = state.len() / members.len();
            self.state.resize(width * self.env.count(), 0.);
            self.state[members.start * width..][..state.len()].copy_from_slice(state);
        }
    }

    /// `moves` is empty unless the game is turn-based.
    pub fn step(
        &mut self,
        members: Range<usize>,
        mut actions: Vec<f32>,
        moves: &[Move],
    ) -> Result<(Vec<u8>, Transitions), Unfilled> {
        if self.news.stopping.initialized() {
            return Err(Unfilled::SessionLost);
        }
        self.moves.iter_mut().skip(members.start).zip(moves).for_each(|(kept, latest)| kept.clone_from(latest));
        self.layout.fit(&mut actions);
        let mut transitions = Transitions::default();
        let before = self.watch.enter(Stage::Environment);
        self.watch.count(members.len());
        let stepped = self.env.step(members.clone(), &actions, &mut transitions).map(|()| self.observe(members));
        self.watch.enter(before);
        match stepped {
            Ok(observations) => Ok((observations, transitions)),
            Err(EnvError::Restarted(cause)) => {
                self.news.restart(cause);
                self.state.fill(0.);
                Err(Unfilled::Restarted)
            }
            Err(error) => Err(Unfilled::Failed(error.into())),
        }
    }

    fn observe(&self, members: Range<usize>) -> Vec<u8> {
        let mut observations = Vec::new();
        self.env.observe(members, &mut observations);
        observations
    }
}
