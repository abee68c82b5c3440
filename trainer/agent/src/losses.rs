//! The terms of a loss that algorithms share. Each is a sum over steps.

use rljob_crds::settings::Loss;
use tch::{Reduction, Tensor};

use crate::{
    error::Result,
    figures::Figure,
    gradient::Term,
    model::{Evaluation, Model},
    returns::Estimate,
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
    pub fn new(model: &Model, estimates: &[Estimate]) -> Result<Self> {
        Self::with_advantages(model, estimates, |advantage| advantage / f64::from(model.returns().deviation))
    }

    /// `scale` comes before the importance weights, so that what it subtracts is a true baseline.
    pub fn with_advantages(model: &Model, estimates: &[Estimate], scale: impl Fn(f64) -> f64) -> Result<Self> {
        let returns = model.returns();
        let values: Vec<_> = estimates.iter().map(|estimate| returns.normalise(estimate.target)).collect();
        let advantages: Vec<_> = estimates.iter().map(|estimate| estimate.weight * scale(estimate.advantage)).collect();
        Ok(Self { values: model.tensor(&values)?, advantages: model.tensor(&advantages)? })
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
    pub fn at(loss: &Loss, env_steps: u64) -> Self {
        Self { value: loss.value_cost, entropy: loss.entropy_cost.at(env_steps) }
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
