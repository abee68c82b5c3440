//! SAC's update: a step of the critics, a step of the actor against the new critics, and then the temperature and the
//! target critics. All three losses use the temperature from before the update.

use rljob_config::{Settings, settings};
use rljob_core::{
    counters::Counters,
    seed::{Key, Purpose},
    unrolls::{Schema, Unrolls},
};
use rljob_replay::ItemKind;
use rljob_torch::Collective;
use tch::{Kind, Tensor};

use super::{
    networks::{self, Actor, Critics, sample},
    temperature::Temperature,
};
use crate::{
    algorithms::off_policy::{Preprocessor, Transitions, micro_batches, step_metrics},
    backend::Backend,
    error::Result,
    interface::{Algorithm, Job, Shard, Update, Warning},
    nn::{Mode, TorsoBuilder},
    optim::{LossTerm, Metric, TrainedGroup},
    parameters::ParameterGroup,
    snapshot::Snapshot,
    state_dict::{DeviceStateDict, StateLoader},
    tensors,
};

const CRITIC_LOSS: Metric = Metric::loss("losses/qf_loss", "the critics' loss", "rewards and observations");
const Q_VALUES: Metric = Metric::statistic("losses/q_values");
const ACTOR_LOSS: Metric = Metric::loss("losses/actor_loss", "the actor's loss", "observations");
const ENTROPY: Metric = Metric::statistic("losses/entropy");

/// Some transitions, with the noise from which the actor draws their actions and their next actions.
struct MicroBatch {
    transitions: Transitions,
    noise: Tensor,
    next_noise: Tensor,
    /// A scalar.
    temperature: Tensor,
}

tensors!(MicroBatch { transitions, noise, next_noise, temperature });

pub struct Sac {
    sac: settings::Sac,
    settings: Settings,
    schema: Schema,
    preprocessor: Preprocessor,
    actor_network: Actor,
    critic_networks: Critics,
    actor: TrainedGroup,
    critics: TrainedGroup,
    target: ParameterGroup,
    temperature: Temperature,
}

impl Sac {
    pub fn new(sac: &settings::Sac, job: Job<'_>, backend: Backend) -> Result<Self> {
        let (schema, training) = (networks::schema(job)?, &job.settings.training);
        let builder = TorsoBuilder::new(job.settings, job.spaces, backend.device)?;
        let (actor_network, actor) = Actor::new(job, &builder, schema.action_width, backend)?;
        let (critic_networks, critics) = Critics::new(job, &builder, schema.action_width, backend)?;
        Ok(Self {
            sac: sac.clone(),
            settings: job.settings.clone(),
            preprocessor: Preprocessor::new(builder, backend),
            actor_network,
            critic_networks,
            actor: TrainedGroup::new(actor, &[ACTOR_LOSS, ENTROPY], training)?,
            target: critics.new_target("target")?,
            critics: TrainedGroup::new(critics, &[CRITIC_LOSS, Q_VALUES], training)?,
            temperature: Temperature::new(sac, training, schema.action_width)?,
            schema,
        })
    }

    /// An item's noise depends only on the seed, the update and its place in the job's batch.
    fn upload(&self, shard: Shard<'_>, updates: u64, temperature: f64) -> Result<Vec<MicroBatch>> {
        let key = Key::new(self.settings.training.seed, Purpose::UpdateNoise).child(updates);
        let mut rngs = (shard.first_unroll as u64..).map(|item| key.child(item).rng());
        let width = self.schema.action_width;
        let mut upload = |items: &Unrolls| {
            let draws = rngs.by_ref().take(items.count()).flat_map(|mut rng| (0..2 * width).map(move |_| rng.normal()));
            let noise = self.preprocessor.tensor(&draws.collect::<Vec<_>>())?.f_view([-1, 2, width as i64])?;
            let transitions = Transitions::upload(&self.preprocessor, items)?;
            let temperature = self.preprocessor.tensor(&[temperature])?.f_get(0)?;
            Ok(MicroBatch { transitions, noise: noise.f_select(1, 0)?, next_noise: noise.f_select(1, 1)?, temperature })
        };
        micro_batches(&self.settings, shard.unrolls).map(|items| upload(&items)).collect()
    }

    /// Adds the gradient of the critics' loss, and returns each item's mean absolute error in f64.
    fn critic_backward(&mut self, batch: &MicroBatch) -> Result<Tensor> {
        let Self { preprocessor, actor_network, critic_networks, actor, target, .. } = self;
        let targets = |batch: &MicroBatch| {
            let _guard = tch::no_grad_guard();
            let inputs = preprocessor.prepare(&batch.transitions.next_observations)?;
            let distribution = actor_network.forward(&actor.parameters, &inputs, Mode::Evaluation)?;
            let (actions, log_probs) = sample(&distribution, &batch.next_noise)?;
            let values = critic_networks.lower_value(target, &inputs, &actions)?;
            batch.transitions.targets(&values.f_sub(&log_probs.f_mul(&batch.temperature)?)?)
        };
        let TrainedGroup { parameters, gradient, .. } = &mut self.critics;
        gradient.differentiate((&preprocessor.graphs, "training the critics"), parameters, batch, |batch| {
            let (targets, Transitions { observations, actions, weights, .. }) = (targets(batch)?, &batch.transitions);
            let features = critic_networks.encode(parameters, &preprocessor.prepare(observations)?, Mode::Training)?;
            let values = Tensor::f_stack(&critic_networks.values(parameters, &features, actions)?, 0)?;
            let errors = values.f_sub(&targets)?;
            let loss = errors.f_square()?.f_mean_dim(0, false, None)?.f_dot(weights)?;
            let terms = vec![
                LossTerm { metric: CRITIC_LOSS, sum: loss, coefficient: 1. },
                LossTerm { metric: Q_VALUES, sum: values.f_detach()?.f_sum(None)?.f_mul_scalar(0.5)?, coefficient: 0. },
            ];
            Ok((terms, errors.f_detach()?.f_abs()?.f_mean_dim(0, false, None)?.f_to_kind(Kind::Double)?))
        })
    }

    fn actor_backward(&mut self, batch: &MicroBatch) -> Result<()> {
        let Self { preprocessor, actor_network, critic_networks, critics, .. } = self;
        let TrainedGroup { parameters, gradient, .. } = &mut self.actor;
        gradient.differentiate((&preprocessor.graphs, "training the actor"), parameters, batch, |batch| {
            let inputs = preprocessor.prepare(&batch.transitions.observations)?;
            let distribution = actor_network.forward(parameters, &inputs, Mode::Training)?;
            let (actions, log_probs) = sample(&distribution, &batch.noise)?;
            let values = critic_networks.lower_value(&critics.parameters, &inputs, &actions)?;
            let losses = log_probs.f_mul(&batch.temperature)?.f_sub(&values)?;
            let terms = vec![
                LossTerm { metric: ACTOR_LOSS, sum: losses.f_dot(&batch.transitions.weights)?, coefficient: 1. },
                LossTerm { metric: ENTROPY, sum: log_probs.f_detach()?.f_sum(None)?.f_neg()?, coefficient: 0. },
            ];
            Ok((terms, ()))
        })
    }
}

impl Algorithm for Sac {
    fn update(&mut self, shard: Shard<'_>, counters: Counters, ranks: &mut dyn Collective) -> Result<Update> {
        let learning_rate = self.settings.training.learning_rate.at(counters.env_steps, counters.step_limit);
        let (temperature, count) = (self.temperature.value()?, shard.unrolls.count());
        let batches = self.upload(shard, counters.updates, temperature)?;

        self.critics.begin(self.settings.batch_items())?;
        let errors = batches.iter().map(|batch| self.critic_backward(batch)).collect::<Result<_>>()?;
        let (step, errors) = self.critics.step(count, learning_rate, errors, ranks)?;
        let mut metrics =
            vec![step.sums.report(CRITIC_LOSS), step.sums.report(Q_VALUES), ("losses/alpha".into(), temperature)];
        metrics.extend(step_metrics(&step, learning_rate));
        let mut update =
            Update { skipped: step.skipped, metrics, errors: errors.into_iter().map(|it| it as f32).collect() };
        if update.skipped.is_some() {
            return Ok(update);
        }

        self.actor.begin(self.settings.batch_items())?;
        batches.iter().try_for_each(|batch| self.actor_backward(batch))?;
        let (step, _) = self.actor.step(count, learning_rate, Vec::new(), ranks)?;
        update.metrics.extend([step.sums.report(ACTOR_LOSS), step.sums.report(ENTROPY)]);
        update.metrics.extend(step.gradient_norm.map(|norm| ("losses/actor_grad_norm".into(), norm)));
        update.skipped = step.skipped;
        if update.skipped.is_none() {
            update.metrics.push(self.temperature.step(step.sums.mean(ENTROPY), learning_rate)?);
            self.target.move_towards(&self.critics.parameters, self.sac.tau)?;
            self.preprocessor.random_action_rate = 0.;
        }
        Ok(update)
    }

    fn observe(&mut self, unrolls: &Unrolls, ranks: &mut dyn Collective) -> Result<Vec<f32>> {
        self.preprocessor.observe(unrolls, ranks).map(|()| Vec::new())
    }

    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn replay_items(&self) -> Option<ItemKind> {
        Some(ItemKind::Transition { n_steps: self.sac.n_steps as usize })
    }

    fn parameter_groups(&self) -> Vec<&ParameterGroup> {
        vec![&self.actor.parameters, &self.critics.parameters]
    }

    fn initialize(&mut self, key: Key) -> Result<()> {
        self.actor.parameters.initialize(key.child(0))?;
        self.critics.parameters.initialize(key.child(1))?;
        self.target.move_towards(&self.critics.parameters, 1.)
    }

    fn policy_weights(&self) -> Result<Snapshot> {
        self.preprocessor.snapshot(&self.actor.parameters)
    }

    fn state_dict(&self) -> Result<DeviceStateDict> {
        let trained = [&self.actor, &self.critics, &self.temperature.group];
        let weights =
            self.preprocessor.state_dict(&[&trained.map(|it| &it.parameters)[..], &[&self.target]].concat())?;
        let optimizers = trained.iter().map(|group| group.optimizer.state_dict()).collect::<Result<Vec<_>>>()?;
        DeviceStateDict::new(weights, optimizers.into_iter().flatten().collect(), self.target.backend.device)
    }

    fn load_weights(&mut self, weights: &mut StateLoader<'_>) -> Result<()> {
        let Self { actor, critics, temperature, target, .. } = self;
        let mut groups = [&mut actor.parameters, &mut critics.parameters, &mut temperature.group.parameters, target];
        self.preprocessor.load_state_dict(&mut groups, weights)
    }

    fn load_optimizer(&mut self, state: &mut StateLoader<'_>) -> Result<()> {
        let trained = [&mut self.actor, &mut self.critics, &mut self.temperature.group];
        trained.into_iter().try_for_each(|group| group.optimizer.load_state_dict(state))
    }

    fn warnings(&self, first_batch: &Unrolls) -> Vec<Warning> {
        self.preprocessor.inputs.warnings(&first_batch.observations)
    }
}
