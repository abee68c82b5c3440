//! Adam and RMSProp. Rust neither fuses nor reorders floating-point operations, so these loops give the same bits however
//! they are vectorized.

use std::ops::{Add, Div, Mul, Sub};

/// The constants of one step. Both optimizers keep `v ← decay v + (1 - decay) g²`.
#[derive(Clone, Copy, Debug)]
pub struct StepRule {
    /// The gradient is multiplied by this first.
    gradient_scale: f64,
    momentum: f64,
    decay: f64,
    epsilon: f64,
    rate: f64,
    /// With Adam, `m ← momentum m + (1 - momentum) g` and `θ ← θ - rate m / (√v + ε)`, where `rate` and `ε` include
    /// the bias corrections. With RMSProp, `m ← momentum m + g / (√v + ε)` and `θ ← θ - rate m`.
    is_adam: bool,
}

impl StepRule {
    /// `step` counts from 1.
    pub fn adam(gradient_scale: f64, rate: f64, [beta1, beta2]: [f64; 2], epsilon: f64, step: u64) -> Self {
        // The last bit of `powf` would depend on the host's C library.
        let correction = |beta: f64| 1. - beta.powi(step.try_into().unwrap_or(i32::MAX));
        let root = correction(beta2).sqrt();
        let rate = rate * root / correction(beta1);
        Self { gradient_scale, momentum: beta1, decay: beta2, epsilon: epsilon * root, rate, is_adam: true }
    }

    pub fn rms_prop(gradient_scale: f64, rate: f64, decay: f64, momentum: f64, epsilon: f64) -> Self {
        Self { gradient_scale, momentum, decay, epsilon, rate, is_adam: false }
    }
}

/// `f32` or `f64`.
pub trait Real:
    Copy + Into<f64> + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    fn from_f64(value: f64) -> Self;

    fn square_root(self) -> Self;

    /// Returns 0 for a subnormal number. The averages of a unit that has stopped learning decay to such numbers, on which
    /// arithmetic is many times slower.
    fn flush_to_zero(self) -> Self;
}

macro_rules! real {
    ($type:ty) => {
        impl Real for $type {
            #[inline]
            fn from_f64(value: f64) -> Self {
                value as Self
            }

            #[inline]
            fn square_root(self) -> Self {
                self.sqrt()
            }

            #[inline]
            fn flush_to_zero(self) -> Self {
                if self.abs() < Self::MIN_POSITIVE { 0. } else { self }
            }
        }
    };
}
real!(f32);
real!(f64);

/// Returns the Euclidean norm, summed in f64 in a fixed order.
pub fn norm<T: Real>(values: &[T]) -> f64 {
    let mut lanes = [0.; 8];
    let mut add = |values: &[T]| {
        lanes.iter_mut().zip(values).for_each(|(sum, &value)| *sum += value.into() * value.into());
    };
    let (chunks, rest) = values.as_chunks::<8>();
    chunks.iter().for_each(|chunk| add(chunk));
    add(rest);
    lanes.iter().sum::<f64>().sqrt()
}

/// Updates the parameters and the moments `m` and `v` in place.
pub fn step<T: Real>(rule: StepRule, parameters: &mut [T], gradient: &[T], m: &mut [T], v: &mut [T]) {
    let [scale, momentum, decay, epsilon, rate] =
        [rule.gradient_scale, rule.momentum, rule.decay, rule.epsilon, rule.rate].map(T::from_f64);
    let [m_weight, v_weight] = [1. - rule.momentum, 1. - rule.decay].map(T::from_f64);
    for ((parameter, &g), (m, v)) in parameters.iter_mut().zip(gradient).zip(m.iter_mut().zip(v)) {
        let g = g * scale;
        *v = (decay * *v + v_weight * g * g).flush_to_zero();
        let deviation = v.square_root() + epsilon;
        *m = (momentum * *m + if rule.is_adam { m_weight * g } else { g / deviation }).flush_to_zero();
        *parameter = *parameter - rate * if rule.is_adam { *m / deviation } else { *m };
    }
}
