//! The update of IMPALA, A2C and A3C: one policy-gradient step for each batch. They differ only in the estimator of
//! advantages, and in which process computes the gradient.

use rljob_config::Settings;
use rljob_core::{
    counters::Counters,
    error::WrongSize,
    policy::Gradient,
    seed::Key,
    unrolls::{Schema, Unrolls},
};
use rljob_torch::{Collective, SingleRank};
use tch::Tensor;

use super::{
    batch::Batch,
    fused_loss,
    losses::{self, Coefficients, Scalars, Targets},
    metrics::{self, APPROX_KL, METRICS, ReturnStatistics},
    micro_batch::MicroBatch,
    model::Model,
    returns::Estimator,
};
use crate::{
    backend::{Backend, Kernel},
    error::Result,
    interface::{Algorithm, GradientServer, GradientSize, Job, Shard, Update, Warning},
    nn::Mode,
    optim::{GradientBuffer, LossTerm, MetricSums, Optimizer, Readback},
    parameters::ParameterGroup,
    snapshot::Snapshot,
    state_dict::{DeviceStateDict, StateLoader},
};

/// Returns the loss of one micro-batch, and its [`ReturnStatistics`].
fn loss(
    model: &Model,
    estimator: Estimator,
    value_cost: f64,
    batch: &MicroBatch,
    scalars: &Scalars,
) -> Result<(Vec<LossTerm>, Tensor)> {
    let (current, trajectory) = batch.evaluate(model, scalars, Mode::Training)?;
    let estimates = estimator.estimate(&trajectory)?;
    let targets = Targets::new(model, scalars, &estimates)?;
    let policy_loss = losses::policy_gradient(&current.log_probs, &targets.advantages)?;
    let terms = losses::actor_critic(policy_loss, &current, &targets, value_cost, scalars)?;
    Ok((terms, ReturnStatistics::of(&trajectory, &estimates)?))
}

/// Computes the gradient of a batch. This is the half of an update that needs the data, which A3C runs on actors.
pub struct GradientComputer {
    pub settings: Settings,
    estimator: Estimator,
    pub gradient: GradientBuffer,
}

impl GradientComputer {
    pub fn new(settings: &Settings, estimator: Estimator, model: &Model) -> Result<Self> {
        Ok(Self { settings: settings.clone(), estimator, gradient: GradientBuffer::new(&model.parameters, METRICS)? })
    }

    /// Fills the gradient buffer with this rank's part of the batch's gradient. Returns the [`local_statistics`].
    pub fn compute(&mut self, model: &Model, batch: &Batch<'_>, counters: Counters) -> Result<Vec<Tensor>> {
        let coefficients = Coefficients::at(&self.settings.loss, counters);
        let mut statistics = ReturnStatistics::zeros(model.backend.device)?;
        self.gradient.begin(&model.parameters, self.settings.training.batch_size as usize)?;
        for steps in batch.micro_batches() {
            // The kernel replaces `loss` and its backward pass.
            if model.mlp_kernels.is_some() && model.backend.uses(Kernel::ActorCriticLoss) {
                fused_loss::backward(
                    model,
                    batch,
                    steps,
                    self.estimator,
                    coefficients,
                    &mut self.gradient,
                    &mut statistics,
                )?;
            } else {
                let inputs = (batch.upload(model, &steps)?, Scalars::upload(model, coefficients, 0.)?);
                let loss = |(batch, scalars): &_| loss(model, self.estimator, coefficients.value, batch, scalars);
                statistics.add(&self.gradient.differentiate(
                    (&model.graphs, "training"),
                    &model.parameters,
                    &inputs,
                    loss,
                )?)?;
            }
        }
        self.gradient.set_counts(batch.observations.len(), batch.padding())?;
        self.gradient.add_sums(APPROX_KL, &statistics.0)?;
        local_statistics(model, &statistics)
    }
}

/// Returns the device tensors that [`statistic_sums`] needs: this rank's return statistics, and its encoder's buffers.
/// They are read together with the gradient's norm, so that the host waits for the device only once.
pub fn local_statistics(model: &Model, statistics: &ReturnStatistics) -> Result<Vec<Tensor>> {
    Ok([statistics.0.shallow_clone()].into_iter().chain(model.parameters.buffers.flat()?).collect())
}

/// Returns this rank's sums for [`Model::update_statistics`], given the values of its [`local_statistics`].
pub fn statistic_sums(model: &Model, batch: &Batch<'_>, values: &[f64]) -> Vec<f64> {
    let (returns, buffers) = values.split_at(ReturnStatistics::METRICS.len());
    let returns = MetricSums::new(ReturnStatistics::METRICS, returns, batch.observations.len() as f64, 0.);
    model.statistic_sums(&batch.observations, metrics::target_moments(&returns), buffers)
}

pub struct ActorCritic {
    model: Model,
    computer: GradientComputer,
    optimizer: Optimizer,
    /// Whether this is A3C's parameter server.
    pub takes_gradients: bool,
}

impl ActorCritic {
    pub fn new(job: Job<'_>, backend: Backend, estimator: Estimator) -> Result<Self> {
        let model = Model::new(job, backend)?;
        let training = &job.settings.training;
        let optimizer = Optimizer::new(&model.parameters, training.optimizer, training.max_grad_norm)?;
        let computer = GradientComputer::new(job.settings, estimator, &model)?;
        Ok(Self { model, computer, optimizer, takes_gradients: false })
    }

    /// Steps along the all-reduced gradient, and then updates the normalizer and the buffers with this rank's `sums`.
    fn step(
        &mut self,
        readback: &Readback,
        sums: Vec<f64>,
        counters: Counters,
        ranks: &mut dyn Collective,
    ) -> Result<Update> {
        let GradientComputer { settings, gradient, .. } = &self.computer;
        let learning_rate = settings.training.learning_rate.at(counters.env_steps, counters.step_limit);
        let step = self.optimizer.step(&mut self.model.parameters, gradient, readback, learning_rate)?;
        if step.skipped.is_none() {
            self.model.update_statistics(sums, ranks)?;
        }
        Ok(metrics::report(settings, counters, &step, metrics::explained_variance(&step.sums)))
    }
}

impl Algorithm for ActorCritic {
    fn update(&mut self, shard: Shard<'_>, counters: Counters, ranks: &mut dyn Collective) -> Result<Update> {
        let batch = Batch::new(&self.model, &self.computer.settings.training, shard.unrolls)?;
        let statistics = self.computer.compute(&self.model, &batch, counters)?;
        self.computer.gradient.all_reduce(ranks)?;
        let readback = self.computer.gradient.read(&statistics)?;
        let sums = statistic_sums(&self.model, &batch, &readback.extra);
        let update = self.step(&readback, sums, counters, ranks)?;
        self.model.parameters.buffers.reset_local()?;
        Ok(update)
    }

    fn state_dict(&self) -> Result<DeviceStateDict> {
        DeviceStateDict::new(self.model.state_dict()?, self.optimizer.state_dict()?, self.model.backend.device)
    }

    fn load_optimizer(&mut self, state: &mut StateLoader<'_>) -> Result<()> {
        self.optimizer.load_state_dict(state)
    }

    fn schema(&self) -> &Schema {
        &self.model.network.schema
    }

    fn takes_stacks(&self) -> bool {
        true
    }

    fn parameter_groups(&self) -> Vec<&ParameterGroup> {
        vec![&self.model.parameters]
    }

    fn initialize(&mut self, key: Key) -> Result<()> {
        self.model.parameters.initialize(key)
    }

    fn policy_weights(&self) -> Result<Snapshot> {
        self.model.snapshot()
    }

    fn load_weights(&mut self, weights: &mut StateLoader<'_>) -> Result<()> {
        self.model.load_state_dict(weights)
    }

    fn checksum(&self) -> Result<u64> {
        self.model.checksum()
    }

    fn warnings(&self, first_batch: &Unrolls) -> Vec<Warning> {
        self.model.warnings(first_batch)
    }

    fn gradient_server(&mut self) -> Option<&mut dyn GradientServer> {
        if self.takes_gradients { Some(self) } else { None }
    }
}

/// A gradient's statistics are the sums of its metrics, followed by its [`statistic_sums`].
impl GradientServer for ActorCritic {
    fn gradient_size(&self) -> GradientSize {
        let statistics = self.computer.gradient.sum_count() + self.model.statistic_count();
        GradientSize { values: self.model.parameters.size(), statistics }
    }

    fn apply(&mut self, gradient: &Gradient, counters: Counters) -> Result<Update> {
        WrongSize::check("the gradient's statistics", gradient.statistics.len(), self.gradient_size().statistics)?;
        let GradientComputer { settings, gradient: buffer, .. } = &mut self.computer;
        let (metric_sums, sums) = gradient.statistics.split_at(buffer.sum_count());
        buffer.load(settings.training.batch_size as usize, &gradient.values, metric_sums)?;
        let readback = buffer.read(&[])?;
        self.step(&readback, sums.into(), counters, &mut SingleRank)
    }
}
