//! The unit that replay stores and evicts: consecutive steps of one episode of one environment.

use std::{
    ops::Range,
    sync::{Arc, OnceLock},
};

use rljob_core::{
    env::{Ending, count_final_observations},
    unrolls::Unrolls,
};

use crate::{
    frames::Observations,
    items::{ReplayLayout, STATE, stored_column},
};

/// Where a segment lies in storage.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredAt {
    pub chunk: Arc<str>,
    pub index: usize,
}

#[derive(Debug)]
pub struct Segment {
    /// The id of the unroll that the segment came from.
    pub(crate) unroll_id: u64,
    /// Whether the segment begins its episode. Any other continues the last segment of the previous unroll.
    pub(crate) is_first: bool,
    /// How the last step ended.
    pub(crate) ending: Ending,
    /// One more than there are steps. If the episode has no final observation, the last repeats the one before it.
    pub(crate) observations: Observations,
    /// The action before the first step, followed by those of the steps.
    pub(crate) actions: Box<[f32]>,
    /// The reward before the first step, followed by those of the steps.
    pub(crate) rewards: Box<[f32]>,
    /// The recurrent state before the first step, followed by the one from which the next segment burns in.
    pub(crate) states: Box<[f32]>,
    /// The bytes that the agent [stores](crate::STORED) with each step.
    pub(crate) stored: Box<[u8]>,
    /// It is set once the segment has been written.
    pub stored_at: OnceLock<StoredAt>,
}

impl Segment {
    pub fn steps(&self) -> usize {
        self.rewards.len() - 1
    }

    /// Returns about how many bytes the segment takes in a chunk.
    pub fn bytes(&self) -> usize {
        let Observations { small, frames, indices } = &self.observations;
        let numbers = indices.len() + self.actions.len() + self.rewards.len() + self.states.len();
        small.len() + self.stored.len() + frames.iter().map(|frame| frame.len()).sum::<usize>() + 4 * numbers + 64
    }

    /// Splits unrolls at the ends of episodes, and leaves out padding. Each segment comes with the range of its steps.
    pub(crate) fn split<'a>(
        layout: &'a ReplayLayout,
        unrolls: &'a Unrolls,
    ) -> impl Iterator<Item = (Range<usize>, Self)> + 'a {
        let length = unrolls.schema.length;
        let mut next = 0;
        let runs = unrolls
            .endings
            .chunks(length)
            .flat_map(|endings| endings.chunk_by(|&ending, &following| !ending.ends() && following != Ending::Absent));
        runs.filter_map(move |run| {
            let steps = next..next + run.len();
            next = steps.end;
            (run[0] != Ending::Absent).then(|| (steps.clone(), Self::copy(layout, unrolls, steps)))
        })
    }

    fn copy(layout: &ReplayLayout, unrolls: &Unrolls, steps: Range<usize>) -> Self {
        let (schema, context) = (&unrolls.schema, &unrolls.context);
        let (bytes, width) = (schema.observation_bytes, schema.action_width);
        let row = steps.start / schema.length;
        let observation = |step: usize| &unrolls.observations[(step + row) * bytes..][..bytes];
        let ending = unrolls.endings[steps.end - 1];
        let last = match ending {
            Ending::Terminated => observation(steps.end - 1),
            Ending::Truncated | Ending::TerminatedObserved => {
                &unrolls.final_observations[count_final_observations(&unrolls.endings[..steps.start]) * bytes..]
                    [..bytes]
            }
            _ => observation(steps.end),
        };

        let is_first = steps.start > row * schema.length || context.is_first[row];
        let (previous_action, previous_reward) = match is_first {
            true => (vec![0.; width], 0.),
            false => (context.previous_actions[row * width..][..width].to_vec(), context.previous_rewards[row]),
        };
        let size = schema.state_size;
        let mut states = vec![0.; 2 * size];
        if !is_first {
            states[..size].copy_from_slice(&unrolls.state[row * size..][..size]);
        }
        if size > 0 && layout.kind.burn_in() > 0 {
            let burn_in_start = steps.end - layout.kind.burn_in().min(steps.len());
            states[size..].copy_from_slice(&unrolls.extras.get::<f32>(STATE)[burn_in_start * size..][..size]);
        }
        let stored = stored_column(schema)
            .map(|it| &unrolls.extras.get::<u8>(&it.name)[steps.start * it.width..steps.end * it.width]);
        Self {
            unroll_id: context.unroll_ids[row],
            is_first,
            ending,
            observations: Observations::new(&layout.frames, steps.clone().map(observation).chain([last])),
            actions: [&previous_action, &unrolls.actions[steps.start * width..steps.end * width]].concat().into(),
            rewards: [&[previous_reward], &unrolls.rewards[steps.clone()]].concat().into(),
            states: states.into(),
            stored: stored.unwrap_or_default().into(),
            stored_at: OnceLock::new(),
        }
    }
}
