//! A network of action values: a torso, an optional recurrent layer, and plain or dueling heads.

use rljob_config::settings::{Activation, Memory};
use rljob_core::{actions::Head, columns::ColumnSpec, unrolls::Schema};
use rljob_replay::STATE;
use tch::Tensor;

use super::policy::ACTING_VALUES;
use crate::{
    algorithms::off_policy::Preprocessor,
    backend::Backend,
    error::{AgentError, Result},
    interface::Job,
    nn::{
        Heads, Mlp, Mode, Observations, Recurrent, Sequences, Torso, TorsoBuilder, TorsoShape, check_parameter_count,
    },
    parameters::{Layout, ParameterGroup},
};

/// The output layers start small, so that the first values are near 0.
const OUTPUT_GAIN: f64 = 0.1;

#[derive(Clone, Debug)]
pub struct NetworkShape {
    /// The default widths of the layers that follow a flat observation.
    pub flat_widths: &'static [u32],
    /// The widths of each head's own hidden layers.
    pub head_widths: Vec<usize>,
    pub dueling: bool,
    /// Whether the recurrent layer reads the previous reward. It always reads the previous action.
    pub previous_reward: bool,
}

#[derive(Debug)]
pub struct QNetwork {
    pub schema: Schema,
    pub preprocessor: Preprocessor,
    pub torso: Torso,
    pub actions: usize,
    pub previous_reward: bool,
    memory: Option<Recurrent>,
    advantages: Mlp,
    value: Option<Mlp>,
}

impl QNetwork {
    /// Returns the network and its parameters, all at zero.
    pub fn new(job: Job<'_>, shape: &NetworkShape, backend: Backend) -> Result<(Self, ParameterGroup)> {
        let Job { settings, spaces } = job;
        let &[Head::Categorical(actions)] = Heads::new(&spaces.action).layout.heads() else {
            return Err(AgentError::Model(format!(
                "algorithm.{} needs one Discrete action, and the environment has {spaces}; choose sac for Box actions, \
                 or ppo or impala for any",
                settings.algorithm.name()
            )));
        };
        let builder = TorsoBuilder::new(settings, spaces, backend.device)?;
        let (model, mut layout) = (&settings.model, Layout::default());
        let flat_default = (shape.flat_widths, Activation::Relu);
        let torso_shape = TorsoShape { hidden: model.hidden.as_deref(), flat_default, memory: Memory::None };
        let torso = builder.build_shaped(&mut layout, "torso", torso_shape)?;
        let memory_inputs = torso.features + actions + usize::from(shape.previous_reward);
        let memory = Recurrent::new(&mut layout, "memory", model.memory, memory_inputs, model.memory_size as usize);
        let features = memory.as_ref().map_or(torso.features, |memory| memory.size);
        let mut head = |name: &str, outputs: usize| {
            Mlp::new(
                &mut layout,
                name,
                &[&[features], &shape.head_widths[..], &[outputs]].concat(),
                OUTPUT_GAIN,
                settings,
            )
        };
        let (advantages, value) = (head("advantages", actions), shape.dueling.then(|| head("value", 1)));
        check_parameter_count(&layout, spaces)?;

        let state_size = memory.as_ref().map_or(0, Recurrent::state_size);
        let extras = [ColumnSpec::new::<f32>(STATE, state_size), ColumnSpec::new::<f32>(ACTING_VALUES, 2)];
        let schema = Schema {
            length: settings.training.unroll_length as usize,
            observation_bytes: builder.inputs.bytes,
            action_width: 1,
            state_size,
            extras: extras.into_iter().filter(|_| memory.is_some()).collect(),
        };
        let (preprocessor, previous_reward) = (Preprocessor::new(builder, backend), shape.previous_reward);
        let network = Self { schema, preprocessor, torso, actions, previous_reward, memory, advantages, value };
        Ok((network, ParameterGroup::zeros("online", layout, backend)?))
    }

    /// Returns the `[n, actions]` values of a network without memory.
    pub fn values(&self, parameters: &ParameterGroup, observations: &Observations, mode: Mode) -> Result<Tensor> {
        self.heads(parameters, &self.encode(parameters, &self.preprocessor.prepare(observations)?, mode)?)
    }

    pub fn encode(&self, parameters: &ParameterGroup, inputs: &[Tensor], mode: Mode) -> Result<Tensor> {
        Ok(self.torso.forward(parameters, inputs, None, mode)?.0)
    }

    /// Returns the number of values that describe the previous step to the recurrent layer.
    pub fn context_width(&self) -> usize {
        self.actions + usize::from(self.previous_reward)
    }

    /// Encodes each row's previous action and shaped reward, or `None` at the start of an episode, as `[n, context_width]`.
    pub fn context(&self, previous: &[Option<(f32, f32)>]) -> Result<Tensor> {
        let mut values = vec![0f32; previous.len() * self.context_width()];
        for (row, &(action, reward)) in
            values.chunks_mut(self.context_width()).zip(previous).filter_map(|(row, it)| Some((row, it.as_ref()?)))
        {
            row[action as usize] = 1.;
            row[self.actions..].fill(reward);
        }
        Ok(self.preprocessor.tensor(&values)?.f_view([previous.len() as i64, -1])?)
    }

    /// Runs the recurrent layer. Returns its outputs and its state after each step.
    pub fn recur(
        &self,
        parameters: &ParameterGroup,
        features: &Tensor,
        context: &Tensor,
        sequences: &Sequences,
    ) -> Result<(Tensor, Tensor)> {
        let memory = self.memory.as_ref().expect("the network has memory");
        memory.forward(parameters, &Tensor::f_cat(&[features, context], 1)?, sequences)
    }

    /// Maps `[n, features]` to `[n, actions]` values.
    pub fn heads(&self, parameters: &ParameterGroup, features: &Tensor) -> Result<Tensor> {
        let advantages = self.advantages.forward(parameters, features)?;
        let Some(value) = &self.value else { return Ok(advantages) };
        let centered = advantages.f_sub(&advantages.f_mean_dim(1, true, None)?)?;
        Ok(value.forward(parameters, features)?.f_add(&centered)?)
    }
}

/// Returns the `[n, 1]` actions of the highest value among those that the mask allows.
pub fn greedy_actions(values: &Tensor, forbidden: Option<&Tensor>) -> Result<Tensor> {
    Ok(match forbidden {
        Some(forbidden) => values.f_masked_fill(forbidden, f64::from(f32::MIN))?.f_argmax(1, true)?,
        None => values.f_argmax(1, true)?,
    })
}
