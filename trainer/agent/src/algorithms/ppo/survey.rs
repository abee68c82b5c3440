//! The batch as the weights saw it before PPO's first step.

use rljob_config::settings::{self, Settings};
use rljob_torch::Collective;
use tch::{Kind, Tensor};

use crate::{
    batch::Batch,
    distribution::Outputs,
    error::Result,
    figures::{Figure, Figures, Moments, not_finite},
    host,
    losses::Targets,
    model::Model,
    network::Mode,
    returns::{Ceilings, Estimates, Trace, gae, vtrace},
};

/// Present steps, absent steps, the advantages' sum and that of their squares. The moments follow.
const POOLED: usize = 4;

/// What stays fixed through an update's epochs, for each present step of the share.
pub struct Anchor {
    pub targets: Targets,
    pub log_probs: Tensor,
    pub outputs: Outputs,
}

pub struct Survey {
    /// A share with no present step has none.
    pub anchor: Option<Anchor>,
    moments: Moments,
    /// Summed over all ranks.
    pooled: Tensor,
    /// The whole batch's figures and the model's gauges, as last [heard](Self::hear).
    pub whole: Figures,
    pub own: Vec<f64>,
}

impl Survey {
    pub fn new(
        settings: &Settings,
        ppo: &settings::Ppo,
        model: &Model,
        batch: &Batch<'_>,
        ranks: &mut dyn Collective,
    ) -> Result<Self> {
        let _guard = tch::no_grad_guard();
        let trace = Trace { discount: settings.loss.discount, lambda: ppo.lambda };
        let (mut moments, mut parts) = (Moments::new(model.device)?, Vec::new());
        let mut advantages = Tensor::f_zeros([2], (Kind::Double, model.device))?;
        for range in batch.micro_batches() {
            let (old, steps) = batch.replay(model, range, Mode::Evaluation)?;
            let estimates = match settings.training.max_policy_lag {
                0 => gae(&steps, trace),
                _ => vtrace(&steps, trace, Ceilings { rho: 1., c: 1. }),
            }?;
            moments.record(&steps, &estimates)?;
            let own = &estimates.advantages;
            drop(advantages.f_add_(&Tensor::f_stack(&[own.f_sum(None)?, own.f_dot(own)?], 0)?)?);
            parts.push((estimates, old.log_probs, old.outputs));
        }
        let counts = host::vector(&[batch.observations.len() as f64, batch.absent() as f64], model.device)?;
        let mut pooled = Tensor::f_cat(&[&counts, &advantages, &moments.0], 0)?;
        ranks.all_reduce(&mut pooled)?;

        let mean_of = |at| pooled.f_get(at)?.f_div(&pooled.f_get(0)?);
        let mean = mean_of(2)?;
        let deviation = mean_of(3)?.f_sub(&mean.f_square()?)?.f_clamp_min(0.)?.f_sqrt()?.f_add_scalar(1e-8)?;
        let anchor = |(estimates, log_probs, outputs): (Estimates, _, _)| {
            let targets = match ppo.normalize_advantages {
                true => {
                    Targets::with_advantages(model, &estimates, estimates.advantages.f_sub(&mean)?.f_div(&deviation)?)
                }
                false => Targets::new(model, &estimates),
            };
            Ok(Anchor { targets: targets?, log_probs, outputs })
        };
        let anchor = Anchor::join(&parts.into_iter().map(anchor).collect::<Result<Vec<_>>>()?)?;
        Ok(Self { anchor, moments, pooled, whole: Figures::default(), own: Vec::new() })
    }

    /// To be read with each step.
    pub fn gauges(&self, model: &Model) -> Result<Vec<Tensor>> {
        Ok([self.pooled.shallow_clone()].into_iter().chain(model.gauges(&self.moments)?).collect())
    }

    /// Takes the values of the [`gauges`](Self::gauges). The result is why the batch is not fit to train on.
    pub fn hear(&mut self, gauges: &[f64], steps: usize) -> Result<Option<String>> {
        let (pooled, own) = gauges.split_at(POOLED + Moments::SIZE);
        (self.whole, self.own) = (Figures::of(pooled[0] as usize, &pooled[POOLED..]), own.into());
        self.whole[Figure::Absent] = pooled[1];
        self.whole.check_steps(steps)?;
        let squares = pooled[3] + self.whole[Figure::SquaredTargets];
        Ok((!squares.is_finite()).then(|| not_finite("a return", squares, "rewards and observations")))
    }
}

impl Anchor {
    fn join(parts: &[Self]) -> Result<Option<Self>> {
        let Some(first) = parts.first() else { return Ok(None) };
        let join = |field: fn(&Self) -> &Tensor| Tensor::f_cat(&parts.iter().map(field).collect::<Vec<_>>(), -1);
        let log_stds = first.outputs.log_stds.as_ref().map(Tensor::shallow_clone);
        Ok(Some(Self {
            targets: Targets { values: join(|it| &it.targets.values)?, advantages: join(|it| &it.targets.advantages)? },
            log_probs: join(|it| &it.log_probs)?,
            outputs: Outputs { values: join(|it| &it.outputs.values)?, log_stds },
        }))
    }
}
