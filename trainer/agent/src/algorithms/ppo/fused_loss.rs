//! Passes micro-batches to the kernels of PPO's advantages and loss. No mathematics is defined here.

use std::ops::Range;

use rljob_config::settings;
use rljob_kernels::{actor_critic::Experience, network_outputs::ScoredOutputs, ppo as kernel};
use tch::Tensor;

use super::advantages::{Evaluated, OldPolicyOutputs};
use crate::{
    algorithms::actor_critic::{
        batch::Batch,
        fused_loss,
        losses::Coefficients,
        metrics::{CLIP_FRACTION, ReturnStatistics},
        model::Model,
        returns::{Estimates, Estimator},
    },
    backend::Kernel,
    error::Result,
    kernels::vectors::to_vec,
    nn::Mode,
    optim::GradientBuffer,
    tape::TapeEntry,
};

pub fn is_used(model: &Model, ppo: &settings::Ppo) -> bool {
    model.mlp_kernels.is_some() && ppo.kl_penalty.is_none() && model.backend.uses(Kernel::PpoLoss)
}

/// A forward pass in training mode over all of a rank's steps, in their order.
pub struct ForwardPass {
    outputs: ScoredOutputs,
    tape: Vec<TapeEntry>,
}

/// Replaces `advantages::evaluate`. In training mode it also returns its forward pass, for the first step to go on from.
pub fn evaluate(
    model: &Model,
    batch: &Batch<'_>,
    steps: &Range<usize>,
    estimator: Estimator,
    mode: Mode,
) -> Result<(Evaluated, Option<ForwardPass>)> {
    let outputs = fused_loss::forward(model, &batch.slice(model, steps)?, mode)?;
    let (table, bootstrap_values) = (batch.step_table(steps), fused_loss::bootstrap_values(model, batch, steps)?);
    let (experience, mut sums) =
        (Experience::new(&table, &bootstrap_values), [0.; 2 + ReturnStatistics::METRICS.len()]);
    let table = kernel::estimate(&outputs, experience, fused_loss::settings(model, estimator), &mut sums);
    let columns = Tensor::f_from_slice(&table)?.f_view([4, -1])?.f_unbind(0)?;
    let [targets, errors, advantages, weights] = columns.try_into().expect("the table has four rows");
    let evaluated = Evaluated {
        estimates: Estimates { targets, errors, advantages, weights: Some(weights) },
        log_probs: Tensor::f_from_slice(outputs.log_probs())?,
        parameters: None,
        sums: Tensor::f_from_slice(&sums)?,
    };
    Ok((evaluated, (mode == Mode::Training).then(|| ForwardPass { outputs, tape: model.parameters.tape.take() })))
}

/// Runs the model on `steps`, and returns what the loss compares its outputs with.
fn forward(
    model: &Model,
    batch: &Batch<'_>,
    old: [&Tensor; 3],
    steps: &[usize],
) -> Result<(ScoredOutputs, Vec<Vec<f32>>)> {
    let selection = batch.select(model, steps)?;
    let selected = old.iter().map(|values| Ok(to_vec(&values.f_index_select(0, &selection.rows)?)));
    Ok((fused_loss::forward(model, &selection.gather()?, Mode::Training)?, selected.collect::<Result<_>>()?))
}

/// Adds the gradient and the metrics of `steps`. With an `earlier` pass, those must be all of this rank's steps.
pub fn backward(
    model: &Model,
    batch: &Batch<'_>,
    old: &OldPolicyOutputs,
    (steps, earlier): (&[usize], Option<ForwardPass>),
    clip: f64,
    coefficients: Coefficients,
    gradient: &mut GradientBuffer,
) -> Result<()> {
    let old = [&old.log_probs, &old.targets.advantages, &old.targets.values];
    let (outputs, old) = match earlier {
        Some(ForwardPass { outputs, tape }) => {
            model.parameters.tape.replace(tape);
            (outputs, old.map(to_vec).into())
        }
        None => forward(model, batch, old, steps)?,
    };
    let [log_probs, advantages, values] = old.try_into().expect("there are three targets");
    let (targets, weights) =
        (kernel::Targets { log_probs, advantages, values }, fused_loss::weights(coefficients, gradient));
    let (result, clipped_and_kl) = kernel::differentiate(outputs, &targets, clip, weights);
    // `APPROX_KL` follows `CLIP_FRACTION` in `METRICS`.
    gradient.add_sums(CLIP_FRACTION, &Tensor::f_from_slice(&clipped_and_kl.map(|sum| sum as f32))?)?;
    fused_loss::add(model, &result, gradient)
}
