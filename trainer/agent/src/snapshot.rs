//! A copy of the weights after one update. It stays on the training device until policies copy it.

use std::sync::{Mutex, PoisonError};

use rljob_torch::device::Fence;
use tch::{Kind, Tensor};

use crate::{error::Result, host};

#[derive(Debug)]
pub struct Snapshot {
    parameters: Mutex<(Tensor, Fence)>,
    /// Values on the host that policies need besides the parameters, such as the normalizer's statistics.
    pub statistics: Vec<f32>,
}

impl Snapshot {
    /// Copies the flat parameters. It does not wait for the device.
    pub fn new(flat: &Tensor, statistics: Vec<f32>) -> Result<Self> {
        let copy = flat.f_to_dtype(Kind::Float, false, true)?;
        Ok(Self { parameters: Mutex::new((copy, Fence::new(flat.device())?)), statistics })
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
