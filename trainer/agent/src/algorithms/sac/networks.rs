//! The actor and the two critics. The actor has an encoder of its own, and the critics share another.

use std::f64::consts::TAU;

use rljob_config::settings::{Activation, Memory};
use rljob_core::{actions::Head, unrolls::Schema};
use tch::Tensor;

use crate::{
    backend::Backend,
    error::{AgentError, Result},
    interface::Job,
    nn::{Heads, Mlp, Mode, Torso, TorsoBuilder, TorsoShape, check_parameter_count},
    parameters::{Layout, ParameterGroup},
};

const DEFAULT_HIDDEN: [u32; 2] = [256, 256];
const LOG_STD_RANGE: (f64, f64) = (-20., 2.);
/// It keeps the logarithm of tanh's derivative finite.
const SQUASH_EPSILON: f64 = 1e-6;
/// The encoders end in their usual dense layer, and a flat observation is passed on as it is.
const ENCODER: TorsoShape<'_> =
    TorsoShape { hidden: None, flat_default: (&[], Activation::Relu), memory: Memory::None };

/// Returns the widths of an MLP with the hidden layers of `model.hidden`.
fn widths(job: Job<'_>, inputs: usize, outputs: usize) -> Vec<usize> {
    let hidden = job.settings.model.hidden.as_deref().unwrap_or(&DEFAULT_HIDDEN);
    [inputs].into_iter().chain(hidden.iter().map(|&width| width as usize)).chain([outputs]).collect()
}

/// Returns the schema of the job's unrolls. Fails unless every value of an action is real and bounded.
pub fn schema(Job { settings, spaces }: Job<'_>) -> Result<Schema> {
    let layout = Heads::new(&spaces.action).layout;
    if !layout.heads().iter().all(|head| matches!(head, Head::Gaussian(_))) {
        return Err(AgentError::Model(format!(
            "algorithm.sac needs Box actions, and the environment has {spaces}; choose dqn for one Discrete action, or \
             ppo or impala for any"
        )));
    }
    if !layout.bounds().iter().all(|bounds| bounds.is_bounded) {
        return Err(AgentError::Model(
            "algorithm.sac squashes actions into their bounds, and the action space has none, or a range above a \
             million; give its Box a true low and high, or choose ppo"
                .into(),
        ));
    }
    Ok(Schema {
        length: settings.training.unroll_length as usize,
        observation_bytes: spaces.observation.bytes(),
        action_width: layout.width(),
        state_size: 0,
        extras: [].into(),
    })
}

#[derive(Debug)]
pub struct Actor {
    pub encoder: Torso,
    mlp: Mlp,
}

impl Actor {
    /// Returns the network and its parameters, all at zero.
    pub fn new(
        job: Job<'_>,
        builder: &TorsoBuilder<'_>,
        width: usize,
        backend: Backend,
    ) -> Result<(Self, ParameterGroup)> {
        let mut layout = Layout::default();
        let encoder = builder.build_shaped(&mut layout, "torso", ENCODER)?;
        let mlp = Mlp::new(&mut layout, "mlp", &widths(job, encoder.features, 2 * width), 0.01, job.settings);
        check_parameter_count(&layout, job.spaces)?;
        Ok((Self { encoder, mlp }, ParameterGroup::zeros("actor", layout, backend)?))
    }

    /// Returns the means and the log standard deviations before squashing, each `[n, width]`.
    pub fn forward(&self, parameters: &ParameterGroup, inputs: &[Tensor], mode: Mode) -> Result<[Tensor; 2]> {
        self.head(parameters, &self.encoder.forward(parameters, inputs, None, mode)?.0)
    }

    pub fn head(&self, parameters: &ParameterGroup, features: &Tensor) -> Result<[Tensor; 2]> {
        let (outputs, width) = (self.mlp.forward(parameters, features)?, self.mlp.output.outputs as i64 / 2);
        let log_stds = outputs.f_narrow(1, width, width)?.f_clamp(LOG_STD_RANGE.0, LOG_STD_RANGE.1)?;
        Ok([outputs.f_narrow(1, 0, width)?, log_stds])
    }
}

/// Returns the actions in `[-1, 1]` that standard normal `noise` gives.
pub fn squash([means, log_stds]: &[Tensor; 2], noise: &Tensor) -> Result<Tensor> {
    Ok(means.f_add(&log_stds.f_exp()?.f_mul(noise)?)?.f_tanh()?)
}

/// Returns the actions of [`squash`] and their `[n]` log-probabilities.
pub fn sample(distribution: &[Tensor; 2], noise: &Tensor) -> Result<(Tensor, Tensor)> {
    let actions = squash(distribution, noise)?;
    let gaussian = noise.f_square()?.f_add_scalar(TAU.ln())?.f_mul_scalar(-0.5)?.f_sub(&distribution[1])?;
    let log_derivative = actions.f_square()?.f_neg()?.f_add_scalar(1.)?.f_add_scalar(SQUASH_EPSILON)?.f_log()?;
    Ok((actions, gaussian.f_sub(&log_derivative)?.f_sum_dim_intlist(1, false, None)?))
}

#[derive(Debug)]
pub struct Critics {
    encoder: Torso,
    mlps: [Mlp; 2],
}

impl Critics {
    pub fn new(
        job: Job<'_>,
        builder: &TorsoBuilder<'_>,
        width: usize,
        backend: Backend,
    ) -> Result<(Self, ParameterGroup)> {
        let mut layout = Layout::default();
        let encoder = builder.build_shaped(&mut layout, "torso", ENCODER)?;
        let widths = widths(job, encoder.features + width, 1);
        let mlps = ["q1", "q2"].map(|name| Mlp::new(&mut layout, name, &widths, 0.1, job.settings));
        check_parameter_count(&layout, job.spaces)?;
        Ok((Self { encoder, mlps }, ParameterGroup::zeros("critics", layout, backend)?))
    }

    pub fn encode(&self, parameters: &ParameterGroup, inputs: &[Tensor], mode: Mode) -> Result<Tensor> {
        Ok(self.encoder.forward(parameters, inputs, None, mode)?.0)
    }

    /// Returns each critic's `[n]` values.
    pub fn values(&self, parameters: &ParameterGroup, features: &Tensor, actions: &Tensor) -> Result<[Tensor; 2]> {
        let inputs = Tensor::f_cat(&[features, actions], 1)?;
        let values = |mlp: &Mlp| Result::<_>::Ok(mlp.forward(parameters, &inputs)?.f_view([-1])?);
        Ok([values(&self.mlps[0])?, values(&self.mlps[1])?])
    }

    /// Returns the lower of the two values. No gradient reaches the encoder.
    pub fn lower_value(&self, parameters: &ParameterGroup, inputs: &[Tensor], actions: &Tensor) -> Result<Tensor> {
        let features = tch::no_grad(|| self.encode(parameters, inputs, Mode::Evaluation))?;
        let [first, second] = self.values(parameters, &features, actions)?;
        Ok(first.f_minimum(&second)?)
    }
}
