//! The pass over the batch before PPO's first step. It computes the advantages and the old policy's outputs.

use rljob_config::settings::{self, Settings};
use rljob_torch::Collective;
use tch::{Kind, Tensor};

use crate::{
    algorithms::actor_critic::{
        batch::Batch,
        losses::Targets,
        metrics::{ReturnStatistics, SQUARED_TARGETS},
        model::Model,
        returns::Estimator,
        update::local_statistics,
    },
    error::Result,
    host,
    nn::{DistributionParameters, Mode},
    optim::{MetricSums, not_finite},
};

/// The values that stay fixed through the epochs of an update, for each row of this rank's batch.
pub struct OldPolicyOutputs {
    pub targets: Targets,
    pub log_probs: Tensor,
    pub parameters: DistributionParameters,
}

pub struct AdvantagePass {
    /// It is `None` if all of this rank's steps are padding.
    pub old: Option<OldPolicyOutputs>,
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
        ranks: &mut dyn Collective,
    ) -> Result<Self> {
        let _guard = tch::no_grad_guard();
        let device = model.backend.device;
        let (discount, lambda) = (settings.loss.discount, ppo.lambda);
        let estimator = match settings.training.max_policy_lag {
            0 => Estimator::Gae { discount, lambda },
            _ => Estimator::VTrace { discount, lambda, rho_clip: 1., c_clip: 1. },
        };
        let mut statistics = ReturnStatistics::zeros(device)?;
        let mut advantage_sums = Tensor::f_zeros([2], (Kind::Double, device))?;
        let mut micro_batches = Vec::new();
        for steps in batch.micro_batches() {
            let (old, trajectory) = batch.evaluate(model, steps, Mode::Evaluation)?;
            let estimates = estimator.estimate(&trajectory)?;
            statistics.add(&trajectory, &estimates)?;
            let advantages = &estimates.advantages;
            drop(
                advantage_sums
                    .f_add_(&Tensor::f_stack(&[advantages.f_sum(None)?, advantages.f_dot(advantages)?], 0)?)?,
            );
            micro_batches.push((estimates, old.log_probs, old.parameters));
        }
        let counts = host::vector(&[batch.observations.len() as f64, batch.padding() as f64], device)?;
        let mut totals = Tensor::f_cat(&[&counts, &advantage_sums, &statistics.0], 0)?;
        ranks.all_reduce(&mut totals)?;

        // Advantages are normalized over the whole job's batch.
        let mean_of = |index| totals.f_get(index)?.f_div(&totals.f_get(0)?);
        let mean = mean_of(2)?;
        let deviation = mean_of(3)?.f_sub(&mean.f_square()?)?.f_clamp_min(0.)?.f_sqrt()?.f_add_scalar(1e-8)?;
        let mut parts = Vec::new();
        for (estimates, log_probs, parameters) in micro_batches {
            let targets = if ppo.normalize_advantages {
                Targets::with_advantages(model, &estimates, estimates.advantages.f_sub(&mean)?.f_div(&deviation)?)?
            } else {
                Targets::new(model, &estimates)?
            };
            parts.push(OldPolicyOutputs { targets, log_probs, parameters });
        }
        let batch_sums = MetricSums::zeros(ReturnStatistics::METRICS);
        Ok(Self {
            old: OldPolicyOutputs::concatenate(&parts)?,
            statistics,
            totals,
            batch_sums,
            local_values: Vec::new(),
        })
    }

    /// Returns the device tensors that the host needs. They are read with each step's gradient norm, which saves a wait.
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
    fn concatenate(parts: &[Self]) -> Result<Option<Self>> {
        let Some(first) = parts.first() else { return Ok(None) };
        let join = |field: fn(&Self) -> &Tensor| Tensor::f_cat(&parts.iter().map(field).collect::<Vec<_>>(), -1);
        let log_stds = first.parameters.log_stds.as_ref().map(Tensor::shallow_clone);
        Ok(Some(Self {
            targets: Targets {
                values: join(|part| &part.targets.values)?,
                advantages: join(|part| &part.targets.advantages)?,
            },
            log_probs: join(|part| &part.log_probs)?,
            parameters: DistributionParameters { values: join(|part| &part.parameters.values)?, log_stds },
        }))
    }
}
