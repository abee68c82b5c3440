//! The terms of the actor-critic loss. Each is a sum over steps.
//!
//! For small MLPs on a CPU, [`Kernel::ActorCriticLoss`](crate::backend::Kernel::ActorCriticLoss) replaces these definitions.
//! `backend.rs` says what to do after editing one.

use rljob_config::settings::Loss;
use rljob_core::counters::Counters;
use tch::{Reduction, Tensor};

use super::{
    metrics::{ENTROPY, POLICY_LOSS, VALUE_LOSS},
    model::{Evaluation, Model},
    returns::Estimates,
};
use crate::{error::Result, nn::Scale, optim::LossTerm};

/// The targets of the loss, in the type of the parameters.
#[derive(Debug)]
pub struct Targets {
    /// `[n]`, in the units of the value head.
    pub values: Tensor,
    /// The `[n]` advantages, multiplied by their importance weights.
    pub advantages: Tensor,
}

impl Targets {
    /// Scales the advantages to the units of the value head.
    pub fn new(model: &Model, estimates: &Estimates) -> Result<Self> {
        let deviation = f64::from(model.normalizer.return_scale().deviation);
        Self::with_advantages(model, estimates, estimates.advantages.f_div_scalar(deviation)?)
    }

    /// The importance weights are applied to `advantages` here, so that a mean that the caller subtracted is a true baseline.
    pub fn with_advantages(model: &Model, estimates: &Estimates, mut advantages: Tensor) -> Result<Self> {
        let Scale { mean, deviation } = model.normalizer.return_scale();
        let values = estimates.targets.f_sub_scalar(f64::from(mean))?.f_div_scalar_(f64::from(deviation))?;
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
    coefficients: Coefficients,
) -> Result<Vec<LossTerm>> {
    Ok(vec![
        LossTerm { metric: POLICY_LOSS, sum: policy_loss, coefficient: 1. },
        LossTerm {
            metric: VALUE_LOSS,
            sum: value_loss(&current.values, &targets.values)?,
            coefficient: coefficients.value,
        },
        LossTerm { metric: ENTROPY, sum: current.distribution.entropy()?, coefficient: -coefficients.entropy },
    ])
}
