//! The seams through which actors and learners use a model without knowing what it is.

use crate::{BoxError, seed::Key, unrolls::Unrolls};

/// What a policy chose, one row for each observation.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Decisions {
    /// Rows of [`ActionLayout::width`](crate::actions::ActionLayout::width) values, not yet fitted to any bounds.
    pub actions: Vec<f32>,
    pub log_probs: Vec<f32>,
}

pub trait Policy: Send {
    /// The values of recurrent state for each environment. 0 without memory.
    fn state_size(&self) -> usize;

    /// Larger batches are no faster for each row.
    fn most_rows(&self) -> usize;

    /// `weights` are the parameters, and then the normalisers' statistics.
    fn load(&mut self, weights: &[f32]) -> Result<(), BoxError>;

    /// Appends a decision for each packed observation, drawn with its key, and advances `state` in place.
    /// The caller zeroes an environment's state when an episode begins.
    fn act(
        &mut self,
        observations: &[u8],
        keys: &[Key],
        state: &mut [f32],
        decisions: &mut Decisions,
    ) -> Result<(), BoxError>;
}

/// The gradient of the loss over one whole batch, computed away from the learner.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gradient {
    /// In the layout of the parameters.
    pub values: Vec<f32>,
    /// Whatever else the learner needs from the batch, such as losses and observation moments.
    pub statistics: Vec<f64>,
}

/// A policy that can also differentiate its loss, with the same copy of the model.
pub trait GradientSource: Policy {
    /// `env_steps` is where schedules stand, and `step_limit` where those end that follow `stop.envSteps`.
    fn gradient(&mut self, unrolls: &Unrolls, env_steps: u64, step_limit: Option<u64>) -> Result<Gradient, BoxError>;
}
