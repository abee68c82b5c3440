//! Acting: from packed observations to sampled actions.

mod mode;
mod sampler;
mod small;
mod torch;

use rljob_core::{policy::Policy, space::Spaces};
use rljob_crds::settings::Settings;
pub use sampler::Choice;
pub use small::SmallPolicy;
use tch::Device;
pub use torch::TorchPolicy;

use crate::{error::Result, network::Network};

/// A policy for the job's model. Its weights are all zero until it loads some.
pub fn policy(settings: &Settings, spaces: &Spaces, device: Device) -> Result<Box<dyn Policy>> {
    build(settings, spaces, Choice::Draw, device)
}

/// Like [`policy`], but it takes the likeliest action that the mask allows, whatever the key.
pub fn greedy_policy(settings: &Settings, spaces: &Spaces, device: Device) -> Result<Box<dyn Policy>> {
    build(settings, spaces, Choice::Mode, device)
}

fn build(settings: &Settings, spaces: &Spaces, choice: Choice, device: Device) -> Result<Box<dyn Policy>> {
    let network = Network::new(settings, spaces, device)?;
    Ok(if device == Device::Cpu && SmallPolicy::suits(&network) {
        Box::new(SmallPolicy::new(network, choice))
    } else {
        Box::new(TorchPolicy::new(network, choice, device)?)
    })
}
