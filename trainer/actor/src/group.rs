//! A group of environments that step together, and what the group keeps from one unroll to the next.
//!
//! A member is one agent of one environment. Each member has one row in a step, and produces its own unrolls.

use std::{
    hash::{BuildHasher, RandomState},
    mem,
    ops::Range,
    sync::Arc,
};

use rljob_core::{
    BoxError,
    actions::{ActionLayout, ActionUnits},
    context::StepContext,
    env::{Env, EnvError, Transitions},
    recorder::UnrollStart,
    seed::Key,
    turns::Move,
};

use crate::{
    error::ActorError,
    stage_timer::{GroupTimer, Stage},
    state::ActorState,
};

/// Why a grant was not filled.
pub enum FillError {
    /// The session closed, or the actor is stopping. The learner passes the grant's credit to another actor, and the
    /// environments keep their state.
    SessionLost,
    /// An environment was restarted, so the unrolls in progress are invalid and must be started again.
    EnvRestarted,
    /// The actor must exit.
    Fatal(ActorError),
}

impl FillError {
    pub fn model(error: impl Into<BoxError>) -> Self {
        Self::Fatal(ActorError::Model(error.into()))
    }
}

/// Repeats `unroll` until no restart of an environment interrupts it. The environments limit the number of restarts.
pub fn retry_on_restart<T>(mut unroll: impl FnMut() -> Result<T, FillError>) -> Result<T, FillError> {
    loop {
        match unroll() {
            Err(FillError::EnvRestarted) => {}
            result => return result,
        }
    }
}

pub struct Group {
    env: Box<dyn Env>,
    actor: Arc<ActorState>,
    timer: GroupTimer,
    action_layout: ActionLayout,
    pub unroll_length: usize,
    sampling_key: Key,
    /// The number of unrolls that each member has started.
    unrolls_started: Vec<u64>,
    /// Each member's recurrent state between unrolls. Empty until a model has returned a state.
    recurrent_state: Vec<f32>,
    /// The context of each member's next step.
    context: StepContext,
    /// The member at which the next unroll starts, so that grants smaller than the group cycle through its members.
    next_member: usize,
    /// Each member's latest move in a turn-based game. Empty in other environments.
    latest_moves: Vec<Move>,
}

impl Group {
    /// The members get consecutive ids, starting with `first_env_id`.
    pub fn new(
        mut env: Box<dyn Env>,
        first_env_id: u64,
        sampling_key: Key,
        unroll_length: usize,
        action_units: ActionUnits,
        actor: Arc<ActorState>,
        timer: GroupTimer,
    ) -> Self {
        actor.reporter.record_warnings(env.take_warnings());
        let action_layout = ActionLayout::new(&env.spaces().action).in_units(action_units);
        let mut context = StepContext::after_reset((first_env_id..).take(env.count()), action_layout.width());
        // The ids do not follow the seed, since they must differ from those of every earlier start of this actor.
        context.unroll_ids.fill_with(|| RandomState::new().hash_one(()));
        Self {
            actor,
            timer,
            context,
            action_layout,
            unroll_length,
            sampling_key,
            unrolls_started: vec![0; env.count()],
            recurrent_state: Vec::new(),
            next_member: 0,
            latest_moves: vec![Move::default(); if env.takes_turns() { env.count() } else { 0 }],
            env,
        }
    }

    /// Passes the job's step count to the environments. Until [`Self::end_grant`], time outside them counts as `stage`.
    pub fn begin_grant(&mut self, env_steps: u64, stage: Stage) {
        self.timer.enter(stage);
        self.env.set_progress(env_steps);
    }

    /// Marks the group as idle, and reports the environments' `info` statistics and warnings.
    pub fn end_grant(&mut self) {
        self.timer.enter(Stage::Idle);
        self.actor.reporter.record_info(self.env.take_metrics());
        self.actor.reporter.record_warnings(self.env.take_warnings());
    }

    /// Starts an unroll for `wanted` members, rounded up to whole environments and limited to the size of the group.
    /// Returns those members and their state.
    pub fn start_unroll(&mut self, wanted: usize) -> (Range<usize>, UnrollStart) {
        let group_size = self.env.count();
        let count = wanted.max(1).next_multiple_of(self.env.agents()).min(group_size);
        let first = self.next_member.min(group_size - count);
        let members = first..first + count;
        self.next_member = members.end % group_size;

        let mut keys = Vec::with_capacity(count);
        for member in members.clone() {
            keys.push(self.sampling_key.child(member as u64).child(self.unrolls_started[member]));
            self.unrolls_started[member] += 1;
            self.context.unroll_ids[member] = self.context.unroll_ids[member].wrapping_add(1);
        }
        // The state is moved out, leaving zeros. If the unroll is abandoned, zeros are a better guess than a stale
        // state.
        let state_size = self.recurrent_state.len() / group_size;
        let state =
            self.recurrent_state[first * state_size..][..count * state_size].iter_mut().map(mem::take).collect();
        let pending = self.env.takes_turns().then(|| {
            let pending = members.clone().filter(|&member| self.env.is_pending(member));
            pending.map(|member| Move { row: member - first, ..self.latest_moves[member].clone() }).collect()
        });
        let observations = self.observe(members.clone());
        let context = self.context.slice(members.clone());
        (members, UnrollStart { keys, observations, context, state, pending })
    }

    /// Stores the members' recurrent state for their next unroll.
    pub fn store_state(&mut self, members: Range<usize>, state: &[f32]) {
        if !state.is_empty() {
            let state_size = state.len() / members.len();
            self.recurrent_state.resize(state_size * self.env.count(), 0.);
            self.recurrent_state[members.start * state_size..][..state.len()].copy_from_slice(state);
        }
    }

    /// Steps `members`, and returns their next observations and the transitions. `moves` is empty unless the game is
    /// turn-based.
    pub fn step(
        &mut self,
        members: Range<usize>,
        actions: &[f32],
        moves: &[Move],
    ) -> Result<(Vec<u8>, Transitions), FillError> {
        if self.actor.is_stopping() {
            return Err(FillError::SessionLost);
        }
        for (stored, latest) in self.latest_moves.iter_mut().skip(members.start).zip(moves) {
            stored.clone_from(latest);
        }
        let mut scaled = actions.to_vec();
        self.action_layout.scale_to_bounds(&mut scaled);
        let mut transitions = Transitions::default();
        let previous_stage = self.timer.enter(Stage::Environment);
        self.timer.add_steps(members.len());
        let result = self.env.step(members.clone(), &scaled, &mut transitions).map(|()| self.observe(members.clone()));
        self.timer.enter(previous_stage);
        match result {
            Ok(observations) => {
                self.context.advance(members.start, actions, &transitions);
                Ok((observations, transitions))
            }
            Err(EnvError::Restarted(cause)) => {
                self.actor.reporter.record_restart(cause);
                self.recurrent_state.fill(0.);
                self.context.reset();
                Err(FillError::EnvRestarted)
            }
            Err(error) => Err(FillError::Fatal(error.into())),
        }
    }

    fn observe(&self, members: Range<usize>) -> Vec<u8> {
        let mut observations = Vec::new();
        self.env.observe(members, &mut observations);
        observations
    }
}
