//! PPO's update: one pass for the advantages, and then several epochs of minibatch steps.

use rljob_config::settings::{self, Settings};
use rljob_core::{
    counters::Counters,
    seed::{Key, Purpose},
    unrolls::{Schema, Unrolls},
};
use rljob_torch::Collective;
use tch::Tensor;

use super::{
    advantages::{AdvantagePass, OldPolicyOutputs},
    fused_loss, loss,
    minibatches::{Minibatch, MinibatchSampler},
};
use crate::{
    algorithms::actor_critic::{
        batch::{Batch, Selection},
        losses::{self, Coefficients, Scalars, Targets},
        metrics::{self, APPROX_KL, CLIP_FRACTION, KL, METRICS},
        model::Model,
        update::statistic_sums,
    },
    backend::Backend,
    error::{AgentError, Result},
    graphs::share,
    interface::{Algorithm, Job, Shard, Update, Warning},
    nn::{Distribution, DistributionParameters, Mode, MomentSums},
    optim::{GradientBuffer, LossTerm, Metric, MetricSums, Optimizer, StepQueue, StepResult},
    parameters::ParameterGroup,
    snapshot::Snapshot,
    state_dict::{DeviceStateDict, StateLoader, numbers},
};

/// The name of the KL penalty's current coefficient in a state dict.
const KL_COST: &str = "ppo.kl_cost";

/// Returns the loss of some of this rank's steps. At least one of them must not be padding.
fn minibatch_loss(
    model: &Model,
    ppo: &settings::Ppo,
    value_cost: f64,
    steps: &Selection,
    old: &OldPolicyOutputs,
    scalars: &Scalars,
) -> Result<Vec<LossTerm>> {
    let select = |tensor: &Tensor| tensor.f_index_select(-1, &steps.rows);
    let targets = Targets { values: select(&old.targets.values)?, advantages: select(&old.targets.advantages)? };
    let current = model.evaluate(&steps.gather()?, Mode::Training)?;

    let log_ratios = current.log_probs.f_sub(&select(&old.log_probs)?)?;
    let surrogate = loss::surrogate(&log_ratios, &targets.advantages, ppo.clip)?;
    let mut terms = losses::actor_critic(surrogate.loss, &current, &targets, value_cost, scalars)?;
    terms.push(LossTerm { metric: APPROX_KL, sum: surrogate.approx_kl, coefficient: 0. });
    terms.push(LossTerm { metric: CLIP_FRACTION, sum: surrogate.clipped, coefficient: 0. });
    if let Some(DistributionParameters { values, log_stds }) = &old.parameters {
        let parameters = DistributionParameters { values: select(values)?, log_stds: share(log_stds)? };
        let divergence = Distribution::new(&model.network.heads, &parameters)?.kl_divergence(&current.distribution)?;
        terms.push(LossTerm {
            metric: Metric::UNREPORTED,
            sum: divergence.f_mul(&scalars.kl_cost()?)?,
            coefficient: 1.,
        });
        terms.push(LossTerm { metric: KL, sum: divergence, coefficient: 0. });
    }
    Ok(terms)
}

/// Returns the step that was skipped, if there is one. Otherwise returns the sums of the last epoch's steps and their
/// mean gradient norm.
fn summarize(mut steps: Vec<StepResult>, minibatches: usize) -> StepResult {
    if let Some(skipped) = steps.pop_if(|step| step.skipped.is_some()) {
        return skipped;
    }
    let (mut sums, mut norms) = (MetricSums::zeros(METRICS), MomentSums::default());
    for step in &steps[steps.len().saturating_sub(minibatches)..] {
        sums.add(&step.sums);
        step.gradient_norm.into_iter().for_each(|norm| norms.add(norm));
    }
    StepResult { sums, gradient_norm: (norms.count > 0.).then(|| norms.mean()), skipped: None }
}

pub struct Ppo {
    settings: Settings,
    ppo: settings::Ppo,
    model: Model,
    gradient: GradientBuffer,
    optimizer: Optimizer,
    sampler: MinibatchSampler,
    kl_cost: Option<f64>,
}

impl Ppo {
    pub fn new(job: Job<'_>, ppo: &settings::Ppo, backend: Backend) -> Result<Self> {
        let model = Model::new(job, backend)?;
        let training = &job.settings.training;
        let (sequence_length, unit) = match model.network.schema.state_size {
            0 => (1, "steps"),
            _ => (training.unroll_length as usize, "unrolls, which a model with memory keeps whole"),
        };
        let (steps, minibatches) = (training.batch_size as usize, ppo.minibatches as usize);
        if minibatches > steps / sequence_length {
            return Err(AgentError::Model(format!(
                "algorithm.ppo.minibatches is {minibatches}, but a batch has only {} {unit}; lower it or raise \
                 training.batchSize",
                steps / sequence_length
            )));
        }
        Ok(Self {
            settings: job.settings.clone(),
            ppo: ppo.clone(),
            gradient: GradientBuffer::new(&model.parameters, METRICS)?,
            optimizer: Optimizer::new(&model.parameters, training.optimizer, training.max_grad_norm)?,
            model,
            sampler: MinibatchSampler { steps, sequence_length, minibatches },
            kl_cost: ppo.kl_penalty.as_ref().map(|penalty| penalty.initial_cost),
        })
    }

    /// Fills the gradient buffer with this rank's part of one minibatch's gradient.
    fn differentiate(
        &mut self,
        batch: &Batch<'_>,
        pass: &mut AdvantagePass,
        Minibatch { size, local }: &Minibatch,
        coefficients: Coefficients,
        scalars: &Scalars,
    ) -> Result<()> {
        let Self { model, gradient, ppo, .. } = self;
        let count_present = |steps: &[usize]| steps.iter().filter(|&&step| batch.is_present(step)).count();
        gradient.begin(&model.parameters, *size)?;
        for steps in local.chunks(batch.micro_batch_size) {
            let Some(old) = pass.old.as_ref().filter(|_| count_present(steps) > 0) else { continue };
            // The kernel replaces `minibatch_loss` and its backward pass.
            if fused_loss::is_used(model, ppo) {
                fused_loss::backward(
                    model,
                    batch,
                    old,
                    (steps, pass.forward.take()),
                    ppo.clip,
                    coefficients,
                    gradient,
                )?;
                continue;
            }
            let inputs = (batch.select(model, steps)?, (share(old)?, share(scalars)?));
            gradient.differentiate(
                (&model.graphs, "training"),
                &model.parameters,
                &inputs,
                |(steps, (old, scalars))| {
                    Ok((minibatch_loss(model, ppo, coefficients.value, steps, old, scalars)?, ()))
                },
            )?;
        }
        let present = count_present(local);
        gradient.set_counts(present, local.len() - present)
    }

    /// Returns the update's metrics from its last epoch, and adapts the KL penalty.
    fn finish(&mut self, last_epoch: &StepResult, pass: &AdvantagePass, counters: Counters) -> Update {
        let mut update =
            metrics::report(&self.settings, counters, last_epoch, metrics::explained_variance(&pass.batch_sums));
        if update.skipped.is_some() {
            return update;
        }
        update.metrics.push(last_epoch.sums.report(CLIP_FRACTION));
        update.metrics.push(("losses/lag_kl".into(), pass.batch_sums.mean(APPROX_KL)));
        if let Some((cost, penalty)) = self.kl_cost.as_mut().zip(self.ppo.kl_penalty.as_ref()) {
            update.metrics.extend([last_epoch.sums.report(KL), ("charts/kl_cost".into(), *cost)]);
            *cost = loss::adapt_kl_cost(*cost, last_epoch.sums.mean(KL), penalty.target);
        }
        update
    }
}

impl Algorithm for Ppo {
    fn update(&mut self, shard: Shard<'_>, counters: Counters, ranks: &mut dyn Collective) -> Result<Update> {
        let training = &self.settings.training;
        let batch = Batch::new(&self.model, training, shard.unrolls)?.upload_all(&self.model)?;
        let coefficients = Coefficients::at(&self.settings.loss, counters);
        let scalars = Scalars::upload(&self.model, coefficients, self.kl_cost.unwrap_or(0.))?;
        let mut pass = AdvantagePass::run(&self.settings, &self.ppo, &self.model, &batch, &scalars, ranks)?;

        // No step is taken if a return is not finite, so that a bad batch changes nothing.
        let learning_rate = training.learning_rate.at(counters.env_steps, counters.step_limit);
        let is_valid = pass.is_valid(self.sampler.steps)?;
        let mut queue = StepQueue::new(&mut self.optimizer, &self.model.parameters, learning_rate, &is_valid)?;
        let key = Key::new(training.seed, Purpose::Minibatches).child(counters.updates);
        let first_step = shard.first_unroll * training.unroll_length as usize;
        for epoch in 0..self.ppo.epochs {
            for minibatch in self.sampler.epoch(key.child(epoch.into()), first_step..first_step + shard.unrolls.steps())
            {
                self.differentiate(&batch, &mut pass, &minibatch, coefficients, &scalars)?;
                self.gradient.all_reduce(ranks)?;
                queue.push(&mut self.optimizer, &mut self.model.parameters, &self.gradient, &self.model.graphs)?;
            }
        }
        self.model.graphs.release_inputs();
        let (steps, values) = queue.finish(&mut self.optimizer, &self.gradient, &pass.tensors_to_read(&self.model)?)?;
        let last_epoch = match pass.receive(&values, self.sampler.steps)? {
            None => summarize(steps, self.sampler.minibatches),
            skipped => StepResult { sums: MetricSums::zeros(METRICS), gradient_norm: None, skipped },
        };
        if last_epoch.skipped.is_none() {
            self.model.update_statistics(statistic_sums(&self.model, &batch, &pass.local_values), ranks)?;
        }
        self.model.parameters.buffers.reset_local()?;
        Ok(self.finish(&last_epoch, &pass, counters))
    }

    fn state_dict(&self) -> Result<DeviceStateDict> {
        let mut optimizer = self.optimizer.state_dict()?;
        optimizer.extend(numbers(KL_COST, self.kl_cost.as_slice()));
        DeviceStateDict::new(self.model.state_dict()?, optimizer, self.model.backend.device)
    }

    fn load_optimizer(&mut self, state: &mut StateLoader<'_>) -> Result<()> {
        // A job may resume with the penalty turned on or off.
        if let Some(cost) = self.kl_cost.as_mut().filter(|_| state.contains(KL_COST)) {
            *cost = state.numbers(KL_COST, 1)?[0];
        }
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
}
