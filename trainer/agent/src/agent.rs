//! The entry points for learners and actors. They add the checks that every algorithm needs.

use rljob_config::Settings;
use rljob_core::{
    arrays::{Arrays, StateDict},
    counters::Counters,
    policy::Gradient,
    seed::{Key, Purpose},
    space::Spaces,
    unrolls::{Schema, Unrolls},
};
use rljob_replay::ItemKind;
use rljob_torch::Collective;
use tch::{Device, Tensor};

use crate::{
    algorithms::builder,
    backend::Backend,
    error::{AgentError, Result},
    fallbacks,
    interface::{ActionSelection, Algorithm, DevicePolicy, GradientSize, Illustration, Job, Shard, Update, Warning},
    nn::DropoutSeed,
    snapshot::Snapshot,
    state_dict::{DeviceStateDict, StateLoader},
};

/// Builds the job's policy for collecting experience. It has no weights until it loads some.
pub fn policy(settings: &Settings, spaces: &Spaces, device: Device) -> Result<Box<dyn DevicePolicy>> {
    builder(settings).policy(Job { settings, spaces }, ActionSelection::Sample, device)
}

/// Like [`policy`], but the policy takes the best action that the mask allows.
pub fn greedy_policy(settings: &Settings, spaces: &Spaces, device: Device) -> Result<Box<dyn DevicePolicy>> {
    builder(settings).policy(Job { settings, spaces }, ActionSelection::Greedy, device)
}

/// One rank's instance of the job's [`Algorithm`].
pub struct Agent {
    algorithm: Box<dyn Algorithm>,
    dropout: DropoutSeed,
    /// The number of unrolls in the job's batch.
    batch_unrolls: usize,
}

impl Agent {
    /// Builds the job's algorithm with its first weights.
    pub fn new(settings: &Settings, spaces: &Spaces, backend: Backend) -> Result<Self> {
        let mut agent = Self::uninitialized(settings, spaces, backend)?;
        agent.algorithm.initialize(Key::new(settings.training.seed, Purpose::Weights))?;
        Ok(agent)
    }

    /// Builds the job's algorithm with all parameters at zero, for loading.
    pub fn uninitialized(settings: &Settings, spaces: &Spaces, backend: Backend) -> Result<Self> {
        let algorithm = builder(settings).algorithm(Job { settings, spaces }, backend)?;
        Ok(Self { algorithm, dropout: DropoutSeed::new(settings), batch_unrolls: settings.batch_items() })
    }

    pub fn schema(&self) -> &Schema {
        self.algorithm.schema()
    }

    pub fn replay_items(&self) -> Option<ItemKind> {
        self.algorithm.replay_items()
    }

    pub fn takes_stacks(&self) -> bool {
        self.algorithm.takes_stacks()
    }

    /// Returns the schema of the batches that [`update`](Self::update) takes.
    pub fn batch_schema(&self) -> Schema {
        self.replay_items().map_or_else(|| self.schema().clone(), |kind| kind.batch_schema(self.schema()))
    }

    /// Calls [`Algorithm::observe`].
    pub fn observe(&mut self, unrolls: &Unrolls, ranks: &mut dyn Collective) -> Result<Vec<f32>> {
        self.algorithm.observe(unrolls, ranks)
    }

    /// Calls [`Algorithm::illustrate`].
    pub fn illustrate(&self, unrolls: &Unrolls, with_pictures: bool) -> Result<Illustration> {
        let mut illustration = self.algorithm.illustrate(unrolls, with_pictures)?;
        illustration.metrics.retain(|(_, value)| value.is_finite());
        Ok(illustration)
    }

    /// Returns the number of trained values.
    pub fn parameter_count(&self) -> usize {
        self.algorithm.parameter_count()
    }

    /// Returns the trained parameters as views of the algorithm's own memory.
    pub fn named_parameters(&self) -> Result<Vec<(String, Tensor)>> {
        let mut named = Vec::new();
        for group in self.algorithm.parameter_groups() {
            named.extend(group.named_parameters()?);
        }
        Ok(named)
    }

    /// Trains on this rank's part of a batch, which may be empty and starts at the batch's `first_unroll`.
    pub fn update(
        &mut self,
        unrolls: &Unrolls,
        first_unroll: usize,
        counters: Counters,
        ranks: &mut dyn Collective,
    ) -> Result<Update> {
        let end = first_unroll + unrolls.count();
        if end > self.batch_unrolls {
            return Err(AgentError::Input(format!(
                "a shard ends at unroll {end} of a batch of {}",
                self.batch_unrolls
            )));
        }
        self.dropout.seed(counters.updates, first_unroll as u64);
        self.algorithm.update(Shard { unrolls, first_unroll }, counters, ranks).map(drop_non_finite_metrics)
    }

    /// Takes one optimizer step along a gradient that an actor computed.
    pub fn apply(&mut self, gradient: &Gradient, counters: Counters) -> Result<Update> {
        let Some(server) = self.algorithm.gradient_server() else {
            return Err(AgentError::Input("an actor sent a gradient, but this agent trains on unrolls".into()));
        };
        server.apply(gradient, counters).map(drop_non_finite_metrics)
    }

    /// Returns the size of the gradients that actors send, or `None` if they send unrolls.
    pub fn gradient_size(&mut self) -> Option<GradientSize> {
        self.algorithm.gradient_server().map(|server| server.gradient_size())
    }

    pub fn warnings(&self, first_batch: &Unrolls) -> Vec<Warning> {
        let mut packed = first_batch.clone();
        packed.pack();
        self.algorithm.warnings(&packed)
    }

    /// Returns a copy of the weights for policies. It does not wait for the device.
    pub fn snapshot(&self) -> Result<Snapshot> {
        self.algorithm.policy_weights()
    }

    /// Returns the weights for policies, on the host.
    pub fn weights(&self) -> Result<Vec<f32>> {
        self.snapshot()?.values()
    }

    /// Returns a copy of everything that training changes. It does not wait for the device.
    pub fn state_dict(&self) -> Result<DeviceStateDict> {
        self.algorithm.state_dict()
    }

    /// Afterwards this agent makes the same updates as the one that was saved. An error leaves it partly loaded.
    pub fn load_state_dict(&mut self, state: &StateDict) -> Result<()> {
        self.load_weights(&state.weights)?;
        self.algorithm.load_optimizer(&mut StateLoader::new(&state.optimizer))
    }

    /// Loads only the weights of a state dict, and leaves the optimizers as they are.
    pub fn load_weights(&mut self, weights: &Arrays) -> Result<()> {
        let mut loader = StateLoader::new(weights);
        self.algorithm.load_weights(&mut loader)?;
        loader.finish()
    }

    pub fn checksum(&self) -> Result<u64> {
        self.algorithm.checksum()
    }

    /// Calls [`Algorithm::reconcile`].
    pub fn reconcile(&mut self, ranks: &mut dyn Collective) -> Result<()> {
        self.algorithm.reconcile(ranks)
    }

    pub fn state_warnings(&self) -> Vec<Warning> {
        [self.algorithm.state_warnings(), fallbacks::warnings()].concat()
    }
}

fn drop_non_finite_metrics(mut update: Update) -> Update {
    update.metrics.retain(|(_, value)| value.is_finite());
    update
}
