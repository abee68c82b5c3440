//! The optimiser's arithmetic in tensor operations, for GPUs.

use tch::{Kind, Tensor};

use super::{Rule, State};
use crate::{error::Result, host};

/// The gradient's norm and the figures, in one copy to the host.
pub fn inspect(gradient: &Tensor, figures: &Tensor) -> Result<(f64, Vec<f64>)> {
    let norm = gradient.f_to_kind(Kind::Double)?.f_norm()?.f_view([1])?;
    let mut values = host::read(&Tensor::f_cat(&[norm, figures.f_to_kind(Kind::Double)?], 0)?)?;
    Ok((values.remove(0), values))
}

pub fn apply(rule: Rule, parameters: &mut Tensor, gradient: &Tensor, State { m, v }: &mut State) -> Result<()> {
    let gradient = gradient.f_mul_scalar(rule.clip)?;
    let spread = v.f_lerp_(&gradient.f_square()?, 1. - rule.decay)?.f_sqrt()?.f_add_scalar_(rule.epsilon)?;
    let change = if rule.adam {
        m.f_lerp_(&gradient, 1. - rule.momentum)?.f_div(&spread)?.f_mul_scalar_(rule.rate)?
    } else {
        m.f_mul_scalar_(rule.momentum)?.f_addcdiv_(&gradient, &spread)?.f_mul_scalar(rule.rate)?
    };
    drop(parameters.f_sub_(&change)?);
    Ok(())
}
