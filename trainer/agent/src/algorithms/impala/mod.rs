//! IMPALA (Espeholt et al., 2018): one actor-critic step for each batch, with V-trace to correct for policy lag.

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

pub struct Builder<'a>(pub &'a settings::Impala);

impl AgentBuilder for Builder<'_> {
    fn algorithm(&self, job: Job<'_>, backend: Backend) -> Result<Box<dyn Algorithm>> {
        let settings::Impala { lambda, rho_clip, c_clip } = *self.0;
        let estimator = Estimator::VTrace { discount: job.settings.loss.discount, lambda, rho_clip, c_clip };
        Ok(Box::new(ActorCritic::new(job, backend, estimator)?))
    }

    fn policy(&self, job: Job<'_>, selection: ActionSelection, device: Device) -> Result<Box<dyn DevicePolicy>> {
        actor_critic::policy::new(job, selection, device)
    }

    fn export(&self, job: Job<'_>, selection: ActionSelection, weights: &Snapshot) -> Result<TracedPolicy> {
        actor_critic::export(job, selection, weights)
    }
}
