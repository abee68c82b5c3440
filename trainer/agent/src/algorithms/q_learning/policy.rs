//! The epsilon-greedy policy. The network runs on any device, and actions are chosen on the host.

use rljob_config::settings::Training;
use rljob_core::{
    BoxError,
    columns::Columns,
    context::StepContext,
    frames::FrameStack,
    policy::{Policy, PolicyInput, PolicyOutput},
    unrolls::Schema,
};
use rljob_replay::STATE;
use tch::{Device, Tensor};

use super::{Variant, network::QNetwork};
use crate::{
    algorithms::off_policy::max_inference_rows,
    backend::Backend,
    error::Result,
    graphs::Work,
    host,
    interface::{ActionSelection, DevicePolicy, Job},
    nn::{Mode, Row, Sequences},
    parameters::ParameterGroup,
    snapshot::Snapshot,
};

/// A column of a recurrent policy's extras: the value of the action that was taken, and that of the best action.
pub const ACTING_VALUES: &str = "acting_values";

pub struct EpsilonGreedy<V> {
    variant: V,
    network: QNetwork,
    parameters: ParameterGroup,
    selection: ActionSelection,
    training: Training,
}

impl<V: Variant> EpsilonGreedy<V> {
    pub fn new(variant: V, job: Job<'_>, selection: ActionSelection, device: Device) -> Result<Self> {
        let (network, parameters) = QNetwork::new(job, &variant.network_shape(job.settings), Backend::new(device))?;
        Ok(Self { variant, network, parameters, selection, training: job.settings.training.clone() })
    }

    /// Returns a row of action values for each observation, and advances `state`. It waits for the device once.
    fn values(&self, rows: &[Row<'_>], context: &StepContext, state: &mut [f32]) -> Result<Vec<f32>> {
        let _guard = tch::no_grad_guard();
        let Self { network, parameters, .. } = self;
        let (preprocessor, mut memory) = (&network.preprocessor, None);
        if !state.is_empty() {
            let previous = |row: usize| {
                let reward = self.training.shape_reward(context.previous_rewards[row]) as f32;
                (!context.is_first[row]).then_some((context.previous_actions[row], reward))
            };
            let sequences = Sequences::single_steps(preprocessor.tensor(state)?.f_view([rows.len() as i64, -1])?);
            memory = Some((network.context(&(0..rows.len()).map(previous).collect::<Vec<_>>())?, sequences));
        }
        let inputs = (preprocessor.upload_rows(rows)?, memory);
        let joined = preprocessor.graphs.run(Work::pure("inference"), &inputs, |(observations, memory)| {
            let features = network.encode(parameters, &preprocessor.prepare(observations)?, Mode::Evaluation)?;
            let Some((context, sequences)) = memory else { return network.heads(parameters, &features) };
            let (outputs, next_state) = network.recur(parameters, &features, context, sequences)?;
            Ok(Tensor::f_cat(
                &[network.heads(parameters, &outputs)?.f_flatten(0, -1)?, next_state.f_flatten(0, -1)?],
                0,
            )?)
        })?;
        let mut values = host::read(&joined)?;
        state.copy_from_slice(&values.split_off(rows.len() * network.actions));
        Ok(values)
    }
}

impl<V: Variant> Policy for EpsilonGreedy<V> {
    fn schema(&self) -> &Schema {
        &self.network.schema
    }

    fn max_batch_size(&self) -> usize {
        max_inference_rows(self.parameters.backend.device)
    }

    fn load(&mut self, weights: &[f32]) -> Result<(), BoxError> {
        Ok(self.network.preprocessor.load_values(&mut self.parameters, weights)?)
    }

    fn act(&mut self, input: PolicyInput<'_>, state: &mut [f32]) -> Result<PolicyOutput, BoxError> {
        self.act_on_stacks(&[], input, state)
    }

    fn act_on_stacks(
        &mut self,
        stacks: &[FrameStack],
        input: PolicyInput<'_>,
        state: &mut [f32],
    ) -> Result<PolicyOutput, BoxError> {
        let rows = Row::of_input(input, stacks, self.schema(), state)?;
        let QNetwork { schema, preprocessor, actions: count, .. } = &self.network;
        let mut output = PolicyOutput { actions: Vec::new(), extras: Columns::zeros(&schema.extras, input.rows()) };
        let is_recurrent = schema.state_size > 0;
        if is_recurrent {
            output.extras.get_mut(STATE).copy_from_slice(state);
        }
        let values = if rows.is_empty() { Vec::new() } else { self.values(&rows, input.context, state)? };
        let mut scratch = Vec::new();
        for (row, values) in values.chunks(*count).enumerate() {
            let mut is_allowed = vec![true; *count];
            if let Some(mask) = &preprocessor.inputs.mask {
                mask.apply(&input.observations[row * schema.observation_bytes..], &mut scratch, &mut is_allowed, false);
            }
            // Padding has a mask that allows nothing, and its action is ignored.
            let allowed: Vec<_> = (0..*count).filter(|&action| is_allowed[action]).collect();
            let best = allowed.iter().copied().reduce(|best, it| if values[it] > values[best] { it } else { best });
            let epsilon =
                self.variant.own_epsilon(input.context.env_ids[row]).max(preprocessor.random_action_rate.into());
            let mut rng = input.keys[row].rng();
            let action = match self.selection == ActionSelection::Sample && rng.uniform() < epsilon {
                true => allowed.get((rng.uniform() * allowed.len() as f64) as usize).copied(),
                false => best,
            };
            let [action, best] = [action, best].map(Option::unwrap_or_default);
            output.actions.push(action as f32);
            if is_recurrent {
                output.extras.get_mut(ACTING_VALUES)[2 * row..][..2].copy_from_slice(&[values[action], values[best]]);
            }
        }
        Ok(output)
    }
}

impl<V: Variant> DevicePolicy for EpsilonGreedy<V> {
    fn load_snapshot(&mut self, snapshot: &Snapshot) -> Result<(), BoxError> {
        Ok(self.network.preprocessor.load_snapshot(&mut self.parameters, snapshot)?)
    }
}
