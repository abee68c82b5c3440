//! Builds the unrolls of a group of environments step by step, on the learner or on the actor.

use crate::{
    context::StepContext,
    env::{Ending, Transitions},
    episodes::Episode,
    error::WrongSize,
    policy::PolicyOutput,
    seed::Key,
    turns::{Move, Turns},
    unrolls::{Schema, Unrolls},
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
    pub(crate) observations: Vec<u8>,
    pub(crate) context: StepContext,
    state: Vec<f32>,
    actions: Vec<f32>,
    /// Each final observation with the index of its unroll, in order of time.
    final_observations: Vec<(usize, Vec<u8>)>,
    turns: Option<Turns>,
}

impl Recorder {
    pub fn new(schema: &Schema, start: UnrollStart) -> Result<Self, WrongSize> {
        let UnrollStart { keys, observations, context, state, pending } = start;
        WrongSize::check("observations", observations.len(), keys.len() * schema.observation_bytes)?;
        context.check(keys.len(), schema.action_width)?;
        let mut unrolls = Unrolls { context: context.clone(), ..Unrolls::zeroed(schema, keys.len()) };
        if !state.is_empty() {
            WrongSize::check("state", state.len(), unrolls.state.len())?;
            unrolls.state = state;
        }
        scatter(&mut unrolls.observations, &observations, keys.len(), 0);
        let state = unrolls.state.clone();
        let turns = pending.map(|pending| Turns::new(&mut unrolls, pending)).transpose()?;
        Ok(Self {
            unrolls,
            step: 0,
            keys,
            observations,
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
        let observation_bytes = self.unrolls.schema.observation_bytes;
        WrongSize::check("observations", observations.len(), count * observation_bytes)?;
        transitions.check(count, observation_bytes)?;
        if let Some(turns) = &mut self.turns {
            turns.observe(&mut self.unrolls, observations, transitions);
        } else {
            WrongSize::check("pending steps", transitions.endings.contains(&Ending::Pending).into(), 0)?;
            scatter(&mut self.unrolls.rewards, &transitions.rewards, count, self.step);
            scatter(&mut self.unrolls.endings, &transitions.endings, count, self.step);
            scatter(&mut self.unrolls.observations, observations, count, self.step + 1);
        }
        self.observations.copy_from_slice(observations);
        self.context.advance(0, &self.actions, transitions);

        let ended = transitions.endings.iter().enumerate().filter(|(_, ending)| ending.has_final_observation());
        for (observation, (unroll, _)) in transitions.final_observations.chunks_exact(observation_bytes).zip(ended) {
            self.final_observations.push((unroll, observation.to_vec()));
        }
        let step = self.step as u32;
        self.unrolls.episodes.extend(transitions.episodes.iter().map(|episode| Episode { step, ..episode.clone() }));
        reset_ended_state(&mut self.state, &transitions.endings);
        self.step += 1;
        Ok(())
    }

    pub fn finish(mut self) -> Unrolls {
        assert_eq!(self.remaining(), 0, "the unrolls are complete");
        self.final_observations.sort_by_key(|(unroll, _)| *unroll);
        for (_, observation) in self.final_observations {
            self.unrolls.final_observations.extend(observation);
        }
        self.unrolls
    }
}
