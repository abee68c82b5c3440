//! A policy's log-probabilities and entropy on the host, with their derivatives by the network's outputs.

use std::f32::consts::TAU;

use rljob_core::actions::Head;

use crate::{
    error::{AgentError, Result},
    heads::Heads,
};

/// For `n` steps. Derivatives are `[outputs, n]`.
pub struct Scores {
    pub log_probs: Vec<f32>,
    pub of_log_prob: Vec<f32>,
    /// Summed over steps.
    pub entropy: f64,
    pub of_entropy: Vec<f32>,
}

impl Scores {
    /// `outputs` is `[outputs, n]` and already masked, `actions` is `[n, width]`, and `log_stds` are already bounded.
    pub fn new(heads: &Heads, outputs: &[f32], log_stds: &[f32], actions: &[f32]) -> Result<Self> {
        let (width, zeros) = (heads.layout.width(), vec![0.; outputs.len()]);
        let count = actions.len() / width;
        let mut scores =
            Self { log_probs: vec![0.; count], of_log_prob: zeros.clone(), entropy: 0., of_entropy: zeros };
        for part in &heads.parts {
            for (row, actions) in actions.chunks_exact(width).enumerate() {
                let (places, actions) =
                    (part.outputs.clone().map(|output| output * count + row), &actions[part.actions.clone()]);
                let (log_prob, entropy) = match part.head {
                    Head::Categorical(_) if !(0. ..part.outputs.len() as f32).contains(&actions[0]) => {
                        let (action, choices) = (actions[0], part.outputs.len());
                        return Err(AgentError::Input(format!(
                            "action {action} is out of bounds for {choices} choices"
                        )));
                    }
                    Head::Categorical(_) => scores.categorical(outputs, places, actions[0] as usize),
                    Head::Bernoulli(_) => {
                        total(places.zip(actions).map(|(at, &action)| scores.bernoulli(at, outputs[at], action)))
                    }
                    Head::Gaussian(_) => {
                        let each = places.zip(actions).zip(&log_stds[part.log_stds.clone()]);
                        total(each.map(|((at, action), &log_std)| scores.gaussian(at, action - outputs[at], log_std)))
                    }
                };
                scores.log_probs[row] += log_prob;
                scores.entropy += f64::from(entropy);
            }
        }
        Ok(scores)
    }

    /// `∂ ln π(a) / ∂z = [a] - p` and `∂H / ∂z = -p (ln p + H)`.
    fn categorical(
        &mut self,
        logits: &[f32],
        places: impl Iterator<Item = usize> + Clone,
        action: usize,
    ) -> (f32, f32) {
        let most = places.clone().map(|at| logits[at]).fold(f32::NEG_INFINITY, f32::max);
        let (mut mass, mut moment) = (0., 0.);
        for at in places.clone() {
            self.of_log_prob[at] = (logits[at] - most).exp();
            mass += self.of_log_prob[at];
            moment += self.of_log_prob[at] * (logits[at] - most);
        }
        let (log_mass, mut chosen) = (f32::ln(mass), f32::NAN);
        let entropy = log_mass - moment / mass;
        for (choice, at) in places.enumerate() {
            let (p, log_p) = (self.of_log_prob[at] / mass, logits[at] - most - log_mass);
            (self.of_log_prob[at], self.of_entropy[at]) = (f32::from(choice == action) - p, -p * (log_p + entropy));
            chosen = if choice == action { log_p } else { chosen };
        }
        (chosen, entropy)
    }

    /// `∂ ln π(a) / ∂z = a - p` and `∂H / ∂z = -p (1 - p) z`.
    fn bernoulli(&mut self, at: usize, logit: f32, action: f32) -> (f32, f32) {
        let tail = (-logit.abs()).exp().ln_1p();
        let (log_on, log_off) = (logit.min(0.) - tail, (-logit).min(0.) - tail);
        let (on, off) = (log_on.exp(), log_off.exp());
        (self.of_log_prob[at], self.of_entropy[at]) = (if action == 0. { -on } else { off }, -on * off * logit);
        (if action == 0. { log_off } else { log_on }, -on * log_on - off * log_off)
    }

    /// `∂ ln π(a) / ∂μ = (a - μ) / σ²`, and the mean has no part in the entropy.
    fn gaussian(&mut self, at: usize, offset: f32, log_std: f32) -> (f32, f32) {
        let noise = offset / log_std.exp();
        self.of_log_prob[at] = noise / log_std.exp();
        (-0.5 * (noise * noise + TAU.ln()) - log_std, 0.5 * (1. + TAU.ln()) + log_std)
    }
}

fn total(pairs: impl Iterator<Item = (f32, f32)>) -> (f32, f32) {
    pairs.fold((0., 0.), |sum, pair| (sum.0 + pair.0, sum.1 + pair.1))
}
