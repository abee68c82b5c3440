//! Acting: from packed observations to sampled actions.

mod sampler;
mod small;
mod torch;

use rljob_core::{policy::Policy, space::Spaces};
use rljob_crds::settings::Settings;
pub use small::SmallPolicy;
use tch::Device;
pub use torch::TorchPolicy;

use crate::{error::Result, network::Network};

/// A policy for the job's model. Its weights are all zero until it loads some.
pub fn policy(settings: &Settings, spaces: &Spaces, device: Device) -> Result<Box<dyn Policy>> {
    let network = Network::new(settings, spaces)?;
    Ok(if device == Device::Cpu && SmallPolicy::suits(&network) {
        Box::new(SmallPolicy::new(network))
    } else {
        Box::new(TorchPolicy::new(network, device)?)
    })
}
