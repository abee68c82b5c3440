//! The traits that an agent implements. The learner, the actors and the exporter know an agent only through them.

use rljob_config::Settings;
use rljob_core::{
    BoxError,
    counters::Counters,
    picture::Picture,
    policy::{Gradient, GradientWorker, Policy},
    seed::Key,
    space::Spaces,
    unrolls::{Schema, Unrolls},
};
use rljob_replay::ItemKind;
use rljob_torch::Collective;
use tch::Device;

use crate::{
    backend::Backend,
    error::{AgentError, Result},
    export::TracedPolicy,
    parameters::ParameterGroup,
    snapshot::Snapshot,
    state_dict::{DeviceStateDict, StateLoader},
};

/// The settings and spaces from which an agent is built.
#[derive(Clone, Copy, Debug)]
pub struct Job<'a> {
    pub settings: &'a Settings,
    pub spaces: &'a Spaces,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ActionSelection {
    /// The policy explores, as it does in training.
    Sample,
    /// The policy takes its best action, whatever the key.
    Greedy,
}

/// Builds the parts of one agent.
pub trait AgentBuilder {
    /// Builds the part that trains. All its parameters are zero until it is initialized or loaded.
    fn algorithm(&self, job: Job<'_>, backend: Backend) -> Result<Box<dyn Algorithm>>;

    /// Builds the part that acts. It has no weights until it loads some.
    fn policy(&self, job: Job<'_>, selection: ActionSelection, device: Device) -> Result<Box<dyn DevicePolicy>>;

    /// Runs the policy with these weights under [`trace`](crate::export::trace), for `rljob export`.
    fn export(&self, job: Job<'_>, selection: ActionSelection, weights: &Snapshot) -> Result<TracedPolicy>;

    /// Adapts settings whose batch has been cut to one rank's share, for the [trial update](crate::trial_update).
    fn adapt_to_trial(&self, _settings: &mut Settings) {}

    /// Returns true if actors send gradients in place of unrolls. Such an agent also implements
    /// [`gradient_worker`](Self::gradient_worker) and [`Algorithm::gradient_server`].
    fn actors_send_gradients(&self) -> bool {
        false
    }

    fn gradient_worker(&self, _job: Job<'_>, _device: Device) -> Result<Box<dyn GradientWorker>> {
        Err(AgentError::Model("this agent's actors do not compute gradients".into()))
    }
}

/// A policy that can copy its weights from an algorithm in the same process, without a trip through the host.
pub trait DevicePolicy: Policy {
    fn load_snapshot(&mut self, snapshot: &Snapshot) -> Result<(), BoxError> {
        self.load(&snapshot.values()?)
    }
}

/// One rank's part of the job's batch. It may be empty. With replay, its unrolls are [items](ItemKind).
#[derive(Clone, Copy, Debug)]
pub struct Shard<'a> {
    pub unrolls: &'a Unrolls,
    /// The index of its first unroll in the whole batch.
    pub first_unroll: usize,
}

/// The result of an update. Apart from `errors`, it is the same on all ranks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Update {
    /// The reason, if a loss or a gradient was not finite and the update was abandoned.
    pub skipped: Option<String>,
    /// Metrics of the whole batch, under names that the algorithm chooses. Those that are not finite are not reported.
    pub metrics: Vec<(String, f64)>,
    /// With replay, the TD error of each step of this rank's shard, from which priorities follow. It is NaN for a step that
    /// has no loss.
    pub errors: Vec<f32>,
}

/// What an agent shows of itself on newly collected unrolls.
#[derive(Clone, Debug, Default)]
pub struct Illustration {
    pub metrics: Vec<(String, f64)>,
    pub pictures: Vec<Picture>,
}

/// A message for the user about one field of the manifest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    pub field: String,
    pub message: String,
}

/// Owns an agent's networks, target networks and optimizers on one rank, and trains them.
pub trait Algorithm: Send {
    /// Returns the schema of the unrolls that its policy collects.
    fn schema(&self) -> &Schema;

    /// Returns the kind of item that it draws from replay. With `None`, it trains on each collected unroll once.
    fn replay_items(&self) -> Option<ItemKind> {
        None
    }

    /// Returns whether [`update`](Self::update) can read [`Unrolls::stacks`]. Otherwise all unrolls are packed first.
    fn takes_stacks(&self) -> bool {
        false
    }

    /// With replay, sees this rank's new unrolls once, before they are stored. All ranks call it together, under the same
    /// rules as [`update`](Self::update). It may return an estimate of each step's TD error, for the first priorities.
    fn observe(&mut self, _unrolls: &Unrolls, _ranks: &mut dyn Collective) -> Result<Vec<f32>> {
        Ok(Vec::new())
    }

    /// With replay, rank 0 alone calls this on some new unrolls, before they are stored.
    fn illustrate(&self, _unrolls: &Unrolls, _with_pictures: bool) -> Result<Illustration> {
        Ok(Illustration::default())
    }

    /// Returns the groups of parameters that optimizers train.
    fn parameter_groups(&self) -> Vec<&ParameterGroup>;

    /// Returns the number of trained values.
    fn parameter_count(&self) -> usize {
        self.parameter_groups().iter().map(|group| group.size()).sum()
    }

    /// Draws the first weights from `key`.
    fn initialize(&mut self, key: Key) -> Result<()>;

    /// Trains on one batch. Every rank must make the same calls on `ranks`, even with an empty shard, and may base a
    /// decision only on what those calls return.
    fn update(&mut self, shard: Shard<'_>, counters: Counters, ranks: &mut dyn Collective) -> Result<Update>;

    /// Returns a copy of the weights that the agent's policies load.
    fn policy_weights(&self) -> Result<Snapshot>;

    /// Returns a copy of everything that training changes. Healing and checkpoints save nothing else.
    fn state_dict(&self) -> Result<DeviceStateDict>;

    /// Loads the `weights` of a state dict.
    fn load_weights(&mut self, weights: &mut StateLoader<'_>) -> Result<()>;

    /// Loads the `optimizer` of a state dict.
    fn load_optimizer(&mut self, state: &mut StateLoader<'_>) -> Result<()>;

    /// Returns a hash of every bit of the weights. Ranks compare it to detect that they have diverged.
    fn checksum(&self) -> Result<u64> {
        self.state_dict()?.hash_weights()
    }

    /// All ranks call it together when their checksums differ. It may remove differences that are only rounding, or
    /// fail with an error that says what differs.
    fn reconcile(&mut self, _ranks: &mut dyn Collective) -> Result<()> {
        Ok(())
    }

    /// Returns warnings about the state as it was last loaded or updated.
    fn state_warnings(&self) -> Vec<Warning> {
        Vec::new()
    }

    /// Returns warnings about the job's first batch.
    fn warnings(&self, _first_batch: &Unrolls) -> Vec<Warning> {
        Vec::new()
    }

    /// Returns the parameter server, if actors send gradients.
    fn gradient_server(&mut self) -> Option<&mut dyn GradientServer> {
        None
    }
}

/// The lengths of the two lists of a [`Gradient`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GradientSize {
    pub values: usize,
    pub statistics: usize,
}

/// The parameter server of an agent whose actors compute the gradients.
pub trait GradientServer {
    fn gradient_size(&self) -> GradientSize;

    /// Takes one optimizer step along a gradient from a [`GradientWorker`].
    fn apply(&mut self, gradient: &Gradient, counters: Counters) -> Result<Update>;
}
