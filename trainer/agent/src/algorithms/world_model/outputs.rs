//! The distributions and transformations that a world model's outputs go through.

use tch::{Kind, Tensor};

use crate::{backend::Backend, error::Result, host};

/// Returns `sign(x) ln(1 + |x|)`.
pub fn symlog(values: &Tensor) -> Result<Tensor> {
    Ok(values.f_abs()?.f_log1p()?.f_mul(&values.f_sign()?)?)
}

/// Returns the class that each `uniform` number selects from `probabilities`, `[..., classes]`, as a float `[..., 1]`.
/// Without such numbers it returns the likeliest class.
pub fn choose(probabilities: &Tensor, uniform: Option<&Tensor>) -> Result<Tensor> {
    let kind = probabilities.f_kind()?;
    let Some(uniform) = uniform else { return Ok(probabilities.f_argmax(-1, true)?.f_to_kind(kind)?) };
    let cumulative = probabilities.f_cumsum(-1, None)?;
    // Scaling by the sum keeps rounding from selecting a last class that has no probability.
    let threshold = uniform.f_mul(&cumulative.f_narrow(-1, -1, 1)?)?.f_mul_scalar(1. - 1e-6)?;
    Ok(cumulative.f_le_tensor(&threshold)?.f_to_kind(kind)?.f_sum_dim_intlist(-1, true, None)?)
}

/// Maps `[..., 1]` to `[..., classes]`. An index of -1 gives zeros.
pub fn one_hot(index: &Tensor, classes: usize) -> Result<Tensor> {
    let kind = index.f_kind()?;
    Ok(index.f_eq_tensor(&Tensor::f_arange(classes as i64, (kind, index.device()))?)?.f_to_kind(kind)?)
}

/// A distribution over exponentially spaced values, which is trained on the two of them that enclose a target.
#[derive(Debug)]
pub struct TwoHot {
    bins: Tensor,
}

impl TwoHot {
    pub const BINS: usize = 255;
    const MIDDLE: i64 = Self::BINS as i64 / 2;

    /// The bins lie at `symexp(x)`, for `x` from -20 to 20.
    pub fn new(backend: Backend) -> Result<Self> {
        let bin = |index: i64| (20. * index.abs() as f64 / Self::MIDDLE as f64).exp_m1().copysign(index as f64);
        let bins: Vec<_> = (-Self::MIDDLE..=Self::MIDDLE).map(bin).collect();
        Ok(Self { bins: host::vector(&bins, backend.device)?.f_to_kind(backend.kind)? })
    }

    /// Maps `[n, BINS]` to `[n]`. Mirrored bins are subtracted first, so that equal logits give exactly 0.
    pub fn mean(&self, logits: &Tensor) -> Result<Tensor> {
        let probabilities = logits.f_softmax(-1, None)?;
        let positive = |values: &Tensor| values.f_narrow(-1, Self::MIDDLE + 1, Self::MIDDLE);
        let negative = probabilities.f_narrow(-1, 0, Self::MIDDLE)?.f_flip(-1)?;
        Ok(positive(&probabilities)?.f_sub(&negative)?.f_mv(&positive(&self.bins)?)?)
    }

    /// Returns each row's cross-entropy, `[n]`, summed over its `targets`, `[n, k]`.
    pub fn loss(&self, logits: &Tensor, targets: &Tensor) -> Result<Tensor> {
        let above = targets.f_contiguous()?.f_bucketize(&self.bins, false, false)?.f_clamp(1, Self::BINS as i64 - 1)?;
        let indices = Tensor::f_cat(&[above.f_sub_scalar(1)?, above], 1)?;
        let bounds = self.bins.f_take(&indices)?.f_chunk(2, 1)?;
        let weight = targets.f_sub(&bounds[0])?.f_div(&bounds[1].f_sub(&bounds[0])?)?.f_clamp(0., 1.)?;
        let weights = Tensor::f_cat(&[weight.f_neg()?.f_add_scalar(1.)?, weight], 1)?;
        let log_probs = logits.f_log_softmax(-1, None)?.f_gather(1, &indices, false)?;
        Ok(log_probs.f_mul(&weights)?.f_sum_dim_intlist(1, false, None::<Kind>)?.f_neg()?)
    }
}

/// Returns `R[t] = rewards[t] + discounts[t] * lerp(next_values[t], R[t + 1], lambdas[t])`, where the last step takes its
/// next value alone. Every tensor is `[steps, n]`.
pub fn lambda_returns(rewards: &Tensor, discounts: &Tensor, next_values: &Tensor, lambdas: &Tensor) -> Result<Tensor> {
    let decays = discounts.f_mul(lambdas)?;
    let parts = rewards.f_add(&discounts.f_sub(&decays)?.f_mul(next_values)?)?;
    let mut returns = vec![next_values.f_select(0, -1)?];
    for (part, decay) in parts.f_unbind(0)?.iter().zip(decays.f_unbind(0)?).rev() {
        returns.push(part.f_addcmul(&decay, &returns[returns.len() - 1])?);
    }
    Ok(Tensor::f_stack(&returns[1..].iter().rev().collect::<Vec<_>>(), 0)?)
}
