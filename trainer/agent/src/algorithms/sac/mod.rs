//! Soft actor-critic (Haarnoja et al., 2018), with two critics and a learnt temperature.

mod networks;
mod policy;
mod temperature;
mod update;

use rljob_config::settings;
use tch::Device;

use crate::{
    backend::Backend,
    error::Result,
    export::TracedPolicy,
    interface::{ActionSelection, AgentBuilder, Algorithm, DevicePolicy, Job},
    snapshot::Snapshot,
};

pub struct Builder<'a>(pub &'a settings::Sac);

impl AgentBuilder for Builder<'_> {
    fn algorithm(&self, job: Job<'_>, backend: Backend) -> Result<Box<dyn Algorithm>> {
        Ok(Box::new(update::Sac::new(self.0, job, backend)?))
    }

    fn policy(&self, job: Job<'_>, selection: ActionSelection, device: Device) -> Result<Box<dyn DevicePolicy>> {
        Ok(Box::new(policy::SquashedGaussian::new(job, selection, Backend::new(device))?))
    }

    fn export(&self, job: Job<'_>, selection: ActionSelection, weights: &Snapshot) -> Result<TracedPolicy> {
        policy::SquashedGaussian::new(job, selection, Backend::without_kernels(Device::Cpu))?.export(job, weights)
    }
}
