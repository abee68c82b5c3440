//! What DQN and R2D2 share: a network of action values, an epsilon-greedy policy and an update with a target network.
//! Each of the two is a [`Variant`], which supplies the network's shape, the exploration and the loss.

mod export;
mod network;
mod policy;
mod update;

pub use network::{NetworkShape, QNetwork, greedy_actions};
pub use policy::ACTING_VALUES;
use rljob_config::Settings;
use rljob_core::{counters::Counters, unrolls::Unrolls};
use rljob_replay::ItemKind;
use tch::{Device, Tensor};

use crate::{
    backend::Backend,
    error::Result,
    export::TracedPolicy,
    graphs::Tensors,
    interface::{ActionSelection, AgentBuilder, Algorithm, DevicePolicy, Job},
    parameters::ParameterGroup,
    snapshot::Snapshot,
};

pub struct Networks<'a> {
    pub network: &'a QNetwork,
    pub online: &'a ParameterGroup,
    pub target: &'a ParameterGroup,
}

/// The loss of some items.
pub struct Loss {
    /// A scalar: the sum over the items.
    pub sum: Tensor,
    /// A scalar: the sum over the items of the value of their actions.
    pub values: Tensor,
    /// The TD error of each step of the items, or NaN.
    pub errors: Tensor,
}

pub trait Variant: Clone + Send + 'static {
    /// Some items on the device.
    type Batch: Tensors;

    /// Whether the normalizer by default [only shrinks](crate::nn::Normalizer::only_shrink) observations.
    const ONLY_SHRINKS_OBSERVATIONS: bool = false;

    fn network_shape(&self, settings: &Settings) -> NetworkShape;

    fn items(&self) -> ItemKind;

    fn target_update_period(&self) -> u32;

    /// Returns the probability of a random action that all environments have once training has begun.
    fn shared_epsilon(&self, _counters: Counters) -> f64 {
        0.
    }

    /// Returns an environment's own probability of a random action. The higher of the two applies.
    fn own_epsilon(&self, _env_id: u64) -> f64 {
        0.
    }

    fn upload(&self, network: &QNetwork, items: &Unrolls) -> Result<Self::Batch>;

    /// A GPU replays it as a graph, so it must keep the rules of [`Graphs::run`](crate::graphs::Graphs::run).
    fn loss(&self, networks: &Networks<'_>, batch: &Self::Batch) -> Result<Loss>;

    /// Estimates the TD errors of new unrolls, if it can.
    fn first_errors(&self, _settings: &Settings, _unrolls: &Unrolls) -> Result<Vec<f32>> {
        Ok(Vec::new())
    }
}

pub struct Builder<V>(pub V);

impl<V: Variant> AgentBuilder for Builder<V> {
    fn algorithm(&self, job: Job<'_>, backend: Backend) -> Result<Box<dyn Algorithm>> {
        Ok(Box::new(update::QLearning::new(self.0.clone(), job, backend)?))
    }

    fn policy(&self, job: Job<'_>, selection: ActionSelection, device: Device) -> Result<Box<dyn DevicePolicy>> {
        Ok(Box::new(policy::EpsilonGreedy::new(self.0.clone(), job, selection, device)?))
    }

    fn export(&self, job: Job<'_>, selection: ActionSelection, weights: &Snapshot) -> Result<TracedPolicy> {
        export::export(&self.0, job, selection, weights)
    }
}
