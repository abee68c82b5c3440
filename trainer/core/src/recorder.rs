//! Builds the unrolls of a group of environments step by step, on the learner or on the actor.

use crate::{
    context::StepContext,
    env::{Ending, Transitions},
    episodes::Episode,
    error::WrongSize,
    frames::FrameStack,
    policy::PolicyOutput,
    seed::Key,
    turns::{Move, Turns},
    unrolls::{Schema, Unrolls, check_stacks},
};

/// Zeroes the recurrent state of each environment whose episode has ended.
pub fn reset_ended_state(state: &mut [f32], endings: &[Ending]) {
    let size = state.len() / endings.len();
    for (row, _) in endings.iter().enumerate().filter(|(_, ending)| ending.ends()) {
        state[row * size..][..size].fill(0.);
    }
}

/// Copies row `i` of `rows` to position `step` of unroll `i`, for each of `count` unrolls.
fn scatter<T: Copy>(unrolls: &mut [T], rows: &[T], count: usize, step: usize) {
    let size = rows.len() / count;
    for (unroll, row) in unrolls.chunks_exact_mut(unrolls.len() / count).zip(rows.chunks_exact(size)) {
        if let [value] = row {
            unroll[step] = *value;
        } else {
            unroll[step * size..][..size].copy_from_slice(row);
        }
    }
}

/// The state of some environments at the start of an unroll, with one row for each.
#[derive(Clone, Debug, Default)]
pub struct UnrollStart {
    /// The key of each unroll's random numbers. There must be at least one.
    pub keys: Vec<Key>,
    pub observations: Vec<u8>,
    pub context: StepContext,
    /// The recurrent state. An empty list stands for zeros.
    pub state: Vec<f32>,
    /// In a [turn-based game](crate::turns), the moves whose results are still to come.
    pub pending: Option<Vec<Move>>,
}

/// Records one unroll for each environment. Alternate [`BatchedInference::act`](crate::inference::BatchedInference::act)
/// and [`observe`](Self::observe) until no step [remains](Self::remaining).
#[derive(Debug)]
pub struct Recorder {
    unrolls: Unrolls,
    /// The number of steps whose results have arrived.
    step: usize,
    keys: Vec<Key>,
    /// The latest observations, unless they are `stacks`.
    observations: Vec<u8>,
    /// The observations of all steps so far, in order of time, if they are held by reference.
    stacks: Vec<FrameStack>,
    pub(crate) context: StepContext,
    state: Vec<f32>,
    actions: Vec<f32>,
    /// Each final observation with the index of its unroll, in order of time.
    final_observations: Vec<(usize, Vec<u8>)>,
    turns: Option<Turns>,
}

impl Recorder {
    pub fn new(schema: &Schema, start: UnrollStart) -> Result<Self, WrongSize> {
        WrongSize::check("observations", start.observations.len(), start.keys.len() * schema.observation_bytes)?;
        let mut unrolls = Unrolls::zeroed(schema, start.keys.len());
        scatter(&mut unrolls.observations, &start.observations, start.keys.len(), 0);
        Self::start(unrolls, start, Vec::new())
    }

    /// Like [`new`](Self::new), with `stacks` in place of the start's observations. It copies no frame, except in a
    /// turn-based game.
    pub fn with_stacks(schema: &Schema, start: UnrollStart, stacks: Vec<FrameStack>) -> Result<Self, WrongSize> {
        check_stacks(&stacks, start.keys.len(), schema.observation_bytes)?;
        if start.pending.is_some() {
            return Self::new(schema, UnrollStart { observations: FrameStack::pack(&stacks), ..start });
        }
        let unrolls = Unrolls::zeroed(&Schema { observation_bytes: 0, ..schema.clone() }, stacks.len());
        Self::start(Unrolls { schema: schema.clone(), ..unrolls }, start, stacks)
    }

    fn start(mut unrolls: Unrolls, start: UnrollStart, stacks: Vec<FrameStack>) -> Result<Self, WrongSize> {
        let UnrollStart { keys, observations, context, state, pending } = start;
        context.check(keys.len(), unrolls.schema.action_width)?;
        unrolls.context = context.clone();
        if !state.is_empty() {
            WrongSize::check("state", state.len(), unrolls.state.len())?;
            unrolls.state = state;
        }
        let state = unrolls.state.clone();
        let turns = pending.map(|pending| Turns::new(&mut unrolls, pending)).transpose()?;
        Ok(Self {
            unrolls,
            step: 0,
            keys,
            observations,
            stacks,
            context,
            state,
            actions: Vec::new(),
            final_observations: Vec::new(),
            turns,
        })
    }

    /// Returns each row's latest move in a turn-based game, and nothing otherwise.
    pub fn moves(&self) -> &[Move] {
        self.turns.as_ref().map_or(&[], |turns| &turns.moves)
    }

    pub fn count(&self) -> usize {
        self.keys.len()
    }

    /// Returns the number of steps whose results are still to come.
    pub fn remaining(&self) -> usize {
        self.unrolls.schema.length - self.step
    }

    /// Returns the latest actions. A row whose move is pending repeats that move.
    pub fn actions(&self) -> &[f32] {
        &self.actions
    }

    /// Returns the recurrent state for the next step.
    pub fn state(&self) -> &[f32] {
        &self.state
    }

    /// Returns the latest observations if they are held by reference, and nothing otherwise.
    pub(crate) fn latest_stacks(&self) -> &[FrameStack] {
        &self.stacks[self.stacks.len().saturating_sub(self.count())..]
    }

    /// Appends the latest observations to `packed`.
    pub(crate) fn pack_latest(&self, packed: &mut Vec<u8>) {
        packed.extend_from_slice(&self.observations);
        FrameStack::pack_into(self.latest_stacks(), packed);
    }

    /// Returns each row's key for the next step.
    pub(crate) fn step_keys(&self) -> impl Iterator<Item = Key> {
        self.keys.iter().map(|key| key.child(self.step as u64))
    }

    /// Records the policy's output. This recorder's rows start at `first_row` of `output` and of `next_state`.
    pub(crate) fn record_actions(&mut self, output: &PolicyOutput, next_state: &[f32], first_row: usize, version: u64) {
        let count = self.count();
        let Schema { length, action_width, state_size, .. } = self.unrolls.schema;
        let next_state = &next_state[first_row * state_size..][..count * state_size];
        output.actions[first_row * action_width..][..count * action_width].clone_into(&mut self.actions);
        let Some(turns) = &mut self.turns else {
            self.state.copy_from_slice(next_state);
            scatter(&mut self.unrolls.actions, &self.actions, count, self.step);
            self.unrolls.extras.scatter(self.step, length, &output.extras, first_row..first_row + count);
            self.unrolls.versions[self.step..].iter_mut().step_by(length).for_each(|slot| *slot = version);
            return;
        };
        for (row, action) in self.actions.chunks_mut(action_width).enumerate() {
            if turns.pending[row] {
                action.copy_from_slice(&turns.moves[row].action);
                continue;
            }
            let state = &mut self.state[row * state_size..][..state_size];
            let extras = output.extras.slice(first_row + row..first_row + row + 1);
            turns.moves[row] = Move { row, state: state.to_vec(), action: action.to_vec(), extras, version };
            state.copy_from_slice(&next_state[row * state_size..][..state_size]);
        }
    }

    /// Records the results of the latest actions.
    pub fn observe(&mut self, observations: &[u8], transitions: &Transitions) -> Result<(), WrongSize> {
        let count = self.count();
        WrongSize::check("observations", observations.len(), self.observations.len())?;
        check_stacks(self.latest_stacks(), 0, 0)?;
        self.record_results(transitions)?;
        match &mut self.turns {
            Some(turns) => turns.observe(&mut self.unrolls, observations, transitions),
            None => scatter(&mut self.unrolls.observations, observations, count, self.step + 1),
        }
        self.observations.copy_from_slice(observations);
        self.advance(transitions);
        Ok(())
    }

    /// Like [`observe`](Self::observe), for observations that are held by reference.
    pub fn observe_stacks(&mut self, stacks: Vec<FrameStack>, transitions: &Transitions) -> Result<(), WrongSize> {
        check_stacks(&stacks, self.count(), self.unrolls.schema.observation_bytes)?;
        if self.stacks.is_empty() {
            return self.observe(&FrameStack::pack(&stacks), transitions);
        }
        self.record_results(transitions)?;
        self.stacks.extend(stacks);
        self.advance(transitions);
        Ok(())
    }

    /// Checks the transitions, and records their rewards and endings unless the game is turn-based.
    fn record_results(&mut self, transitions: &Transitions) -> Result<(), WrongSize> {
        let count = self.count();
        transitions.check(count, self.unrolls.schema.observation_bytes)?;
        if self.turns.is_none() {
            WrongSize::check("pending steps", transitions.endings.contains(&Ending::Pending).into(), 0)?;
            scatter(&mut self.unrolls.rewards, &transitions.rewards, count, self.step);
            scatter(&mut self.unrolls.endings, &transitions.endings, count, self.step);
        }
        Ok(())
    }

    fn advance(&mut self, transitions: &Transitions) {
        let observation_bytes = self.unrolls.schema.observation_bytes;
        self.context.advance(0, &self.actions, transitions);

        let ended = transitions.endings.iter().enumerate().filter(|(_, ending)| ending.has_final_observation());
        for (observation, (unroll, _)) in transitions.final_observations.chunks_exact(observation_bytes).zip(ended) {
            self.final_observations.push((unroll, observation.to_vec()));
        }
        let step = self.step as u32;
        self.unrolls.episodes.extend(transitions.episodes.iter().map(|episode| Episode { step, ..episode.clone() }));
        reset_ended_state(&mut self.state, &transitions.endings);
        self.step += 1;
    }

    pub fn finish(mut self) -> Unrolls {
        assert_eq!(self.remaining(), 0, "the unrolls are complete");
        let by_unroll = (0..self.count()).flat_map(|row| self.stacks.iter().skip(row).step_by(self.count()));
        self.unrolls.stacks = by_unroll.cloned().collect();
        self.final_observations.sort_by_key(|(unroll, _)| *unroll);
        for (_, observation) in self.final_observations {
            self.unrolls.final_observations.extend(observation);
        }
        self.unrolls
    }
}
