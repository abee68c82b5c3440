//! A copy of the weights after one update. It stays on the training device until policies copy it.

use std::sync::{Mutex, PoisonError};

use rljob_core::error::WrongSize;
use rljob_torch::device::Fence;
use tch::{Kind, Tensor};

use crate::{
    error::{AgentError, Result},
    host,
    nn::Scale,
    parameters::ParameterGroup,
};

#[derive(Debug)]
pub struct Snapshot {
    parameters: Mutex<(Tensor, Fence)>,
    /// Values on the host that policies need besides the parameters, such as the normalizer's statistics.
    pub statistics: Vec<f32>,
}

impl Snapshot {
    /// Copies the flat parameters. It does not wait for the device.
    pub fn new(flat: &Tensor, statistics: Vec<f32>) -> Result<Self> {
        Self::from_copy(flat.f_to_dtype(Kind::Float, false, true)?, statistics)
    }

    /// Like [`new`](Self::new), for an f32 vector that nothing else will change.
    pub fn from_copy(copy: Tensor, statistics: Vec<f32>) -> Result<Self> {
        let copied = Fence::new(copy.device())?;
        Ok(Self { parameters: Mutex::new((copy, copied)), statistics })
    }

    /// Returns the parameters, for use on the calling thread. Keep the snapshot until the device has finished with them.
    pub fn parameters(&self) -> Result<Tensor> {
        let (parameters, copied) = &*self.parameters.lock().unwrap_or_else(PoisonError::into_inner);
        copied.wait()?;
        Ok(parameters.shallow_clone())
    }

    /// Returns the parameters followed by the statistics, as [`Policy::load`](rljob_core::policy::Policy::load) takes them.
    pub fn values(&self) -> Result<Vec<f32>> {
        let mut values = host::read(&self.parameters()?)?;
        values.extend(&self.statistics);
        Ok(values)
    }
}

/// The values that follow the parameters in the published weights of a network with a normalizer and a user's encoder.
pub struct Statistics<'a> {
    pub scales: Vec<Scale>,
    pub buffers: &'a [f32],
}

/// The numbers of parameters, of the normalizer's channels and of the values in buffers.
#[derive(Clone, Copy, Debug)]
pub struct WeightSizes {
    pub parameters: usize,
    pub channels: usize,
    pub buffers: usize,
}

impl<'a> Statistics<'a> {
    /// Returns the scales, the group's buffers and the encoder's checksum, one after another.
    pub fn flatten(scales: &[Scale], group: &ParameterGroup, encoder_checksum: &[f32]) -> Vec<f32> {
        let buffers = group.buffers.synchronized().iter().map(|&value| value as f32);
        Scale::flatten(scales).into_iter().chain(buffers).chain(encoder_checksum.iter().copied()).collect()
    }

    /// Checks and parses the [flattened](Self::flatten) `values` that followed `parameter_count` parameters.
    pub fn parse(
        sizes: WeightSizes,
        encoder_checksum: &[f32],
        parameter_count: usize,
        values: &'a [f32],
    ) -> Result<Self> {
        let Some(values) = values.strip_suffix(encoder_checksum) else {
            return Err(AgentError::Input(
                "the weights belong to another model.encoderFile than this worker's; give all workers the same file, \
                 and leave it alone while the job runs"
                    .into(),
            ));
        };
        let scale_count = Scale::SIZE * sizes.channels;
        WrongSize::check("weights", parameter_count + values.len(), sizes.parameters + scale_count + sizes.buffers)?;
        let (scales, buffers) = values.split_at(scale_count);
        Ok(Self { scales: Scale::unflatten(scales).collect(), buffers })
    }
}
