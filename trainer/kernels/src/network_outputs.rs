//! An actor-critic network's outputs, and the chain rule from a loss's derivatives back to them.

use rljob_core::actions::{HeadSlots, LOG_STD_BOUND, MASKED_LOGIT, bounded_log_std};

pub use crate::action_scores::ActionOutOfBounds;
use crate::action_scores::ActionScores;

/// The outputs for `n` steps, with the actions that were taken.
pub struct NetworkOutputs<'a> {
    pub heads: &'a [HeadSlots],
    /// `[outputs, n]`: logits that are not yet masked, and means.
    pub policy: Vec<f32>,
    /// `[n, outputs]`: the logits that the action mask forbids. It is empty without a mask.
    pub forbidden: Vec<bool>,
    /// The parameters behind the log standard deviations, before they are bounded.
    pub raw_log_stds: Vec<f32>,
    /// `[n]`, normalized.
    pub values: Vec<f32>,
    /// `[n, width]`.
    pub actions: Vec<f32>,
}

/// The weight of each sum over steps in the loss, of which the entropy's is subtracted.
#[derive(Clone, Copy, Debug)]
pub struct Weights {
    pub policy: f64,
    pub value: f64,
    pub entropy: f64,
}

/// One step's part in the loss.
pub struct StepLoss {
    pub policy_loss: f64,
    /// The derivative of `policy_loss` by the action's log-probability.
    pub by_log_prob: f64,
    /// Normalized.
    pub value_target: f64,
}

pub struct Gradient {
    /// `[outputs + 1, n]`: the gradient by the policy's outputs, and then by the values.
    pub by_outputs: Vec<f32>,
    pub by_raw_log_stds: Vec<f32>,
    /// These three are sums over the steps.
    pub policy_loss: f64,
    pub value_loss: f64,
    pub entropy: f64,
}

/// The same with the log-probabilities and the entropy, and their derivatives.
pub struct ScoredOutputs {
    /// Each Gaussian output, with the index of its log standard deviation.
    gaussians: Vec<(usize, usize)>,
    scores: ActionScores,
    /// The positions of the masked logits among the outputs.
    masked: Vec<usize>,
    log_stds: Vec<f32>,
    pub values: Vec<f32>,
}

impl NetworkOutputs<'_> {
    pub fn score(self) -> Result<ScoredOutputs, ActionOutOfBounds> {
        let Self { heads, mut policy, forbidden, raw_log_stds, values, actions } = self;
        let (count, width) = (values.len(), policy.len() / values.len());
        let masked = (0..forbidden.len()).filter(|&index| forbidden[index]);
        let masked: Vec<_> = masked.map(|index| index % width * count + index / width).collect();
        masked.iter().for_each(|&index| policy[index] = MASKED_LOGIT);
        let log_stds: Vec<_> = raw_log_stds.into_iter().map(bounded_log_std).collect();
        let scores = ActionScores::new(heads, &policy, &log_stds, &actions)?;
        let gaussians = heads.iter().flat_map(|slots| slots.outputs.clone().zip(slots.log_stds.clone())).collect();
        Ok(ScoredOutputs { gaussians, scores, masked, log_stds, values })
    }
}

impl ScoredOutputs {
    pub fn log_probs(&self) -> &[f32] {
        &self.scores.log_probs
    }

    /// `step_loss` gets each row and its action's log-probability, from the last row to the first.
    pub(crate) fn differentiate(self, weights: Weights, mut step_loss: impl FnMut(usize, f64) -> StepLoss) -> Gradient {
        let Self { gaussians, scores, masked, log_stds, values } = self;
        let count = values.len();

        // The derivatives of the weighted loss by each step's log-probability and by its value.
        let (mut by_log_prob, mut by_value) = (vec![0f32; count], vec![0f32; count]);
        let (mut policy_loss, mut value_loss) = (0., 0.);
        for row in (0..count).rev() {
            let step = step_loss(row, scores.log_probs[row].into());
            let residual = f64::from(values[row]) - step.value_target;
            by_log_prob[row] = (step.by_log_prob * weights.policy) as f32;
            by_value[row] = (residual * weights.value) as f32;
            policy_loss += step.policy_loss;
            value_loss += 0.5 * residual * residual;
        }

        let by_entropy = -weights.entropy as f32;
        let mut by_raw_log_stds = vec![0.; log_stds.len()];
        for (output, index) in gaussians {
            // `∂ ln π / ∂ ln σ = noise² - 1` and `∂H / ∂ ln σ = 1`. The last factor is the derivative of the bound.
            let log_std = log_stds[index];
            let by_mean = scores.log_prob_gradient[output * count..][..count].iter().zip(&by_log_prob);
            let terms = by_mean.map(|(slope, outer)| outer * ((slope * log_std.exp()).powi(2) - 1.) + by_entropy);
            by_raw_log_stds[index] = terms.sum::<f32>() * (1. - (log_std / LOG_STD_BOUND as f32).powi(2));
        }

        let ActionScores { log_prob_gradient: mut by_outputs, entropy_gradient, entropy, .. } = scores;
        for (slopes, entropy_slopes) in by_outputs.chunks_exact_mut(count).zip(entropy_gradient.chunks_exact(count)) {
            for ((slope, entropy_slope), outer) in slopes.iter_mut().zip(entropy_slopes).zip(&by_log_prob) {
                *slope = *slope * outer + entropy_slope * by_entropy;
            }
        }
        masked.into_iter().for_each(|index| by_outputs[index] = 0.);
        by_outputs.extend(by_value);
        Gradient { by_outputs, by_raw_log_stds, policy_loss, value_loss, entropy }
    }
}
