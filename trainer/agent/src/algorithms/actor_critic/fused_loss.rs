//! Passes one micro-batch to the kernel of the actor-critic loss. No mathematics is defined here.

use std::ops::Range;

use rljob_kernels::{actor_critic as kernel, returns::AdvantageScan};
use tch::Tensor;

use super::{
    batch::Batch,
    losses::Coefficients,
    metrics::{ENTROPY, POLICY_LOSS, ReturnStatistics, VALUE_LOSS},
    model::Model,
    returns::Estimator,
};
use crate::{
    error::{AgentError, Result},
    host,
    kernels::vectors::to_vec,
    nn::Mode,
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
    let device_steps = batch.slice(model, &steps)?;
    let output = model.forward(&device_steps.observations, None, Mode::Training)?;
    let table = batch.step_table(&steps);
    let count = table.len() / 4;
    let [rewards, continues, behavior_log_probs, next_value_indices] =
        [0, 1, 2, 3].map(|row| &table[row * count..][..count]);
    let inputs = kernel::Inputs {
        heads: &model.network.heads.slots,
        policy: to_vec(&output.policy),
        forbidden: &device_steps.observations.forbidden.as_ref().map(to_vec).unwrap_or_default(),
        raw_log_stds: &to_vec(&host::rows(&model.parameters.flat, model.network.log_std_range())?),
        values: &to_vec(&output.values),
        bootstrap_values: &batch.bootstrap_values(model, &steps, None)?.as_ref().map(to_vec).unwrap_or_default(),
        actions: &to_vec(&device_steps.actions),
        rewards,
        continues,
        behavior_log_probs,
        next_value_indices,
    };
    let return_scale = model.normalizer.return_scale();
    let settings = kernel::Settings {
        advantages: match estimator {
            Estimator::Gae { discount, lambda } => AdvantageScan::new(discount, lambda, None),
            Estimator::VTrace { discount, lambda, rho_clip, c_clip } => {
                AdvantageScan::new(discount, lambda, Some([rho_clip, c_clip]))
            }
        },
        return_mean: return_scale.mean.into(),
        return_deviation: return_scale.deviation.into(),
        value_coefficient: coefficients.value,
        entropy_coefficient: coefficients.entropy,
        batch_steps: gradient.batch_steps(),
    };

    let mut sums = to_vec(&statistics.0);
    let outputs =
        kernel::differentiate(inputs, settings, &mut sums).map_err(|error| AgentError::Input(error.to_string()))?;
    statistics.0 = Tensor::f_from_slice(&sums)?;
    gradient.backward_from(&model.parameters, &outputs.output_gradient);
    if let Some(slot) = model.network.log_stds {
        gradient.add_gradient(slot, &Tensor::f_from_slice(&outputs.raw_log_std_gradient)?)?;
    }
    for (metric, sum) in
        [(POLICY_LOSS, outputs.policy_loss), (VALUE_LOSS, outputs.value_loss), (ENTROPY, outputs.entropy)]
    {
        gradient.add_sums(metric, &Tensor::f_from_slice(&[sum as f32])?)?;
    }
    Ok(())
}
