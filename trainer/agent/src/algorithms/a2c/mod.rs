//! A2C, the synchronous form of Mnih et al. (2016): one actor-critic step for each batch, with GAE.

use rljob_config::settings;
use tch::Device;

use super::actor_critic::{self, returns::Estimator, update::ActorCritic};
use crate::{
    backend::Backend,
    error::Result,
    export::TracedPolicy,
    interface::{ActionSelection, AgentBuilder, Algorithm, DevicePolicy, Job},
    snapshot::Snapshot,
};

pub struct Builder<'a>(pub &'a settings::ActorCritic);

impl AgentBuilder for Builder<'_> {
    fn algorithm(&self, job: Job<'_>, backend: Backend) -> Result<Box<dyn Algorithm>> {
        let estimator = Estimator::Gae { discount: job.settings.loss.discount, lambda: self.0.lambda };
        Ok(Box::new(ActorCritic::new(job, backend, estimator)?))
    }

    fn policy(&self, job: Job<'_>, selection: ActionSelection, device: Device) -> Result<Box<dyn DevicePolicy>> {
        actor_critic::policy::new(job, selection, device)
    }

    fn export(&self, job: Job<'_>, selection: ActionSelection, weights: &Snapshot) -> Result<TracedPolicy> {
        actor_critic::export(job, selection, weights)
    }
}
