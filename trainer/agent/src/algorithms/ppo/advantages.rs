//! The pass over the batch before PPO's first step. It computes the advantages and the old policy's outputs.

use rljob_config::settings::{self, Settings};
use rljob_torch::Collective;
use tch::{Kind, Tensor};

use super::fused_loss::{self, ForwardPass};
use crate::{
    algorithms::actor_critic::{
        batch::Batch,
        losses::{Scalars, Targets},
        metrics::{ReturnStatistics, SQUARED_TARGETS},
        micro_batch::MicroBatch,
        model::Model,
        returns::{Estimates, Estimator},
        update::local_statistics,
    },
    error::Result,
    graphs::{Work, share},
    host,
    nn::{DistributionParameters, Mode},
    optim::{MetricSums, not_finite},
    tensors,
};

/// The values that stay fixed through the epochs of an update, for each row of this rank's batch.
pub struct OldPolicyOutputs {
    pub targets: Targets,
    pub log_probs: Tensor,
    /// Only the KL penalty needs them.
    pub parameters: Option<DistributionParameters>,
}

tensors!(OldPolicyOutputs { targets, log_probs, parameters });

/// The old policy's outputs for one micro-batch, before the advantages are normalized.
pub struct Evaluated {
    pub estimates: Estimates,
    pub log_probs: Tensor,
    pub parameters: Option<DistributionParameters>,
    /// The sums of the advantages and of their squares, followed by the [`ReturnStatistics`].
    pub sums: Tensor,
}

tensors!(Evaluated { estimates, log_probs, parameters, sums });

fn evaluate(
    model: &Model,
    ppo: &settings::Ppo,
    estimator: Estimator,
    batch: &MicroBatch,
    scalars: &Scalars,
) -> Result<Evaluated> {
    let (old, trajectory) = batch.evaluate(model, scalars, Mode::Evaluation)?;
    let estimates = estimator.estimate(&trajectory)?;
    let advantages = &estimates.advantages;
    let moments = Tensor::f_stack(&[advantages.f_sum(None)?, advantages.f_dot(advantages)?], 0)?;
    let sums = Tensor::f_cat(&[moments, ReturnStatistics::of(&trajectory, &estimates)?], 0)?;
    Ok(Evaluated {
        estimates,
        log_probs: old.log_probs,
        parameters: ppo.kl_penalty.as_ref().map(|_| old.parameters),
        sums,
    })
}

pub struct AdvantagePass {
    /// It is `None` if all of this rank's steps are padding.
    pub old: Option<OldPolicyOutputs>,
    /// Where the first step is on all rows at once, a kernel does not repeat this pass's work.
    pub forward: Option<ForwardPass>,
    statistics: ReturnStatistics,
    /// The sums over all ranks of the steps, the padding, the advantages, their squares and the return statistics.
    totals: Tensor,
    /// The return statistics of the whole batch, after [`receive`](Self::receive).
    pub batch_sums: MetricSums,
    /// The values of this rank's [`local_statistics`], after [`receive`](Self::receive).
    pub local_values: Vec<f64>,
}

impl AdvantagePass {
    pub fn run(
        settings: &Settings,
        ppo: &settings::Ppo,
        model: &Model,
        batch: &Batch<'_>,
        scalars: &Scalars,
        ranks: &mut dyn Collective,
    ) -> Result<Self> {
        let _guard = tch::no_grad_guard();
        let device = model.backend.device;
        let (discount, lambda) = (settings.loss.discount, ppo.lambda);
        let estimator = match settings.training.max_policy_lag {
            0 => Estimator::Gae { discount, lambda },
            _ => Estimator::VTrace { discount, lambda, rho_clip: 1., c_clip: 1. },
        };
        let mut sums = Tensor::f_zeros([2 + ReturnStatistics::METRICS.len() as i64], (Kind::Double, device))?;
        let (mut micro_batches, mut forward) = (Vec::new(), None);
        let is_one_pass = ppo.minibatches == 1 && batch.steps() <= batch.micro_batch_size;
        for steps in batch.micro_batches() {
            let evaluated;
            if fused_loss::is_used(model, ppo) {
                let mode = if is_one_pass { Mode::Training } else { Mode::Evaluation };
                (evaluated, forward) = fused_loss::evaluate(model, batch, &steps, estimator, mode)?;
            } else {
                let inputs = (batch.upload(model, &steps)?, share(scalars)?);
                evaluated = model.graphs.run(Work::pure("the pass for advantages"), &inputs, |(batch, scalars)| {
                    evaluate(model, ppo, estimator, batch, scalars)
                })?;
            }
            drop(sums.f_add_(&evaluated.sums)?);
            micro_batches.push(evaluated);
        }
        let statistics = ReturnStatistics(sums.f_slice(0, 2, None, 1)?);
        let counts = host::vector(&[batch.observations.len() as f64, batch.padding() as f64], device)?;
        let mut totals = Tensor::f_cat(&[&counts, &sums], 0)?;
        ranks.all_reduce(&mut totals)?;

        // Advantages are normalized over the whole job's batch.
        let mean_of = |index| totals.f_get(index)?.f_div(&totals.f_get(0)?);
        let mean = mean_of(2)?;
        let deviation = mean_of(3)?.f_sub(&mean.f_square()?)?.f_clamp_min(0.)?.f_sqrt()?.f_add_scalar(1e-8)?;
        let mut parts = Vec::new();
        for Evaluated { estimates, log_probs, parameters, .. } in micro_batches {
            let targets = if ppo.normalize_advantages {
                Targets::with_advantages(
                    model,
                    scalars,
                    &estimates,
                    estimates.advantages.f_sub(&mean)?.f_div(&deviation)?,
                )?
            } else {
                Targets::new(model, scalars, &estimates)?
            };
            parts.push(OldPolicyOutputs { targets, log_probs, parameters });
        }
        let batch_sums = MetricSums::zeros(ReturnStatistics::METRICS);
        Ok(Self {
            old: OldPolicyOutputs::concatenate(parts)?,
            forward,
            statistics,
            totals,
            batch_sums,
            local_values: Vec::new(),
        })
    }

    /// Returns a scalar on the device that is true if [`receive`](Self::receive) will find nothing wrong.
    pub fn is_valid(&self, batch_steps: usize) -> Result<Tensor> {
        let total = |index: usize| self.totals.f_get(index as i64);
        let squared_targets = total(4 + SQUARED_TARGETS.position_in(ReturnStatistics::METRICS))?;
        let is_finite = total(3)?.f_add(&squared_targets)?.f_isfinite()?;
        Ok(is_finite.f_logical_and(&total(0)?.f_add(&total(1)?)?.f_eq(batch_steps as f64)?)?)
    }

    /// Returns the device tensors that the host needs. They are read with the results of the steps, which saves a wait.
    pub fn tensors_to_read(&self, model: &Model) -> Result<Vec<Tensor>> {
        Ok([self.totals.shallow_clone()].into_iter().chain(local_statistics(model, &self.statistics)?).collect())
    }

    /// Takes the values of the [`tensors_to_read`](Self::tensors_to_read). If a return is not finite, it returns the
    /// reason to skip the update.
    pub fn receive(&mut self, values: &[f64], batch_steps: usize) -> Result<Option<String>> {
        let (&[steps, padding, _, squared_advantages], rest) =
            values.split_first_chunk().expect("the totals come first");
        let (statistics, local_values) = rest.split_at(ReturnStatistics::METRICS.len());
        self.batch_sums = MetricSums::new(ReturnStatistics::METRICS, statistics, steps, padding);
        self.local_values = local_values.into();
        self.batch_sums.check_steps(batch_steps)?;
        let squares = squared_advantages + self.batch_sums.sum(SQUARED_TARGETS);
        Ok((!squares.is_finite()).then(|| not_finite("a return", squares, "rewards and observations")))
    }
}

impl OldPolicyOutputs {
    fn concatenate(mut parts: Vec<Self>) -> Result<Option<Self>> {
        if parts.len() <= 1 {
            return Ok(parts.pop());
        }
        let join = |field: fn(&Self) -> &Tensor| Tensor::f_cat(&parts.iter().map(field).collect::<Vec<_>>(), -1);
        let mut parameters = share(&parts[0].parameters)?;
        if let Some(parameters) = &mut parameters {
            parameters.values = join(|part| &part.parameters.as_ref().expect("all parts are alike").values)?;
        }
        let targets =
            Targets { values: join(|part| &part.targets.values)?, advantages: join(|part| &part.targets.advantages)? };
        Ok(Some(Self { targets, log_probs: join(|part| &part.log_probs)?, parameters }))
    }
}
