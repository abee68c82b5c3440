//! Experience: fixed-length sequences of steps, stored column by column.

use std::ops::Range;

use crate::{
    columns::{ColumnSpecs, Columns},
    context::StepContext,
    env::{Ending, count_final_observations},
    episodes::Episode,
    error::WrongSize,
    frames::FrameStack,
    seed::Key,
};

/// The sizes and the extra columns that all of a job's unrolls share.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schema {
    /// The number of steps in an unroll, `T`.
    pub length: usize,
    pub observation_bytes: usize,
    pub action_width: usize,
    /// The number of values in one environment's recurrent state. It is 0 for a policy without memory.
    pub state_size: usize,
    /// The columns that the agent's policy adds to each step.
    pub extras: ColumnSpecs,
}

/// `B` unrolls, each `T` consecutive steps of one environment. Every column is ordered by unroll, so a range of
/// unrolls is a contiguous copy.
#[derive(Clone, Debug, PartialEq)]
pub struct Unrolls {
    pub schema: Schema,
    /// `[B, T + 1, observation_bytes]`. A step that ends an episode is followed by the next episode's first observation.
    pub observations: Vec<u8>,
    /// `[B, T + 1]`: the same by reference, in place of `observations`, until [`pack`](Self::pack) is called. Only a
    /// learner that infers on images makes these.
    pub stacks: Vec<FrameStack>,
    /// `[B, T, action_width]`.
    pub actions: Vec<f32>,
    /// `[B, T]`, as the environment gave them.
    pub rewards: Vec<f32>,
    /// `[B, T]`.
    pub endings: Vec<Ending>,
    /// `[B, T]`: the version of the weights that chose each action.
    pub versions: Vec<u64>,
    /// `B * T` rows of the agent's own columns.
    pub extras: Columns,
    /// `[B, state_size]`: the recurrent state before the first step.
    pub state: Vec<f32>,
    /// `B` rows: the context of the first step.
    pub context: StepContext,
    /// The last observation of each episode that [has one](Ending::has_final_observation), in the order of `endings`.
    pub final_observations: Vec<u8>,
    /// The episodes that ended in these unrolls.
    pub episodes: Vec<Episode>,
}

impl Unrolls {
    pub fn empty(schema: &Schema) -> Self {
        Self::zeroed(schema, 0)
    }

    /// Returns `count` unrolls of zeros, in which no episode ends.
    pub fn zeroed(schema: &Schema, count: usize) -> Self {
        let steps = count * schema.length;
        Self {
            schema: schema.clone(),
            observations: vec![0; (steps + count) * schema.observation_bytes],
            stacks: Vec::new(),
            actions: vec![0.; steps * schema.action_width],
            rewards: vec![0.; steps],
            endings: vec![Ending::Continues; steps],
            versions: vec![0; steps],
            extras: Columns::zeros(&schema.extras, steps),
            state: vec![0.; count * schema.state_size],
            context: StepContext::after_reset(0..count as u64, schema.action_width),
            final_observations: Vec::new(),
            episodes: Vec::new(),
        }
    }

    /// Returns the number of unrolls, `B`.
    pub fn count(&self) -> usize {
        self.steps() / self.schema.length
    }

    /// Returns the number of steps, `B * T`, padding included.
    pub fn steps(&self) -> usize {
        self.rewards.len()
    }

    /// Returns the weight version of each step that is not padding.
    pub fn present_versions(&self) -> impl Iterator<Item = u64> {
        let steps = self.versions.iter().zip(&self.endings);
        steps.filter(|(_, ending)| **ending != Ending::Absent).map(|(version, _)| *version)
    }

    /// Keeps `count` consecutive unrolls. `key` chooses the first, so that no agent of an environment is always dropped.
    pub fn trimmed(self, count: usize, key: Key) -> Self {
        let surplus = self.count() - count;
        let first = (key.rng().bits() % (surplus as u64 + 1)) as usize;
        if surplus == 0 { self } else { self.slice(first..first + count) }
    }

    /// Turns any `stacks` into `observations`.
    pub fn pack(&mut self) {
        FrameStack::pack_into(&std::mem::take(&mut self.stacks), &mut self.observations);
    }

    /// Appends some unrolls of `source`.
    pub fn extend(&mut self, source: &Self, unrolls: Range<usize>) {
        assert_eq!(self.schema, source.schema, "the unrolls have the same schema");
        let Schema { length, observation_bytes, action_width, state_size, .. } = self.schema;
        let first = self.count();
        for episode in source.episodes.iter().filter(|episode| unrolls.contains(&episode.row)) {
            self.episodes.push(Episode { row: first + episode.row - unrolls.start, ..episode.clone() });
        }
        let range = |size: usize| unrolls.start * size..unrolls.end * size;
        if source.stacks.is_empty() {
            self.pack();
            self.observations.extend_from_slice(&source.observations[range((length + 1) * observation_bytes)]);
        } else if self.observations.is_empty() {
            self.stacks.extend_from_slice(&source.stacks[range(length + 1)]);
        } else {
            FrameStack::pack_into(&source.stacks[range(length + 1)], &mut self.observations);
        }
        self.actions.extend_from_slice(&source.actions[range(length * action_width)]);
        self.rewards.extend_from_slice(&source.rewards[range(length)]);
        self.endings.extend_from_slice(&source.endings[range(length)]);
        self.versions.extend_from_slice(&source.versions[range(length)]);
        self.extras.extend(&source.extras, range(length));
        self.state.extend_from_slice(&source.state[range(state_size)]);
        self.context.extend(&source.context, unrolls.clone());

        let finals_before = count_final_observations(&source.endings[..unrolls.start * length]);
        let final_count = count_final_observations(&source.endings[range(length)]);
        let finals = &source.final_observations[finals_before * observation_bytes..];
        self.final_observations.extend_from_slice(&finals[..final_count * observation_bytes]);
    }

    /// Returns a copy of some of the unrolls.
    pub fn slice(&self, unrolls: Range<usize>) -> Self {
        let mut part = Self::empty(&self.schema);
        part.extend(self, unrolls);
        part
    }

    /// Checks that every column has the size of `count` unrolls. Call it on unrolls from another process.
    pub fn check(&self, count: usize) -> Result<(), WrongSize> {
        let Schema { length, observation_bytes, action_width, state_size, .. } = self.schema;
        let steps = count * length;
        let pending = self.endings.iter().filter(|&&ending| ending == Ending::Pending).count();
        let foreign_episodes = self.episodes.iter().filter(|episode| episode.row >= count).count();
        let final_bytes = count_final_observations(&self.endings) * observation_bytes;
        let packed = if self.stacks.is_empty() { steps + count } else { 0 };
        WrongSize::check("observations", self.observations.len(), packed * observation_bytes)?;
        check_stacks(&self.stacks, steps + count - packed, observation_bytes)?;
        WrongSize::check("actions", self.actions.len(), steps * action_width)?;
        WrongSize::check("rewards", self.rewards.len(), steps)?;
        WrongSize::check("endings", self.endings.len(), steps)?;
        WrongSize::check("pending steps", pending, 0)?;
        WrongSize::check("versions", self.versions.len(), steps)?;
        self.extras.check(&self.schema.extras, steps)?;
        WrongSize::check("state", self.state.len(), count * state_size)?;
        self.context.check(count, action_width)?;
        WrongSize::check("final_observations", self.final_observations.len(), final_bytes)?;
        WrongSize::check("episodes of other rows", foreign_episodes, 0)
    }
}

pub(crate) fn check_stacks(stacks: &[FrameStack], count: usize, observation_bytes: usize) -> Result<(), WrongSize> {
    WrongSize::check("stacks of frames", stacks.len(), count)?;
    stacks.iter().try_for_each(|stack| WrongSize::check("a stack of frames", stack.byte_count(), observation_bytes))
}
