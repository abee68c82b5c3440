//! The weights after one update, left on the training device for policies to copy.

use std::sync::{Mutex, PoisonError};

use rljob_torch::device::Fence;
use tch::{Kind, Tensor};

use crate::{error::Result, host};

#[derive(Debug)]
pub struct Snapshot {
    parameters: Mutex<(Tensor, Fence)>,
    /// What follows the parameters in [`values`](Self::values): the normalisers, any buffers and the stamp.
    pub(crate) rest: Vec<f32>,
}

impl Snapshot {
    /// It does not wait for the device.
    pub(crate) fn new(flat: &Tensor, rest: Vec<f32>) -> Result<Self> {
        let copy = flat.f_to_dtype(Kind::Float, false, true)?;
        Ok(Self { parameters: Mutex::new((copy, Fence::new(flat.device())?)), rest })
    }

    /// The parameters, for use on the calling thread. Keep the snapshot until the device has finished with them.
    pub(crate) fn parameters(&self) -> Result<Tensor> {
        let (parameters, taken) = &*self.parameters.lock().unwrap_or_else(PoisonError::into_inner);
        taken.follow()?;
        Ok(parameters.shallow_clone())
    }

    /// What [`Policy::load`](rljob_core::policy::Policy::load) takes.
    pub fn values(&self) -> Result<Vec<f32>> {
        let mut values = host::read(&self.parameters()?)?;
        values.extend(&self.rest);
        Ok(values)
    }
}
