//! Connects the forward passes of kernels to autograd.
//!
//! A kernel's output is a leaf of autograd's graph. Autograd differentiates the loss as far as that leaf, and the kernel's
//! own backward pass continues from there to the parameters.

use tch::Tensor;

/// Takes the gradient of a kernel's output, and adds the gradient of the parameters to its second argument.
pub type Backward = Box<dyn FnOnce(&[f32], &mut [f32]) + Send>;

/// One forward pass of a kernel in training mode.
pub struct TapeEntry {
    pub output: Tensor,
    pub backward: Backward,
}

impl std::fmt::Debug for TapeEntry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TapeEntry").field("output", &self.output).finish_non_exhaustive()
    }
}
