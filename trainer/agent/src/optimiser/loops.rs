//! The optimiser's arithmetic in plain loops, for CPUs.
//!
//! Rust neither fuses nor reorders floating-point operations, so these give the same bits however they are vectorised.

use std::ops::{Add, Div, Mul, Sub};

use rljob_config::settings::Optimizer;
use rljob_torch::{host_slice, host_slice_mut};
use tch::{Kind, Tensor, kind::Element};

use super::{State, Step};
use crate::error::Result;

/// One step's constants. Both optimisers keep `v ← decay v + (1 - decay) g²`.
#[derive(Clone, Copy, Debug)]
struct Rule {
    clip: f64,
    momentum: f64,
    decay: f64,
    epsilon: f64,
    rate: f64,
    /// With Adam, `m ← momentum m + (1 - momentum) g` and `θ ← θ - rate m / (√v + ε)`, where `rate` and `ε` have
    /// the bias corrections folded in. With RMSProp, `m ← momentum m + g / (√v + ε)` and `θ ← θ - rate m`.
    adam: bool,
}

impl Rule {
    fn new(Step { optimizer, count, rate, clip }: Step) -> Self {
        match optimizer {
            Optimizer::Adam { beta1, beta2, epsilon } => {
                // Not `powf`, whose last bit depends on the host's C library.
                let correction = |beta: f64| 1. - beta.powi(count.try_into().unwrap_or(i32::MAX));
                let root = correction(beta2).sqrt();
                let rate = rate * root / correction(beta1);
                Self { clip, momentum: beta1, decay: beta2, epsilon: epsilon * root, rate, adam: true }
            }
            Optimizer::RmsProp { decay, momentum, epsilon } => {
                Self { clip, momentum, decay, epsilon, rate, adam: false }
            }
        }
    }
}

trait Real:
    Element + Copy + Into<f64> + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    fn new(value: f64) -> Self;

    fn root(self) -> Self;

    /// The averages of a unit that has stopped learning decay to subnormal numbers, which are many times slower.
    fn flushed(self) -> Self;
}

macro_rules! real {
    ($type:ty) => {
        impl Real for $type {
            fn new(value: f64) -> Self {
                value as Self
            }

            fn root(self) -> Self {
                self.sqrt()
            }

            fn flushed(self) -> Self {
                if self.abs() < Self::MIN_POSITIVE { 0. } else { self }
            }
        }
    };
}
real!(f32);
real!(f64);

/// `[1]`, in f64.
pub fn norm(gradient: &Tensor) -> Result<Tensor> {
    let norm = if gradient.kind() == Kind::Double { length::<f64> } else { length::<f32> };
    Ok(Tensor::f_from_slice(&[norm(gradient)])?)
}

fn length<T: Real>(gradient: &Tensor) -> f64 {
    let mut lanes = [0.; 8];
    let mut add = |values: &[T]| {
        lanes.iter_mut().zip(values).for_each(|(sum, &value)| *sum += value.into() * value.into());
    };
    let (chunks, rest) = host_slice::<T>(gradient).as_chunks::<8>();
    chunks.iter().for_each(|chunk| add(chunk));
    add(rest);
    lanes.iter().sum::<f64>().sqrt()
}

pub fn apply(next: Step, parameters: &mut Tensor, gradient: &Tensor, state: &mut State) {
    let step = if parameters.kind() == Kind::Double { step::<f64> } else { step::<f32> };
    step(Rule::new(next), parameters, gradient, state);
}

fn step<T: Real>(rule: Rule, parameters: &mut Tensor, gradient: &Tensor, State { m, v }: &mut State) {
    let [clip, momentum, decay, epsilon, rate] =
        [rule.clip, rule.momentum, rule.decay, rule.epsilon, rule.rate].map(T::new);
    let [new_m, new_v] = [1. - rule.momentum, 1. - rule.decay].map(T::new);
    let averages = host_slice_mut::<T>(m).iter_mut().zip(host_slice_mut::<T>(v));
    for ((parameter, &g), (m, v)) in
        host_slice_mut::<T>(parameters).iter_mut().zip(host_slice::<T>(gradient)).zip(averages)
    {
        let g = g * clip;
        *v = (decay * *v + new_v * g * g).flushed();
        let spread = v.root() + epsilon;
        *m = (momentum * *m + if rule.adam { new_m * g } else { g / spread }).flushed();
        *parameter = *parameter - rate * if rule.adam { *m / spread } else { *m };
    }
}
