//! The actor-critic loss and its gradient by the network's outputs, in one loop.

use rljob_core::actions::{HeadSlots, LOG_STD_BOUND, MASKED_LOGIT, bounded_log_std};

pub use crate::action_scores::ActionOutOfBounds;
use crate::{
    action_scores::ActionScores,
    returns::{AdvantageScan, Step},
};

/// The network's outputs and the experience, for `n` steps.
pub struct Inputs<'a> {
    pub heads: &'a [HeadSlots],
    /// `[outputs, n]`: logits that are not yet masked, and means.
    pub policy: Vec<f32>,
    /// `[n, outputs]`: the logits that the action mask forbids. It is empty without a mask.
    pub forbidden: &'a [bool],
    /// The parameters behind the log standard deviations, before they are bounded.
    pub raw_log_stds: &'a [f32],
    /// `[n]`, normalized.
    pub values: &'a [f32],
    /// The normalized values of the observations that cut-off steps bootstrap from.
    pub bootstrap_values: &'a [f32],
    /// `[n, width]`.
    pub actions: &'a [f32],
    pub rewards: &'a [f64],
    /// 1 where the next step follows in the same episode and unroll, and otherwise 0.
    pub continues: &'a [f64],
    pub behavior_log_probs: &'a [f64],
    /// The index of each step's next value in the list of 0, `values` and `bootstrap_values`.
    pub next_value_indices: &'a [f64],
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub advantages: AdvantageScan,
    /// A return is `return_mean + return_deviation * value`.
    pub return_mean: f64,
    pub return_deviation: f64,
    pub value_coefficient: f64,
    pub entropy_coefficient: f64,
    /// The loss is a mean over this many steps.
    pub batch_steps: usize,
}

pub struct Outputs {
    /// `[outputs + 1, n]`: the gradient by the policy's outputs, and then by the values.
    pub output_gradient: Vec<f32>,
    pub raw_log_std_gradient: Vec<f32>,
    /// These three are sums over the steps.
    pub policy_loss: f64,
    pub value_loss: f64,
    pub entropy: f64,
}

/// Also adds five sums to `statistics`: the approximate KL divergence, the targets, their squares, the targets minus the
/// values, and the squares of those.
pub fn differentiate(
    inputs: Inputs<'_>,
    settings: Settings,
    statistics: &mut [f64],
) -> Result<Outputs, ActionOutOfBounds> {
    let Inputs { heads, mut policy, forbidden, values, .. } = inputs;
    let Settings { mut advantages, return_mean, return_deviation, .. } = settings;
    let count = values.len();
    let width = policy.len() / count;
    let masked =
        || (0..forbidden.len()).filter(|&index| forbidden[index]).map(|index| index % width * count + index / width);
    masked().for_each(|index| policy[index] = MASKED_LOGIT);
    let log_stds: Vec<_> = inputs.raw_log_stds.iter().copied().map(bounded_log_std).collect();
    let scores = ActionScores::new(heads, &policy, &log_stds, inputs.actions)?;

    let as_return = |value: &f32| f64::from(*value) * return_deviation + return_mean;
    let returns: Vec<f64> =
        [0.].into_iter().chain(values.iter().chain(inputs.bootstrap_values).map(as_return)).collect();

    // The derivatives of the mean loss by each step's log-probability and by its value.
    let (mut by_log_prob, mut by_value) = (vec![0f32; count], vec![0f32; count]);
    let (mut policy_loss, mut value_loss) = (0., 0.);
    let step_weight = 1. / settings.batch_steps as f64;
    for row in (0..count).rev() {
        let value = returns[1 + row];
        let log_prob = f64::from(scores.log_probs[row]);
        let log_ratio = log_prob - inputs.behavior_log_probs[row];
        let ratio = log_ratio.exp();
        let (error, advantage) = advantages.step(Step {
            reward: inputs.rewards[row],
            value,
            next_value: returns[inputs.next_value_indices[row] as usize],
            continues: inputs.continues[row] == 1.,
            ratio,
        });
        let target = value + error;
        let advantage = advantage / return_deviation;
        let residual = f64::from(values[row]) - (target - return_mean) / return_deviation;
        by_log_prob[row] = (-advantage * step_weight) as f32;
        by_value[row] = (residual * settings.value_coefficient * step_weight) as f32;
        policy_loss -= advantage * log_prob;
        value_loss += 0.5 * residual * residual;
        let terms = [ratio - 1. - log_ratio, target, target * target, error, error * error];
        statistics.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
    }

    let by_entropy = (-settings.entropy_coefficient * step_weight) as f32;
    let mut raw_log_std_gradient = vec![0.; log_stds.len()];
    for (output, index) in heads.iter().flat_map(|slots| slots.outputs.clone().zip(slots.log_stds.clone())) {
        // `∂ ln π / ∂ ln σ = noise² - 1` and `∂H / ∂ ln σ = 1`. The last factor is the derivative of the bound.
        let log_std = log_stds[index];
        let by_mean = scores.log_prob_gradient[output * count..][..count].iter().zip(&by_log_prob);
        let terms = by_mean.map(|(slope, outer)| outer * ((slope * log_std.exp()).powi(2) - 1.) + by_entropy);
        raw_log_std_gradient[index] = terms.sum::<f32>() * (1. - (log_std / LOG_STD_BOUND as f32).powi(2));
    }

    let ActionScores { log_prob_gradient: mut output_gradient, entropy_gradient, entropy, .. } = scores;
    for (slopes, entropy_slopes) in output_gradient.chunks_exact_mut(count).zip(entropy_gradient.chunks_exact(count)) {
        for ((slope, entropy_slope), outer) in slopes.iter_mut().zip(entropy_slopes).zip(&by_log_prob) {
            *slope = *slope * outer + entropy_slope * by_entropy;
        }
    }
    masked().for_each(|index| output_gradient[index] = 0.);
    output_gradient.extend(by_value);
    Ok(Outputs { output_gradient, raw_log_std_gradient, policy_loss, value_loss, entropy })
}
