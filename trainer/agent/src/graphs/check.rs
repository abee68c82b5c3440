//! Compares a faster way of computing something with its definition.

use tch::{Kind, Tensor};

use crate::{error::Result, host};

/// Some kernels add in an order that changes from run to run, and TF32 and bf16 magnify the difference.
const TOLERANCE: f64 = 0.01;

/// One tensor, computed in both ways.
pub struct Comparison<'a> {
    pub expected: &'a Tensor,
    pub found: &'a Tensor,
    /// For a tensor that is changed in place, its values before. The error is then measured against the change.
    pub before: Option<&'a Tensor>,
}

/// Returns the largest relative error, if one is beyond the tolerance. It waits for the device once.
pub fn mismatch<'a>(comparisons: impl Iterator<Item = Comparison<'a>>) -> Result<Option<f64>> {
    // Values that are not finite must match too.
    let finite = |tensor: &Tensor| tensor.f_detach()?.f_to_kind(Kind::Double)?.f_nan_to_num(1., 2., -2.);
    let mut norms = Vec::new();
    for Comparison { expected, found, before } in comparisons {
        let expected = finite(expected)?;
        norms.push(expected.f_sub(&finite(found)?)?.f_norm()?);
        norms.push(match before {
            Some(before) => expected.f_sub(&finite(before)?)?.f_norm()?,
            None => expected.f_norm()?,
        });
    }
    let norms: Vec<f64> = host::read(&Tensor::f_stack(&norms, 0)?)?;
    let errors = norms.as_chunks().0.iter().filter(|[error, size]| *error > TOLERANCE * size);
    Ok(errors.map(|[error, size]| error / size).reduce(f64::max))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compare(expected: [f32; 2], found: [f32; 2], before: Option<[f32; 2]>) -> Option<f64> {
        let [expected, found] = [expected, found].map(|values| Tensor::from_slice(&values));
        let before = before.map(|values| Tensor::from_slice(&values));
        mismatch([Comparison { expected: &expected, found: &found, before: before.as_ref() }].into_iter()).unwrap()
    }

    #[test]
    fn rounding_passes_but_a_missing_step_or_a_new_nan_does_not() {
        assert_eq!(compare([3., 4.], [3., 4.001], None), None);
        assert_eq!(compare([3., f32::NAN], [3., f32::NAN], None), None);
        assert_eq!(compare([3., 4.], [3., 4.], Some([3., 4.])), None);
        assert_eq!(compare([3., 4.001], [3., 4.], Some([3., 4.])), Some(1.));
        assert!(compare([3., 4.], [3., f32::NAN], None).is_some());
    }
}
