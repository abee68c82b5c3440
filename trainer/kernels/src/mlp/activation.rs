//! Activation functions and their derivatives.
//!
//! Every function is inlined, so that it is compiled with the target features of the kernel that calls it.

use pulp::Simd;

/// The function that follows a layer's affine map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Identity,
    Tanh,
    Relu,
}

impl Activation {
    /// Applies the function in place. `values` must fill whole vectors. A NaN stays NaN.
    #[inline(always)]
    pub(super) fn forward<S: Simd>(self, simd: S, values: &mut [f32]) {
        match self {
            Self::Identity => {}
            Self::Tanh => {
                for vector in S::as_mut_simd_f32s(values).0 {
                    *vector = tanh(simd, *vector);
                }
            }
            Self::Relu => {
                for value in values {
                    *value = if *value < 0. { 0. } else { *value };
                }
            }
        }
    }

    /// Turns the gradient with respect to the function's `outputs` into the gradient with respect to its inputs.
    #[inline(always)]
    pub(super) fn backward(self, outputs: &[f32], gradient: &mut [f32]) {
        match self {
            Self::Identity => {}
            Self::Tanh => {
                for (gradient, output) in gradient.iter_mut().zip(outputs) {
                    *gradient *= 1. - output * output;
                }
            }
            Self::Relu => {
                for (gradient, &output) in gradient.iter_mut().zip(outputs) {
                    *gradient = if output <= 0. { 0. } else { *gradient };
                }
            }
        }
    }
}

/// Beyond this magnitude, tanh is within a rounding error of ±1.
const TANH_SATURATION: f32 = 8.5;

/// `tanh(x) ≈ x P(x²) / Q(x²)` is Lambert's continued fraction, cut after this many terms and multiplied out.
const TANH_TERMS: usize = 14;
/// The coefficients of `P`, lowest power first.
const TANH_NUMERATOR: [f32; 7] = tanh_coefficients(0.);
/// The coefficients of `Q`, lowest power first.
const TANH_DENOMINATOR: [f32; 8] = tanh_coefficients(1.);

/// Returns the coefficients of the polynomial `A(TANH_TERMS)` in `x²`, scaled so that the constant coefficient is 1.
///
/// `A(k) = (2k - 1) A(k - 1) + x² A(k - 2)`, with `A(1) = 1` and `A(0) = initial`. `P` starts from 0 and `Q` from 1.
/// Both have the same constant coefficient, so the scaling does not change their ratio.
const fn tanh_coefficients<const N: usize>(initial: f64) -> [f32; N] {
    let mut previous = [0.; N];
    let mut current = [0.; N];
    previous[0] = initial;
    current[0] = 1.;
    let mut term = 2;
    while term <= TANH_TERMS {
        let mut next = [0.; N];
        let mut power = 0;
        while power < N {
            let shifted = if power == 0 { 0. } else { previous[power - 1] };
            next[power] = (2 * term - 1) as f64 * current[power] + shifted;
            power += 1;
        }
        previous = current;
        current = next;
        term += 1;
    }
    let mut coefficients = [0.; N];
    let mut power = 0;
    while power < N {
        coefficients[power] = (current[power] / current[0]) as f32;
        power += 1;
    }
    coefficients
}

/// Returns tanh of each lane.
#[inline(always)]
fn tanh<S: Simd>(simd: S, mut x: S::f32s) -> S::f32s {
    // pulp's `min_f32s` and `max_f32s` would drop a NaN on some instruction sets, and its `select_f32s` is slower.
    for lane in bytemuck::cast_slice_mut::<S::f32s, f32>(std::slice::from_mut(&mut x)) {
        *lane = lane.clamp(-TANH_SATURATION, TANH_SATURATION);
    }
    let square = simd.mul_f32s(x, x);
    let numerator = simd.mul_f32s(x, polynomial(simd, &TANH_NUMERATOR, square));
    simd.div_f32s(numerator, polynomial(simd, &TANH_DENOMINATOR, square))
}

/// Evaluates a polynomial by Horner's rule. The coefficients start with the lowest power.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(simd: S, coefficients: &[f32; N], x: S::f32s) -> S::f32s {
    let mut sum = simd.splat_f32s(coefficients[N - 1]);
    for &coefficient in coefficients[..N - 1].iter().rev() {
        sum = simd.mul_add_e_f32s(sum, x, simd.splat_f32s(coefficient));
    }
    sum
}
