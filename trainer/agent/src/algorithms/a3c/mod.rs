//! A3C (Mnih et al., 2016): A2C's update, with the gradient computed by actors and applied by one learner.

mod worker;

use rljob_config::settings;
use rljob_core::policy::GradientWorker;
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

impl Builder<'_> {
    fn estimator(&self, job: Job<'_>) -> Estimator {
        Estimator::Gae { discount: job.settings.loss.discount, lambda: self.0.lambda }
    }
}

impl AgentBuilder for Builder<'_> {
    fn algorithm(&self, job: Job<'_>, backend: Backend) -> Result<Box<dyn Algorithm>> {
        let mut server = ActorCritic::new(job, backend, self.estimator(job))?;
        server.takes_gradients = true;
        Ok(Box::new(server))
    }

    fn policy(&self, job: Job<'_>, selection: ActionSelection, device: Device) -> Result<Box<dyn DevicePolicy>> {
        actor_critic::policy::new(job, selection, device)
    }

    fn export(&self, job: Job<'_>, selection: ActionSelection, weights: &Snapshot) -> Result<TracedPolicy> {
        actor_critic::export(job, selection, weights)
    }

    fn actors_send_gradients(&self) -> bool {
        true
    }

    fn gradient_worker(&self, job: Job<'_>, device: Device) -> Result<Box<dyn GradientWorker>> {
        Ok(Box::new(worker::Worker::new(job, self.estimator(job), device)?))
    }
}
