//! What a policy is told about an environment besides its observation.

use std::ops::Range;

use crate::{
    env::{Ending, Transitions},
    error::WrongSize,
};

/// The context of the next step of some environments, with one row for each.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StepContext {
    /// `[rows, action_width]`: the action as the policy returned it. It is zero at the start of an episode.
    pub previous_actions: Vec<f32>,
    /// The reward of that action. It is zero at the start of an episode.
    pub previous_rewards: Vec<f32>,
    /// Whether the observation is the first of an episode. After an environment of a group is restarted, it is true for
    /// the whole group, because the other environments' last step is lost too.
    pub is_first: Vec<bool>,
    /// Identifies the environment within the job, counting from 0. Each agent of a multi-agent environment has an id.
    pub env_ids: Vec<u64>,
    /// Identifies the current unroll. An environment's unrolls count up from a random number, and an unroll that is lost
    /// leaves a gap, so an unroll continues another only if its id is one higher.
    pub unroll_ids: Vec<u64>,
}

impl StepContext {
    /// Returns the context of environments that have just been reset.
    pub fn after_reset(env_ids: impl IntoIterator<Item = u64>, action_width: usize) -> Self {
        let env_ids: Vec<_> = env_ids.into_iter().collect();
        let rows = env_ids.len();
        Self {
            previous_actions: vec![0.; rows * action_width],
            previous_rewards: vec![0.; rows],
            is_first: vec![true; rows],
            env_ids,
            unroll_ids: vec![0; rows],
        }
    }

    pub fn rows(&self) -> usize {
        self.env_ids.len()
    }

    fn action_width(&self) -> usize {
        self.previous_actions.len().checked_div(self.rows()).unwrap_or(0)
    }

    /// Marks every row as the start of an episode.
    pub fn reset(&mut self) {
        self.previous_actions.fill(0.);
        self.previous_rewards.fill(0.);
        self.is_first.fill(true);
    }

    /// Records one step of the rows from `first_row` on. A row whose move is [pending](Ending::Pending) does not
    /// change, so `actions` must repeat a pending move until its result arrives.
    pub fn advance(&mut self, first_row: usize, actions: &[f32], transitions: &Transitions) {
        let width = self.action_width();
        let steps = transitions.endings.iter().zip(&transitions.rewards).zip(actions.chunks_exact(width));
        for (row, ((&ending, &reward), action)) in (first_row..).zip(steps) {
            if ending == Ending::Pending {
                continue;
            }
            let is_first = ending.ends();
            self.is_first[row] = is_first;
            self.previous_rewards[row] = if is_first { 0. } else { reward };
            for (previous, &value) in self.previous_actions[row * width..].iter_mut().zip(action) {
                *previous = if is_first { 0. } else { value };
            }
        }
    }

    /// Appends some rows of `source`.
    pub fn extend(&mut self, source: &Self, rows: Range<usize>) {
        let width = source.action_width();
        self.previous_actions.extend_from_slice(&source.previous_actions[rows.start * width..rows.end * width]);
        self.previous_rewards.extend_from_slice(&source.previous_rewards[rows.clone()]);
        self.is_first.extend_from_slice(&source.is_first[rows.clone()]);
        self.env_ids.extend_from_slice(&source.env_ids[rows.clone()]);
        self.unroll_ids.extend_from_slice(&source.unroll_ids[rows]);
    }

    /// Returns a copy of some rows.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        let mut part = Self::default();
        part.extend(self, rows);
        part
    }

    pub fn check(&self, rows: usize, action_width: usize) -> Result<(), WrongSize> {
        WrongSize::check("previous_actions", self.previous_actions.len(), rows * action_width)?;
        WrongSize::check("previous_rewards", self.previous_rewards.len(), rows)?;
        WrongSize::check("is_first", self.is_first.len(), rows)?;
        WrongSize::check("unroll_ids", self.unroll_ids.len(), rows)?;
        WrongSize::check("env_ids", self.env_ids.len(), rows)
    }
}
