//! The actor-critic architecture: one or two torsos, a policy head and a value head. It holds no parameters.

use std::ops::Range;

use rljob_config::Settings;
use rljob_core::{actions::LOG_STD_BOUND, columns::ColumnSpec, unrolls::Schema};
use tch::{Device, Tensor};

use crate::{
    debug_counters::ModelCopy,
    error::Result,
    host::rows,
    interface::Job,
    kernels::mlp::MlpSpec,
    nn::{Heads, InputLayout, Linear, Mode, Sequences, Torso, TorsoBuilder, check_parameter_count},
    parameters::{Init, Layout, ParameterGroup, Slot},
    snapshot::{Statistics, WeightSizes},
};

/// The column of extras that holds each action's log-probability under the policy that chose it.
pub const LOG_PROB: &str = "log_prob";
/// The policy head starts with small weights, so that the first policy is nearly uniform.
const POLICY_GAIN: f64 = 0.01;

/// The network's outputs for `n` steps.
#[derive(Debug)]
pub struct NetworkOutput {
    /// `[outputs, n]`: logits that are not yet masked, and means.
    pub policy: Tensor,
    /// `[n]`, in the units of the return normalizer.
    pub values: Tensor,
    /// `[n, state_size]`: the recurrent state after each step.
    pub states: Option<Tensor>,
}

#[derive(Debug)]
pub struct Network {
    pub schema: Schema,
    pub inputs: InputLayout,
    pub heads: Heads,
    pub torso: Torso,
    /// The value function's own torso, if it has one. Its recurrent state follows that of the policy's torso.
    value_torso: Option<Torso>,
    pub policy_head: Linear,
    pub value_head: Linear,
    /// The parameters behind the log standard deviations, which do not depend on the observation.
    pub log_stds: Option<Slot>,
    pub normalizes_returns: bool,
    /// The checksum of the user's encoder file, in two halves that f32 holds exactly. It is empty without such a file.
    pub encoder_checksum: Vec<f32>,
    parameter_count: usize,
    buffer_count: usize,
    _copy: ModelCopy,
}

impl Network {
    /// Returns the network and the layout of its parameters.
    pub fn new(Job { settings, spaces }: Job<'_>, device: Device) -> Result<(Self, Layout)> {
        let builder = TorsoBuilder::new(settings, spaces, device)?;
        let heads = Heads::new(&spaces.action);
        let mut layout = Layout::default();
        // Checkpoints store the torsos under these names.
        let torso = builder.build(&mut layout, "tower")?;
        let value_torso =
            settings.model.separate_value.then(|| builder.build(&mut layout, "value_tower")).transpose()?;
        let policy_head = Linear::new(&mut layout, "policy", torso.features, heads.outputs(), POLICY_GAIN);
        let value_head = Linear::new(&mut layout, "value", torso.features, 1, 1.);
        let count = heads.log_stds();
        let initial = Init::Given(Tensor::f_from_slice(&vec![initial_log_std(settings, count); count])?);
        let log_stds = (count > 0).then(|| layout.add("log_std".into(), &[count], initial));
        check_parameter_count(&layout, spaces)?;
        let network = Self {
            schema: Schema {
                length: settings.training.unroll_length as usize,
                observation_bytes: builder.inputs.bytes,
                action_width: heads.layout.width(),
                state_size: torso.state_size() + value_torso.as_ref().map_or(0, Torso::state_size),
                extras: [ColumnSpec::new::<f32>(LOG_PROB, 1)].into(),
            },
            encoder_checksum: builder.encoder_checksum(),
            inputs: builder.inputs,
            heads,
            torso,
            value_torso,
            policy_head,
            value_head,
            log_stds,
            normalizes_returns: settings.training.normalize_returns,
            parameter_count: layout.size(),
            buffer_count: layout.buffer_size(),
            _copy: ModelCopy::new(),
        };
        Ok((network, layout))
    }

    pub fn forward(
        &self,
        parameters: &ParameterGroup,
        inputs: &[Tensor],
        sequences: Option<&Sequences>,
        mode: Mode,
    ) -> Result<NetworkOutput> {
        let Some(value_torso) = &self.value_torso else {
            let (features, states) = self.torso.forward(parameters, inputs, sequences, mode)?;
            let outputs = Linear::forward_heads(&[self.policy_head, self.value_head], parameters, &features)?;
            let policy = rows(&outputs, 0..self.heads.outputs())?;
            return Ok(NetworkOutput { policy, values: outputs.f_select(0, -1)?, states });
        };
        let run = |torso: &Torso, head: Linear, state_offset: usize| {
            let sequences = sequences.map(|all| all.narrow_state(state_offset, torso.state_size())).transpose()?;
            let (features, states) = torso.forward(parameters, inputs, sequences.as_ref(), mode)?;
            Result::<_>::Ok((Linear::forward_heads(&[head], parameters, &features)?, states))
        };
        let (policy, policy_states) = run(&self.torso, self.policy_head, 0)?;
        let (values, value_states) = run(value_torso, self.value_head, self.torso.state_size())?;
        let states = policy_states.zip(value_states).map(|(policy, value)| Tensor::f_cat(&[policy, value], 1));
        Ok(NetworkOutput { policy, values: values.f_view([-1])?, states: states.transpose()? })
    }

    /// Returns the policy's outputs and the next state. The value torso runs only if it has state to advance.
    pub fn forward_policy(
        &self,
        parameters: &ParameterGroup,
        inputs: &[Tensor],
        sequences: Option<&Sequences>,
    ) -> Result<(Tensor, Option<Tensor>)> {
        if sequences.is_some() {
            let output = self.forward(parameters, inputs, sequences, Mode::Evaluation)?;
            return Ok((output.policy, output.states));
        }
        let (features, _) = self.torso.forward(parameters, inputs, None, Mode::Evaluation)?;
        Ok((Linear::forward_heads(&[self.policy_head], parameters, &features)?, None))
    }

    /// Describes the policy's torso and head to the MLP kernel, if they have only dense layers.
    pub fn policy_mlp(&self) -> Option<MlpSpec> {
        self.torso.as_mlp(&[self.policy_head])
    }

    /// Describes each torso with its heads to the MLP kernel. The policy's outputs come first, and the value last.
    pub fn mlps(&self) -> Option<Vec<MlpSpec>> {
        match &self.value_torso {
            None => Some(vec![self.torso.as_mlp(&[self.policy_head, self.value_head])?]),
            Some(value_torso) => Some(vec![self.policy_mlp()?, value_torso.as_mlp(&[self.value_head])?]),
        }
    }

    /// Returns the position of [`log_stds`](Self::log_stds) among the parameters. It is empty if there are none.
    pub fn log_std_range(&self) -> Range<usize> {
        self.log_stds.map_or(0..0, Slot::range)
    }

    /// Returns the number of the normalizer's channels: those of the observations, and one for returns.
    pub fn channels(&self) -> usize {
        self.inputs.channels + usize::from(self.normalizes_returns)
    }

    /// Splits published weights into the parameters and the statistics.
    pub fn split_weights<'a>(&self, weights: &'a [f32]) -> Result<(&'a [f32], Statistics<'a>)> {
        let (parameters, rest) = weights.split_at(self.parameter_count.min(weights.len()));
        Ok((parameters, self.parse_statistics(parameters.len(), rest)?))
    }

    /// Checks and parses the `values` that followed `parameter_count` parameters in published weights.
    pub fn parse_statistics<'a>(&self, parameter_count: usize, values: &'a [f32]) -> Result<Statistics<'a>> {
        let sizes =
            WeightSizes { parameters: self.parameter_count, channels: self.channels(), buffers: self.buffer_count };
        Statistics::parse(sizes, &self.encoder_checksum, parameter_count, values)
    }
}

/// Returns the initial parameter behind each of `count` standard deviations. By default they add up to about 3: a few
/// action values must be explored to their bounds, while many at their bounds at once lead to poor, jerky policies.
fn initial_log_std(settings: &Settings, count: usize) -> f32 {
    let default = if settings.has_first_defaults() { 1. } else { (3. / count as f64).clamp(0.3, 1.) };
    let std = settings.training.initial_action_std.unwrap_or(default);
    (LOG_STD_BOUND * (std.ln() / LOG_STD_BOUND).atanh()) as f32
}
