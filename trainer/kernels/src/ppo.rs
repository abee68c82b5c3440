//! PPO's advantages, and its clipped loss with the gradient by the network's outputs, each in one loop.

use crate::{
    actor_critic::{Estimate, Experience, Settings, estimator},
    network_outputs::{Gradient, ScoredOutputs, StepLoss, Weights},
};

/// Returns `[4, n]`: the fields of each step's [`Estimate`]. Adds the advantages and their squares to the first two of
/// `sums`, and the five sums of an [`estimator`] to the rest.
pub fn estimate(outputs: &ScoredOutputs, steps: Experience<'_>, settings: Settings, sums: &mut [f64]) -> Vec<f64> {
    let (count, (moments, statistics)) = (outputs.values.len(), sums.split_at_mut(2));
    let mut estimate = estimator(&outputs.values, steps, settings, statistics);
    let mut table = vec![0.; 4 * count];
    for (row, &log_prob) in outputs.log_probs().iter().enumerate().rev() {
        let Estimate { target, error, advantage, weight } = estimate(row, log_prob.into());
        for (field, value) in [target, error, advantage, weight].into_iter().enumerate() {
            table[field * count + row] = value;
        }
        moments[0] += advantage;
        moments[1] += advantage * advantage;
    }
    table
}

/// What stays fixed through an update, for `n` steps.
pub struct Targets {
    pub log_probs: Vec<f32>,
    pub advantages: Vec<f32>,
    pub values: Vec<f32>,
}

/// Also returns the number of steps whose ratio is clipped, and the sum of the approximate KL divergence.
pub fn differentiate(outputs: ScoredOutputs, old: &Targets, clip: f64, weights: Weights) -> (Gradient, [f64; 2]) {
    let (mut clipped, mut approx_kl) = (0., 0.);
    let gradient = outputs.differentiate(weights, |row, log_prob| {
        let (log_ratio, advantage) = (log_prob - f64::from(old.log_probs[row]), f64::from(old.advantages[row]));
        let ratio = log_ratio.exp();
        let bounded = ratio.clamp(1. - clip, 1. + clip);
        clipped += f64::from(ratio != bounded);
        approx_kl += ratio - 1. - log_ratio;
        // A NaN fails the comparison, and so reaches the loss.
        let (gain, slope) = match bounded * advantage < ratio * advantage {
            true => (bounded * advantage, 0.),
            false => (ratio * advantage, ratio * advantage),
        };
        StepLoss { policy_loss: -gain, by_log_prob: -slope, value_target: old.values[row].into() }
    });
    (gradient, [clipped, approx_kl])
}
