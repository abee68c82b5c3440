//! A vector of categorical variables, through whose samples gradients pass.

use tch::Tensor;

use super::outputs::{choose, one_hot};
use crate::error::Result;

/// The share of a uniform distribution in that of each variable.
const UNIMIX: f64 = 0.01;

#[derive(Clone, Copy, Debug)]
pub struct Categoricals {
    pub variables: usize,
    pub classes: usize,
}

impl Categoricals {
    /// Returns the number of logits, and of values in a sample.
    pub const fn size(self) -> usize {
        self.variables * self.classes
    }

    /// Maps `[n, size]` to `[n, variables, classes]`.
    pub fn by_variable(self, values: &Tensor) -> Result<Tensor> {
        Ok(values.f_reshape([-1, self.variables as i64, self.classes as i64])?)
    }

    /// Maps `[n, size]` logits to `[n, variables, classes]`.
    pub fn probabilities(self, logits: &Tensor) -> Result<Tensor> {
        let own = self.by_variable(logits)?.f_softmax(2, None)?.f_mul_scalar(1. - UNIMIX)?;
        Ok(own.f_add_scalar(UNIMIX / self.classes as f64)?)
    }

    /// Returns the one-hot classes, `[n, size]`, that the `uniform` numbers select, `[n, variables]`. Without numbers it
    /// returns the likeliest. The gradient passes straight through to the probabilities.
    pub fn sample(self, probabilities: &Tensor, uniform: Option<&Tensor>) -> Result<Tensor> {
        let (fixed, uniform) = (probabilities.f_detach()?, uniform.map(|it| it.f_unsqueeze(2)).transpose()?);
        let mut sample = one_hot(&choose(&fixed, uniform.as_ref())?, self.classes)?;
        if probabilities.requires_grad() {
            sample = sample.f_add(&probabilities.f_sub(&fixed)?)?;
        }
        Ok(sample.f_flatten(1, -1)?)
    }

    /// Maps a sample to each variable's class plus 1, `[n, variables]`, as a policy's state holds it.
    pub fn pack(self, sample: &Tensor) -> Result<Tensor> {
        Ok(self.by_variable(sample)?.f_argmax(2, false)?.f_type_as(sample)?.f_add_scalar(1.)?)
    }

    /// Reverses [`pack`](Self::pack). Zeros, which stand for the start of an episode, stay zeros.
    pub fn unpack(self, packed: &Tensor) -> Result<Tensor> {
        Ok(one_hot(&packed.f_sub_scalar(1.)?.f_unsqueeze(2)?, self.classes)?.f_flatten(1, -1)?)
    }
}
