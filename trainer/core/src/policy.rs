//! The traits through which actors and learners run an agent's policy without knowing the agent.

use crate::{
    actions::ActionUnits,
    columns::Columns,
    context::StepContext,
    counters::Counters,
    error::{BoxError, WrongSize},
    frames::FrameStack,
    seed::Key,
    unrolls::{Schema, Unrolls},
};

/// One step of some environments, with one row for each.
#[derive(Clone, Copy, Debug)]
pub struct PolicyInput<'a> {
    /// `[rows, observation_bytes]`: packed observations.
    pub observations: &'a [u8],
    /// The previous action and reward, the start of an episode and the environment's id.
    pub context: &'a StepContext,
    /// A policy draws all random numbers for a row from its key, so that batching cannot change an action.
    pub keys: &'a [Key],
}

impl PolicyInput<'_> {
    pub fn rows(&self) -> usize {
        self.keys.len()
    }

    /// Checks that every array, and the recurrent `state`, has one row for each key.
    pub fn check(&self, schema: &Schema, state: &[f32]) -> Result<(), WrongSize> {
        WrongSize::check("observations", self.observations.len(), self.rows() * schema.observation_bytes)?;
        self.check_without_observations(schema, state)
    }

    pub fn check_without_observations(&self, schema: &Schema, state: &[f32]) -> Result<(), WrongSize> {
        WrongSize::check("state", state.len(), self.rows() * schema.state_size)?;
        self.context.check(self.rows(), schema.action_width)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PolicyOutput {
    /// `[rows, action_width]`, before [scaling to the bounds](crate::actions::ActionLayout::scale_to_bounds).
    pub actions: Vec<f32>,
    /// The columns of [`Schema::extras`], which are stored with the step.
    pub extras: Columns,
}

pub trait Policy: Send {
    fn schema(&self) -> &Schema;

    /// Returns the batch size above which a row gets no cheaper.
    fn max_batch_size(&self) -> usize;

    fn action_units(&self) -> ActionUnits {
        ActionUnits::Normalized
    }

    /// Returns a packed observation that the policy accepts, for measuring its speed and memory.
    fn example_observation(&self) -> Vec<u8> {
        vec![0; self.schema().observation_bytes]
    }

    /// Loads weights that the agent's algorithm has published.
    fn load(&mut self, weights: &[f32]) -> Result<(), BoxError>;

    /// Chooses an action for each row, and advances the recurrent `state`, `[rows, state_size]`, in place.
    /// The caller zeroes a row's state when its episode begins.
    fn act(&mut self, input: PolicyInput<'_>, state: &mut [f32]) -> Result<PolicyOutput, BoxError>;

    /// Like [`act`](Self::act), with one of `stacks` for each row in place of the input's observations. A policy that
    /// overrides it can build the stacks on its device.
    fn act_on_stacks(
        &mut self,
        stacks: &[FrameStack],
        input: PolicyInput<'_>,
        state: &mut [f32],
    ) -> Result<PolicyOutput, BoxError> {
        self.act(PolicyInput { observations: &FrameStack::pack(stacks), ..input }, state)
    }

    /// Like [`act`](Self::act), for observations that each begin an episode. The rows get the ids 0, 1 and so on.
    fn act_after_reset(
        &mut self,
        observations: &[u8],
        keys: &[Key],
        state: &mut [f32],
    ) -> Result<PolicyOutput, BoxError> {
        let context = StepContext::after_reset(0..keys.len() as u64, self.schema().action_width);
        self.act(PolicyInput { observations, context: &context, keys }, state)
    }
}

/// The gradient of the loss over one whole batch, computed by an actor.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gradient {
    /// One value for each parameter.
    pub values: Vec<f32>,
    /// The sums that the learner needs besides, such as losses and the moments of observations.
    pub statistics: Vec<f64>,
}

/// A policy that also differentiates its loss, as an A3C worker does.
pub trait GradientWorker: Policy {
    fn gradient(&mut self, unrolls: &Unrolls, counters: Counters) -> Result<Gradient, BoxError>;
}
