//! The same objective for a small network on a CPU, in plain loops from the outputs to the gradient. A hundred of
//! libtorch's operations would take longer than the network itself does.

use std::{cell::RefCell, ops::Range};

use rljob_core::actions::MASKED_LOGIT;
use rljob_torch::{host_slice, host_slice_mut};

use super::{Objective, scores::Scores};
use crate::{
    batch::Batch,
    error::Result,
    figures::{Figure, Moments},
    heads::{LOG_STD_BOUND, bounded_log_std},
    losses::Costs,
    model::Model,
    network::{Fused, Mode},
    returns::{Backwards, Step},
};

impl Objective {
    pub(super) fn differentiate_in_loops(
        &mut self,
        model: &Model,
        fused: &RefCell<Fused>,
        batch: &Batch<'_>,
        steps: Range<usize>,
        costs: Costs,
        moments: &mut Moments,
    ) -> Result<()> {
        let (network, sample, facts) = (&model.network, batch.slice(model, &steps)?, batch.facts(&steps));
        let pass = model.forward(&sample.observations, None, Mode::Training)?;
        let (mut outputs, values) = (host_slice::<f32>(&pass.policy).to_vec(), host_slice::<f32>(&pass.values));
        let (count, width) = (values.len(), network.heads.outputs());
        let forbidden = sample.observations.forbidden.as_ref().map_or(&[][..], host_slice::<bool>);
        let masked = || (0..forbidden.len()).filter(|&at| forbidden[at]).map(|at| at % width * count + at / width);
        masked().for_each(|at| outputs[at] = MASKED_LOGIT);
        let raw_log_stds = &host_slice::<f32>(&model.parameters.flat)[network.log_std_range()];
        let log_stds: Vec<_> = raw_log_stds.iter().copied().map(bounded_log_std).collect();
        let scores = Scores::new(&network.heads, &outputs, &log_stds, host_slice(&sample.actions))?;

        let scale = model.returns();
        let restore = |value: &f32| f64::from(*value) * f64::from(scale.deviation) + f64::from(scale.mean);
        let mut known: Vec<f64> = [0.].into_iter().chain(values.iter().map(restore)).collect();
        if let Some(sequels) = batch.bootstraps(model, &steps, None)? {
            known.extend(host_slice(&sequels).iter().map(restore));
        }

        // For each step, the derivatives of the batch's mean loss by its log-probability and by its value.
        let (mut by_log_prob, mut by_value) = (vec![0f32; count], vec![0f32; count]);
        let (mut backwards, share) = (Backwards::new(self.trace, self.ceilings), 1. / self.gradient.steps as f64);
        let (mut policy_loss, mut value_loss, sums) = (0., 0., host_slice_mut::<f64>(&mut moments.0));
        for row in (0..count).rev() {
            let [reward, continues, acted, next] = std::array::from_fn(|fact| facts[fact * count + row]);
            let (value, log_prob) = (known[1 + row], f64::from(scores.log_probs[row]));
            let ratio = (log_prob - acted).exp();
            let step = Step { reward, value, next_value: known[next as usize], continues: continues == 1., ratio };
            let (error, advantage) = backwards.estimate(step);
            let (target, advantage) = (value + error, advantage / f64::from(scale.deviation));
            let miss = f64::from(values[row]) - scale.normalise(target);
            (by_log_prob[row], by_value[row]) = ((-advantage * share) as f32, (miss * costs.value * share) as f32);
            (policy_loss, value_loss) = (policy_loss - advantage * log_prob, value_loss + 0.5 * miss * miss);
            let own = [ratio - 1. - (log_prob - acted), target, target * target, error, error * error];
            sums.iter_mut().zip(own).for_each(|(sum, own)| *sum += own);
        }

        let (by_entropy, gradient) =
            ((-costs.entropy * share) as f32, host_slice_mut::<f32>(&mut self.gradient.values));
        let spreads = network.heads.parts.iter().flat_map(|part| part.outputs.clone().zip(part.log_stds.clone()));
        for (output, index) in spreads {
            // `∂ ln π / ∂ ln σ = noise² - 1`, `∂H / ∂ ln σ = 1`, and then through the bound.
            let (log_std, slopes) = (log_stds[index], &scores.of_log_prob[output * count..][..count]);
            let each = slopes
                .iter()
                .zip(&by_log_prob)
                .map(|(slope, by)| by * ((slope * log_std.exp()).powi(2) - 1.) + by_entropy);
            gradient[network.log_std_range()][index] +=
                each.sum::<f32>() * (1. - (log_std / LOG_STD_BOUND as f32).powi(2));
        }
        let Scores { of_log_prob: mut by_output, of_entropy, entropy, .. } = scores;
        for (slopes, of_entropy) in by_output.chunks_exact_mut(count).zip(of_entropy.chunks_exact(count)) {
            for ((slope, of_entropy), by) in slopes.iter_mut().zip(of_entropy).zip(&by_log_prob) {
                *slope = *slope * by + of_entropy * by_entropy;
            }
        }
        masked().for_each(|at| by_output[at] = 0.);
        by_output.extend(by_value);
        fused.borrow_mut().backward(&network.layout, &by_output, gradient);

        let figures = host_slice_mut::<f32>(&mut self.gradient.figures);
        for (figure, sum) in
            [(Figure::PolicyLoss, policy_loss), (Figure::ValueLoss, value_loss), (Figure::Entropy, entropy)]
        {
            figures[figure as usize] += sum as f32;
        }
        Ok(())
    }
}
