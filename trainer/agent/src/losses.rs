//! The terms of a loss that algorithms share. Each is a sum over steps.

use rljob_config::settings::Loss;
use tch::{Reduction, Tensor};

use crate::{
    agent::Position,
    error::Result,
    figures::Figure,
    gradient::Term,
    model::{Evaluation, Model},
    normaliser::Scale,
    returns::Estimates,
};

/// What a loss pulls towards, on the device and in the units of [`Model::returns`].
#[derive(Debug)]
pub struct Targets {
    /// `[n]`.
    pub values: Tensor,
    /// `[n]`, with their importance weights.
    pub advantages: Tensor,
}

impl Targets {
    pub fn new(model: &Model, estimates: &Estimates) -> Result<Self> {
        Self::with_advantages(
            model,
            estimates,
            estimates.advantages.f_div_scalar(f64::from(model.returns().deviation))?,
        )
    }

    /// `scaled` comes before the importance weights, so that what was subtracted from it is a true baseline.
    pub fn with_advantages(model: &Model, estimates: &Estimates, mut scaled: Tensor) -> Result<Self> {
        let Scale { mean, deviation } = model.returns();
        let values = estimates.targets.f_sub_scalar(f64::from(mean))?.f_div_scalar_(f64::from(deviation))?;
        if let Some(weights) = &estimates.weights {
            scaled = scaled.f_mul(weights)?;
        }
        Ok(Self { values: values.f_to_kind(model.kind)?, advantages: scaled.f_to_kind(model.kind)? })
    }
}

/// `-Σ A ln π(a)` (Williams, 1992).
pub fn policy_gradient(log_probs: &Tensor, advantages: &Tensor) -> Result<Tensor> {
    Ok(log_probs.f_dot(advantages)?.f_neg()?)
}

/// `½ Σ (V - target)²`.
fn value_loss(values: &Tensor, targets: &Tensor) -> Result<Tensor> {
    Ok(values.f_mse_loss(targets, Reduction::Sum)?.f_mul_scalar(0.5)?)
}

/// What the other terms count for, against the policy's.
#[derive(Clone, Copy, Debug)]
pub struct Costs {
    pub value: f64,
    pub entropy: f64,
}

impl Costs {
    pub fn at(loss: &Loss, position: Position) -> Self {
        Self { value: loss.value_cost, entropy: position.value_of(&loss.entropy_cost) }
    }
}

/// `policy + value cost × value loss - entropy cost × entropy`.
pub fn actor_critic(policy: Tensor, now: &Evaluation<'_>, targets: &Targets, costs: Costs) -> Result<Vec<Term>> {
    Ok(vec![
        Term { figure: Figure::PolicyLoss, sum: policy, cost: 1. },
        Term { figure: Figure::ValueLoss, sum: value_loss(&now.values, &targets.values)?, cost: costs.value },
        Term { figure: Figure::Entropy, sum: now.distribution.entropy()?, cost: -costs.entropy },
    ])
}
