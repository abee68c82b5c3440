//! Acting: from packed observations to sampled actions.

mod mode;
mod sampler;
mod small;
mod torch;

use rljob_config::settings::Settings;
use rljob_core::{BoxError, policy::Policy, space::Spaces};
pub use sampler::Choice;
pub use small::SmallPolicy;
use tch::Device;
pub use torch::TorchPolicy;

use crate::{error::Result, network::Network, snapshot::Snapshot};

/// A policy that can take its weights straight from an agent of the same process.
pub trait Replica: Policy {
    fn adopt(&mut self, snapshot: &Snapshot) -> Result<(), BoxError> {
        self.load(&snapshot.values()?)
    }
}

/// A policy for the job's model. Its weights are all zero until it loads some.
pub fn policy(settings: &Settings, spaces: &Spaces, device: Device) -> Result<Box<dyn Replica>> {
    build(settings, spaces, Choice::Draw, device)
}

/// Like [`policy`], but it takes the likeliest action that the mask allows, whatever the key.
pub fn greedy_policy(settings: &Settings, spaces: &Spaces, device: Device) -> Result<Box<dyn Replica>> {
    build(settings, spaces, Choice::Mode, device)
}

fn build(settings: &Settings, spaces: &Spaces, choice: Choice, device: Device) -> Result<Box<dyn Replica>> {
    let network = Network::new(settings, spaces, device)?;
    Ok(if SmallPolicy::suits(&network, device) {
        Box::new(SmallPolicy::new(network, choice))
    } else {
        Box::new(TorchPolicy::new(network, choice, device)?)
    })
}
