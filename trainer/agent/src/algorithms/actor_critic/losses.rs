//! The terms of the actor-critic loss. Each is a sum over steps.
//!
//! For small MLPs on a CPU, [`Kernel::ActorCriticLoss`](crate::backend::Kernel::ActorCriticLoss) replaces these definitions.
//! `backend.rs` says what to do after editing one.

use rljob_config::settings::Loss;
use rljob_core::counters::Counters;
use tch::{Kind, Reduction, Tensor};

use super::{
    metrics::{ENTROPY, POLICY_LOSS, VALUE_LOSS},
    model::{Evaluation, Model},
    returns::Estimates,
};
use crate::{
    error::Result,
    host,
    nn::Scale,
    optim::{LossTerm, Metric},
    tensors,
};

/// The numbers of the loss that change between updates. They are one f64 tensor, so that a graph can take them.
pub struct Scalars(Tensor);

tensors!(Scalars { 0 });

impl Scalars {
    pub fn upload(model: &Model, coefficients: Coefficients, kl_cost: f64) -> Result<Self> {
        let Scale { mean, deviation } = model.normalizer.return_scale();
        Ok(Self(host::vector(&[mean.into(), deviation.into(), coefficients.entropy, kl_cost], model.backend.device)?))
    }

    fn return_scale(&self) -> Result<[Tensor; 2]> {
        Ok([self.0.f_get(0)?, self.0.f_get(1)?])
    }

    fn entropy_cost(&self) -> Result<Tensor> {
        Ok(self.0.f_get(2)?)
    }

    pub fn kl_cost(&self) -> Result<Tensor> {
        Ok(self.0.f_get(3)?)
    }

    /// Converts the value head's outputs to returns, in f64 and without a gradient.
    pub fn denormalize(&self, values: &Tensor) -> Result<Tensor> {
        let [mean, deviation] = self.return_scale()?;
        Ok(values.f_detach()?.f_to_dtype(Kind::Double, false, true)?.f_mul_(&deviation)?.f_add_(&mean)?)
    }
}

/// The targets of the loss, in the type of the parameters.
#[derive(Debug)]
pub struct Targets {
    /// `[n]`, in the units of the value head.
    pub values: Tensor,
    /// The `[n]` advantages, multiplied by their importance weights.
    pub advantages: Tensor,
}

tensors!(Targets { values, advantages });

impl Targets {
    /// Scales the advantages to the units of the value head.
    pub fn new(model: &Model, scalars: &Scalars, estimates: &Estimates) -> Result<Self> {
        let [_, deviation] = scalars.return_scale()?;
        Self::with_advantages(model, scalars, estimates, estimates.advantages.f_div(&deviation)?)
    }

    /// The importance weights are applied to `advantages` here, so that a mean that the caller subtracted is a true baseline.
    pub fn with_advantages(
        model: &Model,
        scalars: &Scalars,
        estimates: &Estimates,
        mut advantages: Tensor,
    ) -> Result<Self> {
        let [mean, deviation] = scalars.return_scale()?;
        let values = estimates.targets.f_sub(&mean)?.f_div_(&deviation)?;
        if let Some(weights) = &estimates.weights {
            advantages = advantages.f_mul(weights)?;
        }
        Ok(Self {
            values: values.f_to_kind(model.backend.kind)?,
            advantages: advantages.f_to_kind(model.backend.kind)?,
        })
    }
}

/// Returns `-Σ A ln π(a)` (Williams, 1992).
pub fn policy_gradient(log_probs: &Tensor, advantages: &Tensor) -> Result<Tensor> {
    Ok(log_probs.f_dot(advantages)?.f_neg()?)
}

/// Returns `½ Σ (V - target)²`.
fn value_loss(values: &Tensor, targets: &Tensor) -> Result<Tensor> {
    Ok(values.f_mse_loss(targets, Reduction::Sum)?.f_mul_scalar(0.5)?)
}

/// The weights of the value loss and of the entropy, relative to the policy loss.
#[derive(Clone, Copy, Debug)]
pub struct Coefficients {
    pub value: f64,
    pub entropy: f64,
}

impl Coefficients {
    pub fn at(loss: &Loss, counters: Counters) -> Self {
        Self { value: loss.value_cost, entropy: loss.entropy_cost.at(counters.env_steps, counters.step_limit) }
    }
}

/// Returns the terms of `policy loss + value coefficient × value loss - entropy coefficient × entropy`.
pub fn actor_critic(
    policy_loss: Tensor,
    current: &Evaluation<'_>,
    targets: &Targets,
    value_cost: f64,
    scalars: &Scalars,
) -> Result<Vec<LossTerm>> {
    let entropy = current.distribution.entropy()?;
    Ok(vec![
        LossTerm { metric: POLICY_LOSS, sum: policy_loss, coefficient: 1. },
        LossTerm { metric: VALUE_LOSS, sum: value_loss(&current.values, &targets.values)?, coefficient: value_cost },
        LossTerm { metric: Metric::UNREPORTED, sum: entropy.f_mul(&scalars.entropy_cost()?)?, coefficient: -1. },
        LossTerm { metric: ENTROPY, sum: entropy, coefficient: 0. },
    ])
}
