//! The update: one optimizer step on the variant's loss, and now and then a copy to the target network.

use rljob_config::Settings;
use rljob_core::{
    counters::Counters,
    seed::Key,
    unrolls::{Schema, Unrolls},
};
use rljob_replay::ItemKind;
use rljob_torch::Collective;
use tch::Kind;

use super::{Loss, Networks, Variant, network::QNetwork};
use crate::{
    algorithms::off_policy::{micro_batches, step_metrics},
    backend::Backend,
    error::Result,
    interface::{Algorithm, Job, Shard, Update, Warning},
    optim::{LossTerm, Metric, TrainedGroup},
    parameters::ParameterGroup,
    snapshot::Snapshot,
    state_dict::{DeviceStateDict, StateLoader},
};

const TD_LOSS: Metric = Metric::loss("losses/td_loss", "the TD loss", "rewards and observations");
const Q_VALUES: Metric = Metric::statistic("losses/q_values");

pub struct QLearning<V> {
    variant: V,
    settings: Settings,
    network: QNetwork,
    online: TrainedGroup,
    target: ParameterGroup,
}

impl<V: Variant> QLearning<V> {
    pub fn new(variant: V, job: Job<'_>, backend: Backend) -> Result<Self> {
        let (mut network, parameters) = QNetwork::new(job, &variant.network_shape(job.settings), backend)?;
        if V::ONLY_SHRINKS_OBSERVATIONS && job.settings.training.normalize_observations.is_none() {
            network.preprocessor.only_shrink();
        }
        Ok(Self {
            variant,
            settings: job.settings.clone(),
            network,
            target: parameters.new_target("target")?,
            online: TrainedGroup::new(parameters, &[TD_LOSS, Q_VALUES], &job.settings.training)?,
        })
    }
}

impl<V: Variant> Algorithm for QLearning<V> {
    fn update(&mut self, shard: Shard<'_>, counters: Counters, ranks: &mut dyn Collective) -> Result<Update> {
        self.online.begin(self.settings.batch_items())?;
        let mut all_errors = Vec::new();
        for items in micro_batches(&self.settings, shard.unrolls) {
            let (network, TrainedGroup { parameters, gradient, .. }) = (&self.network, &mut self.online);
            let networks = Networks { network, online: parameters, target: &self.target };
            let (batch, graphs) = (self.variant.upload(network, &items)?, &network.preprocessor.graphs);
            all_errors.push(gradient.differentiate((graphs, "training"), parameters, &batch, |batch| {
                let Loss { sum, values, errors } = self.variant.loss(&networks, batch)?;
                let terms = vec![
                    LossTerm { metric: TD_LOSS, sum, coefficient: 1. },
                    LossTerm { metric: Q_VALUES, sum: values, coefficient: 0. },
                ];
                Ok((terms, errors.f_detach()?.f_to_kind(Kind::Double)?))
            })?);
        }
        let learning_rate = self.settings.training.learning_rate.at(counters.env_steps, counters.step_limit);
        let (step, errors) = self.online.step(shard.unrolls.count(), learning_rate, all_errors, ranks)?;
        if (counters.updates + 1).is_multiple_of(self.variant.target_update_period().into()) {
            self.target.move_towards(&self.online.parameters, 1.)?;
        }
        let epsilon = self.variant.shared_epsilon(counters);
        self.network.preprocessor.random_action_rate = epsilon as f32;

        let mut metrics = vec![step.sums.report(TD_LOSS), step.sums.report(Q_VALUES)];
        metrics.push(("charts/epsilon".into(), epsilon.max(self.variant.own_epsilon(0))));
        metrics.extend(step_metrics(&step, learning_rate));
        Ok(Update { skipped: step.skipped, metrics, errors: errors.into_iter().map(|error| error as f32).collect() })
    }

    fn observe(&mut self, unrolls: &Unrolls, ranks: &mut dyn Collective) -> Result<Vec<f32>> {
        self.network.preprocessor.observe(unrolls, ranks)?;
        self.variant.first_errors(&self.settings, unrolls)
    }

    fn schema(&self) -> &Schema {
        &self.network.schema
    }

    fn replay_items(&self) -> Option<ItemKind> {
        Some(self.variant.items())
    }

    fn parameter_groups(&self) -> Vec<&ParameterGroup> {
        vec![&self.online.parameters]
    }

    fn initialize(&mut self, key: Key) -> Result<()> {
        self.online.parameters.initialize(key)?;
        self.target.move_towards(&self.online.parameters, 1.)
    }

    fn policy_weights(&self) -> Result<Snapshot> {
        self.network.preprocessor.snapshot(&self.online.parameters)
    }

    fn state_dict(&self) -> Result<DeviceStateDict> {
        let weights = self.network.preprocessor.state_dict(&[&self.online.parameters, &self.target])?;
        DeviceStateDict::new(weights, self.online.optimizer.state_dict()?, self.target.backend.device)
    }

    fn load_weights(&mut self, weights: &mut StateLoader<'_>) -> Result<()> {
        self.network.preprocessor.load_state_dict(&mut [&mut self.online.parameters, &mut self.target], weights)
    }

    fn load_optimizer(&mut self, state: &mut StateLoader<'_>) -> Result<()> {
        self.online.optimizer.load_state_dict(state)
    }

    fn warnings(&self, first_batch: &Unrolls) -> Vec<Warning> {
        self.network.preprocessor.inputs.warnings(&first_batch.observations)
    }
}
