//! A policy's log-probabilities and entropy, with their derivatives by the network's outputs.

use std::f32::consts::TAU;

use rljob_core::actions::{Head, HeadSlots};

/// A discrete action is not one of its choices.
#[derive(Debug, thiserror::Error)]
#[error("action {action} is out of bounds for {choices} choices")]
pub struct ActionOutOfBounds {
    action: f32,
    choices: usize,
}

/// The scores of `n` steps.
pub struct ActionScores {
    pub log_probs: Vec<f32>,
    /// `[outputs, n]`.
    pub log_prob_gradient: Vec<f32>,
    /// The sum over all steps.
    pub entropy: f64,
    /// `[outputs, n]`.
    pub entropy_gradient: Vec<f32>,
}

impl ActionScores {
    /// `outputs` is `[outputs, n]` and already masked, `actions` is `[n, width]`, and `log_stds` are already bounded.
    pub fn new(
        heads: &[HeadSlots],
        outputs: &[f32],
        log_stds: &[f32],
        actions: &[f32],
    ) -> Result<Self, ActionOutOfBounds> {
        let width = heads.last().map_or(0, |slots| slots.actions.end);
        let count = actions.len() / width;
        let zeros = vec![0.; outputs.len()];
        let mut scores =
            Self { log_probs: vec![0.; count], log_prob_gradient: zeros.clone(), entropy: 0., entropy_gradient: zeros };
        for slots in heads {
            for (row, actions) in actions.chunks_exact(width).enumerate() {
                let indices = slots.outputs.clone().map(|output| output * count + row);
                let actions = &actions[slots.actions.clone()];
                let (log_prob, entropy) = match slots.head {
                    Head::Categorical(choices) if !(0. ..choices as f32).contains(&actions[0]) => {
                        return Err(ActionOutOfBounds { action: actions[0], choices });
                    }
                    Head::Categorical(_) => scores.categorical(outputs, indices, actions[0] as usize),
                    Head::Bernoulli(_) => total(
                        indices.zip(actions).map(|(index, &action)| scores.bernoulli(index, outputs[index], action)),
                    ),
                    Head::Gaussian(_) => {
                        let values = indices.zip(actions).zip(&log_stds[slots.log_stds.clone()]);
                        total(values.map(|((index, action), &log_std)| {
                            scores.gaussian(index, action - outputs[index], log_std)
                        }))
                    }
                };
                scores.log_probs[row] += log_prob;
                scores.entropy += f64::from(entropy);
            }
        }
        Ok(scores)
    }

    // Each of the following writes its derivatives, and returns the action's log-probability and the entropy.

    /// `∂ ln π(a) / ∂z = [a] - p` and `∂H / ∂z = -p (ln p + H)`.
    fn categorical(
        &mut self,
        logits: &[f32],
        indices: impl Iterator<Item = usize> + Clone,
        action: usize,
    ) -> (f32, f32) {
        let max = indices.clone().map(|index| logits[index]).fold(f32::NEG_INFINITY, f32::max);
        let (mut mass, mut moment) = (0., 0.);
        for index in indices.clone() {
            self.log_prob_gradient[index] = (logits[index] - max).exp();
            mass += self.log_prob_gradient[index];
            moment += self.log_prob_gradient[index] * (logits[index] - max);
        }
        let (log_mass, mut chosen) = (f32::ln(mass), f32::NAN);
        let entropy = log_mass - moment / mass;
        for (choice, index) in indices.enumerate() {
            let (p, log_p) = (self.log_prob_gradient[index] / mass, logits[index] - max - log_mass);
            (self.log_prob_gradient[index], self.entropy_gradient[index]) =
                (f32::from(choice == action) - p, -p * (log_p + entropy));
            chosen = if choice == action { log_p } else { chosen };
        }
        (chosen, entropy)
    }

    /// `∂ ln π(a) / ∂z = a - p` and `∂H / ∂z = -p (1 - p) z`.
    fn bernoulli(&mut self, index: usize, logit: f32, action: f32) -> (f32, f32) {
        let tail = (-logit.abs()).exp().ln_1p();
        let (log_on, log_off) = (logit.min(0.) - tail, (-logit).min(0.) - tail);
        let (on, off) = (log_on.exp(), log_off.exp());
        (self.log_prob_gradient[index], self.entropy_gradient[index]) =
            (if action == 0. { -on } else { off }, -on * off * logit);
        (if action == 0. { log_off } else { log_on }, -on * log_on - off * log_off)
    }

    /// `∂ ln π(a) / ∂μ = (a - μ) / σ²`, and the mean has no part in the entropy.
    fn gaussian(&mut self, index: usize, offset: f32, log_std: f32) -> (f32, f32) {
        let noise = offset / log_std.exp();
        self.log_prob_gradient[index] = noise / log_std.exp();
        (-0.5 * (noise * noise + TAU.ln()) - log_std, 0.5 * (1. + TAU.ln()) + log_std)
    }
}

fn total(pairs: impl Iterator<Item = (f32, f32)>) -> (f32, f32) {
    pairs.fold((0., 0.), |sum, pair| (sum.0 + pair.0, sum.1 + pair.1))
}
