//! Critics that predict a distribution of returns. Each is also trained towards a running mean of its own weights.

use std::ops::Range;

use rljob_config::settings::Dimensions;
use tch::Tensor;

use super::{
    layers::{Mlp, NetworkBuilder},
    outputs::{TwoHot, lambda_returns},
};
use crate::{backend::Backend, error::Result, host::rows, parameters::ParameterGroup};

/// Each update moves the slow critics by this fraction of the way to the critics.
pub const SLOW_RATE: f64 = 0.02;

/// `n` trajectories of `steps` steps. Rows are in order of time.
pub struct Trajectories<'a> {
    /// `[(steps + 1) * n, inputs]`.
    pub states: &'a Tensor,
    /// `[steps, n]`: those of the state that each step leads to.
    pub rewards: &'a Tensor,
    pub discounts: &'a Tensor,
    /// `[steps * n]`: the weight of each step in the loss.
    pub weights: &'a Tensor,
}

/// A critic on some [`Trajectories`]. Apart from the loss, which is a sum, the tensors are `[steps * n]` with no gradient.
pub struct Evaluation {
    pub loss: Tensor,
    pub returns: Tensor,
    pub advantages: Tensor,
    pub slow_values: Tensor,
}

#[derive(Debug)]
pub struct Critics {
    /// Each critic, with its slow copy.
    networks: Vec<(Mlp, Mlp)>,
    /// The critics' part of the agent's flat parameters.
    range: Range<usize>,
    pub slow_parameters: ParameterGroup,
    two_hot: TwoHot,
}

impl Critics {
    /// `inputs` has the name and the number of inputs of each critic.
    pub fn new(
        builder: &mut NetworkBuilder,
        inputs: &[(&str, usize)],
        dimensions: Dimensions,
        backend: Backend,
    ) -> Result<Self> {
        let (start, mut slow) = (builder.layout.size(), NetworkBuilder { bf16: builder.bf16, ..Default::default() });
        let add = |builder: &mut NetworkBuilder, (name, inputs)| {
            builder.mlp(name, inputs, dimensions.width, dimensions.layers, Some((TwoHot::BINS, 0.)))
        };
        Ok(Self {
            networks: inputs.iter().map(|&critic| (add(builder, critic), add(&mut slow, critic))).collect(),
            range: start..builder.layout.size(),
            slow_parameters: ParameterGroup::zeros("slow", slow.layout, backend)?,
            two_hot: TwoHot::new(backend)?,
        })
    }

    pub fn logits(&self, index: usize, parameters: &ParameterGroup, states: &Tensor) -> Result<Tensor> {
        self.networks[index].0.forward(parameters, states)
    }

    /// Returns the loss of each state: the cross-entropies of its return and of the slow critic's value.
    pub fn loss(&self, logits: &Tensor, returns: &Tensor, slow_values: &Tensor) -> Result<Tensor> {
        self.two_hot.loss(logits, &Tensor::f_stack(&[returns, slow_values], 1)?)
    }

    pub fn evaluate(
        &self,
        index: usize,
        parameters: &ParameterGroup,
        Trajectories { states, rewards, discounts, weights }: Trajectories<'_>,
        lambda: f64,
    ) -> Result<Evaluation> {
        let logits = self.logits(index, parameters, states)?;
        // The states in which a step began, and those that the steps led to.
        let count = rewards.size()[1] as usize;
        let (before, after) = (0..rewards.numel(), count..count + rewards.numel());
        let guard = tch::no_grad_guard();
        let values = self.two_hot.mean(&logits)?;
        let next_values = rows(&values, after)?.f_view_as(rewards)?;
        let returns = lambda_returns(rewards, discounts, &next_values, &rewards.f_full_like(lambda)?)?.f_view([-1])?;
        let advantages = returns.f_sub(&rows(&values, before.clone())?)?;
        let slow_logits = self.networks[index].1.forward(&self.slow_parameters, &rows(states, before.clone())?)?;
        let slow_values = self.two_hot.mean(&slow_logits)?;
        drop(guard);
        let loss = self.loss(&rows(&logits, before)?, &returns, &slow_values)?.f_dot(weights)?;
        Ok(Evaluation { loss, returns, advantages, slow_values })
    }

    pub fn move_slow_critics(&mut self, parameters: &ParameterGroup, rate: f64) -> Result<()> {
        // Each operation rounds once, so the result is the same on every processor.
        let critics = rows(&parameters.flat, self.range.clone())?.f_mul_scalar(rate)?;
        drop(self.slow_parameters.flat.f_mul_scalar_(1. - rate)?.f_add_(&critics)?);
        Ok(())
    }
}
