//! The metrics of the actor-critic agents.

use rljob_config::Settings;
use rljob_core::counters::Counters;
use tch::{Device, Kind, Tensor};

use super::returns::{Estimates, Trajectory};
use crate::{
    error::Result,
    interface::Update,
    nn::MomentSums,
    optim::{Metric, MetricSums, StepResult},
};

pub const ENTROPY: Metric = Metric::loss("losses/entropy", "the policy's entropy", "observations");
pub const VALUE_LOSS: Metric = Metric::loss("losses/value_loss", "the value loss", "rewards and observations");
pub const POLICY_LOSS: Metric = Metric::loss("losses/policy_loss", "the policy loss", "rewards and observations");
pub const KL: Metric = Metric::loss("losses/kl", "the KL penalty", "observations");
pub const CLIP_FRACTION: Metric = Metric::statistic("losses/clipfrac");
pub const APPROX_KL: Metric = Metric::statistic("losses/approx_kl");
const TARGETS: Metric = Metric::statistic("targets");
pub const SQUARED_TARGETS: Metric = Metric::statistic("squared targets");
const ERRORS: Metric = Metric::statistic("errors");
const SQUARED_ERRORS: Metric = Metric::statistic("squared errors");

/// The metrics that travel with the gradient. They end with [`ReturnStatistics::METRICS`].
pub const METRICS: &[Metric] =
    &[ENTROPY, VALUE_LOSS, POLICY_LOSS, KL, CLIP_FRACTION, APPROX_KL, TARGETS, SQUARED_TARGETS, ERRORS, SQUARED_ERRORS];

/// One rank's sums of [`METRICS`](Self::METRICS), in f64 on the device. The return normalizer needs that precision.
#[derive(Debug)]
pub struct ReturnStatistics(pub Tensor);

impl ReturnStatistics {
    pub const METRICS: &[Metric] = &[APPROX_KL, TARGETS, SQUARED_TARGETS, ERRORS, SQUARED_ERRORS];

    pub fn zeros(device: Device) -> Result<Self> {
        Ok(Self(Tensor::f_zeros([Self::METRICS.len() as i64], (Kind::Double, device))?))
    }

    /// Returns the sums of one micro-batch.
    pub fn of(steps: &Trajectory, Estimates { targets, errors, .. }: &Estimates) -> Result<Tensor> {
        let approx_kl = steps.log_ratios.f_expm1()?.f_sub_(&steps.log_ratios)?;
        let rows = [&approx_kl, targets, &targets.f_square()?, errors, &errors.f_square()?];
        Ok(Tensor::f_stack(&rows, 0)?.f_sum_dim_intlist(1, false, None)?)
    }

    pub fn add(&mut self, sums: &Tensor) -> Result<()> {
        drop(self.0.f_add_(sums)?);
        Ok(())
    }
}

/// Returns the moments of the value targets.
pub fn target_moments(sums: &MetricSums) -> MomentSums {
    MomentSums { count: sums.steps, values: sums.sum(TARGETS), squares: sums.sum(SQUARED_TARGETS) }
}

/// Returns the fraction of the targets' variance that the value function accounts for.
pub fn explained_variance(sums: &MetricSums) -> f64 {
    let errors = MomentSums { count: sums.steps, values: sums.sum(ERRORS), squares: sums.sum(SQUARED_ERRORS) };
    1. - errors.variance() / target_moments(sums).variance()
}

/// Returns an update with the metrics that all actor-critic agents report.
pub fn report(settings: &Settings, counters: Counters, step: &StepResult, explained_variance: f64) -> Update {
    let Counters { env_steps, step_limit, .. } = counters;
    let mut metrics = vec![
        ("charts/learning_rate".into(), settings.training.learning_rate.at(env_steps, step_limit)),
        ("charts/entropy_cost".into(), settings.loss.entropy_cost.at(env_steps, step_limit)),
    ];
    metrics.extend([POLICY_LOSS, VALUE_LOSS, ENTROPY, APPROX_KL].map(|metric| step.sums.report(metric)));
    metrics.push(("losses/explained_variance".into(), explained_variance));
    metrics.extend(step.gradient_norm.map(|norm| ("losses/grad_norm".into(), norm)));
    Update { skipped: step.skipped.clone(), metrics, errors: Vec::new() }
}
