//! The optimiser's arithmetic in tensor operations, for GPUs.

use rljob_config::settings::Optimizer;
use rljob_torch::device::{AdamStep, fused_adam};
use tch::{Kind, Tensor};

use super::{State, Step};
use crate::error::Result;

/// `[1]`, in f64.
pub fn norm(gradient: &Tensor) -> Result<Tensor> {
    Ok(gradient.f_to_kind(Kind::Double)?.f_norm()?.f_view([1])?)
}

pub fn apply(step: Step, parameters: &mut Tensor, gradient: &Tensor, State { m, v }: &mut State) -> Result<()> {
    let (gradient, rate) = (gradient.f_mul_scalar(step.clip)?, step.rate);
    match step.optimizer {
        Optimizer::Adam { beta1, beta2, epsilon } => {
            fused_adam(parameters, &gradient, [m, v], step.count, AdamStep { rate, beta1, beta2, epsilon })?;
        }
        Optimizer::RmsProp { decay, momentum, epsilon } => {
            let spread = v.f_lerp_(&gradient.f_square()?, 1. - decay)?.f_sqrt()?.f_add_scalar_(epsilon)?;
            drop(parameters.f_sub_(&m.f_mul_scalar_(momentum)?.f_addcdiv_(&gradient, &spread)?.f_mul_scalar(rate)?)?);
        }
    }
    Ok(())
}
