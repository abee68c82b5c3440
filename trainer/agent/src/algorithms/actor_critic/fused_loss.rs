//! Passes one micro-batch to the kernel of the actor-critic loss. No mathematics is defined here.

use std::ops::Range;

use rljob_kernels::{
    actor_critic as kernel,
    network_outputs::{ActionOutOfBounds, Gradient, NetworkOutputs, ScoredOutputs, Weights},
};
use tch::Tensor;

use super::{
    batch::Batch,
    losses::Coefficients,
    metrics::{ENTROPY, ReturnStatistics},
    model::{DeviceSteps, Model},
    returns::Estimator,
};
use crate::{
    error::{AgentError, Result},
    host,
    kernels::vectors::to_vec,
    nn::{Mode, Scale},
    optim::GradientBuffer,
};

/// Adds the gradient and the metrics of `steps`. The model must use the MLP kernel.
pub fn backward(
    model: &Model,
    batch: &Batch<'_>,
    steps: Range<usize>,
    estimator: Estimator,
    coefficients: Coefficients,
    gradient: &mut GradientBuffer,
    statistics: &mut ReturnStatistics,
) -> Result<()> {
    let outputs = forward(model, &batch.slice(model, &steps)?, Mode::Training)?;
    let (table, bootstrap_values) = (batch.step_table(&steps), bootstrap_values(model, batch, &steps)?);
    let experience = kernel::Experience::new(&table, &bootstrap_values);
    let (settings, weights) = (settings(model, estimator), weights(coefficients, gradient));
    let mut sums = to_vec(&statistics.0);
    let result = kernel::differentiate(outputs, experience, settings, weights, &mut sums);
    statistics.0 = Tensor::f_from_slice(&sums)?;
    add(model, &result, gradient)
}

pub fn settings(model: &Model, estimator: Estimator) -> kernel::Settings {
    let Scale { mean, deviation } = model.normalizer.return_scale();
    kernel::Settings { advantages: estimator.scan(), return_mean: mean.into(), return_deviation: deviation.into() }
}

pub fn bootstrap_values(model: &Model, batch: &Batch<'_>, steps: &Range<usize>) -> Result<Vec<f32>> {
    batch.bootstrap(model, steps)?.map_or(Ok(Vec::new()), |bootstrap| Ok(to_vec(&bootstrap.values(model, None)?)))
}

/// Runs the model, which must use the MLP kernel.
pub fn forward(model: &Model, steps: &DeviceSteps, mode: Mode) -> Result<ScoredOutputs> {
    let output = model.forward(&steps.observations, None, mode)?;
    let outputs = NetworkOutputs {
        heads: &model.network.heads.slots,
        policy: to_vec(&output.policy),
        forbidden: steps.observations.forbidden.as_ref().map(to_vec).unwrap_or_default(),
        raw_log_stds: to_vec(&host::rows(&model.parameters.flat, model.network.log_std_range())?),
        values: to_vec(&output.values),
        actions: to_vec(&steps.actions),
    };
    Ok(outputs.score()?)
}

pub fn weights(coefficients: Coefficients, gradient: &GradientBuffer) -> Weights {
    let step = 1. / gradient.batch_steps() as f64;
    Weights { policy: step, value: coefficients.value * step, entropy: coefficients.entropy * step }
}

/// Backpropagates a kernel's result through the last [`forward`], and adds its losses to the metrics.
pub fn add(model: &Model, result: &Gradient, gradient: &mut GradientBuffer) -> Result<()> {
    gradient.backward_from(&model.parameters, &result.by_outputs);
    if let Some(slot) = model.network.log_stds {
        gradient.add_gradient(slot, &Tensor::f_from_slice(&result.by_raw_log_stds)?)?;
    }
    // These are in the order of `METRICS`.
    let sums = [result.entropy, result.value_loss, result.policy_loss].map(|sum| sum as f32);
    gradient.add_sums(ENTROPY, &Tensor::f_from_slice(&sums)?)
}

impl From<ActionOutOfBounds> for AgentError {
    fn from(error: ActionOutOfBounds) -> Self {
        Self::Input(error.to_string())
    }
}
