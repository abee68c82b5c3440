//! The likeliest action.

use std::f32::consts::TAU;

use rljob_core::{actions::Head, policy::Decisions};

use crate::heads::Heads;

/// Appends the decision for one row of outputs, which is already masked.
pub fn decide(heads: &Heads, outputs: &[f32], log_stds: &[f32], decisions: &mut Decisions) {
    let (actions, mut log_prob) = (&mut decisions.actions, 0.);
    for part in &heads.parts {
        let own = &outputs[part.outputs.clone()];
        log_prob += match part.head {
            Head::Categorical(_) => best(own, actions),
            Head::Bernoulli(_) => own.iter().map(|&logit| best(&[0., logit], actions)).sum(),
            Head::Gaussian(_) => {
                actions.extend_from_slice(own);
                log_stds[part.log_stds.clone()].iter().map(|log_std| -0.5 * TAU.ln() - log_std).sum()
            }
        };
    }
    decisions.log_probs.push(log_prob);
}

/// Appends the index of the first of the largest logits, and returns its log-probability.
fn best(logits: &[f32], actions: &mut Vec<f32>) -> f32 {
    let best = (1..logits.len()).fold(0, |best, index| if logits[index] > logits[best] { index } else { best });
    actions.push(best as f32);
    -logits.iter().map(|logit| (logit - logits[best]).exp()).sum::<f32>().ln()
}
