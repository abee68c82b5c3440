//! The trait of the built-in encoders.

use rljob_config::settings::Activation;
use tch::Tensor;

use crate::{error::Result, kernels::convolutions::ConvolutionKernel, parameters::ParameterGroup};

/// PyTorch's two modes. Only a pass in training mode can be differentiated. A user's encoder may also behave
/// differently in the two, as dropout and BatchNorm do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Training,
    Evaluation,
}

pub trait Encoder: std::fmt::Debug + Send {
    /// Returns the number of output features.
    fn features(&self) -> usize;

    /// Maps the prepared input of one stream to `[n, features]`.
    fn forward(&self, parameters: &ParameterGroup, activation: Activation, input: &Tensor) -> Result<Tensor>;

    /// Builds the kernel that can replace `forward`, if the encoder has one.
    fn kernel(&self, _activation: Activation) -> Option<ConvolutionKernel> {
        None
    }
}

/// Passes the flattened leaves on unchanged.
#[derive(Debug)]
pub struct Identity(pub usize);

impl Encoder for Identity {
    fn features(&self) -> usize {
        self.0
    }

    fn forward(&self, _: &ParameterGroup, _: Activation, input: &Tensor) -> Result<Tensor> {
        Ok(input.shallow_clone())
    }
}
