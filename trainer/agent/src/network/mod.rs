//! A model's architecture. It holds no tensors: parameters are passed in.

mod causal;
mod images;
mod layers;
mod memory;
mod tower;

pub use layers::Linear;
pub use memory::Recall;
use rljob_core::{space::Spaces, unrolls::WrongSize};
use rljob_crds::settings::{Activation, Settings};
use tch::Tensor;
use tower::Tower;

use crate::{
    error::{AgentError, Result},
    heads::Heads,
    host::rows,
    normaliser::Scale,
    observations::Inputs,
    parameters::{Init, Layout, Parameters, Slot},
};

/// Far above any standard model. It turns a mistake, such as a flattened image, into an error before any allocation.
const MAX_PARAMETERS: usize = 250_000_000;
/// Small, so that the first policy is nearly uniform.
const POLICY_GAIN: f64 = 0.01;

trait Encoder: std::fmt::Debug + Send {
    fn features(&self) -> usize;

    /// From one stream's prepared input to `[n, features]`.
    fn forward(&self, parameters: &Parameters, activation: Activation, input: &Tensor) -> Result<Tensor>;
}

/// What a network makes of `n` steps.
#[derive(Debug)]
pub struct Pass {
    /// `[outputs, n]`: logits, not yet masked, and means.
    pub policy: Tensor,
    /// `[n]`, in the units of the return normaliser.
    pub values: Tensor,
    /// `[n, state_size]`: recurrent state after each step.
    pub states: Option<Tensor>,
}

#[derive(Debug)]
pub struct Network {
    pub inputs: Inputs,
    pub heads: Heads,
    pub layout: Layout,
    pub tower: Tower,
    /// The value function's own. Its recurrent state follows the policy's.
    value_tower: Option<Tower>,
    pub policy_head: Linear,
    pub value_head: Linear,
    pub log_stds: Option<Slot>,
    pub normalises_returns: bool,
}

impl Network {
    pub fn new(settings: &Settings, spaces: &Spaces) -> Result<Self> {
        let misfit = |cause: String| AgentError::Model(format!("the model does not fit {spaces}: {cause}"));
        spaces.observation.check().and_then(|()| spaces.action.check()).map_err(misfit)?;
        let (model, training) = (&settings.model, &settings.training);
        let heads = Heads::new(&spaces.action);
        let inputs =
            Inputs::new(&spaces.observation, model.encoder, training.normalize_observations, &heads).map_err(misfit)?;

        let mut layout = Layout::default();
        let tower = Tower::new(&mut layout, "tower", model, &inputs);
        let value_tower = model.separate_value.then(|| Tower::new(&mut layout, "value_tower", model, &inputs));
        let policy_head = Linear::new(&mut layout, "policy", tower.features, heads.outputs(), POLICY_GAIN);
        let value_head = Linear::new(&mut layout, "value", tower.features, 1, 1.);
        let log_stds = (heads.log_stds() > 0).then(|| layout.add("log_std".into(), &[heads.log_stds()], Init::Zeros));
        if layout.size() > MAX_PARAMETERS {
            return Err(misfit(format!(
                "it would have {} parameters, and the limit is {MAX_PARAMETERS}; make model.hidden narrower, choose \
                 another model.encoder or shrink the spaces",
                layout.size()
            )));
        }
        let normalises_returns = training.normalize_returns;
        Ok(Self { inputs, heads, layout, tower, value_tower, policy_head, value_head, log_stds, normalises_returns })
    }

    pub fn state_size(&self) -> usize {
        self.tower.state_size() + self.value_tower.as_ref().map_or(0, Tower::state_size)
    }

    /// The normaliser's channels: those of observations, and then returns.
    pub fn channels(&self) -> usize {
        self.inputs.channels + usize::from(self.normalises_returns)
    }

    /// Splits published weights into parameters and the normaliser's scales.
    pub fn split<'a>(&self, weights: &'a [f32]) -> Result<(&'a [f32], Vec<Scale>)> {
        WrongSize::check("weights", weights.len(), self.layout.size() + Scale::SIZE * self.channels())?;
        let (parameters, scales) = weights.split_at(self.layout.size());
        Ok((parameters, Scale::unflatten(scales).collect()))
    }

    pub fn forward(&self, parameters: &Parameters, inputs: &[Tensor], recall: Option<&Recall>) -> Result<Pass> {
        let Some(value_tower) = &self.value_tower else {
            let (features, states) = self.tower.forward(parameters, inputs, recall)?;
            let both = project(parameters, &[self.policy_head, self.value_head], &features)?;
            return Ok(Pass { policy: rows(&both, 0..self.heads.outputs())?, values: both.f_select(0, -1)?, states });
        };
        let run = |tower: &Tower, head: Linear, first: usize| {
            let own = recall.map(|recall| recall.part(first, tower.state_size()));
            let (features, states) = tower.forward(parameters, inputs, own.transpose()?.as_ref())?;
            Result::<_>::Ok((project(parameters, &[head], &features)?, states))
        };
        let (policy, states) = run(&self.tower, self.policy_head, 0)?;
        let (values, value_states) = run(value_tower, self.value_head, self.tower.state_size())?;
        let states = states.zip(value_states).map(|(first, second)| Tensor::f_cat(&[first, second], 1)).transpose()?;
        Ok(Pass { policy, values: values.f_view([-1])?, states })
    }

    /// The policy's outputs and the next state. The value tower runs only if it has state to carry.
    pub fn act(
        &self,
        parameters: &Parameters,
        inputs: &[Tensor],
        recall: Option<&Recall>,
    ) -> Result<(Tensor, Option<Tensor>)> {
        if recall.is_some() {
            return self.forward(parameters, inputs, recall).map(|pass| (pass.policy, pass.states));
        }
        let (features, _) = self.tower.forward(parameters, inputs, None)?;
        Ok((project(parameters, &[self.policy_head], &features)?, None))
    }
}

/// Applies output layers in one product, giving `[outputs, n]`.
fn project(parameters: &Parameters, heads: &[Linear], features: &Tensor) -> Result<Tensor> {
    let joined = |slot: fn(&Linear) -> Slot| {
        Tensor::f_cat(&heads.iter().map(|head| &parameters[slot(head)]).collect::<Vec<_>>(), 0)
    };
    Ok(joined(|head| head.bias)?.f_unsqueeze(1)?.f_addmm(&joined(|head| head.weight)?, &features.f_tr()?)?)
}
