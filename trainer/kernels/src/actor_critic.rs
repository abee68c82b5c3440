//! The actor-critic loss and its gradient by the network's outputs, in one loop.

use crate::{
    network_outputs::{Gradient, ScoredOutputs, StepLoss, Weights},
    returns::{AdvantageScan, Step},
};

/// The experience of `n` steps.
pub struct Experience<'a> {
    /// The normalized values of the observations that cut-off steps bootstrap from.
    pub bootstrap_values: &'a [f32],
    pub rewards: &'a [f64],
    /// 1 where the next step follows in the same episode and unroll, and otherwise 0.
    pub continues: &'a [f64],
    pub behavior_log_probs: &'a [f64],
    /// The index of each step's next value in the list of 0, the steps' values and `bootstrap_values`.
    pub next_value_indices: &'a [f64],
}

impl<'a> Experience<'a> {
    /// `table` has the four lists one after another, in the order of the fields.
    pub fn new(table: &'a [f64], bootstrap_values: &'a [f32]) -> Self {
        let count = table.len() / 4;
        let [rewards, continues, behavior_log_probs, next_value_indices] =
            [0, 1, 2, 3].map(|row| &table[row * count..][..count]);
        Self { bootstrap_values, rewards, continues, behavior_log_probs, next_value_indices }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub advantages: AdvantageScan,
    /// A return is `return_mean + return_deviation * value`.
    pub return_mean: f64,
    pub return_deviation: f64,
}

/// One step's estimates, in the units of the rewards.
pub struct Estimate {
    pub target: f64,
    /// The target minus the value.
    pub error: f64,
    pub advantage: f64,
    /// The importance weight of the advantage.
    pub weight: f64,
}

/// Returns a function that takes each row and its action's log-probability, from the last row to the first.
///
/// It adds five sums to `statistics`: the approximate KL divergence, the targets, their squares, the targets minus the
/// values, and the squares of those.
pub(crate) fn estimator<'a>(
    values: &[f32],
    steps: Experience<'a>,
    Settings { mut advantages, return_mean, return_deviation }: Settings,
    statistics: &'a mut [f64],
) -> impl FnMut(usize, f64) -> Estimate + use<'a> {
    let as_return = |value: &f32| f64::from(*value) * return_deviation + return_mean;
    let returns: Vec<f64> =
        [0.].into_iter().chain(values.iter().chain(steps.bootstrap_values).map(as_return)).collect();
    move |row, log_prob| {
        let value = returns[1 + row];
        let log_ratio = log_prob - steps.behavior_log_probs[row];
        let ratio = log_ratio.exp();
        let [error, advantage, weight] = advantages.step(Step {
            reward: steps.rewards[row],
            value,
            next_value: returns[steps.next_value_indices[row] as usize],
            continues: steps.continues[row] == 1.,
            ratio,
        });
        let target = value + error;
        let terms = [ratio - 1. - log_ratio, target, target * target, error, error * error];
        statistics.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
        Estimate { target, error, advantage, weight }
    }
}

/// Also adds to `statistics`, as an [`estimator`] does.
pub fn differentiate(
    outputs: ScoredOutputs,
    steps: Experience<'_>,
    settings: Settings,
    weights: Weights,
    statistics: &mut [f64],
) -> Gradient {
    let mut estimate = estimator(&outputs.values, steps, settings, statistics);
    outputs.differentiate(weights, |row, log_prob| {
        let Estimate { target, advantage, weight, .. } = estimate(row, log_prob);
        let advantage = weight * advantage / settings.return_deviation;
        let value_target = (target - settings.return_mean) / settings.return_deviation;
        StepLoss { policy_loss: -advantage * log_prob, by_log_prob: -advantage, value_target }
    })
}
